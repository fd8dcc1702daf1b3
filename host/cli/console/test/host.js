// A running flow in a temporary folder, and a browser to look at it with.

import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { chromium } from "playwright-core";

/** Only a failing test waits this long. */
export const PATIENCE_MS = 180_000;

export function launchBrowser() {
  const executablePath =
    process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  return chromium.launch({
    executablePath,
    args: ["--disable-gpu", "--disable-quic"],
    timeout: PATIENCE_MS,
  });
}

export async function until(what, isSo) {
  for (const deadline = Date.now() + PATIENCE_MS; !(await isSo()); await sleep(100)) {
    if (Date.now() > deadline) throw new Error(`gave up waiting for ${what}`);
  }
}

export class Host {
  #folder = mkdtempSync(join(tmpdir(), "headrace-console-"));
  #process;
  #ended;
  url;

  /** Runs the binary that the variable HEADRACE names. */
  static async start(flow, env = {}) {
    const host = new Host();
    host.edit(flow);
    host.#process = spawn(process.env.HEADRACE, ["run", "orders.yaml", "--admin", "0"], {
      cwd: host.#folder,
      env: { ...process.env, ...env },
      stdio: ["pipe", "ignore", "pipe"],
    });
    host.#ended = once(host.#process, "close");
    // A feeder may still be writing when the flow is stopped.
    host.#process.stdin.on("error", () => {});
    const log = [];
    createInterface(host.#process.stderr).on("line", (line) => {
      log.push(line);
      host.url ??= line.match(/http:\/\/\S+/)?.[0];
    });
    await until("the flow to start", async () => {
      if (host.#process.exitCode !== null) throw new Error(log.join("\n"));
      return host.url && (await fetch(`${host.url}readyz`).catch(() => undefined))?.ok;
    });
    return host;
  }

  edit(flow) {
    writeFileSync(join(this.#folder, "draft"), flow);
    renameSync(join(this.#folder, "draft"), join(this.#folder, "orders.yaml"));
  }

  send(...lines) {
    this.#process.stdin.write(`${lines.join("\n")}\n`);
  }

  read(name) {
    return readFileSync(join(this.#folder, name), { encoding: "utf8", flag: "a+" });
  }

  async stop() {
    this.#process.kill("SIGKILL");
    await this.#ended;
    rmSync(this.#folder, { recursive: true, force: true });
  }
}

// A running flow in a temporary folder, and a browser to look at it with.

import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";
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
  #log = [];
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
    const log = host.#log;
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
    this.write("orders.yaml", flow);
  }

  /** The file appears whole. */
  write(name, content) {
    mkdirSync(dirname(join(this.#folder, name)), { recursive: true });
    writeFileSync(join(this.#folder, "draft"), content);
    renameSync(join(this.#folder, "draft"), join(this.#folder, name));
  }

  send(...lines) {
    this.#process.stdin.write(`${lines.join("\n")}\n`);
  }

  read(name) {
    return readFileSync(join(this.#folder, name), { encoding: "utf8", flag: "a+" });
  }

  /** `path` is what follows `/api/v1/`. */
  async get(path) {
    return (await fetch(`${this.url}api/v1/${path}`)).json();
  }

  async metrics() {
    return (await fetch(`${this.url}metrics`)).text();
  }

  /** Runs a command of Headrace on this flow, and returns what it prints. */
  async command(name, ...more) {
    const args = [...name.split(" "), "orders.yaml", ...more];
    return (await promisify(execFile)(process.env.HEADRACE, args, { cwd: this.#folder })).stdout;
  }

  signal(name) {
    this.#process.kill(name);
  }

  /** Ends the input, and returns the whole log when the run is over. */
  async finish() {
    this.#process.stdin.end();
    await this.#ended;
    return this.#log.join("\n");
  }

  async stop() {
    this.#process.kill("SIGKILL");
    await this.#ended;
    rmSync(this.#folder, { recursive: true, force: true });
  }
}

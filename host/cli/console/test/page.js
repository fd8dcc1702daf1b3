// The console of a running flow, open in the one browser that a file of tests shares.

import assert from "node:assert/strict";
import { after, before } from "node:test";

import { Host, PATIENCE_MS, launchBrowser, until } from "./host.js";

export const FLOW = `
sources:
  input: {file: {path: '-'}}
processors:
  check: {from: input, plugin: fault, with: {action: trap, match: bad}, attempts: 1}
sinks:
  output: {from: check, file: {path: out.txt}}
  copy: {from: check, file: {path: copy.txt}}
`;

export let browser;
before(async () => (browser = await launchBrowser()));
after(() => browser.close());

/** The test fails if the page throws, breaks its policy or asks any other server for anything. */
export async function open(t, flow = FLOW, env = {}) {
  const host = await Host.start(flow, env);
  const page = await browser.newPage({
    viewport: { width: 1440, height: 900 },
    reducedMotion: "reduce",
  });
  const faults = [];
  t.after(async () => {
    await page.close();
    await host.stop();
    assert.deepEqual(faults, []);
  });
  page.setDefaultTimeout(PATIENCE_MS);
  page.on("pageerror", (error) => faults.push(error.message));
  page.on(
    "console",
    (message) => /Content.Security.Policy/.test(message.text()) && faults.push(message.text()),
  );
  page.on("request", (request) => request.url().startsWith(host.url) || faults.push(request.url()));
  await page.goto(host.url);
  return { host, page, node: (name) => page.locator(`.node[data-key="${name}"]`) };
}

/** Sends a record again and again, until the page shows what is expected. */
export function feedUntil(host, record, shown) {
  return until(`${shown}`, async () => {
    host.send(record);
    return (await shown.count()) > 0;
  });
}

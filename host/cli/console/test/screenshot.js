// Takes docs/console.png, of a flow with some trouble in it:
//
//   HEADRACE=$PWD/target/release/headrace node host/cli/console/test/screenshot.js

import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";

import { Host, launchBrowser } from "./host.js";

const FLOW = `
sources:
  orders: {file: {path: '-'}}
processors:
  decode: {from: orders, plugin: jq, with: {filter: '{id, user, amount: (.amount | tonumber), note}'}}
  fresh: {from: enrich, plugin: dedupe, with: {key: .id, window: 1h}}
  enrich: {from: decode, plugin: fault, with: {action: trap, match: gift}, attempts: 2, penalty: 8s}
  large: {from: decode, plugin: jq, with: {filter: 'select(.amount > 400)'}}
sinks:
  warehouse:
    from: fresh
    sql:
      url: sqlite:orders.db
      table: orders
      key: id
      setup: CREATE TABLE IF NOT EXISTS orders (id INTEGER PRIMARY KEY, user, amount, note)
  review: {from: large, file: {path: review.jsonl}}
  repeats: {from: fresh.duplicate, file: {path: repeats.jsonl}}
`;

let sent = 0;
function order() {
  const n = ++sent;
  const [id, amount] = [n % 23 === 0 ? n - 1 : n, n % 9001 === 0 ? "n/a" : `${(n * 37) % 500}.50`];
  return JSON.stringify({
    id,
    user: `user-${n % 977}`,
    amount,
    note: n % 7001 === 0 ? "gift" : null,
  });
}

const browser = await launchBrowser();
const host = await Host.start(FLOW);
const feeder = setInterval(() => {
  host.send(...Array.from({ length: 90 + 30 * Math.sin(Date.now() / 5000) }, order));
}, 100);
try {
  await sleep(60_000);
  const page = await browser.newPage({
    viewport: { width: 1440, height: 860 },
    deviceScaleFactor: 1.5,
  });
  await page.goto(`${host.url}#node=enrich`);
  await page.locator("#sample .row").nth(3).waitFor();
  await page.screenshot({
    path: fileURLToPath(new URL("../../../../docs/console.png", import.meta.url)),
  });
} finally {
  clearInterval(feeder);
  await Promise.all([browser.close(), host.stop()]);
}

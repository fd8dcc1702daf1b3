// Nodes with `partition-by` and `event-time`.

import assert from "node:assert/strict";
import { test } from "node:test";

import { open } from "./page.js";

const FLOW = `
sources:
  input: {file: {path: '-'}}
  other: {file: {path: 'other/*', follow: true}}
processors:
  check: {from: input, plugin: fault, with: {action: invalid, match: bad}, hold: all, penalty: 1h}
  count:
    from: [check, other]
    plugin: window
    partition-by: .user
    event-time: {from: .at, grace: 0s, idle: 1h}
    with: {size: 1m, values: {visits: count}}
    drop: [late]
sinks:
  output: {from: count, file: {path: out.txt}}
`;

const visit = (user, time) => JSON.stringify({ user, at: `2025-01-01T${time}Z` });

test("a node shows its mark, the lane that it waits for, and what holds that", async (t) => {
  const { host, page, node } = await open(t, FLOW);
  const region = (name) => page.getByRole("region", { name });
  await node("count").click();
  await region("Event time").getByText("none yet").waitFor();
  await region("Crossing").getByText("lanes on this host").waitFor();
  const cards = await page.locator(".node strong").allTextContents();
  assert.deepEqual(cards.sort(), ["check", "count", "input", "other", "output"]);

  host.send(visit("ada", "10:00:30"));
  host.write("other/visits", `${visit("bob", "10:05:00")}\n`);
  await region("Event time").getByText("2025-01-01T10:00:30.000Z").waitFor();
  await region("Event time").getByText("input", { exact: true }).waitFor();

  host.send(visit("bad", "10:00:40"));
  await node("count").getByText("held up").waitFor();
  await region("Held up").getByRole("link", { name: "check" }).waitFor();
  await region("Held up").getByRole("link", { name: "stdin:2" }).click();
  await region("Where it ended").getByText("not finished in check").waitFor();
});

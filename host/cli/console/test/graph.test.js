// The flow's view can be used: with many nodes, long names and long keys, and on a phone.

import assert from "node:assert/strict";
import { test } from "node:test";

import { until } from "./host.js";
import { FLOW, feedUntil, open } from "./page.js";

const PHONE = { width: 390, height: 800 };

/** A source, and a sink of each name that reads the one before it. */
function chain(names) {
  const sinks = names.map(
    (name, n) => `  ${name}: {from: ${names[n - 1] ?? "input"}, file: {path: out-${n}.txt}}`,
  );
  return `sources:\n  input: {file: {path: '-'}}\nsinks:\n${sinks.join("\n")}\n`;
}
const steps = (count) => Array.from({ length: count }, (_, n) => `step-${n}`);

const boxes = (locator) =>
  locator.evaluateAll((all) => all.map((one) => one.getBoundingClientRect().toJSON()));
const isWithin = (box, frame) =>
  box.left >= frame.left &&
  box.right <= frame.right &&
  box.top >= frame.top &&
  box.bottom <= frame.bottom;
const overlap = (a, b) =>
  a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

/** Waits until the node is on the screen and in the graph's frame, with a name that can be read. */
function inSight(page, node) {
  const { width, height } = page.viewportSize();
  return until(`${node} to be in sight`, async () => {
    const [[box], [name], [frame]] = await Promise.all(
      [node, node.locator("strong"), page.locator("#canvas")].map(boxes),
    );
    const screen = { left: 0, top: 0, right: width, bottom: height };
    return box && name?.height >= 13 && isWithin(box, frame) && isWithin(box, screen);
  });
}

test("a chain of thirty nodes opens whole, with names that can be read", async (t) => {
  const { page, node } = await open(t, chain(steps(29)));
  await node("step-28").waitFor();
  for (const name of ["input", ...steps(29)]) await inSight(page, node(name));
  const nodes = await boxes(page.locator(".node"));
  for (const box of nodes) assert.equal(nodes.filter((other) => overlap(box, other)).length, 1);
  for (const label of await boxes(page.locator(".edge .rate"))) {
    assert.ok(!nodes.some((box) => overlap(box, label)));
  }
});

test("names that differ in one letter are shown whole", async (t) => {
  const names = ["a", "b"].map(
    (n) => `enrich-orders-with-customer-data-${n}-from-the-warehouse-replica`,
  );
  const { page, node } = await open(t, chain(names));
  for (const zoomOuts of [0, 3]) {
    for (let n = 0; n < zoomOuts; n++) await page.getByRole("button", { name: "Zoom out" }).click();
    for (const name of names) {
      const isCut = await node(name).evaluate(
        (card) =>
          [card, card.querySelector("strong")].some(
            (part) => part.scrollHeight > part.clientHeight,
          ) || card.querySelector("strong").scrollWidth > card.querySelector("strong").clientWidth,
      );
      assert.equal(isCut, false);
    }
  }
});

test("a chosen node comes into view, and on a phone so does its panel", async (t) => {
  const { page, node } = await open(t, chain(steps(29)));
  const choose = (name) =>
    page.getByRole("region", { name: "Nodes" }).getByRole("link", { name }).click();
  await node("input").waitFor();
  for (let n = 0; n < 4; n++) await page.getByRole("button", { name: "Zoom in" }).click();
  await choose("step-28");
  await inSight(page, node("step-28"));

  await page.getByRole("link", { name: "Close" }).click();
  await page.setViewportSize(PHONE);
  await page.reload();
  await inSight(page, node("input"));
  for (const [name, pick] of [
    ["input", () => node("input").click()],
    ["step-27", () => choose("step-27")],
  ]) {
    await pick();
    const heading = page.getByRole("heading", { name });
    await heading.waitFor();
    const [box] = await boxes(heading);
    assert.ok(isWithin(box, { left: 0, top: 0, right: PHONE.width, bottom: PHONE.height }));
    await inSight(page, node(name));
    assert.equal(await page.evaluate("document.documentElement.scrollWidth"), PHONE.width);
    await page.getByRole("link", { name: "Close" }).click();
  }
});

test("the sources can be paused while another node is", async (t) => {
  const { host, page, node } = await open(t);
  await host.command("pause", "output");
  await page.getByRole("button", { name: "Resume all" }).waitFor();
  await page.getByRole("button", { name: "Pause sources" }).click();
  await node("input").getByText("paused").waitFor();
  await page.getByRole("button", { name: "Pause sources", disabled: true }).waitFor();
  await page.getByRole("button", { name: "Resume all" }).click();
  for (const name of ["input", "output"]) await node(name).getByText("idle").waitFor();
});

test("an open row stays open while its list goes on", async (t) => {
  const { host, page, node } = await open(
    t,
    FLOW.replace("action: trap", "action: transient").replace("attempts: 1", "penalty: 1h"),
  );
  const queue = page.getByRole("region", { name: "Queue" });
  await host.command("pause", "check");
  host.send("first", "bad");
  await node("check").click();
  await queue.locator("summary", { hasText: "first" }).click();
  await queue.locator("summary", { hasText: "bad" }).click();
  await host.command("resume");
  await queue.locator("details[open]", { hasText: "bad" }).getByText("penalized until").waitFor();
  await queue.locator("details[open]", { hasText: "first" }).getByText("no longer").waitFor();
  await queue.locator("summary", { hasText: "first" }).click();
  await queue.locator("details", { hasText: "first" }).waitFor({ state: "detached" });

  const sample = page.getByRole("region", { name: "Live sample" });
  await feedUntil(host, "early", sample.getByText("early"));
  await sample.locator("summary", { hasText: "early" }).first().click();
  await feedUntil(host, "late", sample.locator("summary", { hasText: "late" }).nth(4));
  assert.equal(await sample.locator("details[open]", { hasText: "early" }).count(), 1);
});

test("a long key does not make its row long", async (t) => {
  const keyed = "jq, with: {key: .key, attributes: {copy: .key}}";
  const { host, page, node } = await open(t, FLOW.replace(/fault, with: {.*?}/, keyed));
  await host.command("pause", "output");
  host.send(JSON.stringify({ key: "k".repeat(16_000) }));
  await node("output").click();
  const row = page.getByRole("region", { name: "Queue" }).locator("details");
  await row.locator("summary").click();
  await row.getByText("copy", { exact: true }).waitFor();
  const [{ height }] = await boxes(row);
  assert.ok(height < page.viewportSize().height, `${height}`);
});

test("a table shows its loading and its rows, and is joined to its reader", async (t) => {
  const flow = `
sources:
  input: {file: {path: '-'}}
  rows: {file: {path: rows.jsonl, settle: 100ms}}
tables:
  people: {from: rows, key: .id}
processors:
  find:
    from: input
    plugin: lookup
    allow: {tables: [people]}
    with: {table: people, key: .id, into: person}
    drop: [success, unmatched]
`;
  const { host, page, node } = await open(t);
  host.edit(flow);
  await node("people").getByText("loading: 0 rows so far").waitFor();
  await node("find").getByText("waiting: the table people is loading").waitFor();
  await page.locator("text.relationship", { hasText: "rows" }).waitFor();

  host.write("rows.jsonl", '{"id":1}\n{"id":2}\n{}\n');
  await node("people").getByText("2 rows", { exact: true }).waitFor();
  await node("people").click();
  await page.getByText("1, so some rows may be old or missing").waitFor();
});

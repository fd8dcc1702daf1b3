// The console, the API and `headrace status` say what is so, and they say the same.

import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { until } from "./host.js";
import { FLOW, feedUntil, open } from "./page.js";

const region = (page, name) => page.getByRole("region", { name });
const allIsWell = (page) => region(page, "Needs attention").getByText("Nothing").waitFor();
const words = (table) => table.split("\n").map((line) => line.trim().replace(/\s+/g, " "));
const many = (count, record) => Array.from({ length: count }, (_, n) => record(n));

test("a refused edit is shown with its nodes and its help, until it is undone", async (t) => {
  const { host, page, node } = await open(t);
  host.edit(FLOW.replace("attempts: 1", "atempts: 1").replace("copy.txt", "other.txt"));
  const notice = page.locator(".notice.refused");
  await notice.getByText("did you mean `attempts`?").waitFor();
  assert.match(await notice.textContent(), /so check, copy do not run .* at orders.yaml:5:/);
  await node("copy").getByText("outdated").waitFor();
  await region(page, "Needs attention").getByRole("link", { name: "check" }).waitFor();
  assert.equal(await node("output").getByText("outdated").count(), 0);
  assert.match(await host.command("status"), /so check, copy do not run .*\n +help: did you mean/);
  assert.match(await host.metrics(), /node_outdated{.*"copy"} 1/);

  host.edit(FLOW);
  await notice.waitFor({ state: "detached" });
  await allIsWell(page);
  assert.equal((await host.get("status")).reload_fault, null);
  assert.doesNotMatch(await host.command("status"), /refused/);
  assert.doesNotMatch(await host.metrics(), /(node_outdated|reload_fault){.*} 1/);
});

test("a probation and a rollback are shown until the file changes again", async (t) => {
  const { host, page, node } = await open(t);
  host.edit(FLOW.replace("match: bad", "match: worse"));
  await node("check").getByText("on probation").waitFor();
  assert.match(await host.metrics(), /node_on_probation{.*"check"} 1/);

  await host.command("rollback", "check");
  await node("check").getByText("rolled back").waitFor();
  await region(page, "Needs attention").getByText("previous version by an operator").waitFor();
  assert.match(await host.metrics(), /node_rolled_back{.*"check"} 1/);

  host.edit(FLOW);
  await allIsWell(page);
  assert.match(await host.metrics(), /version_rollbacks_total{.*"check"} 1/);
  assert.doesNotMatch(await host.metrics(), /node_(rolled_back|on_probation){.*} 1/);
});

test("a refused version is shown through later edits, which are not called refused", async (t) => {
  const { host, page, node } = await open(t);
  const notice = page.locator(".notice.refused");
  for (const [index, path] of ["second.txt", "third.txt"].entries()) {
    host.edit(FLOW.replace("match: bad", "mach: bad").replace("copy.txt", path));
    await until("the edit", async () => (await host.get("status")).reloads.applied > index);
    await page.reload();
    await notice.getByText("did you mean `match`?").waitFor();
    assert.match(await notice.textContent(), /^The new version of check is refused/);
    assert.equal(await node("copy").getByText("outdated").count(), 0);
  }
  await node("check").click();
  await page.locator("#panel .heading").getByText("did you mean `match`?").waitFor();

  // A file that cannot be read at all does not mend the version.
  host.edit(`${FLOW}]`);
  await notice.getByText("the flow goes on as it was").waitFor();
  assert.equal(await notice.count(), 2);
});

test("a frozen host is soon shown as such, and the charts leave the gap empty", async (t) => {
  const { host, page } = await open(t);
  const chart = page.getByRole("figure", { name: "Throughput" });
  await feedUntil(host, "good", chart.getByText(/peak \S*[1-9]\S*\/s/));
  const stretches = async () =>
    (await chart.locator("[data-series=read] .line").getAttribute("d")).split("M").length - 1;
  const before = await stretches();

  host.signal("SIGSTOP");
  const gaveUp = [];
  page.on("requestfailed", (request) => gaveUp.push(request.url()));
  await page.getByText("not answering").waitFor();
  assert.deepEqual(gaveUp, [], "it is said while the request still waits");
  await page.getByText(/This is the flow as it was at/).waitFor();
  await chart.locator(".legend b").first().getByText("–").waitFor();

  host.signal("SIGCONT");
  await page.locator("header").getByText("running").waitFor();
  await until("a line that begins anew", async () => (await stretches()) > before);
});

test("no latency is longer than its record has been in the flow", async (t) => {
  const { host, page } = await open(t);
  await host.command("pause", "output");
  const sent = performance.now();
  host.send("slow");
  await until("the other sink", () => host.read("copy.txt") !== "");
  // This is just inside the histogram's bucket that reaches from 2.5 to 5 seconds.
  await sleep(2600);
  await host.command("resume");
  const peak = await page.getByRole("figure", { name: "Latency" }).getByText(/peak/).textContent();
  const { p50, p99 } = (await host.get("history")).find((point) => point.p99 !== null);
  assert.ok(p50 === p99 && p99 > 2.6 && p99 < (performance.now() - sent) / 1000, `${p50} ${p99}`);
  if (p99 < 60) assert.ok(Math.abs(parseFloat(peak.slice("peak ".length)) - p99) < 0.51, peak);
});

test("a dead letter counts as failed, and not as written", async (t) => {
  const { host, page, node } = await open(
    t,
    `
sources:
  input: {file: {path: '-'}}
processors:
  check: {from: input, plugin: fault, with: {action: invalid, match: bad}}
  wrap: {from: check.failure, plugin: fault}
sinks:
  both: {from: [check, check.failure], file: {path: both.txt}}
  dead: {from: wrap, file: {path: dead.txt}}
`,
  );
  const has = async (field) => (await host.get("history")).some((point) => point[field] > 0);
  await until("a first point", async () => (await host.get("history")).length > 0);
  host.send("bad", "bad");
  for (const name of ["both", "dead"]) {
    await node(name).click();
    await region(page, "Traffic").getByRole("paragraph").getByText("written: 2.").waitFor();
    await page.keyboard.press("Escape");
    await region(page, "Nodes").waitFor();
  }
  const after = (await host.get("history")).at(-1).at;
  await until("the next point", async () => (await host.get(`history?after=${after}`)).length > 0);
  assert.deepEqual([await has("failed"), await has("written")], [true, false]);

  host.send("good");
  await until("a written record", () => has("written"));
  assert.match(await host.metrics(), /dead_letters_total{.*"both"} 2/);
});

test("a sink that rejects every record needs attention, until it is replaced", async (t) => {
  const flow = (sink) =>
    `sources:\n  input: {file: {path: '-'}}\nsinks:\n  db: {from: input, ${sink}}`;
  const { host, page, node } = await open(
    t,
    flow("sql: {url: 'sqlite:a.db', table: t, setup: 'CREATE TABLE t (id CHECK (id < 0))'}"),
  );
  await allIsWell(page);
  host.send(...many(3, (id) => JSON.stringify({ id })));
  const said = /all 3 records failed in the last .*CHECK constraint/;
  await region(page, "Needs attention").getByText(said).waitFor();
  await node("db").getByText("failing").waitFor();
  assert.match(await host.command("status"), said);

  host.edit(flow("file: {path: out.txt}"));
  await allIsWell(page);
});

test("a plugin that traps needs attention, and a broken one says its panic's message", async (t) => {
  const { host, page, node } = await open(
    t,
    FLOW.replace("attempts: 1", "attempts: 1, backoff: 1s"),
  );
  host.send("good", "bad", "good");
  const said = /1 of 3 records failed, with \d+ traps?, in the last .*: fault: trap on purpose/;
  await region(page, "Needs attention").getByText(said).waitFor();

  host.send(...many(110, () => "bad"));
  const broken = /broken, .*: fault: trap on purpose \(panicked at /;
  await node("check").getByText(broken).waitFor();
  await until("the status to say so", async () => broken.test(await host.command("status")));
});

test("a sink's outage after a sensitive node is shown, and stays in its errors", async (t) => {
  const flow = (sink) => `
sources:
  input: {file: {path: '-'}, sensitive: true}
sinks:
  db: {from: input, ${sink}}
`;
  const { host, page, node } = await open(
    t,
    flow("sql: {url: 'sqlite:a.db', table: cards, setup: 'SELECT 1'}"),
  );
  const outage = "there is no table `cards`";
  host.send('{"card": "visa-4111"}');
  await region(page, "Needs attention").getByText(outage).waitFor();
  host.edit(flow("file: {path: out.txt}"));
  await allIsWell(page);
  await node("db").click();
  await region(page, "Recent errors")
    .locator("summary", { hasText: "outage" })
    .getByText(outage)
    .waitFor();
  assert.doesNotMatch(await page.content(), /visa-4111/);
});

test("dropped records are shown by relationship, up to the closing table", async (t) => {
  const { host, page, node } = await open(
    t,
    `
sources:
  input: {file: {path: '-'}}
processors:
  even: {from: input, plugin: jq, with: {filter: 'select(.n % 2 == 0)'}, drop: [failure]}
  fresh: {from: even, plugin: dedupe, with: {key: .id, window: 1h}, drop: [duplicate]}
sinks:
  output: {from: fresh, file: {path: out.txt}}
`,
  );
  host.send("no JSON", ...many(100, (n) => JSON.stringify({ id: 1, n })));
  await node("even").getByText("50 dropped").waitFor();
  await node("fresh").getByText("49 dropped").click();
  await region(page, "Traffic")
    .getByRole("row", { name: /duplicate.*dropped.* 49 / })
    .waitFor();
  await node("even").click();
  await region(page, "Traffic")
    .getByRole("row", { name: /no output.*dropped.* 50 / })
    .waitFor();

  assert.match(
    await host.metrics(),
    /records_dropped_total{.*"fresh",relationship="duplicate"} 49/,
  );
  assert.ok(words(await host.command("status")).includes("duplicate 49"));
  const closing = words(await host.finish());
  assert.deepEqual(closing.slice(closing.indexOf("node in out dropped failed") + 1), [
    "input 101 101 0 0",
    "even 101 50 50 1",
    "success 50",
    "(no output) 50",
    "failure (dropped) 1",
    "fresh 50 1 49 0",
    "success 1",
    "duplicate 49",
    "output 1 1 0 0",
  ]);
});

test("a double click on Pause leaves the node paused", async (t) => {
  const { host, page, node } = await open(t);
  await node("check").click();
  await page.getByRole("button", { name: "Pause", exact: true }).click();
  const resume = page.getByRole("button", { name: "Resume", exact: true });
  await resume.waitFor();
  let resumes = 0;
  page.on("request", (request) => (resumes += request.url().includes("resume")));
  await resume.dispatchEvent("click", { detail: 2 });
  await page.waitForResponse(/status/);
  const { condition } = (await host.get("status")).nodes.find(({ name }) => name === "check");
  assert.deepEqual([resumes, condition.state], [0, "paused"]);
});

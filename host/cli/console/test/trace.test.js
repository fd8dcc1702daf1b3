import assert from "node:assert/strict";
import { test } from "node:test";

import { until } from "./host.js";
import { FLOW, open } from "./page.js";

const REFUSING = FLOW.replace("action: trap", "action: invalid").replace(/ {2}copy:.*\n/, "");
const KEPT = "1 record failed in check (invalid), and kept as a failure";

/** Waits until the page says that the record ended in just these ways. */
function endsAs(page, ...endings) {
  const shown = page.getByRole("region", { name: "Where it ended" }).getByRole("listitem");
  return until(`${endings}`, async () => {
    return (await shown.allTextContents()).sort().join("\n") === endings.sort().join("\n");
  });
}

async function repair(host, flow) {
  host.edit(flow.replace("action: invalid", "action: pass"));
  await until("the edit", async () => (await host.get("status")).reloads.applied > 0);
}

test("a trace offers its failure, and follows a replay and a drop", async (t) => {
  const { host, page } = await open(t, REFUSING);
  host.send("bad one", "bad two");
  await page.goto(`${host.url}#view=trace&record=stdin:1`);
  await endsAs(page, KEPT);
  await repair(host, REFUSING);
  const failure = page.getByRole("region", { name: "In the failure store" });
  assert.equal(await failure.locator(".preview").textContent(), "bad one");
  await failure.getByRole("button", { name: "Replay" }).click();
  await endsAs(page, "1 record written by output");

  await page.getByLabel("Record", { exact: true }).fill("stdin:2");
  await page.getByRole("button", { name: "Trace" }).click();
  await endsAs(page, KEPT);
  await host.command("failures drop", "--all");
  const dropped = "1 record failed in check (invalid), and dropped from the failure store";
  await endsAs(page, dropped);
  assert.doesNotMatch(await page.locator(".trace").textContent(), /kept as/);
  assert.equal((await host.command("trace", "stdin:2")).split("\n")[0], dropped);
});

test("a split of 700 leads with its endings, through a merge, and folds the rest", async (t) => {
  const { host, page } = await open(
    t,
    `
sources:
  input: {file: {path: '-'}}
processors:
  split: {from: input, plugin: split, with: {delimiter: ','}}
  check: {from: split, plugin: fault, with: {action: invalid, match: bad}}
  merge: {from: check, plugin: merge, batch: {records: 233, wait: 1h}}
sinks:
  output: {from: merge, file: {path: out.txt}}
`,
  );
  host.send(Array.from({ length: 700 }, (_, nth) => (nth === 349 ? "bad" : nth)).join(","));
  await page.goto(`${host.url}#view=trace&record=stdin:1`);
  await endsAs(page, KEPT, "3 records, merged from 699 pieces, written by output");
  const pieces = async () => (await page.locator(".tree").textContent()).match(/piece \d+ of 700/g);
  assert.deepEqual(await pieces(), ["piece 1 of 700", "piece 350 of 700"]);
  await page.getByText("and 698 more like it").waitFor();

  await page.getByLabel("Piece", { exact: true }).fill("500");
  await page.getByRole("button", { name: "Show piece" }).click();
  const piece = page.locator(".fork > .branch", { hasText: "piece 500 of 700" });
  await piece.getByText("then written by output").waitFor();

  await page.locator(".failure").getByRole("link").click();
  await endsAs(page, KEPT);
  assert.deepEqual(await pieces(), ["piece 350 of 700"]);
  await page.getByRole("link", { name: "Trace all that came of stdin:1" }).click();
  await page.getByText("and 698 more like it").waitFor();
});

test("an origin link leads to its own record, of two files of one name or of a merge", async (t) => {
  const { host, page, node } = await open(
    t,
    `
sources:
  input: {file: {path: '*/in.txt', follow: true, settle: 10ms}}
processors:
  check: {from: input, plugin: fault, with: {action: invalid, match: bad}}
  merge: {from: check, plugin: merge, batch: {records: 2, wait: 1h}}
  last: {from: merge, plugin: fault, with: {action: invalid}}
sinks:
  output: {from: last, file: {path: out.txt}}
`,
  );
  host.write("a/in.txt", "bad in a\ngood in a\n");
  host.write("b/in.txt", "bad in b\ngood in b\n");
  const follow = async (content) => {
    await page.getByRole("link", { name: "Failures" }).click();
    await page.getByRole("heading", { name: "Failure store", exact: true }).waitFor();
    await page.locator(".failure", { hasText: content }).getByRole("link").click();
  };
  for (const folder of ["a", "b"]) {
    await follow(`bad in ${folder}`);
    await endsAs(page, KEPT);
    assert.equal(await page.locator(".tree").count(), 1);
    assert.ok((await page.locator(".tree").textContent()).includes(`${folder}/in.txt:1`));
  }

  const isTheMerge = async () => {
    await endsAs(page, KEPT.replace("check", "last"));
    const links = page
      .getByRole("region", { name: "A merge of what came from 2 records" })
      .getByRole("link");
    assert.deepEqual((await links.allTextContents()).sort(), ["a/in.txt:2", "b/in.txt:2"]);
  };
  await follow("good in a");
  await isTheMerge();
  await page.getByRole("link", { name: "Flow", exact: true }).click();
  await node("last").click();
  const errors = page.getByRole("region", { name: "Recent errors" });
  await errors.locator("summary").click();
  await errors.getByRole("link").click();
  await isTheMerge();
});

test("a merge keeps a failed piece in the summary, and a split after it claims no more", async (t) => {
  const { host, page } = await open(
    t,
    `
sources:
  input: {file: {path: '-'}}
processors:
  split: {from: input, plugin: split, with: {delimiter: ','}}
  check: {from: split, plugin: fault, with: {action: invalid, match: bad}}
  merge: {from: [check, check.failure], plugin: merge, batch: {records: 5, wait: 1h}}
  again: {from: merge, plugin: split}
sinks:
  merged: {from: merge, file: {path: merged.txt}}
  lines: {from: again, file: {path: lines.txt}}
`,
  );
  host.send("a,bad,c,d", "other");
  await page.goto(`${host.url}#view=trace&record=stdin:1`);
  await endsAs(
    page,
    "1 record, merged from 4 pieces, written by merged; 1 of the pieces had failed in check (invalid)",
    "5 records written by lines, split from a merge that also held other records",
  );
});

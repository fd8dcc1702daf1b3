// A `headrace diff` that is running.

import assert from "node:assert/strict";
import { test } from "node:test";

import { open } from "./page.js";

const FLOW = `
sources:
  input: {file: {path: '-'}}
processors:
  total: {from: input, plugin: jq, with: {filter: "{total: (.price * 2)}"}}
sinks:
  output: {from: total, file: {path: out.txt}}
`;

test("a node shows its diff for as long as that runs", async (t) => {
  const { host, page, node } = await open(t, FLOW);
  const filter = 'filter=if .price < 0 then error("below zero") else {total: (.price + 2)} end';
  const status = host.command("diff", "total", "--with", filter, "--limit", "4").then(
    () => 0,
    (error) => error.code,
  );
  await node("total").getByText("diff", { exact: true }).waitFor();
  await node("total").click();
  host.send('{"price":2}', '{"price":50}', '{"price":-1}');

  const diff = page.getByRole("region", { name: "Diff" });
  for (const name of ["same", "different", "failed"]) {
    await diff.getByRole("row", { name: `${name} 1 33.3%` }).waitFor();
  }
  await diff.locator("summary", { hasText: "below zero" }).waitFor();
  await diff.getByText("success .total").click();
  await diff.getByText("100", { exact: true }).waitFor();
  await diff.getByText("52", { exact: true }).waitFor();

  host.send('{"price":2}');
  assert.equal(await status, 1);
  await diff.waitFor({ state: "detached" });
  await node("total").getByText("diff", { exact: true }).waitFor({ state: "detached" });
});

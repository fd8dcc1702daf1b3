import assert from "node:assert/strict";
import { once } from "node:events";
import { createServer } from "node:http";
import { test } from "node:test";

import { Host, PATIENCE_MS, until } from "./host.js";
import { FLOW, browser, feedUntil, open } from "./page.js";

test("the graph moves with the records, and a pause stops it", async (t) => {
  const { host, page, node } = await open(t);
  const edge = (state) => page.locator(`.edge.${state}[data-key="input.success>check"]`);
  await node("check").getByText("idle").waitFor();
  assert.equal(await edge("still").textContent(), "0/s");

  await feedUntil(host, "good", edge("moving").filter({ hasText: /[1-9].*\/s/ }));
  await feedUntil(host, "good", node("check").getByText("running"));
  await page
    .getByRole("figure", { name: "Throughput" })
    .getByText(/peak \S*[1-9]\S*\/s/)
    .waitFor();

  await node("check").click();
  await page.getByRole("button", { name: "Pause", exact: true }).click();
  await node("check").getByText("paused").waitFor();
  host.send("held up");
  await page
    .getByRole("region", { name: "Queue" })
    .getByText(/^[1-9]\d* records?,/)
    .waitFor();
  assert.doesNotMatch(host.read("out.txt"), /held up/);
  await page.getByRole("button", { name: "Resume all" }).click();
  await until("the record", () => host.read("out.txt").includes("held up"));

  await host.stop();
  await page.getByText("the host does not answer").waitFor();
});

test("a trap appears with its message, and its record is traced and replayed", async (t) => {
  const { host, page, node } = await open(t);
  host.send("bad record");
  await node("check").getByText("1 failed").click();
  const error = page.getByRole("region", { name: "Recent errors" }).locator("pre");
  assert.match(await error.textContent(), /fault: trap on purpose/);

  host.edit(FLOW.replace("action: trap", "action: pass"));
  await page.getByRole("region", { name: "Reloads" }).getByText("applied").waitFor();
  await page.getByRole("link", { name: "Failures" }).click();
  const failure = page.locator(".failure summary", { hasText: "trap on purpose" });
  const trace = await failure.getByRole("link").getAttribute("href");
  await failure.getByRole("button", { name: "Replay" }).click();
  await page.getByText("Replayed 1 record.").waitFor();
  await page.mouse.move(0, 0);
  await page.getByText("No failed records here.").waitFor();
  await until("the replay", () => host.read("out.txt") === "bad record\n");

  await page.goto(host.url + trace);
  const written = page.locator(".fork > .branch").getByText("written", { exact: true });
  await until("a branch for each sink", async () => (await written.count()) === 2);
  assert.match(await page.locator(".tree").textContent(), /trap on purpose.*replay/s);
});

test("markup in a record, an attribute or an error stays text", async (t) => {
  const markup = "<img src=x onerror=alert(1)><script>alert(2)</script><u>underlined</u>";
  const quoting = "jq, with: {input: text, filter: 'error(.)'}";
  const { host, page, node } = await open(t, FLOW.replace(/fault, with: {.*?}/, quoting));
  const staysText = async (shown) => {
    await feedUntil(host, markup, shown.getByText(markup));
    assert.equal(await page.locator("main :is(img, script, u)").count(), 0);
  };
  await node("check").click();
  await staysText(page.getByRole("region", { name: "Live sample" }));
  await staysText(page.getByRole("region", { name: "Recent errors" }));
  await page.getByRole("link", { name: "Failures" }).click();
  await staysText(page.locator(".failure"));
  await page.goto(
    `${host.url}#view=trace&record=${encodeURIComponent(markup.replaceAll("/", ""))}`,
  );
  await page.getByText(/Nothing to show/).waitFor();
  assert.equal(await page.locator("main :is(img, script, u)").count(), 0);
});

test("a sensitive node's sample is hidden, behind a token", async (t) => {
  const token = "0123456789abcdef";
  const flow = FLOW.replace("attempts: 1", "sensitive: true");
  const { host, page, node } = await open(t, flow, { HEADRACE_ADMIN_TOKEN: token });
  const signIn = async (given) => {
    await page.getByLabel("Admin token").fill(given);
    await page.getByRole("button", { name: "Open" }).click();
  };
  await signIn("a guess");
  await page.getByText("That is not the admin token.").waitFor();
  await signIn(token);
  await node("check").click();
  await feedUntil(host, "card 4111", page.getByText("(hidden: sensitive)"));
  assert.doesNotMatch(await page.content(), /card 4111/);
});

test("another site's page can neither read nor pause", async (t) => {
  const host = await Host.start(FLOW);
  const site = createServer((_, response) => response.end("another site")).listen(0, "127.0.0.1");
  await once(site, "listening");
  const page = await browser.newPage();
  t.after(() => Promise.all([page.close(), host.stop(), site.close()]));

  await page.goto(`http://127.0.0.1:${site.address().port}/`, { timeout: PATIENCE_MS });
  const read = await page.evaluate(async (api) => {
    await fetch(`${api}/pause`, { method: "POST", mode: "no-cors" }).catch(() => {});
    return fetch(`${api}/status`).then(
      (response) => response.text(),
      () => "refused",
    );
  }, `${host.url}api/v1`);
  assert.equal(read, "refused");
  const { nodes } = await (await fetch(`${host.url}api/v1/status`)).json();
  assert.notEqual(nodes[0].condition.state, "paused");
});

test("thirty nodes are all in sight, apart, and with names that can be read", async (t) => {
  const sinks = Array.from({ length: 29 }, (_, n) => {
    const from = n < 4 ? "input" : `step-${n - 4}`;
    return `  step-${n}: {from: ${from}, file: {path: out-${n}.txt}}`;
  });
  const { page, node } = await open(
    t,
    `sources:\n  input: {file: {path: '-'}}\nsinks:\n${sinks.join("\n")}\n`,
  );
  await node("step-28").waitFor();
  const boxes = (selector) =>
    page
      .locator(selector)
      .evaluateAll((all) => all.map((one) => one.getBoundingClientRect().toJSON()));
  const [[frame], nodes, names] = await Promise.all(
    ["#canvas", ".node", ".node strong"].map(boxes),
  );
  const overlap = (a, b) =>
    a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  assert.equal(nodes.length, 30);
  for (const box of nodes) {
    assert.ok(
      box.left >= frame.left &&
        box.right <= frame.right &&
        box.top >= frame.top &&
        box.bottom <= frame.bottom,
    );
    assert.equal(nodes.filter((other) => overlap(box, other)).length, 1);
  }
  assert.ok(
    names.every((name) => name.height >= 13),
    JSON.stringify(names[0]),
  );
});

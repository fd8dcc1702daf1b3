import assert from "node:assert/strict";
import { test } from "node:test";

import { until } from "./host.js";
import { FLOW, open } from "./page.js";

const REFUSING = FLOW.replace("action: trap", "action: invalid");
/** `check` fails each record with a message that quotes it. */
const QUOTING = FLOW.replace(/fault, with: {.*?}/, "jq, with: {input: text, filter: 'error(.)'}");
const reading = (flow, source) =>
  flow.replace("{path: '-'}", `{follow: true, settle: 10ms, ${source}}`);

async function openFailures(t, flow) {
  const { host, page } = await open(t, flow);
  await page.getByRole("link", { name: "Failures" }).click();
  const selected = page.getByRole("region", { name: "Selected failures" });
  return {
    host,
    page,
    selected,
    counted: (text) => selected.getByText(text, { exact: true }).waitFor(),
    row: (text) => page.locator(".failure", { hasText: text }),
    stored: async () => (await host.get("status")).failure_store.records,
    async search(label, text) {
      await page.getByLabel(label).fill(text);
      await page.getByRole("button", { name: "Search" }).click();
    },
    /** Clicks a button and agrees to what it asks, which is returned. */
    async confirm(name) {
      const asked = page.waitForEvent("dialog").then(async (dialog) => {
        await dialog.accept();
        return dialog.message();
      });
      await page.getByRole("button", { name, exact: true }).click();
      return asked;
    },
  };
}

test("failures are grouped by cause, filtered, and replayed or dropped as selected", async (t) => {
  const flow = QUOTING.replace(
    "sinks:",
    "  parse: {from: input, plugin: fault, with: {action: trap, match: Zebra}, attempts: 1, drop: [success]}\nsinks:",
  );
  const { host, page, selected, counted, row, search, confirm, stored } = await openFailures(
    t,
    flow,
  );
  host.send(...Array.from({ length: 300 }, (_, nth) => `no user ${nth + 1}`), "lost Zebra");
  await counted("302 records");
  const causes = selected.locator(".cause-row");
  assert.match(await causes.first().textContent(), /^300checkinvalid.*no user …$/);
  assert.equal(await causes.count(), 3);

  await search("Text", "USER 123");
  await counted("1 of 302 records");
  assert.equal(await row("stdin:123").locator(".preview").textContent(), "no user 123");
  assert.match(
    await host.command("failures list", "--text", "USER 123"),
    /^ID.*\n.*stdin:123.*\n$/,
  );

  await page.getByRole("link", { name: "Clear filter" }).click();
  await counted("302 records");
  assert.equal(await page.getByLabel("Text").inputValue(), "");
  await search("Origin", "stdin:301");
  await counted("2 of 302 records");
  await page.getByLabel("Kind").selectOption("trap");
  await counted("1 of 302 records");
  await page.getByLabel("Node", { exact: true }).selectOption("check");
  await page.getByText("No failure matches.").waitFor();

  await page.getByRole("link", { name: "Clear filter" }).click();
  await counted("302 records");
  await search("Until", "1h");
  await counted("0 of 302 records");
  await page.getByLabel("Until").fill("");
  await search("Since", "2020-01-01 9:30");
  await counted("302 of 302 records");

  await causes.first().click();
  await counted("300 of 302 records");
  await search("Text", "user 29");
  await counted("11 of 302 records");
  host.edit(flow.replace("error(.)", "."));
  await until("the edit", async () => (await host.get("status")).reloads.applied > 0);
  assert.match(await confirm("Replay 11"), /^Replay 11 records\?/);
  await page.getByText("Replayed 11 records.").waitFor();
  await until("the replay", () => host.read("out.txt").match(/user 29/g)?.length === 11);

  await search("Text", "");
  assert.match(await confirm("Drop 289"), /^Drop 289 records for good\?/);
  await page.getByText("Dropped 289 records.").waitFor();
  assert.equal(await stored(), 2);
});

test("a source's malformed rows are not replayed", async (t) => {
  const flow = reading(REFUSING, "path: '*.csv', format: csv");
  const { host, page, row, counted, confirm, stored } = await openFailures(t, flow);
  host.write("in.csv", "id,name\n1,bad\n2,good\nmalformed\n");
  await counted("2 records");
  await page.getByText("A replay leaves 1 record that a source could not read.").waitFor();
  assert.ok(await row("malformed").getByRole("button", { name: "Replay" }).isDisabled());

  host.edit(flow.replace("action: invalid", "action: pass"));
  await until("the edit", async () => (await host.get("status")).reloads.applied > 0);
  await confirm("Replay 1");
  await until("the replay", () => host.read("out.txt").includes("bad"));
  const refused = await page.request.post(`${host.url}api/v1/failures/replay`, {
    data: { all: true },
  });
  assert.equal(refused.status(), 409);
  assert.equal(await stored(), 1);
  assert.doesNotMatch(host.read("out.txt"), /malformed/);
});

test("a search tells nothing of a sensitive record", async (t) => {
  const flow = QUOTING.replace("attempts: 1", "sensitive: true");
  const { host, page, counted, search } = await openFailures(t, flow);
  host.send("card 4111 of Ada", "phone of Ben");
  await counted("2 records");
  assert.equal(await page.locator(".cause-row").count(), 1);
  assert.doesNotMatch(await page.content(), /of Ada|of Ben/);
  await search("Text", "of Ada");
  await counted("0 of 2 records");
  await page.getByText("What sensitive records hide is not searched.").waitFor();

  // The command may see everything, and the id of the cause that it sees must select nothing here.
  assert.match(await host.command("failures list", "--text", "of Ada"), /card 4111/);
  const { cause } = JSON.parse(await host.command("failures causes", "--text", "of Ada", "--json"));
  for (const data of [{ text: "of Ada" }, { cause }]) {
    const answer = await page.request.post(`${host.url}api/v1/failures/drop`, { data });
    assert.deepEqual(await answer.json(), { dropped: 0 });
  }
  await page.goto(`${host.url}#view=trace&record=stdin:1`);
  await page.locator(".failure summary time").click();
  await page.locator(".record").getByText("(hidden: sensitive)").waitFor();
  assert.doesNotMatch(await page.content(), /of Ada/);
});

test("control bytes and overrides are escaped, and hex shows the bytes", async (t) => {
  const { host, page, row } = await openFailures(t, reading(QUOTING, "path: '*.txt.in'"));
  host.write(
    "a.txt.in",
    Buffer.concat([Buffer.from("pay \u202e0001\0\x1b\n\\xff or "), Buffer.of(0xff, 10)]),
  );
  const [text, binary] = [row("a.txt.in:1"), row("a.txt.in:2")];
  const shown = String.raw`pay \u{202e}0001\u{0}\u{1b}`;
  assert.equal(await text.locator(".preview").textContent(), shown);
  for (const [failure, digits] of [
    [text, "70 61 79 20 e2 80 ae 30 30 30 31 00 1b"],
    [binary, "5c 78 66 66 20 6f 72 20 ff"],
  ]) {
    await failure.locator("time").click();
    await failure.getByRole("button", { name: "Hex" }).click();
    assert.match(await failure.locator("pre.hex").textContent(), new RegExp(`^0000  ${digits}  `));
  }
  assert.doesNotMatch(await page.locator("main").textContent(), /(?!\n)[\p{Cc}\u202e]/u);
  assert.ok((await host.command("failures list")).includes(shown));
});

test("a double click replays one record, however slow it is", async (t) => {
  const { host, page, row, counted, stored } = await openFailures(t, REFUSING);
  host.send("bad one", "bad two", "bad three");
  await counted("3 records");
  host.edit(FLOW.replace("action: trap", "action: pass"));
  await until("the edit", async () => (await host.get("status")).reloads.applied > 0);
  let replays = 0;
  page.on("request", (request) => (replays += request.url().includes("replay")));

  await row("bad three").getByRole("button", { name: "Replay" }).dblclick();
  await counted("2 records");
  await page.mouse.down();
  await page.mouse.up();
  await row("bad three").getByRole("button", { name: "Replayed" }).waitFor();
  await page.mouse.move(0, 0);
  await row("bad three").waitFor({ state: "detached" });
  assert.deepEqual([replays, await stored()], [1, 2]);
});

test("a row stays under the pointer in a list that is shorter than the window", async (t) => {
  const { host, page, row } = await openFailures(t, REFUSING);
  host.send("bad one", "bad two");
  await row("bad one").getByRole("button", { name: "Replay" }).hover();
  host.send("bad three");
  await row("bad three").waitFor({ state: "attached" });
  const request = page.waitForRequest(/replay/);
  await page.mouse.down();
  await page.mouse.up();
  assert.deepEqual((await request).postDataJSON(), { ids: [1] });
});

test("an open error stays while a node's recent errors go on", async (t) => {
  const { host, page, node } = await open(t, QUOTING);
  host.send("the first");
  await node("check").click();
  const errors = page.getByRole("region", { name: "Recent errors" });
  await errors.locator("summary").click();
  // One session reports only its first ten errors.
  for (const round of ["a", "b", "c"]) {
    host.send(...Array.from({ length: 9 }, (_, nth) => `later ${round}${nth + 1}.`));
    await errors.locator("summary", { hasText: `later ${round}9.` }).waitFor();
  }
  assert.match(await errors.locator("details[open]").textContent(), /the first/);
});

test("the list goes on around an open row, which stays where it is", async (t) => {
  const { host, page, row } = await openFailures(t, REFUSING);
  const many = (name) => Array.from({ length: 60 }, (_, nth) => `bad ${name} ${nth + 1}.`);
  host.send(...many("early"));
  const opened = row("bad early 60.");
  await opened.locator("time").click();
  await opened.locator(".record").waitFor();
  host.send("bad late 0.");
  const before = await opened.boundingBox();
  await row("bad late 0.").waitFor();
  assert.ok(Math.abs((await opened.boundingBox()).y - before.y) < 2);

  host.send(...many("late"));
  await row("bad late 60.").waitFor();
  assert.ok(await opened.locator(".record").isVisible());
  const { y } = await opened.boundingBox();
  assert.ok(y > 0 && y < page.viewportSize().height, `${y}`);
  await host.command("failures drop", "--text", "early");
  await opened.getByRole("button", { name: "Gone" }).waitFor();
});

test("on a phone the cause can be read, and a long key makes no long row", async (t) => {
  const { host, page, row } = await openFailures(
    t,
    reading(REFUSING, "path: '*.in', format: envelope"),
  );
  await page.setViewportSize({ width: 390, height: 844 });
  host.write(
    "a.in",
    `${JSON.stringify({ content: `bad ${"c".repeat(9000)}`, key: "k".repeat(20_000) })}\n`,
  );
  const failure = row("on purpose");
  for (const view of ["failures", "trace&record=a.in:1"]) {
    await page.goto(`${host.url}#view=${view}`);
    await page
      .getByRole("heading", { name: view === "failures" ? "Failure store" : "Where it ended" })
      .waitFor();
    assert.ok((await failure.locator(".cause").boundingBox()).width > 250);
    await failure.locator("time").click();
    await failure.getByText("kkkk").waitFor();
    assert.ok((await failure.boundingBox()).height < 1100);
    assert.ok(await page.locator("#page").evaluate((it) => it.scrollWidth <= it.clientWidth));
  }
});

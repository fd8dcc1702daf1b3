// Asks the host how the flow is, once a second while the page can be seen, and draws it.

/** @import { FlowNode } from "../types" */
/** @import { Live as LiveFlow } from "./live.js" */

import { Refusal, explain, get, hasToken, post, useToken } from "./api.js";
import { Charts } from "./charts.js";
import { byId, h, patch } from "./dom.js";
import { FailuresPage } from "./failures.js";
import { bytes, clock, duration, short } from "./format.js";
import { Graph } from "./graph.js";
import { Live } from "./live.js";
import { NodePanel } from "./node.js";
import { overview } from "./overview.js";
import { cause } from "./refused.js";
import { act, lastNotice, link, place } from "./shell.js";
import { TracePage } from "./trace.js";

const REFRESH_MS = 1000;
/** A host that takes this long over its status is shown as not answering. */
const SILENCE_MS = 3000;
const THEME = "headrace-theme";

const graph = new Graph();
const charts = new Charts(byId("charts"));
const panel = new NodePanel();
const pages = { failures: new FailuresPage(), trace: new TracePage() };

/** @type {LiveFlow | undefined} */
let live;
/** Why the status is out of date. @type {unknown} */
let fault;
/** Why the rest of what the view shows is. @type {unknown} */
let viewFault;
let timer = 0;

/** @returns {"flow" | "failures" | "trace"} */
function view() {
  const name = place().get("view");
  return name === "failures" || name === "trace" ? name : "flow";
}

/**
 * Returns a function that starts `work`, or has it run once more if it is running. So an old answer
 * never overtakes a new one.
 * @param {() => Promise<void>} work
 */
function oneAtATime(work) {
  let [isRunning, isWanted] = [false, false];
  return async () => {
    isWanted = true;
    if (isRunning) return;
    isRunning = true;
    while (isWanted) {
      isWanted = false;
      await work().catch(reportError);
    }
    isRunning = false;
  };
}

/** The status does not wait for the view, so a slow search is not taken for a silent host. */
const refresh = oneAtATime(async () => {
  clearTimeout(timer);
  if (document.hidden) return void refreshView();
  // A frozen host takes the request and never answers it.
  const watchdog = setInterval(() => {
    fault ??= new Error("no answer");
    draw();
  }, SILENCE_MS);
  try {
    live = new Live(await get("status"), live);
    fault = undefined;
  } catch (error) {
    fault = error;
  }
  clearInterval(watchdog);
  if (!needsToken()) timer = setTimeout(refresh, REFRESH_MS);
  if (fault) return draw();
  drawFrame();
  refreshView();
});

const refreshView = oneAtATime(async () => {
  const shown = document.hidden ? undefined : view();
  try {
    await Promise.all([
      panel.refresh(shown === "flow" ? live?.node(place().get("node")) : undefined),
      shown === "flow" && live && charts.refresh(live),
      shown === "failures" && live && pages.failures.refresh(live),
    ]);
    if (shown === "trace") pages.trace.refresh();
    viewFault = undefined;
  } catch (error) {
    viewFault = error;
  }
  if (shown === view()) draw();
});

const needsToken = () => fault instanceof Refusal && fault.status === 401;

/** Draws what is around the view, and returns the flow if there is one to show. */
function drawFrame() {
  const flow = needsToken() ? undefined : live;
  document.title = flow ? `${flow.status.flow} · Headrace` : "Headrace";
  document.body.classList.toggle("stale", Boolean(flow && fault));
  patch(byId("header"), header(flow));
  patch(byId("notices"), notices(flow));
  return flow;
}

function draw() {
  const [flow, shown] = [drawFrame(), view()];
  byId("flow").hidden = !flow || shown !== "flow";
  byId("page").hidden = !byId("flow").hidden;

  if (!flow) {
    patch(byId("page"), needsToken() && signIn());
  } else if (shown === "flow") {
    const selected = flow.node(place().get("node"));
    const chosen = selected?.name ?? "";
    if (byId("flow").dataset.node !== chosen) {
      byId("flow").dataset.node = chosen;
      byId("flow").scrollTop = byId("panel").scrollTop = 0;
    }
    patch(byId("panel"), selected ? panel.draw(flow, selected) : overview(flow));
    charts.draw(flow);
    graph.draw(flow, selected?.name);
  } else {
    patch(byId("page"), pages[shown].draw());
  }
}

/** @param {LiveFlow} [flow] */
function header(flow) {
  const brand = h("a.brand", { href: "#" }, h("img", { src: "icon.svg", alt: "" }), "Headrace");
  if (!flow) return [brand];
  const { status } = flow;
  /** @type {(name: string, title: string, badge?: number) => Element} */
  const tab = (name, title, badge = 0) =>
    h(
      "a",
      { href: link({ view: name }), "aria-current": name === view() && "page" },
      title,
      badge > 0 && h("span.tag", { "data-tone": "bad" }, short(badge)),
    );
  const isPaused = (/** @type {FlowNode} */ node) => node.condition.state === "paused";
  const steer = (/** @type {string} */ verb) => () => act(() => post(verb).then(() => undefined));
  const stage = fault ? "not answering" : status.stage;
  return [
    brand,
    h("h1", {}, status.flow),
    h("span.pill", { "data-tone": stage === "running" ? "good" : "warn" }, h("i.dot"), stage),
    h(
      "nav",
      {},
      tab("flow", "Flow"),
      tab("failures", "Failures", status.failure_store.records),
      tab("trace", "Trace"),
    ),
    h(
      "span.meta",
      { title: `Headrace ${status.version}` },
      `${status.delivery} · up ${duration(Math.ceil(status.uptime_seconds))}`,
    ),
    status.nodes.some(isPaused) &&
      h("button", { key: "resume", onclick: steer("resume") }, "Resume all"),
    h(
      "button",
      { key: "pause", onclick: steer("pause"), disabled: flow.sources.every(isPaused) },
      "Pause sources",
    ),
    h(
      "button.theme",
      { onclick: switchTheme, "aria-label": "Switch between light and dark" },
      h("i"),
    ),
  ];
}

/** @param {LiveFlow} [flow] */
function notices(flow) {
  const { storage_fault: storage, compiling = [], refused = [] } = flow?.status ?? {};
  const last = lastNotice();
  /** @type {(tone: string, text: string) => Element} */
  const notice = (tone, text) => h("p.notice", { "data-tone": tone }, text);
  const trouble = needsToken() ? undefined : (fault ?? viewFault);
  const age = fault && flow ? ` This is the flow as it was at ${clock(flow.status.time)}.` : "";
  return [
    Boolean(trouble) && notice("warn", `Trying again, because ${explain(trouble)}.${age}`),
    storage && notice("bad", `The data directory fails: ${storage}`),
    ...compiling.map(({ plugin, bytes: size, seconds }) =>
      notice(
        "accent",
        `The host has been compiling the plugin ${plugin} (${bytes(size)}) for ${duration(Math.ceil(seconds))}.`,
      ),
    ),
    ...refused.map((edit) =>
      h("p.notice.refused", { "data-tone": "warn" }, h("strong", {}, `${edit.text}.`), cause(edit)),
    ),
    last && h("p.toast", { "data-tone": last.tone }, last.text),
  ];
}

function signIn() {
  const submit = (/** @type {Event} */ event) => {
    event.preventDefault();
    useToken(/** @type {HTMLInputElement} */ (byId("token")).value.trim());
    refresh();
  };
  return h(
    "form.card.sign-in",
    { key: "sign-in", onsubmit: submit },
    h("h2", {}, "This console needs its token"),
    h("p.muted", {}, "The flow was given it in HEADRACE_ADMIN_TOKEN or with --admin-token-file."),
    h("input", {
      id: "token",
      type: "password",
      "aria-label": "Admin token",
      required: true,
      pattern: "[ -~]+",
      autofocus: true,
    }),
    h("button.primary", {}, "Open"),
    hasToken() && h("p.toned", { "data-tone": "bad" }, "That is not the admin token."),
  );
}

function switchTheme() {
  const chosen = document.documentElement.dataset.theme;
  const isDark = chosen ? chosen === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  localStorage.setItem(THEME, isDark ? "light" : "dark");
  applyTheme();
}

function applyTheme() {
  document.documentElement.dataset.theme = localStorage.getItem(THEME) ?? "";
}

applyTheme();
addEventListener("redraw", draw);
addEventListener("refresh", refresh);
addEventListener("hashchange", () => {
  if (fault) draw();
  refresh();
});
document.addEventListener("visibilitychange", refresh);
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && view() === "flow") location.hash = "";
});
refresh();

// Asks the host how the flow is, once a second while the page can be seen, and draws it.

/** @import { Live as LiveFlow } from "./live.js" */

import { Refusal, explain, get, hasToken, post, useToken } from "./api.js";
import { Charts } from "./charts.js";
import { byId, h, patch } from "./dom.js";
import { FailuresPage } from "./failures.js";
import { duration, short } from "./format.js";
import { Graph } from "./graph.js";
import { Live } from "./live.js";
import { NodePanel } from "./node.js";
import { overview } from "./overview.js";
import { act, lastNotice, link, place } from "./shell.js";
import { TracePage } from "./trace.js";

const REFRESH_MS = 1000;
const THEME = "headrace-theme";

const graph = new Graph();
const charts = new Charts(byId("charts"));
const panel = new NodePanel();
const pages = { failures: new FailuresPage(), trace: new TracePage() };

/** @type {LiveFlow | undefined} */
let live;
/** Why the last refresh failed. @type {unknown} */
let fault;
let timer = 0;
let refreshing = Promise.resolve();

/** @returns {"flow" | "failures" | "trace"} */
function view() {
  const name = place().get("view");
  return name === "failures" || name === "trace" ? name : "flow";
}

/** One at a time, so that an old answer never overtakes a new one. */
function refresh() {
  refreshing = refreshing
    .then(async () => {
      clearTimeout(timer);
      const shown = document.hidden ? undefined : view();
      try {
        if (shown) live = new Live(await get("status"), live);
        await Promise.all([
          panel.refresh(shown === "flow" ? live?.node(place().get("node")) : undefined),
          shown === "flow" && charts.refresh(),
          shown === "failures" && live && pages.failures.refresh(live),
        ]);
        if (shown === "trace") pages.trace.refresh();
        fault = undefined;
      } catch (error) {
        fault = error;
      }
      if (shown && !needsToken()) timer = setTimeout(refresh, REFRESH_MS);
      draw();
    })
    .catch(reportError);
}

const needsToken = () => fault instanceof Refusal && fault.status === 401;

function draw() {
  const [flow, shown] = [needsToken() ? undefined : live, view()];
  document.title = flow ? `${flow.status.flow} · Headrace` : "Headrace";
  document.body.classList.toggle("stale", Boolean(flow && fault));
  patch(byId("header"), header(flow));
  patch(byId("notices"), notices(flow));
  byId("flow").hidden = !flow || shown !== "flow";
  byId("page").hidden = !byId("flow").hidden;

  if (!flow) {
    patch(byId("page"), needsToken() && signIn());
  } else if (shown === "flow") {
    const selected = flow.node(place().get("node"));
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
  const isPaused = status.nodes.some((node) => node.condition.state === "paused");
  const steer = () => act(() => post(isPaused ? "resume" : "pause").then(() => undefined));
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
    h("button", { onclick: steer }, isPaused ? "Resume all" : "Pause sources"),
    h(
      "button.theme",
      { onclick: switchTheme, "aria-label": "Switch between light and dark" },
      h("i"),
    ),
  ];
}

/** @param {LiveFlow} [flow] */
function notices(flow) {
  const { storage_fault: storage, reload_fault: reload } = flow?.status ?? {};
  const last = lastNotice();
  /** @type {(tone: string, text: string) => Element} */
  const notice = (tone, text) => h("p.notice", { "data-tone": tone }, text);
  return [
    Boolean(fault) && !needsToken() && notice("warn", `Trying again, because ${explain(fault)}.`),
    storage && notice("bad", `The data directory fails: ${storage}`),
    reload && notice("warn", `The last edit was refused, and what ran before goes on: ${reload}`),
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
addEventListener("hashchange", refresh);
document.addEventListener("visibilitychange", refresh);
addEventListener("keydown", (event) => {
  if (event.key === "Escape" && view() === "flow") location.hash = "";
});
refresh();

// A plugin that is compiling. SLOW_PLUGIN names one that takes minutes.

import { test } from "node:test";

import { FLOW, open } from "./page.js";

test("a compile is shown until an edit cancels it", async (t) => {
  const { host, page } = await open(t);
  host.edit(FLOW.replace("plugin: fault", `plugin: "${process.env.SLOW_PLUGIN}"`));
  const notice = page.getByText(/has been compiling the plugin .*slow\.wasm \(.* MiB\) for \d/);
  await notice.waitFor();
  host.edit(FLOW);
  await notice.waitFor({ state: "detached" });
});

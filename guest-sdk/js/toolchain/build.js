// node build.js SOURCE OUTPUT, in a project's folder: bundles the processor with its packages and the
// SDK, and makes a component of it. `headrace build` runs this.

import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { SourceMap } from "node:module";
import { join, posix, resolve } from "node:path";
import * as esbuild from "esbuild";

const BUNDLE = ".build/bundle.js";

/** @param {string} folder */
function hasNativeCode(folder) {
  const files = readdirSync(folder, { recursive: true, encoding: "utf8" });
  const isNative = (/** @type {string} */ file) => /(^binding\.gyp|\.node)$/.test(file) && !/node_modules/.test(file);
  return files.some(isNative) || "napi" in JSON.parse(readFileSync(join(folder, "package.json"), "utf8"));
}

/**
 * Names a package that needs native code, and only if the processor really imports it.
 * @returns {esbuild.Plugin}
 */
function refuseNativeCode() {
  const checked = new Set();
  return {
    name: "headrace",
    setup(build) {
      build.onLoad({ filter: /node_modules/ }, ({ path }) => {
        const [folder, name] = path.replaceAll("\\", "/").match(/^.*\/node_modules\/((?:@[^/]+\/)?[^/]+)/) ?? [];
        if (!folder || checked.has(folder)) return undefined;
        checked.add(folder);
        const text = `the package ${name} has native code, which cannot run in WebAssembly`;
        return hasNativeCode(folder) ? { errors: [{ text }] } : undefined;
      });
    },
  };
}

/**
 * Fails the build if the author's code imports a module that is not in the bundle, since there is no other place
 * to load it from. A package's own such imports are often optional, and stay warnings.
 * @returns {esbuild.Plugin}
 */
function refuseUnknownImports() {
  const text =
    "a plugin cannot load a module whose name the build does not know. Import each one by its name, or by a " +
    "pattern that starts with ./ and names a folder";
  return {
    name: "headrace",
    setup(build) {
      build.onEnd(async ({ warnings }) => {
        const unknown = warnings.filter(({ id }) =>
          /^(unsupported-(dynamic-import|require-call)|empty-glob)$/.test(id),
        );
        const own = unknown.filter(({ location }) => !location?.file.includes("node_modules/"));
        const errors = own.map(({ location }) => ({ text, location }));
        // esbuild has finished its own log by now.
        for (const message of await esbuild.formatMessages(errors, { kind: "error" })) console.error(message);
        return { errors };
      });
    },
  };
}

/**
 * Where each run of the bundle's lines came from, so that a trap can name the author's file and line.
 * @param {string} code
 * @param {SourceMap} map
 */
function lineTable(code, map) {
  /** @type {[bundled: number, file: string, line: number][]} */
  const table = [];
  for (const [index, text] of code.split("\n").entries()) {
    const entry = map.findEntry(index, Math.max(0, text.search(/\S/)));
    if (!("originalSource" in entry)) continue;
    const [file, line] = [posix.join(".build", entry.originalSource), entry.originalLine + 1];
    const last = table.at(-1);
    if (!last || last[1] !== file || last[2] + (index + 1 - last[0]) !== line) table.push([index + 1, file, line]);
  }
  return table;
}

/**
 * Rewrites the places in the bundle that a message names as places in the sources.
 * @param {string} message
 * @param {SourceMap} map
 */
function locate(message, map) {
  return message.replaceAll(/\.build\/bundle\.js:(\d+):(\d+)/g, (place, line, column) => {
    const entry = map.findEntry(line - 1, column - 1);
    return "originalSource" in entry
      ? `${posix.join(".build", entry.originalSource)}:${entry.originalLine + 1}`
      : place;
  });
}

/**
 * Puts the bundle's modules in a function, for `start.js` to call. Every line keeps its number.
 * @param {string} code
 */
function loadable(code) {
  const hostImport = /^import .* from "headrace:.*";$/gm;
  return [
    `async function loadBundle() { let HEADRACE_PLUGIN; ${code.replace(hostImport, "")}`,
    "return HEADRACE_PLUGIN; }",
    ...(code.match(hostImport) ?? []),
    readFileSync("sdk/toolchain/start.js", "utf8").replace(/^export /m, ""),
    "export const plugin = await startPlugin(loadBundle);",
  ].join("\n");
}

/**
 * Writes the bundle, and returns its source map.
 * @param {string} source
 */
async function bundle(source) {
  const contents = `
    import { createPlugin } from "./sdk/src/entry.ts";
    import * as processor from "./${source}";
    HEADRACE_PLUGIN = createPlugin(processor);`;
  const { outputFiles } = await esbuild.build({
    stdin: { contents, resolveDir: ".", sourcefile: "sdk/main.js" },
    outfile: BUNDLE,
    bundle: true,
    format: "esm",
    target: "es2023",
    external: ["headrace:*"],
    sourcemap: "external",
    write: false,
    plugins: [refuseNativeCode(), refuseUnknownImports()],
    logOverride: { "unsupported-dynamic-import": "warning", "unsupported-require-call": "warning" },
  });
  const made = (/** @type {string} */ ending) => outputFiles.find(({ path }) => path.endsWith(ending))?.text ?? "";
  const map = new SourceMap(JSON.parse(made(".map")));
  const lines = `var HEADRACE_LINES = ${JSON.stringify(lineTable(made(".js"), map))};`;
  writeFileSync(BUNDLE, `${loadable(made(".js"))}\n${lines}\n`);
  return map;
}

const [source, output] = process.argv.slice(2);
let map;
try {
  map = await bundle(source);
  // Loaded late, because that takes seconds and a mistake in the source should not wait for it.
  const { componentize } = await import("@bytecodealliance/componentize-js");
  const { component } = await componentize({
    sourcePath: resolve(BUNDLE),
    witPath: resolve("sdk/wit"),
    worldName: "processor",
    disableFeatures: ["fetch-event"],
  });
  writeFileSync(output, component);
} catch (error) {
  const message = error instanceof Error ? error.message : String(error);
  const printedByEsbuild = error instanceof Error && "errors" in error;
  if (!printedByEsbuild) console.error(map ? locate(message, map) : message);
  process.exitCode = 1;
}

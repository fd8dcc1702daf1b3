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
 * Writes the bundle, and returns its source map.
 * @param {string} source
 */
async function bundle(source) {
  const contents = `
    import { createPlugin } from "./sdk/src/entry.ts";
    import * as processor from "./${source}";
    export const plugin = createPlugin(processor);`;
  const { outputFiles } = await esbuild.build({
    stdin: { contents, resolveDir: ".", sourcefile: "sdk/main.js" },
    outfile: BUNDLE,
    bundle: true,
    format: "esm",
    target: "es2023",
    external: ["headrace:*"],
    sourcemap: "external",
    write: false,
    plugins: [refuseNativeCode()],
  });
  const made = (/** @type {string} */ ending) => outputFiles.find(({ path }) => path.endsWith(ending))?.text ?? "";
  const map = new SourceMap(JSON.parse(made(".map")));
  writeFileSync(BUNDLE, `${made(".js")}\nvar HEADRACE_LINES = ${JSON.stringify(lineTable(made(".js"), map))};\n`);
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

// What the host calls. The build joins this to the author's module.

import type { Trigger } from "headrace:processor/types@0.1.0";
import { InvalidError, ProcessorError, toWire } from "./errors.ts";
import { Node, type ProcessorModule } from "./processor.ts";
import { Session } from "./session.ts";

/** From its `bundled` line on, the bundle is `file` from `line`. In order; the build appends it to the bundle. */
declare const HEADRACE_LINES: [bundled: number, file: string, line: number][];

export function createPlugin(module: ProcessorModule) {
  let node: Node;
  return {
    describe(): string {
      const { name = "processor", version, description } = module;
      const properties = Object.entries(module.properties ?? {}).map(([name, property]) => ({ ...property, name }));
      return JSON.stringify({ name, version, description, properties });
    },

    async configure(properties: string): Promise<string> {
      try {
        const config: unknown = JSON.parse(properties);
        node = new Node({ ...module, ...(await module.configure?.(config)) }, config);
        return JSON.stringify(node.settings());
      } catch (error) {
        throw error instanceof InvalidError ? { payload: error.message } : trap(error);
      }
    },

    async onTrigger(trigger: Trigger): Promise<void> {
      try {
        await new Session(trigger, node.relationships).run((session) => node.onTrigger(session));
      } catch (error) {
        throw error instanceof ProcessorError ? { payload: toWire(error) } : trap(error);
      }
    },
  };
}

/** Prints what was thrown, and returns something on which the bindings trap. */
function trap(thrown: unknown): object {
  const stack = thrown instanceof Error ? (thrown.stack ?? "") : "";
  const frames = Array.from(stack.matchAll(/^(.*)@.*bundle\.js:(\d+):\d+$/gm)).flatMap(([, name, at]) => {
    const [bundled, file, line] = HEADRACE_LINES.findLast(([start]) => start <= Number(at)) ?? [0, "sdk/", 0];
    return file.startsWith("sdk/")
      ? []
      : [`\n    at ${name || "<anonymous>"} (${file}:${line + Number(at) - bundled})`];
  });
  console.error(`${String(thrown)}${frames.join("")}`);
  // They would take an Error of our realm for a typed error, but not one that reading `payload` throws.
  return {
    get payload() {
      throw "uncaught exception";
    },
  };
}

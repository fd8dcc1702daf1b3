import { type ConfigOf, type FlowRecord, InvalidError, type Properties } from "headrace";

export const name = "my-processor";
export const description = "Greets each name.";
export const properties = {
  greeting: { description: "What to say before the name.", default: "Hello" },
} as const satisfies Properties;

export function process(record: FlowRecord, config: ConfigOf<typeof properties>): void {
  const name = record.text;
  if (!name) throw new InvalidError("the record has no name");
  record.emit(`${config.greeting}, ${name}!`).setAttribute("name", name);
}

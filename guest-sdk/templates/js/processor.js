import { InvalidError } from "headrace";

export const name = "my-processor";
export const description = "Greets each name.";
export const properties = {
  greeting: { description: "What to say before the name.", default: "Hello" },
};

/**
 * @param {import("headrace").FlowRecord} record
 * @param {{greeting: string}} config
 */
export function process(record, config) {
  const name = record.text;
  if (!name) throw new InvalidError("the record has no name");
  record.emit(`${config.greeting}, ${name}!`).setAttribute("name", name);
}

import { reshape } from "./reshape.js";

export const name = "reshape";

/** @param {import("headrace").FlowRecord} record */
export function process(record) {
  const summary = reshape(record.json());
  if (summary) record.emitJson(summary);
}

export const name = "copy";

/** @param {import("headrace").FlowRecord} record */
export function process(record) {
  record.emit(record.content);
}

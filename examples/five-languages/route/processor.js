export const name = "route";
export const description = "Drops requests for some paths, and sends server errors to `errors`.";
export const properties = { ignore: { type: "list", default: [], description: "The paths to drop." } };
export const relationships = ["success", "errors"];

/**
 * @param {import("headrace").FlowRecord} record
 * @param {{ignore: string[]}} config
 */
export function process(record, config) {
  const { path, status } = /** @type {{path: string, status: number}} */ (record.json());
  if (!config.ignore.includes(path)) record.transfer(status >= 500 ? "errors" : "success");
}

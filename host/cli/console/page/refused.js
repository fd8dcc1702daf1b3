// An edit that the flow does not run.

/** @import { Refused } from "../types" */

import { h } from "./dom.js";

/**
 * The error, its place and its help, as the log has them.
 * @param {Refused} refused
 */
export function cause({ error, place, help }) {
  return [
    h("span", {}, error, place && [" at ", h("code", {}, place)]),
    help && h("span", {}, `Help: ${help}`),
  ];
}

/**
 * Write a Headrace processor in JavaScript or TypeScript: export a function from processor.js.
 *
 *     export const name = "shout";
 *     export function process(record) {
 *       record.emit(record.text.toUpperCase());
 *     }
 *
 * Only `InvalidError` and `TransientError` fail a record in an orderly way. Anything else that is
 * thrown is a trap: its stack is logged, and the host finds the record that caused it.
 *
 * @module
 */

/// <reference path="./host.d.ts" />

export type { Data } from "./columns.ts";
export { InvalidError, ProcessorError, TransientError } from "./errors.ts";
export { type HttpOptions, type HttpResponse, request } from "./http.ts";
export { log } from "./log.ts";
export type { Output, Writer } from "./output.ts";
export type { Batch, ConfigOf, Properties, Property, Setup } from "./processor.ts";
export type { FlowRecord } from "./record.ts";
export type { Session } from "./session.ts";
export type { State } from "./state.ts";
export type { Table } from "./table.ts";

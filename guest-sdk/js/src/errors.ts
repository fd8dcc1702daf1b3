// The two ways in which a record can fail without a trap.

import type { WireError } from "headrace:processor/types@0.1.0";
import { millis } from "./columns.ts";

/** Throw one of the two subclasses. */
export abstract class ProcessorError extends Error {
  /** How long to penalize the record, in place of the node's `penalty`. */
  readonly penaltyMs: number | undefined;

  constructor(message: string, options: ErrorOptions & { penaltyMs?: number } = {}) {
    super(message, options);
    this.penaltyMs = options.penaltyMs;
  }
}

/** The record can never succeed. It goes to `failure`. */
export class InvalidError extends ProcessorError {
  override name = "InvalidError";
}

/** The record may succeed later. It is penalized and tried again, up to the node's `attempts`. */
export class TransientError extends ProcessorError {
  override name = "TransientError";
}

export function toWire(error: ProcessorError): WireError {
  const kind = error instanceof TransientError ? "transient" : "invalid";
  return { kind, message: error.message, penaltyMs: millis(error.penaltyMs) };
}

export function messageOf(thrown: unknown): string {
  return thrown instanceof Error ? thrown.message : String(thrown);
}

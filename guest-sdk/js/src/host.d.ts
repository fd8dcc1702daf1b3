// wit/processor.wit, as ComponentizeJS presents it.

declare module "headrace:processor/types@0.1.0" {
  export type Column = { data: Uint8Array; ends: Uint32Array; marks: Uint8Array };
  export type Pairs = { ends: Uint32Array; names: Column; values: Column };
  export type WireError = { kind: "invalid" | "transient"; message: string; penaltyMs: bigint | undefined };
  export type Trigger = {
    lane: string;
    count: number;
    nowMs: bigint;
    order: string;
    timeLimitMs: bigint;
    outputLimit: bigint;
  };
}

declare module "headrace:processor/session@0.1.0" {
  import type { Column, Pairs, WireError } from "headrace:processor/types@0.1.0";

  type Outputs = { parents: Uint32Array; parentEnds: Uint32Array; relationships: Uint32Array; contents: Column };

  export function contents(): Column;
  export function keys(): Column;
  export function timestamps(): BigInt64Array;
  export function headers(): Pairs;
  export function attributes(): Pairs;
  export function attribute(name: string): Column;
  export function attempts(): Uint32Array;
  export function cameBy(): Column;
  export function elapsedMs(): bigint;
  export function claim(count: number): void;
  export function emit(outputs: Outputs): void;
  export function setKeys(outputs: Uint32Array, keys: Column): void;
  export function setTimestamps(outputs: Uint32Array, timestamps: BigInt64Array): void;
  export function setHeaders(outputs: Uint32Array, headers: Pairs): void;
  export function setAttributes(outputs: Uint32Array, attributes: Pairs): void;
  export function penalize(outputs: Uint32Array, penaltyMs: bigint | undefined): void;
  export function settle(inputs: Uint32Array): void;
  export function fail(input: number, error: WireError): boolean;
  export function commit(): void;
  export function rollback(penalize: boolean, penaltyMs: bigint | undefined): void;
  export function yieldFor(restMs: bigint | undefined, reason: string): void;
  export function addCount(name: string, amount: bigint): void;
  export function report(input: number, event: string, uri: string, forced: boolean): void;
}

declare module "headrace:processor/state@0.1.0" {
  import type { Column } from "headrace:processor/types@0.1.0";

  type Page = { keys: Column; values: Column };

  export function get(keys: Column): Column;
  export function put(inputs: Uint32Array, keys: Column, values: Column, ttlMs: BigUint64Array): void;
  export function scan(prefix: Uint8Array, after: Uint8Array | undefined, limit: number): Page;
}

declare module "headrace:processor/streams@0.1.0" {
  export function size(input: number): bigint;
  export function read(input: number, offset: bigint, length: number): Uint8Array;
  export function create(): number;
  export function append(content: number, bytes: Uint8Array): void;
  export function attach(content: number, output: number): void;
}

declare module "headrace:processor/events@0.1.0" {
  import type { Column } from "headrace:processor/types@0.1.0";

  export function partitionValues(): Column;
  export function times(): BigInt64Array;
  export function marks(): BigInt64Array;
  export function cameFrom(): Column;
  export function origins(): Column;
  export function inputs(): string[];
  export function nodeMark(): bigint | undefined;
  export function tickAgain(input: number): void;
}

declare module "headrace:processor/tables@0.1.0" {
  import type { Column } from "headrace:processor/types@0.1.0";

  export function get(table: string, keys: Column): Column;
}

declare module "headrace:processor/logging@0.1.0" {
  export function log(level: string, message: string): void;
}

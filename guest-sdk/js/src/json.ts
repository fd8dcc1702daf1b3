// JSON whose integers keep every digit. One that a number cannot hold exactly is a bigint.

// The engine has these two parts of the standard, but TypeScript's library for it does not.
type Reviver = (key: string, value: unknown, context: { source?: string }) => unknown;
const exact = JSON as unknown as { parse(text: string, reviver: Reviver): unknown; rawJSON(text: string): unknown };

/**
 * Integers with fewer digits are below 2^53, and text without such a run takes the quicker way. The digits are spelled
 * out because the engine then skips ahead in the text, which makes the search 20 times as fast as with `\d{16}`.
 */
const MANY_DIGITS = new RegExp("\\d".repeat(16));

export function parseJson<T>(text: string): T {
  return MANY_DIGITS.test(text) ? (exact.parse(text, keepDigits) as T) : JSON.parse(text);
}

const keepDigits: Reviver = (_key, value, { source = "" }) =>
  typeof value === "number" && !Number.isSafeInteger(value) && /^-?\d+$/.test(source) ? BigInt(source) : value;

export function stringifyJson(value: unknown): string {
  try {
    return JSON.stringify(value);
  } catch (error) {
    if (!(error instanceof TypeError)) throw error;
    return JSON.stringify(value, (_key, part) => (typeof part === "bigint" ? exact.rawJSON(String(part)) : part));
  }
}

// Showing text from records so that what is seen is what is there.

/**
 * Control characters but for the line feed and the tab, and those that reorder text or are invisible.
 * Joiners and variation selectors stay, because emoji and some scripts are spelt with them. The
 * command line escapes the same ones.
 */
const UNSEEN = /((?:(?![\n\t]|\p{Join_Control}|\p{VS})[\p{Cc}\p{Zl}\p{Zp}\p{DI}])+)/gu;

/**
 * The text, with an escape such as `\u{202e}` for each character that would hide or move something.
 * @param {string} text
 */
export const escaped = (text) => text.replace(UNSEEN, (run) => [...run].map(escape).join(""));

/**
 * Parts of the text that need no escapes, in turn with those that do.
 * @param {string} text
 */
export const splitAtUnseen = (text) => text.split(UNSEEN);

/** @param {string} character */
const escape = (character) =>
  character === "\r" ? "\\r" : `\\u{${character.codePointAt(0)?.toString(16)}}`;

/**
 * The bytes of a text, as pairs of digits.
 * @param {string} text
 * @param {string} [hex] The bytes, which the host gives if they are not those of the text.
 */
export const hexDigits = (text, hex) => bytesOf(text, hex).map(pair).join(" ");

/**
 * A line for each `width` bytes, with their offset, their digits and their ASCII characters.
 * @param {string} text
 * @param {string | undefined} hex
 * @param {number} width
 */
export function hexDump(text, hex, width) {
  const bytes = bytesOf(text, hex);
  const lines = [];
  for (let offset = 0; offset < bytes.length; offset += width) {
    const row = bytes.slice(offset, offset + width);
    const digits = row.map(pair).join(" ");
    const ascii = String.fromCharCode(...row.map((byte) => (byte >= 32 && byte < 127 ? byte : 46)));
    lines.push(
      `${offset.toString(16).padStart(4, "0")}  ${digits.padEnd(3 * width - 1)}  ${ascii}`,
    );
  }
  return lines.join("\n");
}

/**
 * @param {string} text
 * @param {string} [hex]
 */
const bytesOf = (text, hex) =>
  hex?.match(/../g)?.map((digits) => parseInt(digits, 16)) ?? [...new TextEncoder().encode(text)];

/** @param {number} byte */
const pair = (byte) => byte.toString(16).padStart(2, "0");

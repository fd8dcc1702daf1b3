// What every view needs of the page around it: where we are, and a way to say that it has changed.

import { encode, explain } from "./api.js";

const NOTICE_MS = 8000;

/** @type {{ text: string, tone: string, until?: number } | undefined} */
let notice;

/** Where we are is in the address, so that it can be reloaded and passed on. */
export const place = () => new URLSearchParams(location.hash.slice(1));

/** @param {import("./api.js").Query} place */
export const link = (place) => `#${encode(place)}`;

/** Draws the page again from what is known. */
export const redraw = () => void dispatchEvent(new Event("redraw"));

/** What came of the operator's last action, for a few seconds from when it is first drawn. */
export function lastNotice() {
  if (!notice) return undefined;
  notice.until ??= Date.now() + NOTICE_MS;
  return notice.until > Date.now() ? notice : undefined;
}

/**
 * Carries out an operator's action, and says what came of it.
 * @param {() => Promise<string | undefined>} action
 */
export async function act(action) {
  const [text, tone] = await action().then(
    (text) => [text, "good"],
    (error) => [`That did not work: ${explain(error)}`, "bad"],
  );
  notice = text && tone ? { text, tone } : undefined;
  dispatchEvent(new Event("refresh"));
}

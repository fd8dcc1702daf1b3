// Asking the host. Addresses are relative, so that a proxy may serve the console under any path.

const TOKEN = "headrace-token";
const PATIENCE_MS = 60_000;

/** @typedef {Record<string, string | number | null | undefined>} Query */

export class Refusal extends Error {
  /**
   * @param {number} status
   * @param {string} message
   */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/**
 * Keeps the token for this tab. As a cookie, it would go along with other sites' requests.
 * @param {string} token
 */
export const useToken = (token) => sessionStorage.setItem(TOKEN, token);

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/** @param {unknown} error */
export const explain = (error) =>
  error instanceof Refusal ? error.message : "the host does not answer";

/** @param {string} node */
export const nodePath = (node) => `nodes/${encodeURIComponent(node)}`;

/**
 * @template T
 * @param {string} path
 * @param {Query} query
 * @returns {Promise<T>}
 */
export async function get(path, query = {}) {
  return (await send(path, query, { signal: AbortSignal.timeout(PATIENCE_MS) })).json();
}

/**
 * @template T
 * @param {string} path
 * @param {object} body
 * @returns {Promise<T>}
 */
export async function post(path, body = {}) {
  return (await send(path, {}, { method: "POST", body: JSON.stringify(body) })).json();
}

/**
 * Each line of a stream, until it ends or `signal` ends it.
 * @template T
 * @param {string} path
 * @param {Query} query
 * @param {AbortSignal} signal
 * @param {(line: T) => void} take
 */
export async function follow(path, query, signal, take) {
  const { body } = await send(path, query, { signal });
  const reader = body?.pipeThrough(new TextDecoderStream()).getReader();
  let unread = "";
  for (let chunk = await reader?.read(); chunk?.value; chunk = await reader?.read()) {
    const lines = (unread + chunk.value).split("\n");
    unread = lines.pop() ?? "";
    for (const line of lines) take(JSON.parse(line));
  }
}

/** @param {Query} query */
export function encode(query) {
  const given = Object.entries(query).filter(([, value]) => value !== null && value !== undefined);
  return new URLSearchParams(given.map(([name, value]) => [name, String(value)])).toString();
}

/**
 * @param {string} path
 * @param {Query} query
 * @param {RequestInit} options
 */
async function send(path, query, options) {
  const headers = new Headers({ "Content-Type": "application/json" });
  if (hasToken()) headers.set("Authorization", `Bearer ${sessionStorage.getItem(TOKEN)}`);
  const response = await fetch(`api/v1/${path}?${encode(query)}`, { ...options, headers });
  if (response.ok) return response;
  const problem = await response
    .json()
    .catch(() => ({ error: `the host answered ${response.status}` }));
  throw new Refusal(response.status, problem.error);
}

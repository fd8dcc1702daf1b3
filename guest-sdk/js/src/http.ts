// HTTP requests to the hosts that the node's `allow.http` names.

import type { Data } from "./columns.ts";
import { InvalidError, messageOf, TransientError } from "./errors.ts";
import { parseJson, stringifyJson } from "./json.ts";
import { Session } from "./session.ts";

export interface HttpOptions {
  method?: string;
  headers?: Record<string, string>;
  body?: Data;
  /** A body to send as JSON. The method is then POST by default. */
  json?: unknown;
  /** For the whole exchange. It is cut to fit the trigger's time limit. */
  timeoutMs?: number;
}

export class HttpResponse {
  readonly status: number;
  /** Whether the status is 2xx. */
  readonly ok: boolean;
  readonly headers: Headers;
  /** The body as it was sent, which may be compressed. */
  readonly content: Uint8Array;
  readonly #decompressed: Uint8Array;

  constructor(response: Response, content: Uint8Array, decompressed = content) {
    this.status = response.status;
    this.ok = response.ok;
    this.headers = response.headers;
    this.content = content;
    this.#decompressed = decompressed;
  }

  /** The body, decompressed and in the character set that the server names, by default UTF-8. */
  get text(): string {
    const [, charset = "utf-8"] = this.headers.get("content-type")?.match(/;\s*charset="?([\w.:-]+)/i) ?? [];
    try {
      return new TextDecoder(charset).decode(this.#decompressed);
    } catch (cause) {
      throw new TransientError(`the response cannot be read as ${charset}: ${messageOf(cause)}`, { cause });
    }
  }

  /** Throws `TransientError` if the body is not JSON, which is no fault of the record. */
  json<T = unknown>(): T {
    try {
      return parseJson(this.text);
    } catch (cause) {
      throw new TransientError(`the response is not JSON: ${messageOf(cause)}`, { cause });
    }
  }

  /** Throws `TransientError` for 408, 425, 429 and 5xx, and `InvalidError` for any other status but 2xx. */
  throwForStatus(): this {
    if (this.ok) return this;
    const transient = [408, 425, 429].includes(this.status) || this.status >= 500;
    throw new (transient ? TransientError : InvalidError)(`the server answered ${this.status}`);
  }
}

/** Sends a request and reads the whole response, whatever its status. A network error is a `TransientError`. */
export async function request(url: string | URL, options: HttpOptions = {}): Promise<HttpResponse> {
  const controller = new AbortController();
  const outgoing = prepare(url, options, controller.signal);
  // The path and query may hold secrets.
  const what = `${outgoing.method} ${new URL(url).host}`;
  const timeoutMs = Math.min(options.timeoutMs ?? 30_000, (Session.running?.timeLeftMs ?? Infinity) * 0.8);
  let timer: ReturnType<typeof setTimeout> | undefined;
  const late = new Promise<never>((_, reject) => {
    timer = setTimeout(() => {
      reject(new TransientError(`${what}: no answer in ${Math.round(timeoutMs)} ms`));
      controller.abort();
    }, timeoutMs);
  });
  try {
    return await Promise.race([exchange(outgoing), late]);
  } catch (cause) {
    if (cause instanceof TransientError) throw cause;
    const hint = "the server cannot be reached, or the node's `allow.http` does not name it";
    throw new TransientError(`${what}: ${hint} (${messageOf(cause)})`, { cause });
  } finally {
    clearTimeout(timer);
  }
}

function prepare(url: string | URL, options: HttpOptions, signal: AbortSignal): Request {
  const isJson = options.json !== undefined;
  const body = isJson ? stringifyJson(options.json) : (options.body as BodyInit | undefined);
  try {
    if (!/^https?:$/.test(new URL(url).protocol)) throw new TypeError("a URL starts with http:// or https://");
    const headers = new Headers(options.headers ?? {});
    if (isJson && !headers.has("content-type")) headers.set("content-type", "application/json");
    return new Request(url, { method: options.method ?? (body === undefined ? "GET" : "POST"), headers, body, signal });
  } catch (cause) {
    throw new InvalidError("the request's method, URL or headers are not valid HTTP", { cause });
  }
}

async function exchange(outgoing: Request): Promise<HttpResponse> {
  const response = await fetch(outgoing);
  const content = new Uint8Array(await response.arrayBuffer());
  const coding = response.headers.get("content-encoding")?.toLowerCase().replace("x-gzip", "gzip");
  if (content.length === 0 || (coding !== "gzip" && coding !== "deflate")) return new HttpResponse(response, content);
  try {
    const stream = new Response(content).body?.pipeThrough(new DecompressionStream(coding));
    return new HttpResponse(response, content, new Uint8Array(await new Response(stream).arrayBuffer()));
  } catch (cause) {
    throw new TransientError(`the response cannot be decompressed as ${coding}: ${messageOf(cause)}`, { cause });
  }
}

// HTTP requests to the hosts that the node's `allow.http` names.

import { type Data, toText } from "./columns.ts";
import { InvalidError, messageOf, TransientError } from "./errors.ts";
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
  readonly content: Uint8Array;

  constructor(response: Response, content: Uint8Array) {
    this.status = response.status;
    this.ok = response.ok;
    this.headers = response.headers;
    this.content = content;
  }

  get text(): string {
    return toText(this.content);
  }

  /** Throws `TransientError` if the body is not JSON, which is no fault of the record. */
  json<T = unknown>(): T {
    try {
      return JSON.parse(this.text);
    } catch (cause) {
      throw new TransientError(`the response is not JSON: ${messageOf(cause)}`, { cause });
    }
  }

  /** Throws `TransientError` for 408, 429 and 5xx, and `InvalidError` for any other status but 2xx. */
  throwForStatus(): this {
    if (this.ok) return this;
    const transient = this.status === 408 || this.status === 429 || this.status >= 500;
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
  const body = isJson ? JSON.stringify(options.json) : (options.body as BodyInit | undefined);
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
  return new HttpResponse(response, new Uint8Array(await response.arrayBuffer()));
}

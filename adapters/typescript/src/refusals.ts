// Tells the sidecar's own error responses from an upstream's, and throws them.

import * as errors from "./errors.js";
import { NotSent, OutcomeUnknown, Refusal, type Problem } from "./errors.js";
import { field, isObject, parseJson, textField } from "./json.js";

// An upstream's own errors are marked `rejected` or `unknown` too, and can be problem details with a `code`.
const OWN_CODE = new Map([
  ["rejected", NotSent.code],
  ["unknown", OutcomeUnknown.code],
]);

/** A response of fetch, axios, undici's `request` or `node:http`. */
export interface AnyResponse {
  headers: object;
}

/** Throws the Refusal that a response stands for, if any. Any other response is left unread. */
export async function throwForRefusal(response: AnyResponse): Promise<void> {
  const outcome = headerOf(response.headers, "sidecar-outcome") ?? "";
  const isProblem = headerOf(response.headers, "content-type") === "application/problem+json";
  if (!isProblem || (outcome !== "refused" && !OWN_CODE.has(outcome))) {
    return;
  }
  const status = Number(field(response, "status") ?? field(response, "statusCode"));
  const refusal = parseRefusal(status, response.headers, await bodyOf(response));
  if (refusal && refusal.code === (OWN_CODE.get(outcome) ?? refusal.code)) {
    throw refusal;
  }
}

/** Reads problem details. A code that is newer than this package gives a plain Refusal. */
export function parseRefusal(status: number, headers: object, body: string): Refusal | undefined {
  const problem = parseJson(body);
  const code = textField(problem, "code");
  const detail = textField(problem, "detail");
  if (!code || !detail) {
    return undefined;
  }
  const known = Object.values(errors).find((kind) => kind.code === code && Object.getPrototypeOf(kind) === Refusal);
  const kind = (known ?? Refusal) as typeof Refusal;
  const wait = headerOf(headers, "retry-after") ?? "";
  return new kind({ ...(problem as Problem), status, retryAfter: /^\d+$/.test(wait) ? Number(wait) : undefined });
}

/** `name` is in lower case. */
export function headerOf(headers: object, name: string): string | undefined {
  const get = field(headers, "get");
  const value: unknown = typeof get === "function" ? get.call(headers, name) : field(headers, name);
  return typeof value === "string" ? value : undefined;
}

async function bodyOf(response: AnyResponse): Promise<string> {
  if (typeof field(response, "clone") === "function") {
    return (response as Response).clone().text();
  }
  const body = field(response, "data") ?? field(response, "body") ?? response;
  if (typeof body === "string") {
    return body;
  }
  if (body instanceof Uint8Array || body instanceof ArrayBuffer) {
    return new TextDecoder().decode(body);
  }
  if (isObject(body) && Symbol.asyncIterator in body) {
    const { text } = await import("node:stream/consumers");
    return text(body as AsyncIterable<Uint8Array>);
  }
  return JSON.stringify(body); // axios has parsed it
}

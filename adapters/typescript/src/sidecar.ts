// Finds the sidecar, connects to it, and makes the calls under /_sidecar.

import http from "node:http";
import net from "node:net";
import { unescape } from "node:querystring";
import { setTimeout as sleep } from "node:timers/promises";

import { addressOf, authorityOf, parseUrl, serverAt, type Address } from "./address.js";
import { SidecarDown, SidecarError } from "./errors.js";
import { field, isObject, parseJson } from "./json.js";
import { warn } from "./log.js";
import { unpatched } from "./patching.js";
import { parseRefusal } from "./refusals.js";
import { settings } from "./settings.js";

const DEFAULT_URL = "http://127.0.0.1:8787";
const PATH = /^(\/_sidecar\/launch\/([\w-]+))?\/?$/; // `sidecar run` names its launch there, if it has a run
export const TIMEOUT_MS = 10_000;
const RETRY_MS = 200;
const FRESH_MS = 1000;

export interface Question {
  /** How many seconds the sidecar may take on purpose. */
  wait?: number;
  body?: object;
  headers?: Record<string, string>;
  /** Does not wait for a sidecar that is away. */
  once?: boolean;
}

/** One sidecar, and what this process knows of the hosts that it guards. */
export class Sidecar {
  readonly address: Address;
  readonly launchPath: string;
  readonly #launchUser: string;
  #upstreams: Set<string> | undefined;
  /** It is true of the sidecar of `learn` and `drill`. */
  #seesAllHosts = false;
  #listedAt = -Infinity;
  #listing: Promise<void> | undefined;
  #outage: { since: number; last: number } | undefined;

  constructor(text: string) {
    const url = parseUrl(text);
    const path = url?.protocol === "http:" ? PATH.exec(url.pathname) : null;
    if (!url || !path) {
      throw new SidecarError(`SIDECAR_URL must be the sidecar's \`listen\` address, in the form ${DEFAULT_URL}.`);
    }
    this.address = addressOf(url);
    this.launchPath = path[1] ?? "";
    this.#launchUser = Buffer.from(path[2] ?? "", "base64url").toString();
  }

  isAt(address: Address): boolean {
    return address.port === this.address.port && serverAt(address) === serverAt(this.address);
  }

  /** Reports whether the address is an upstream. It gives undefined until the sidecar has answered once. */
  isUpstream(address: Address): boolean | undefined {
    return this.#upstreams?.has(serverAt(address));
  }

  /** Reports whether an HTTP client's calls to the address must go through the sidecar, or gives undefined as isUpstream does. */
  guards(address: Address): boolean | undefined {
    const isMadeUp = address.port === 80 && !address.host.includes("."); // as by a client on a Unix socket
    return (this.#seesAllHosts && !isMadeUp) || this.isUpstream(address);
  }

  /** A host can join or leave the config at any time. */
  get listIsFresh(): boolean {
    return performance.now() - this.#listedAt < FRESH_MS;
  }

  async list(question: Question = {}): Promise<void> {
    const setup = await this.ask("GET", "upstreams", question);
    const listed = field(setup, "upstreams");
    if (!Array.isArray(listed)) {
      throw this.down("did not answer as a sidecar does");
    }
    this.#seesAllHosts = field(setup, "all_hosts") === true;
    this.#upstreams = new Set((listed as Address[]).map(serverAt));
    this.#listedAt = performance.now();
  }

  /** Keeps the old list if the sidecar is away, so that calls to other hosts survive an outage. */
  tryToList(): Promise<void> {
    this.#listing ??= this.list({ once: true })
      .catch(() => {
        this.#listedAt = performance.now();
      })
      .finally(() => {
        this.#listing = undefined;
      });
    return this.#listing;
  }

  /** Gives what a tunnel's request needs to name the launch of `sidecar run`, and to bring the token. */
  tunnelHeaders(): Record<string, string> {
    const proxy = parseUrl(process.env.HTTPS_PROXY ?? "");
    const own = proxy && this.isAt(addressOf(proxy)) ? proxy : undefined;
    const user = this.#launchUser ? encodeURIComponent(this.#launchUser) : (own?.username ?? "");
    const pair = `${user}:${unescape(own?.password ?? "")}`;
    return { ...tokenHeader(), ...(user && { "Proxy-Authorization": `Basic ${Buffer.from(pair).toString("base64")}` }) };
  }

  async ask<Answer extends object>(method: string, path: string, question: Question = {}): Promise<Answer> {
    const answer = parseJson(await this.fetch(method, path, question));
    if (!isObject(answer)) {
      throw this.down("did not answer as a sidecar does");
    }
    return answer as Answer;
  }

  /** It is for a request that is safe to repeat. */
  async fetch(method: string, path: string, question: Question = {}): Promise<string> {
    const send = (): Promise<[http.IncomingMessage, string]> => this.connect().then((socket) => this.#send(socket, method, path, question));
    const [response, body] = await (question.once ? this.#once(send) : this.patiently(send));
    if ((response.statusCode ?? 0) >= 300) {
      throw this.failure(response, body);
    }
    return body;
  }

  /** Waits for the sidecar, and then sends a request once. Its response may take any time. */
  async post(path: string, question: Question): Promise<[http.IncomingMessage, string]> {
    const socket = await this.patiently(() => this.connect());
    return this.#once(() => this.#send(socket, "POST", path, { ...question, wait: Infinity }));
  }

  /** Gives a connection that speaks the protocol. */
  async upgrade(path: string, protocol: string, own: Record<string, string>): Promise<net.Socket> {
    const socket = await this.connect();
    const headers = { ...own, ...tokenHeader(), Connection: "Upgrade", Upgrade: protocol };
    socket.setTimeout(TIMEOUT_MS, () => socket.destroy(new Error("timed out")));
    const refusal = await new Promise<http.IncomingMessage | undefined>((resolve, reject) => {
      unpatched(() => http.request({ ...this.address, path: `/_sidecar/${path}`, headers, createConnection: () => socket }, resolve))
        .on("upgrade", (_response, _socket, early) => {
          socket.setTimeout(0).unshift(early);
          resolve(undefined);
        })
        .on("error", reject)
        .end();
    });
    if (refusal) {
      const body = Buffer.concat((await refusal.toArray()) as Buffer[]).toString();
      socket.destroy();
      throw this.failure(refusal, body);
    }
    return socket;
  }

  failure({ statusCode = 0, headers }: http.IncomingMessage, body: string): SidecarError {
    return parseRefusal(statusCode, headers, body) ?? this.down(`gave ${statusCode}`);
  }

  /** Tries again while the sidecar is away. All callers share one wait, so an SDK's retries do not multiply it. */
  async patiently<T>(attempt: () => Promise<T>, isWanted = (): boolean => true): Promise<T> {
    for (;;) {
      try {
        return await this.#once(attempt);
      } catch (error) {
        if (!(error instanceof SidecarDown) || !isWanted() || !this.#isWorthWaiting()) {
          throw error;
        }
      }
      await sleep(RETRY_MS);
    }
  }

  connect(address: Address = this.address): Promise<net.Socket> {
    return new Promise((resolve, reject) => {
      const socket = unpatched(() => net.connect({ ...address, noDelay: true }));
      const timer = setTimeout(() => socket.destroy(new Error("timed out")), TIMEOUT_MS);
      socket.on("error", reject).once("close", () => clearTimeout(timer));
      socket.once("connect", () => {
        clearTimeout(timer);
        resolve(socket);
      });
    });
  }

  down(how: string, cause?: unknown): SidecarDown {
    return new SidecarDown(
      `The sidecar at ${authorityOf(this.address)} ${how}. Calls are not sent without it. ` +
        "Start this program with `sidecar run`, or start `sidecar serve` and check SIDECAR_URL.",
      { cause },
    );
  }

  async #once<T>(attempt: () => Promise<T>): Promise<T> {
    try {
      const result = await attempt();
      this.#outage = undefined;
      return result;
    } catch (error) {
      throw error instanceof SidecarError ? error : this.down(`does not answer (${(error as Error).message})`, error);
    }
  }

  #isWorthWaiting(): boolean {
    const now = performance.now();
    const limit = settings.waitForSidecar * 1000;
    if (!this.#outage || now - this.#outage.last > limit + TIMEOUT_MS) {
      this.#outage = { since: now, last: now };
      if (limit) {
        warn(`The sidecar at ${authorityOf(this.address)} does not answer. Waiting up to ${limit / 1000} seconds for it.`);
      }
    }
    this.#outage.last = now;
    return now - this.#outage.since < limit;
  }

  async #send(socket: net.Socket, method: string, path: string, question: Question): Promise<[http.IncomingMessage, string]> {
    const options = {
      ...this.address,
      method,
      path: `${this.launchPath}/_sidecar/${path}`,
      headers: { ...question.headers, ...tokenHeader() },
      createConnection: () => socket,
    };
    if (question.wait !== Infinity) {
      socket.setTimeout((question.wait ?? 0) * 1000 + TIMEOUT_MS, () => socket.destroy(new Error("timed out")));
    }
    try {
      const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
        unpatched(() => http.request(options, resolve))
          .on("error", reject)
          .end(question.body && JSON.stringify(question.body));
      });
      return [response, Buffer.concat((await response.toArray()) as Buffer[]).toString()];
    } finally {
      socket.destroy();
    }
  }
}

export function runPath(run: string, action = ""): string {
  return `runs/${encodeURIComponent(run)}${action && `/${action}`}`;
}

export function tokenHeader(): Record<string, string> {
  const token = process.env.SIDECAR_PROXY_TOKEN;
  return token ? { "Sidecar-Token": token } : {};
}

const sidecars = new Map<string, Sidecar>();

export function findSidecar(): Sidecar {
  const url = process.env.SIDECAR_URL?.trim() || DEFAULT_URL;
  const sidecar = sidecars.get(url) ?? new Sidecar(url);
  sidecars.set(url, sidecar);
  return sidecar;
}

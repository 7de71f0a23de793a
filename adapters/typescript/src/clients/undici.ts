// undici, both npm's and the one behind Node's fetch. A call keeps its dispatcher, with its limits and its
// interceptors, and only gets another connection.

import { AsyncResource } from "node:async_hooks";
import { subscribe } from "node:diagnostics_channel";
import Module from "node:module";
import type net from "node:net";

import { addressOf, isRead, targetOf } from "../address.js";
import { SidecarError } from "../errors.js";
import { field, isObject, type Fields } from "../json.js";
import { wrap } from "../patching.js";
import { leadsToTheSidecar, type Route } from "../routes.js";
import { findSidecar } from "../sidecar.js";
import { decide, goesAround, type Exchange } from "./exchange.js";

const DECIDED = Symbol("decided");

interface Options {
  method: string;
  path: string;
  headers?: unknown;
  [DECIDED]?: { exchange: Exchange | undefined };
}

type Dispatch = (...args: unknown[]) => unknown;
type Connected = (error: unknown, socket?: net.Socket) => void;

export function patchUndici(): void {
  wrap<NodeJS.Module>(Module.prototype, "load", (load, args, module) => {
    const result = load(...args);
    patchModule(module);
    return result;
  });
  Object.values((Module as unknown as { _cache: Record<string, NodeJS.Module> })._cache).forEach(patchModule);
  if (typeof globalThis.fetch === "function") {
    wrap(globalThis, "fetch", (fetch, args) => {
      patchGlobalDispatcher();
      patchClassOf(field(args[1], "dispatcher"));
      return Promise.resolve(fetch(...args)).catch((error: unknown) => {
        const cause = field(error, "cause");
        throw cause instanceof SidecarError ? cause : error;
      });
    });
  }
  subscribe("undici:client:sendHeaders", stopIfAround);
}

/** It loads Node's own undici, which takes a while, and so is left until it is needed. */
export function patchGlobalDispatcher(): void {
  Reflect.get(globalThis, "Response");
  for (const version of [1, 2]) {
    patchClassOf(Reflect.get(globalThis, Symbol.for(`undici.globalDispatcher.${version}`)));
  }
}

function patchModule(module: NodeJS.Module): void {
  if (typeof module.filename === "string" && module.filename.endsWith("dispatcher-base.js") && typeof module.exports === "function") {
    patchClassOf((module.exports as { prototype: unknown }).prototype);
  }
}

const patched = new WeakSet<object>();

/** Patches the class from which all the pools and clients of a dispatcher's copy of undici derive. */
function patchClassOf(dispatcher: unknown): void {
  for (let owner = dispatcher; isObject(owner); owner = Object.getPrototypeOf(owner)) {
    const base = owner;
    if (["dispatch", "close", "destroyed"].every((name) => Object.hasOwn(base, name)) && !patched.has(base)) {
      patched.add(base);
      wrap<object>(base, "dispatch", (dispatch, [options, handler], self) =>
        isObject(options) && isObject(handler) ? intercept(dispatch, self, options as unknown as Options, handler) : dispatch(options, handler),
      );
    }
  }
}

/** undici keeps its state under symbols that it does not export. */
function symbolOf(owner: object, description: string): symbol | undefined {
  for (let at: unknown = owner; isObject(at); at = Object.getPrototypeOf(at)) {
    const found = Object.getOwnPropertySymbols(at).find((symbol) => symbol.description === description);
    if (found) {
      return found;
    }
  }
  return undefined;
}

function stateOf(owner: object, description: string): unknown {
  const symbol = symbolOf(owner, description);
  return symbol && Reflect.get(owner, symbol);
}

/** The first dispatcher that is for one origin decides. Below it, a request can wait in a queue and lose its context. */
function intercept(dispatch: Dispatch, dispatcher: object, options: Options, handler: Fields): unknown {
  const decided = options[DECIDED];
  if (decided) {
    steer(dispatcher, decided.exchange);
    return dispatch(options, handler);
  }
  const url = field(stateOf(dispatcher, "url"), "origin");
  const { origin, path } = targetOf(typeof url === "string" ? url : "", options.path);
  if (!url || !origin || typeof options.method !== "string") {
    return dispatch(options, handler);
  }
  const headers = entriesOf(options.headers);
  let result: unknown = true;
  decide(
    { method: options.method, origin, path, headers },
    (exchange) => {
      const sent = exchange ? [...headers.filter(([name]) => !/^proxy-authorization$/i.test(name)), ...Object.entries(exchange.headers)] : headers;
      const changes = exchange ? { path, headers: sent.flat() } : isIterable(options.headers) && { headers: sent.flat() };
      steer(dispatcher, exchange);
      result = dispatch({ ...options, ...changes, [DECIDED]: { exchange } }, watched(handler, exchange));
    },
    (error) => {
      const [name, ...args] = handler.onResponseError ? ["onResponseError", null, error] : ["onError", error];
      (handler[name] as Dispatch).apply(handler, args);
    },
  );
  return result;
}

/** An iterator can be read only once. */
function isIterable(headers: unknown): headers is Iterable<[string, unknown]> {
  return isObject(headers) && !Array.isArray(headers) && Symbol.iterator in headers;
}

function entriesOf(headers: unknown): [string, unknown][] {
  if (Array.isArray(headers)) {
    const list: unknown[] = headers;
    return Array.isArray(list[0])
      ? (list as [string, unknown][])
      : list.flatMap((name, position): [string, unknown][] => (position % 2 ? [] : [[String(name), list[position + 1]]]));
  }
  return isIterable(headers) ? [...headers] : Object.entries(headers ?? {});
}

const steered = new WeakMap<object, { route: Route | undefined; exchanges: Exchange[] }>();

/** Makes a client's next connection by the route, and drops an idle one that leads elsewhere. */
function steer(client: object, exchange: Exchange | undefined): void {
  const route = exchange?.route;
  const known = steered.get(client);
  const connector = route && !known ? symbolOf(client, "connector") : undefined;
  const state = known ?? { route: undefined, exchanges: [] };
  if (connector) {
    steered.set(client, state);
    wrap(client, connector, (connect, args) => {
      const done = args[1] as Connected;
      const isWanted = (): boolean => state.exchanges.some(({ isOver }) => !isOver);
      return state.route ? void state.route.connect(isWanted).then((socket) => done(null, socket), done) : connect(...args);
    });
  }
  if (state.route?.key !== route?.key && !stateOf(client, "running")) {
    const connection = stateOf(client, "http context") as { destroy: Dispatch } | null | undefined;
    connection?.destroy(Object.assign(new Error("reset"), { code: "UND_ERR_INFO" }), () => undefined);
  }
  state.route = route;
  state.exchanges = [...state.exchanges.filter(({ isOver }) => !isOver), ...(exchange ? [exchange] : [])];
}

/**
 * Reports the answer, under either of undici's two sets of callbacks.
 * A retry or a redirect starts from a callback, so each runs in the caller's context and not in the socket's.
 */
function watched(handler: Fields, exchange: Exchange | undefined): Fields {
  const caller = new AsyncResource("idempotency-sidecar");
  let reader: ReturnType<Exchange["answered"]>;
  const observe = (name: string | symbol, args: unknown[]): void => {
    if (name === "onHeaders" && Number(args[0]) >= 200) {
      const pairs = entriesOf(args[1]).map(([header, value]) => [header.toLowerCase(), String(value)]);
      reader = exchange?.answered(Number(args[0]), Object.fromEntries(pairs) as Fields);
    } else if (name === "onResponseStart" && Number(args[1]) >= 200) {
      reader = exchange?.answered(Number(args[1]), args[2] as Fields);
    } else if (name === "onData" || name === "onResponseData") {
      reader?.write(args.at(-1) as Uint8Array);
    } else if (name === "onComplete" || name === "onResponseEnd") {
      reader?.end();
    }
  };
  return new Proxy(handler, {
    get(target, name): unknown {
      const callback: unknown = Reflect.get(target, name);
      if (typeof callback !== "function") {
        return callback;
      }
      const call = (args: unknown[]): unknown => caller.runInAsyncScope(callback as Dispatch, target, ...args);
      return (...args: unknown[]): unknown => {
        if (exchange && (name === "onError" || name === "onResponseError")) {
          return void exchange.failed(args.at(-1) as Error).then((error) => call([...args.slice(0, -1), error]));
        }
        if (exchange) {
          observe(name, args);
        }
        return call(args);
      };
    },
  });
}

/** Stops a write of a copy of undici that was not patched, such as one inside a bundle, or on an older connection. */
function stopIfAround(message: unknown): void {
  const { request, socket } = message as { request: { method: string; origin: unknown; path: string }; socket: net.Socket };
  if (isRead(request.method) || request.method === "CONNECT" || leadsToTheSidecar(socket)) {
    return;
  }
  const { origin } = targetOf(String(request.origin), request.path);
  if (origin && findSidecar().isUpstream(addressOf(origin))) {
    socket.destroy(goesAround(`A ${request.method} to ${origin.host}`));
  }
}

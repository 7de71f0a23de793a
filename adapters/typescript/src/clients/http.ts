// node:http and node:https, and so axios, stripe-node, got and node-fetch.

import { AsyncResource } from "node:async_hooks";
import http from "node:http";
import type net from "node:net";

import { authorityOf, targetOf } from "../address.js";
import { isUnpatched, wrap } from "../patching.js";
import type { Route } from "../routes.js";
import { decide, type Exchange } from "./exchange.js";

interface Agent {
  addRequest(request: Request, options: Options): void;
}

type Options = http.ClientRequestArgs & { isWanted?: () => boolean };

/** Node keeps a head that is complete in `_header`, and queues it in `outputData` until the request has a socket. */
interface Request extends http.ClientRequest {
  agent: Agent | undefined;
  _header: string | null;
  outputData: { data: unknown }[];
  onSocket(socket: net.Socket | undefined, error?: Error): void;
}

/** Does what Node does for a request that has `createConnection` and no agent. */
const noAgent: Agent = {
  addRequest(request, options) {
    let isDone = false;
    const done = (error: Error | null, socket?: unknown): void => {
      if (!isDone && (error || socket)) {
        isDone = true;
        request.onSocket(socket as net.Socket | undefined, error ?? undefined);
      }
    };
    done(null, options.createConnection?.({ ...options, path: options.socketPath }, done));
  },
};

/**
 * Every request is handed to its agent by its constructor, however the program came by `request()`.
 * So the patch stands in for the agent until that moment.
 */
export function patchHttp(): void {
  Object.defineProperty(http.ClientRequest.prototype, "agent", {
    configurable: true,
    set(this: Request, agent: Agent | undefined) {
      const addRequest = (request: Request, options: Options): void => {
        request.agent = agent;
        handOver(request, options, agent ?? noAgent);
      };
      const get = (target: Agent, name: string | symbol): unknown => (name === "addRequest" ? addRequest : Reflect.get(target, name));
      const value = isUnpatched() ? agent : new Proxy(agent ?? noAgent, { get });
      Object.defineProperty(this, "agent", { value, configurable: true, enumerable: true, writable: true });
    },
  });
}

function handOver(request: Request, options: Options, agent: Agent): void {
  const authority = authorityOf({ host: request.host, port: Number(options.port) });
  const { origin, path } = targetOf(`${request.protocol}//${authority}`, request.path);
  if (!origin || options.socketPath) {
    agent.addRequest(request, options);
    return;
  }
  const lines = request._header?.split("\r\n").slice(1) ?? [];
  const headers = lines.length ? lines.map(splitHeader) : Object.entries(request.getHeaders());
  decide(
    { method: request.method, origin, path, headers },
    (exchange) => {
      if (exchange) {
        send(request, exchange);
      } else {
        // Proxy agents look for `https` in the call stack, which is gone if the sidecar was asked first.
        agent.addRequest(request, { ...options, protocol: request.protocol });
      }
    },
    (error) => request.onSocket(undefined, error),
  );
}

function splitHeader(line: string): [string, string] {
  const colon = line.indexOf(":");
  return [line.slice(0, colon), line.slice(colon + 1).trim()];
}

function send(request: Request, exchange: Exchange): void {
  rewriteHead(request, exchange);
  watch(request, exchange);
  request.agent = agentFor(exchange.route);
  request.agent.addRequest(request, { host: exchange.route.origin.hostname, isWanted: () => !request.destroyed });
}

/** Adds the headers, and takes out what was meant for the client's own proxy. */
function rewriteHead(request: Request, exchange: Exchange): void {
  const { path } = exchange.request;
  const head = request._header;
  const headers = Object.entries(exchange.headers).filter(([name]) => !request.hasHeader(name)); // the caller may have set one since
  if (!head) {
    request.path = path;
    request.removeHeader("Proxy-Authorization");
    headers.forEach(([name, value]) => request.setHeader(name, value));
    return;
  }
  const kept = head.split("\r\n").slice(1).filter((line) => !/^proxy-authorization:/i.test(line));
  const added = headers.map(([name, value]) => `${name}: ${value}`);
  request._header = [`${request.method} ${path} HTTP/1.1`, ...added, ...kept].join("\r\n");
  const [queued] = request.outputData;
  if (queued) {
    if (typeof queued.data !== "string" || !queued.data.startsWith(head)) {
      throw new TypeError(`idempotency-sidecar does not support node:http of Node ${process.version}. Nothing was sent.`);
    }
    queued.data = request._header + queued.data.slice(head.length);
  }
}

/** A pooled socket has the context of the call that opened it, and a client retries from these events. */
function watch(request: Request, exchange: Exchange): void {
  const caller = new AsyncResource("idempotency-sidecar");
  let isFailing = false;
  let failure = Promise.resolve();
  wrap(request, "emit", (emit, [event, ...values]) => {
    const [value] = values;
    if (event === "response") {
      observe(value as http.IncomingMessage, exchange);
    } else if (event === "error" && !isFailing) {
      isFailing = true;
      failure = exchange.failed(value as Error).then((error) => {
        caller.runInAsyncScope(() => process.nextTick(emit, "error", error));
      });
      return true;
    } else if (event === "close" && isFailing) {
      void failure.then(() => process.nextTick(emit, "close"));
      return true;
    }
    return caller.runInAsyncScope(emit, undefined, event, ...values);
  });
}

function observe(response: http.IncomingMessage, exchange: Exchange): void {
  const reader = exchange.answered(response.statusCode ?? 0, response.headers);
  if (reader) {
    wrap(response, "push", (push, [chunk]) => {
      if (chunk) {
        reader.write(chunk as Uint8Array);
      } else {
        reader.end();
      }
      return push(chunk);
    });
  }
}

const agents = new Map<string, Agent>();

function agentFor(route: Route): Agent {
  const createConnection = ({ isWanted = () => true }: Options, done: (error: unknown, socket?: net.Socket) => void): void => {
    route.connect(isWanted).then((socket) => done(null, socket), done);
  };
  const agent = agents.get(route.key) ?? (Object.assign(new http.Agent({ keepAlive: true }), { createConnection }) as unknown as Agent);
  agents.set(route.key, agent);
  return agent;
}

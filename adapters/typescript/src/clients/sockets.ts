// Stops every other way to an upstream: net, tls, http2, and any client that is built on them.

import net from "node:net";

import { authorityOf, type Address } from "../address.js";
import { field, isObject } from "../json.js";
import { isUnpatched, wrap } from "../patching.js";
import { findSidecar, type Sidecar } from "../sidecar.js";
import { goesAround } from "./exchange.js";

export function patchSockets(): void {
  wrap<net.Socket>(net.Socket.prototype, "connect", (connect, args, socket) => {
    const target = isUnpatched() ? undefined : addressIn(args);
    if (!target) {
      return connect(...args);
    }
    const sidecar = findSidecar();
    if (sidecar.isAt(target)) {
      return connect(...args);
    }
    if (sidecar.isUpstream(target) !== undefined) {
      guard(socket, sidecar, target);
      return connect(...args);
    }
    // A socket that says that it is connecting holds its writes back.
    Object.assign(socket, { connecting: true });
    void sidecar.tryToList().then(() => {
      Object.assign(socket, { connecting: false });
      try {
        if (!socket.destroyed) {
          guard(socket, sidecar, target);
          connect(...args);
        }
      } catch (error) {
        socket.destroy(error as Error);
      }
    });
    return socket;
  });
}

/** `connect` takes a port and a host, or options, or the options in an array. A path is no address. */
function addressIn(args: unknown[]): Address | undefined {
  const [first, second] = args.flat();
  const [port, host] = isObject(first) ? [first.port, first.host] : [first, second];
  const isPort = Number.isInteger(Number(port)) && Number(port) > 0 && Number(port) < 65536;
  return isPort && !field(first, "path") ? { host: typeof host === "string" && host ? host : "localhost", port: Number(port) } : undefined;
}

/**
 * A program may connect to see whether a port is open, and hang up at once. No byte of a request is sent:
 * TLS and HTTP/2 write below JavaScript, but no request before the event loop has turned.
 */
function guard(socket: net.Socket, sidecar: Sidecar, target: Address): void {
  if (!sidecar.isUpstream(target)) {
    return;
  }
  const error = goesAround(`A connection to ${authorityOf(target)}`);
  const refuse = (): void => void socket.destroy(error);
  socket.prependOnceListener("connect", () => {
    Object.assign(socket, { _write: refuse, _writev: refuse, _writeGeneric: refuse });
    process.nextTick(() => (socket.writableEnded && !socket.writableLength ? socket.destroy() : refuse()));
  });
}

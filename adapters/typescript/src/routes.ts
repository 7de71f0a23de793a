// The connections on which calls reach the sidecar. A client's own proxy and roots have no part in them.

import http from "node:http";
import net from "node:net";

import { addressOf, authorityOf, type Address } from "./address.js";
import { SidecarError, Unauthorized } from "./errors.js";
import { unpatched } from "./patching.js";
import { TIMEOUT_MS, type Sidecar } from "./sidecar.js";

const routed = new WeakSet<object>();

export function leadsToTheSidecar(socket: object): boolean {
  return routed.has(socket);
}

/** The way to one origin: a tunnel to an upstream, or a plain connection to one of the sidecar's own addresses. */
export class Route {
  /** Routes with equal keys can share connections. */
  readonly key: string;

  constructor(
    readonly sidecar: Sidecar,
    readonly origin: URL,
    readonly isTunnel: boolean,
  ) {
    this.key = `${authorityOf(sidecar.address)}${sidecar.launchPath} ${origin.origin}`;
  }

  /** Waits for a sidecar that is away, since nothing has been sent yet, unless the caller has given up. */
  async connect(isWanted: () => boolean): Promise<net.Socket> {
    const target = addressOf(this.origin);
    const open = (): Promise<net.Socket> => (this.isTunnel ? this.#tunnel(target) : this.sidecar.connect(target));
    const socket = await this.sidecar.patiently(open, isWanted);
    routed.add(socket);
    return socket;
  }

  async #tunnel(target: Address): Promise<net.Socket> {
    // The CA is asked for each time, since a restart can replace it.
    const ca = this.origin.protocol === "https:" ? await this.sidecar.fetch("GET", "ca", { once: true }) : undefined;
    const socket = await this.sidecar.connect();
    const timer = setTimeout(() => socket.destroy(new Error("timed out")), TIMEOUT_MS);
    try {
      await this.#askForTunnel(socket, authorityOf(target));
      return ca ? await secure(socket, target, ca) : socket;
    } catch (error) {
      socket.destroy();
      throw error;
    } finally {
      clearTimeout(timer);
    }
  }

  async #askForTunnel(socket: net.Socket, path: string): Promise<void> {
    const headers = { Host: path, Connection: "keep-alive", ...this.sidecar.tunnelHeaders() };
    const response = await new Promise<http.IncomingMessage>((resolve, reject) => {
      unpatched(() => http.request({ method: "CONNECT", path, headers, createConnection: () => socket }))
        .once("connect", resolve)
        .on("error", reject)
        .end();
    });
    const status = response.statusCode ?? 0;
    if (status === 407) {
      throw new Unauthorized({ detail: "Set SIDECAR_PROXY_TOKEN to the sidecar's token. Nothing was sent.", status });
    }
    if (status !== 200) {
      throw new SidecarError(`The sidecar answered ${status} to a connection for ${path}. Nothing was sent.`);
    }
  }
}

async function secure(socket: net.Socket, { host }: Address, ca: string): Promise<net.Socket> {
  const { connect } = await import("node:tls"); // a program that makes no call does not pay for it
  const servername = net.isIP(host) ? undefined : host.replace(/\.$/, "");
  return new Promise((resolve, reject) => {
    const secured = connect({ socket, host, servername, ca, rejectUnauthorized: true, ALPNProtocols: ["http/1.1"] });
    secured.once("secureConnect", () => resolve(secured));
    secured.on("error", (error: Error) => {
      const distrusted = secured.authorizationError as unknown;
      const message = `${host} did not present a certificate from the sidecar's CA. Nothing was sent. Check that it is still an upstream.`;
      reject(distrusted ? new SidecarError(message, { cause: error }) : error);
    });
  });
}

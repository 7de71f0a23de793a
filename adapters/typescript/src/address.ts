// Hosts and ports, and their spellings.

export interface Address {
  host: string;
  port: number;
}

const THIS_MACHINE = new Set(["localhost", "127.0.0.1", "[::1]", "0.0.0.0", "[::]", "[::ffff:7f00:1]"]);

export function addressOf(url: URL): Address {
  return { host: url.hostname.replace(/^\[|\]$/g, ""), port: Number(url.port || (url.protocol === "https:" ? 443 : 80)) };
}

export function authorityOf({ host, port }: Address): string {
  return `${host.includes(":") && !host.startsWith("[") ? `[${host}]` : host}:${port}`;
}

export function parseUrl(text: string): URL | undefined {
  return URL.canParse(text) ? new URL(text) : undefined;
}

/** Gives the same for all the spellings of an address that the sidecar takes for one server's. */
export function serverAt(address: Address): string {
  const host = (parseUrl(`http://${authorityOf(address)}`)?.hostname ?? address.host).replace(/\.$/, "");
  return `${THIS_MACHINE.has(host) ? "localhost" : host.replace(/^www\./, "")}:${address.port === 443 ? 80 : address.port}`;
}

/** A request to a proxy has the whole URL in place of a path. The URL that this gives has no path. */
export function targetOf(origin: string, path: string): { origin: URL | undefined; path: string } {
  const [, named, rest = ""] = /^(https?:\/\/[^/?#]*)(.*)$/is.exec(path) ?? [];
  if (!named) {
    return { origin: parseUrl(origin), path };
  }
  return { origin: parseUrl(named), path: rest.startsWith("/") ? rest : `/${rest}` };
}

export function isRead(method: string): boolean {
  return ["GET", "HEAD", "OPTIONS"].includes(method.toUpperCase());
}

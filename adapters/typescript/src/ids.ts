// These use the global `crypto`, which Node loads on first use.

export function newId(): string {
  return Buffer.from(crypto.getRandomValues(new Uint8Array(8))).toString("hex");
}

let started: string | undefined;

/** Differs in each start of a program. */
export function processId(): string {
  started ??= `${newId()}-${process.pid}`;
  return started;
}

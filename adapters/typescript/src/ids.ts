import { randomBytes } from "node:crypto";

export function newId(): string {
  return randomBytes(8).toString("hex");
}

let started: string | undefined;

/** Differs in each start of a program. */
export function processId(): string {
  started ??= `${newId()}-${process.pid}`;
  return started;
}

/** Writes to standard error, where it cannot mix with a program's output. */
export function warn(message: string): void {
  console.warn("idempotency-sidecar: %s", message);
}

/** Quotes a name of the user's, so that it cannot pose as another line of the log. */
export function quoted(name: string): string {
  return JSON.stringify(name);
}

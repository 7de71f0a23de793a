// Wraps the functions of Node and of other packages.

export type Method<This> = (this: This, ...args: unknown[]) => unknown;

/** The wrapper is given the original, which is already bound to `self`. */
export function wrap<This>(
  owner: object,
  name: string | symbol,
  wrapper: (original: (...args: unknown[]) => unknown, args: unknown[], self: This) => unknown,
): void {
  const original = Reflect.get(owner, name) as Method<This>;
  const wrapped = new Proxy(original, {
    apply: (_, self: This, args: unknown[]) => wrapper((...given) => original.apply(self, given), args, self),
  });
  if (!Reflect.set(owner, name, wrapped)) {
    throw new TypeError(`idempotency-sidecar cannot wrap ${String(name)}, which is read-only.`);
  }
}

let ownWork = false;

/** Runs code whose requests and sockets are the package's own, and so pass its patches. */
export function unpatched<T>(work: () => T): T {
  const outer = ownWork;
  ownWork = true;
  try {
    return work();
  } finally {
    ownWork = outer;
  }
}

export function isUnpatched(): boolean {
  return ownWork;
}

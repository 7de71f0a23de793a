// A function that is an effect: its arguments and its ending as the sidecar has them, and its undo and lookup.

import { addOffer, type Message } from "./bridge.js";
import { enter } from "./context.js";
import { NotDone } from "./errors.js";
import { Frame } from "./frames.js";
import { field, isObject } from "./json.js";
import { quoted, warn } from "./log.js";
import { isOneOf, type ErrorClass } from "./runs.js";

const NAME = /^[\p{L}\p{N}_$][\p{L}\p{N}\p{M}_$.:-]{0,127}$/u;
const STATUS_NAMES = ["status", "statusCode", "exitCode"];
const NO_CONTENT = 204;
const BAD_REQUEST = 400;
const MAX_RESULT_SIZE = 100 << 20; // the sidecar reads no longer message

export interface EffectOptions<Args extends unknown[] = unknown[], Result = unknown> {
  /** Reverses a call when its run is aborted. It has failed if it throws, or gives `false`. To confirm it, give nothing or `true`. */
  undo?: (result: Result, ...args: Args) => unknown;
  /** Says what became of a call whose outcome is unknown. It gives the result, or null or undefined if nothing happened. */
  lookup?: (...args: Args) => Result | null | undefined | Promise<Result | null | undefined>;
  /** Gives a business key. */
  key?: (...args: Args) => string | number;
  /** The errors that, like NotDone, mean that nothing happened. */
  notDone?: ErrorClass | readonly ErrorClass[];
  /** Says that the lookup finds only what the call made. */
  owned?: boolean;
  /** The seconds after which the lookup's "nothing happened" counts. */
  settle?: number;
}

/** The effects whose function is running in this process. */
export const running = new Set<string>();
const declared = new Set<string>();

/** Refuses what JSON.stringify would change without a word, such as a Date, a Map or NaN. */
function encode(whole: unknown): string {
  return JSON.stringify(whole, function (this: Record<string, unknown>, name, converted: unknown) {
    const value = this[name];
    const isPlain = isObject(value) ? Array.isArray(value) || Object.getPrototypeOf(Object.getPrototypeOf(value) ?? Object.prototype) === null : false;
    if (!isPlain && value !== null && value !== undefined && !["string", "boolean"].includes(typeof value) && !Number.isFinite(value)) {
      throw new TypeError(`it has a ${isObject(value) ? value.constructor.name : typeof value} that JSON cannot hold`);
    }
    return converted;
  });
}

function ending(kind: string, detail: string): string {
  return JSON.stringify({ ending: kind, detail });
}

export function returned(result: unknown): string {
  try {
    const message = encode({ ending: "returned", result: result ?? null });
    return Buffer.byteLength(message) > MAX_RESULT_SIZE ? ending("no result", "returned a result that is too large to store") : message;
  } catch (error) {
    return ending("no result", `returned a result that is not JSON (${(error as Error).message})`);
  }
}

/** One object is the request's body as it is, so that a route can read `request.body.amount`. */
function argumentsOf(args: unknown[]): unknown {
  const given = args.slice(0, args.findLastIndex((value) => value !== undefined) + 1);
  const [only] = given;
  return given.length === 1 && isObject(only) && !Array.isArray(only) && !("args" in only) ? only : { args: given };
}

export class EffectFunction {
  constructor(
    readonly name: string,
    readonly body: (...args: unknown[]) => unknown,
    readonly options: EffectOptions,
  ) {
    checkDeclaration(name, body, options);
    declared.add(name);
    const { undo, lookup } = options;
    if (undo) {
      addOffer(`undo ${name}`, (message) => this.#serve("undo", message, (args) => undo(message.result ?? null, ...args), judgeUndo));
    }
    if (lookup) {
      const busy = Promise.resolve(ending("failed", "was not asked, because the function is still running"));
      addOffer(`lookup ${name}`, (message) => (running.has(message.effect) ? busy : this.#serve("lookup", message, (args) => lookup(...args), judgeLookup)));
    }
  }

  /** Gives a call as the sidecar reads it. */
  describe(args: unknown[]): { arguments: unknown } {
    const { undo, lookup, key, owned, settle } = this.options;
    let encoded: string;
    try {
      encoded = encode(argumentsOf(args));
    } catch (cause) {
      const advice = "Pass plain data, and reach a connection or a client from inside the function.";
      throw new TypeError(`Effect ${this.name} was not run: an argument is not JSON (${(cause as Error).message}). ${advice}`, { cause });
    }
    const value: unknown = key?.(...args);
    if (key && typeof value !== "string" && !Number.isFinite(value)) {
      throw new TypeError(`Effect ${this.name} was not run: its key must give a string or a number.`);
    }
    const declaration = { undo: !!undo, lookup: !!lookup, key: key && String(value), owned, settle };
    return { ...declaration, arguments: JSON.parse(encoded) };
  }

  /** Names only the error's class, since its message can quote a secret. */
  threw(error: unknown): string {
    const isNotDone = isOneOf(error, [NotDone, ...[this.options.notDone ?? []].flat()]);
    return ending(isNotDone ? "not done" : "failed", `threw ${error instanceof Error ? error.name : `a ${typeof error}`}`);
  }

  async #serve(role: string, message: Message, call: (args: unknown[]) => unknown, judge: (result: unknown) => string): Promise<string> {
    const { arguments: stored = {} } = message;
    try {
      return judge(await enter(new Frame().with({ within: message.effect }), () => call("args" in stored ? (stored.args as unknown[]) : [stored])));
    } catch (error) {
      warn(`The ${role} of effect ${this.name} threw ${String(error)}`);
      return this.threw(error);
    }
  }
}

function isProcess(result: unknown): boolean {
  return field(result, "pid") !== undefined || field(result, "stderr") !== undefined;
}

/** Reads the result of a library that reports a failure without throwing: an HTTP response or a finished process. */
function failureIn(result: unknown): string | undefined {
  const name = STATUS_NAMES.find((candidate) => {
    const code = field(result, candidate);
    return isProcess(result) ? code !== undefined && code !== 0 : typeof code === "number" && code >= BAD_REQUEST;
  });
  return name && `returned a result whose ${name} is ${String(field(result, name))}`;
}

/** Gives a library's result as JSON if the sidecar can judge it so. A response's body could report a failure. */
function plainForm(result: unknown): unknown {
  if (STATUS_NAMES.some((name) => field(result, name) === (isProcess(result) ? 0 : NO_CONTENT))) {
    return true;
  }
  const rowCount = field(result, "rowCount");
  return typeof rowCount === "number" && result?.constructor !== Object ? { rowCount } : result;
}

/** The sidecar looks for a sign of success in the result. */
function judgeUndo(result: unknown): string {
  const failure = failureIn(result);
  if (failure) {
    return ending("failed", failure);
  }
  return result === false ? ending("not done", "returned false") : returned(plainForm(result));
}

function judgeLookup(result: unknown): string {
  if (result === null || result === undefined) {
    return ending("absent", "returned nothing");
  }
  const isEmpty = !result || (isObject(result) && Object.keys(result).length === 0);
  return isEmpty ? ending("failed", "returned an empty value, which is neither a result nor null") : returned(result);
}

function checkDeclaration(name: string, body: unknown, { undo, lookup, key, notDone = [], owned, settle, ...others }: EffectOptions): void {
  const [unknown] = Object.keys(others);
  if (typeof name !== "string" || !NAME.test(name) || typeof body !== "function") {
    throw new TypeError("effect() takes a name, a function, and then its options. A name has 1 to 128 letters, digits, underscores, dots, colons and dashes.");
  }
  if (declared.has(name)) {
    throw new TypeError(`This process already has an effect named ${quoted(name)}. The sidecar would give one the results and the undos of the other. Rename one of them.`);
  }
  if (unknown) {
    throw new TypeError(`effect() has no option ${quoted(unknown)}. The options are undo, lookup, key, notDone, owned and settle.`);
  }
  if (![undo, lookup, key].every((option) => option === undefined || typeof option === "function")) {
    throw new TypeError("undo, lookup and key must be functions.");
  }
  if (![notDone].flat().every((kind) => typeof kind === "function" && kind.prototype)) {
    throw new TypeError("notDone must be an error class or an array of them.");
  }
  if (!lookup && (owned !== undefined || settle !== undefined)) {
    throw new TypeError(`Effect ${name} has no lookup, so owned and settle would do nothing.`);
  }
}

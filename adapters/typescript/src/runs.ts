// Ends a run with its function: a commit on success, an abort on a failure, and neither on anything else.

import { attachForOffers } from "./bridge.js";
import { enter, frameAround } from "./context.js";
import { ApprovalPending, InFlight, Locked, NotFound, OutcomeUnknown, Paused, RunClosed, RunIncomplete, RunStuck, SidecarDown, type Call } from "./errors.js";
import { Block } from "./frames.js";
import { newId } from "./ids.js";
import { field, isObject, textField } from "./json.js";
import { quoted, warn } from "./log.js";
import { findSidecar, runPath } from "./sidecar.js";
import type { Report } from "./writes.js";

const MAX_ID_LENGTH = 255;
const CONFLICT = 409;
const NO_FAILURES = [SidecarDown, ApprovalPending, InFlight, Locked, OutcomeUnknown, Paused];

export type ErrorClass = abstract new (...args: never[]) => unknown;

export interface RunOptions {
  /** How many seconds the end waits for lookups, undos or deferred sends. The default is 30. */
  wait?: number;
  /** Commits the run even if some of its calls failed or are unknown. */
  partial?: boolean;
  /** The errors that abort the run. Any other leaves it open. By default, all do. */
  abortOn?: ErrorClass | readonly ErrorClass[];
  /** First opens the run again, if an earlier `run()` aborted it. */
  restart?: boolean;
}

export interface Run {
  readonly id: string;
  /** What has become of the run, as far as this object has heard. */
  readonly state: Report["state"];
  /** After an abort, each effect that stands or may stand. */
  readonly notUndone: readonly { effect: string; reason: string }[];
  /** Why the run was neither committed nor aborted. */
  readonly leftOpen: string | undefined;
  /** Makes the run final, and sends its deferred effects. Unless it is partial, it can throw RunIncomplete. */
  commit(options?: { partial?: boolean }): Promise<void>;
  /** Undoes the run. */
  abort(): Promise<void>;
  /**
   * Gives a short text of what the run has done, for the prompt of a restarted agent.
   * The values and results of a call that had credentials are shown only if `credentials` has the same headers.
   */
  summary(credentials?: Record<string, string>): Promise<string>;
  /** Records a person's consent to repeat an effect. The next call that repeats it is sent. */
  allowRepeat(effect: string): Promise<void>;
}

export class RunHandle implements Run {
  state: Report["state"] = "open";
  notUndone: Run["notUndone"] = [];
  leftOpen: string | undefined;
  readonly #options: RunOptions;
  #block: Block | undefined;

  constructor(
    readonly id: string,
    options: RunOptions = {},
  ) {
    if (typeof id !== "string" || !id || Array.from(id).length > MAX_ID_LENGTH) {
      throw new TypeError(`A run's id must be a string of 1 to ${MAX_ID_LENGTH} characters.`);
    }
    checkOptions(options);
    this.#options = options;
  }

  async commit({ partial = this.#options.partial } = {}): Promise<void> {
    if (!partial && this.#block?.writes.needReview) {
      const report = await this.#report();
      const calls = report.state === "open" ? this.#block.writes.unfinished(report) : [];
      if (calls.length) {
        throw this.#incomplete(calls.map(describe).join("; "), calls);
      }
    }
    await this.#end("commit", partial ? "&partial=true" : "");
  }

  async abort(): Promise<void> {
    await this.#end("abort");
    for (const { effect, reason } of this.notUndone) {
      warn(`Run ${quoted(this.id)}: effect ${effect} was not undone: ${reason}`);
    }
  }

  summary(credentials?: Record<string, string>): Promise<string> {
    return findSidecar().fetch("GET", runPath(this.id, "summary"), { headers: credentials });
  }

  async allowRepeat(effect: string): Promise<void> {
    await findSidecar().fetch("POST", runPath(this.id, "repeat"), { body: { effect } });
  }

  async execute<T>(work: (run: Run) => T): Promise<Awaited<T>> {
    const outer = frameAround(this.id);
    const isOutermost = !outer.blocks.some(({ run }) => run === this.id);
    await findSidecar().list();
    await attachForOffers();
    if (this.#options.restart && isOutermost) {
      await this.#restart();
    }
    const block = new Block(this.id);
    this.#block = block;
    try {
      const paths = isOutermost ? new Set<string>() : outer.paths;
      let value: Awaited<T>;
      try {
        value = await enter(outer.with({ blocks: [...outer.blocks, block], attempt: newId(), paths }), () => work(this));
      } catch (error) {
        if (isOutermost && this.state === "open") {
          await this.#afterFailure(block, error);
        }
        throw error;
      }
      await this.#checkNotClosed(block);
      if (isOutermost && this.state === "open") {
        await this.#afterSuccess(block);
      }
      return value;
    } finally {
      this.#block = undefined;
    }
  }

  async #restart(): Promise<void> {
    try {
      await this.#ask("restart");
    } catch (error) {
      if (error instanceof RunClosed || error instanceof InFlight) {
        this.state = (await this.#report()).state;
      }
      throw error;
    }
  }

  async #checkNotClosed(block: Block): Promise<void> {
    if (block.writes.runClosed) {
      this.state = (await this.#report()).state;
      throw new RunClosed({
        detail:
          `Run ${quoted(this.id)} had already ended, so a call of this block was not sent. ` +
          "Give new work a new id. To try an aborted run again from its beginning, pass restart: true.",
        status: CONFLICT,
      });
    }
  }

  async #afterFailure(block: Block, error: unknown): Promise<void> {
    // `sidecar run --undo-on-failure` still aborts a run that was cancelled.
    if (field(error, "name") === "AbortError") {
      this.#leaveOpen("the block ended with AbortError");
      return;
    }
    const reason = interruption(error) ?? first(block.blockers) ?? this.#whyNotAbort(block, error);
    if (reason) {
      this.#leaveOpen(reason);
      await this.#tellTheLauncher();
      return;
    }
    try {
      await this.abort();
    } catch (failure) {
      warn(`Run ${quoted(this.id)} was not undone: ${String(failure)}`); // the function's own error is the one to handle
    }
  }

  #whyNotAbort(block: Block, error: unknown): string | undefined {
    if (block.writes.unknown.size) {
      return "a call's outcome is unknown";
    }
    if (block.writes.unanswered.size) {
      return "the block ended with SidecarDown";
    }
    const { abortOn } = this.#options;
    if (abortOn === undefined || isOneOf(error, [abortOn].flat())) {
      return undefined;
    }
    return `the block ended with ${nameOf(error)}, which abortOn does not name`;
  }

  async #afterSuccess(block: Block): Promise<void> {
    const reason = first(block.blockers) ?? first(block.unfinished);
    const failure = first(block.failures);
    try {
      if (reason) {
        this.#leaveOpen(reason);
      } else if (failure) {
        throw this.#incomplete(failure);
      } else {
        await this.commit();
      }
    } catch (error) {
      if (error instanceof ApprovalPending) {
        this.#leaveOpen("a call waits for approval");
        return;
      }
      if (error instanceof RunIncomplete) {
        this.leftOpen = error.detail;
      }
      throw error;
    } finally {
      if (this.leftOpen) {
        await this.#tellTheLauncher();
      }
    }
  }

  #leaveOpen(reason: string): void {
    this.leftOpen = reason;
    warn(`Run ${quoted(this.id)} is left open: ${reason}.`);
  }

  /** Keeps `sidecar run --undo-on-failure` from aborting a run that is left open on purpose. */
  async #tellTheLauncher(): Promise<void> {
    const sidecar = findSidecar();
    if (sidecar.launchPath) {
      // It fails if the sidecar is down, or if the run has no effect yet.
      await sidecar.fetch("GET", `${runPath(this.id)}?left_open=true`).catch(() => undefined);
    }
  }

  #incomplete(reason: string, calls: Call[] = []): RunIncomplete {
    const detail =
      `Run ${quoted(this.id)} was not committed, and is still open: ${reason}. ` +
      "Run the block again to finish it, call abort() to undo it, or call commit({ partial: true }) to keep it.";
    return new RunIncomplete({ detail, status: CONFLICT, calls });
  }

  async #report(): Promise<Report> {
    try {
      return await findSidecar().ask<Report>("GET", runPath(this.id));
    } catch (error) {
      if (error instanceof NotFound) {
        return { id: this.id, state: "open", effects: [] }; // a run begins with its first effect
      }
      throw error;
    }
  }

  async #ask(verb: string, parameters = ""): Promise<Report> {
    const { wait = 30 } = this.#options;
    await attachForOffers();
    return findSidecar().ask("POST", runPath(this.id, `${verb}?wait=${Math.round(wait * 1000)}ms${parameters}`), { wait });
  }

  async #end(verb: string, parameters = ""): Promise<void> {
    const report = await this.#ask(verb, parameters);
    this.state = report.state;
    this.notUndone = report.not_undone ?? [];
    this.leftOpen = undefined;
    if (report.state === "stuck") {
      throw new RunStuck(`Run ${quoted(this.id)} needs a person; see \`sidecar runs show\`. ${report.reason ?? ""}`);
    }
  }
}

function checkOptions({ wait = 0, partial = false, abortOn = [], restart = false, ...others }: RunOptions): void {
  const [unknown] = Object.keys(others);
  if (unknown) {
    throw new TypeError(`run() has no option ${quoted(unknown)}. The options are wait, partial, abortOn and restart.`);
  }
  if (!Number.isFinite(wait) || wait < 0) {
    throw new TypeError("wait must be a number of seconds, 0 or more.");
  }
  if (typeof partial !== "boolean" || typeof restart !== "boolean") {
    throw new TypeError("partial and restart must be true or false.");
  }
  if (![abortOn].flat().every((kind) => typeof kind === "function" && kind.prototype)) {
    throw new TypeError("abortOn must be an error class or an array of them.");
  }
}

function first(reasons: Map<unknown, string>): string | undefined {
  return [...reasons.values()][0];
}

function describe({ effect, route, reason }: Call): string {
  return `${effect ? `effect ${effect}` : "a call"}${route && ` of route ${route}`} is unfinished (${reason})`;
}

function nameOf(error: unknown): string {
  return textField(error, "name") ?? `a thrown ${typeof error}`;
}

export function isOneOf(error: unknown, kinds: readonly ErrorClass[]): boolean {
  const members: unknown[] = error instanceof AggregateError ? error.errors : [];
  return kinds.some((kind) => error instanceof kind) || members.some((member) => isOneOf(member, kinds));
}

/** Says why an error is not a block's failure, if it is not. `but` is one all the same. LangGraph marks its pauses with `is_bubble_up`. */
export function interruption(error: unknown, but?: ErrorClass): string | undefined {
  const causes = new Set([error]);
  for (const cause of causes) {
    if (NO_FAILURES.some((kind) => kind !== but && cause instanceof kind) || field(cause, "is_bubble_up") === true) {
      return `the block ended with ${nameOf(cause)}`;
    }
    // stripe-node keeps its client's error in `detail`.
    for (const inner of ["cause", "errors", "detail"].flatMap((name) => field(cause, name)).filter(isObject)) {
      causes.add(inner);
    }
  }
  return undefined;
}

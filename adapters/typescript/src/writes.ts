// What became of the writes of a block, as far as its end depends on them.

import { ApprovalPending, InFlight, Locked, OutcomeUnknown, Paused, PossibleDuplicate, RunClosed, SidecarDown, type Call } from "./errors.js";

const WAITS: (string | undefined)[] = [ApprovalPending.code, InFlight.code, Locked.code, Paused.code];
const EXPECTED_REJECTIONS = [404, 409, 410];
const UNAVAILABLE = 503;

/** What `GET /_sidecar/runs/{run}` gives. */
export interface Report {
  id: string;
  state: "open" | "committing" | "committed" | "undoing" | "undone" | "stuck" | "expired";
  reason?: string;
  effects: { id: string; route: string; state: string; status?: number; rolled_back_by?: string }[];
  failed?: Call[] | null;
  not_undone?: { effect: string; reason: string }[] | null;
}

export function isWithin(path: string | undefined, savepoint: string): boolean {
  return path !== undefined && `${path}/`.startsWith(`${savepoint}/`);
}

/** What the sidecar said to one write. An MCP tool's answer has no status. */
export class Answer {
  savepoint: string | undefined;

  constructor(
    readonly run: string | undefined,
    readonly request: string,
    readonly outcome: string | undefined,
    readonly effect?: string,
    readonly code?: string,
    readonly status = 0,
  ) {}

  /** Stands for a write that the package itself has stopped. */
  static stopped(run: string | undefined, request: string, code: string): Answer {
    return new Answer(run, request, "refused", undefined, code, UNAVAILABLE);
  }

  get waits(): boolean {
    return WAITS.includes(this.code);
  }

  get isUnknown(): boolean {
    return this.outcome === "unknown" || this.code === OutcomeUnknown.code;
  }

  get succeeded(): boolean {
    return !["refused", "rejected", "unknown"].includes(this.outcome ?? "") && this.status < 400;
  }

  get failed(): boolean {
    return !this.succeeded && !this.waits && this.code !== PossibleDuplicate.code;
  }

  get isExpectedRejection(): boolean {
    return !this.code && EXPECTED_REJECTIONS.includes(this.status);
  }
}

/** The answers of one block that can keep its run from ending. */
export class Writes {
  runClosed = false;
  /** The calls that were last told `outcome-unknown`. */
  readonly unknown = new Map<string | undefined, Answer>();
  /** The calls that last found the sidecar down. JavaScript does not chain an error to the one that was caught. */
  readonly unanswered = new Set<string>();
  /** The failed writes of tools that then threw. */
  readonly #thrown = new Map<Answer, unknown>();

  answered(answer: Answer): void {
    this.runClosed ||= answer.code === RunClosed.code;
    if (answer.code === SidecarDown.code) {
      this.unanswered.add(answer.request);
    } else {
      this.unanswered.delete(answer.request);
    }
    if (answer.code === OutcomeUnknown.code) {
      this.unknown.set(answer.effect ?? answer.request, answer);
    } else if (answer.outcome !== "refused" && !answer.isUnknown) {
      this.unknown.delete(answer.effect);
      this.unknown.delete(answer.request);
    }
    for (const earlier of answer.succeeded ? this.#thrown.keys() : []) {
      if (earlier.request === answer.request && !earlier.effect) {
        this.#thrown.delete(earlier);
      }
    }
  }

  toolThrew(failed: Answer, error: unknown): void {
    this.#thrown.set(failed, error);
  }

  /** Forgets a tool's error that no framework has swallowed. */
  reachedTheProgram(error: unknown): void {
    for (const [answer, thrown] of this.#thrown) {
      if (thrown === error) {
        this.#thrown.delete(answer);
      }
    }
  }

  /** Forgets the writes that a rollback has taken over. */
  rolledBack(savepoint: string): void {
    for (const [call, answer] of this.unknown) {
      if (isWithin(answer.savepoint, savepoint)) {
        this.unknown.delete(call);
      }
    }
    for (const answer of this.#thrown.keys()) {
      if (isWithin(answer.savepoint, savepoint)) {
        this.#thrown.delete(answer);
      }
    }
  }

  get needReview(): boolean {
    return this.unknown.size + this.#thrown.size > 0;
  }

  /** Lists the calls that make the run incomplete, given the sidecar's report of the run. */
  unfinished(whole: Report): Call[] {
    const report = { ...whole, effects: whole.effects.filter((effect) => !effect.rolled_back_by) };
    const effectOf = (answer: Answer): Report["effects"][number] | undefined => report.effects.find(({ id }) => id === answer.effect);
    const calls = [...this.unknown.values()]
      .filter((answer) => !stands(effectOf(answer)))
      .map((answer) => callOf(answer, effectOf(answer)?.route ?? "", "its outcome is unknown"));
    // With no other effect, nothing is half done.
    if (report.effects.some(stands)) {
      calls.push(...[...this.#thrown.keys()].flatMap((answer) => notMadeUpFor(answer, report)));
    }
    const keys = calls.map((call) => call.effect ?? JSON.stringify(call));
    return calls.filter((_, position) => keys.indexOf(keys[position] ?? "") === position);
  }
}

function stands(effect: Report["effects"][number] | undefined): boolean {
  return !!effect && ["done", "running", "deferred"].includes(effect.state) && (effect.status ?? 0) < 400;
}

/** A later success on a write's route makes up for its failure. */
function notMadeUpFor(answer: Answer, report: Report): Call[] {
  const reason = `it got ${answer.code ?? (answer.status || "an error")}, and its tool's exception went only to the model`;
  const position = report.effects.findIndex(({ id }) => id === answer.effect);
  const route = report.effects[position]?.route;
  if (route !== undefined) {
    const madeUp = report.effects.slice(position).some((later) => later.route === route && stands(later));
    return madeUp ? [] : [callOf(answer, route, reason)];
  }
  // The sidecar could not note this refusal.
  if (answer.status === UNAVAILABLE && answer.code) {
    return [callOf(answer, "", reason)];
  }
  return (report.failed ?? []).filter(
    (call) => (!!answer.code && call.code === answer.code) || (!!answer.effect && call.effect === answer.effect),
  );
}

function callOf({ effect, code, status }: Answer, route: string, reason: string): Call {
  return { route, reason, ...(effect && { effect }), ...(code ? { code } : status > 0 && { status }) };
}

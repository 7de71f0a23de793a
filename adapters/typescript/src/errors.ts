// What the package throws: one class for each of the sidecar's refusals, and a few of its own.

const CODES = Symbol.for("idempotency-sidecar.codes");

/** The base class. */
export class SidecarError extends Error {
  static readonly code: string = "sidecar-error";
  code: string;

  constructor(message: string, options?: { cause?: unknown }) {
    super(message, options);
    this.code = new.target.code;
    // A minifier can rename the class, so the name is made from the code.
    this.name = this.code.replace(/(?:^|-)(\w)/g, (_, letter: string) => letter.toUpperCase());
    const codes: string[] = [];
    for (let kind: unknown = new.target; kind !== Error; kind = Object.getPrototypeOf(kind)) {
      codes.push((kind as typeof SidecarError).code);
    }
    Object.defineProperty(this, CODES, { value: codes });
  }

  /** Also knows an error that another copy of the package has made, such as the one that `sidecar run` loads. */
  static override [Symbol.hasInstance](value: unknown): boolean {
    if (!Object.hasOwn(this, "code")) {
      return Function.prototype[Symbol.hasInstance].call(this, value);
    }
    return (value as { [CODES]?: string[] } | null | undefined)?.[CODES]?.includes(this.code) ?? false;
  }
}

/** The sidecar does not answer. The call was not sent another way. */
export class SidecarDown extends SidecarError {
  static override readonly code = "sidecar-down";
}

/** A write was about to go around the sidecar, and was not sent. */
export class Unguarded extends SidecarError {
  static override readonly code = "unguarded";
}

/** A commit or an abort cannot go on without a person. */
export class RunStuck extends SidecarError {
  static override readonly code = "run-stuck";
}

/** An effect's function throws this to say that nothing happened, so that a retry may run it again. */
export class NotDone extends SidecarError {
  static override readonly code = "not-done";

  constructor(message = "Nothing happened.", options?: { cause?: unknown }) {
    super(message, options);
  }
}

/** One place where two calls differ, such as `header.accept`. Each value is in quotes, or empty if absent. */
export interface Difference {
  place: string;
  was: string;
  now: string;
  why?: string;
}

/** An earlier call's response: its status, and the start of its body. */
export interface Result {
  status: number;
  body?: string;
}

/** A call that failed or has not finished. `status` is the upstream's, and `code` is the sidecar's. */
export interface Call {
  route: string;
  reason: string;
  effect?: string;
  status?: number;
  code?: string;
}

/** The members of the sidecar's error response. */
export interface Problem {
  detail: string;
  code?: string;
  status?: number;
  effect?: string;
  retryAfter?: number;
  differences?: Difference[];
  result?: Result;
  calls?: Call[];
}

/** The sidecar's own error response. */
export class Refusal extends SidecarError {
  static override readonly code: string = "refusal";
  readonly detail: string;
  readonly status: number;
  readonly effect: string | undefined;
  /** In seconds, or undefined if a retry cannot help. */
  readonly retryAfter: number | undefined;

  constructor(problem: Problem) {
    super(`${problem.code ?? new.target.code}: ${problem.detail}`);
    this.code = problem.code ?? new.target.code;
    this.detail = problem.detail;
    this.status = problem.status ?? 0;
    this.effect = problem.effect;
    this.retryAfter = problem.retryAfter;
  }
}

/** The call may repeat the earlier call that `effect` names, and was not sent. */
export class PossibleDuplicate extends Refusal {
  static override readonly code = "possible-duplicate";
  readonly differences: Difference[];
  /** The earlier call's response. It is given only in a run. */
  readonly result: Result | undefined;

  constructor(problem: Problem) {
    super(problem);
    this.differences = problem.differences ?? [];
    this.result = problem.result;
  }
}

/** The run was not committed, and is still open. */
export class RunIncomplete extends Refusal {
  static override readonly code = "run-incomplete";
  /** The calls that keep it open, if any do. */
  readonly calls: Call[];

  constructor(problem: Problem) {
    super(problem);
    this.calls = problem.calls ?? [];
  }
}

/** The request is malformed, or one of its headers is. */
export class BadRequest extends Refusal {
  static override readonly code = "bad-request";
}

/** The route's key has no value for this call. */
export class MissingKey extends Refusal {
  static override readonly code = "missing-key";
}

/** SIDECAR_PROXY_TOKEN is missing or wrong. */
export class Unauthorized extends Refusal {
  static override readonly code = "unauthorized";
}

/** The write matches no route, and the upstream denies those. */
export class NoRoute extends Refusal {
  static override readonly code = "no-route";
}

/** The base URL names no upstream. */
export class NoUpstream extends Refusal {
  static override readonly code = "no-upstream";
}

/** There is no such run or effect. */
export class NotFound extends Refusal {
  static override readonly code = "not-found";
}

/** The effect is still being sent, or is being undone. */
export class InFlight extends Refusal {
  static override readonly code = "in-flight";
}

/** An operator has paused new effects. Nothing was sent. */
export class Paused extends Refusal {
  static override readonly code = "paused";
}

/** The token's role may not do this. */
export class Forbidden extends Refusal {
  static override readonly code = "forbidden";
}

/** Another effect holds the route's lock. */
export class Locked extends Refusal {
  static override readonly code = "locked";
}

/** Nothing was sent yet. Send the same call again once a person has decided. */
export class ApprovalPending extends Refusal {
  static override readonly code = "approval-pending";
}

/** A person denied the call, or nobody approved it in time. */
export class ApprovalDenied extends Refusal {
  static override readonly code = "approval-denied";
}

/** The run has as many effects as it may. */
export class LimitReached extends Refusal {
  static override readonly code = "limit-reached";
}

/** The call does not meet the route's `require`. */
export class RequirementFailed extends Refusal {
  static override readonly code = "requirement-failed";
}

/** The call may have taken effect. Do not send it another way. */
export class OutcomeUnknown extends Refusal {
  static override readonly code = "outcome-unknown";
}

/** The key was first used with other credentials. */
export class CredentialsChanged extends Refusal {
  static override readonly code = "credentials-changed";
}

/** The key was first used for a different request. */
export class KeyReused extends Refusal {
  static override readonly code = "key-reused";
}

/** The run was committed or aborted, or has expired. */
export class RunClosed extends Refusal {
  static override readonly code = "run-closed";
}

/** The effect happened, and its answer was too large to keep. */
export class ResultTooLarge extends Refusal {
  static override readonly code = "result-too-large";
}

/** The function has run, and its result is not JSON. It is not run again. */
export class ResultNotJson extends Refusal {
  static override readonly code = "result-not-json";
}

/** The call has been accepted before, and its result does not fit what this retry asks for. It is not sent again. */
export class ResultMismatch extends Refusal {
  static override readonly code = "result-mismatch";
}

/** The decision does not fit the effect or the run as it now is. */
export class WrongState extends Refusal {
  static override readonly code = "wrong-state";
}

/** The request is past one of the sidecar's limits. */
export class TooLarge extends Refusal {
  static override readonly code = "too-large";
}

/** The upstream could not be reached. Nothing happened. */
export class NotSent extends Refusal {
  static override readonly code = "not-sent";
}

/** A call that is not an effect got no complete response. */
export class UpstreamFailed extends Refusal {
  static override readonly code = "upstream-failed";
}

/** The ledger cannot be used. Nothing was sent. */
export class LedgerUnavailable extends Refusal {
  static override readonly code = "ledger-unavailable";
}

/** Too many calls are under way. Nothing was sent. */
export class Overloaded extends Refusal {
  static override readonly code = "overloaded";
}

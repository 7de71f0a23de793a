// Counts a chat's turns, so that a later turn's equal request is sent and a resubmitted turn's is not.
// A turn ends when a top-level invocation ends well. Until then, each invocation is the same turn.

import { RunIncomplete } from "./errors.js";
import { processId } from "./ids.js";
import { quoted, warn } from "./log.js";
import { findSidecar, runPath, type Question } from "./sidecar.js";
import type { Report } from "./writes.js";

const WAIT = 30; // seconds, for the lookups and the deferred sends at a turn's end
const counted = new Map<string | undefined, number>(); // for a run, or for no run: how many turns this process has ended
const unreported = new Map<string, number>(); // for a run: a turn that ended while the sidecar was down

export interface Turn {
  readonly run: string | undefined;
  /** Whether the sidecar counts it. */
  readonly isStored: boolean;
  /** It is undefined until the sidecar has said which turn this is. */
  readonly label: string | undefined;
  /** Finds the label out. */
  read(question?: Question): Promise<void>;
  /** Continues the turn whose label a framework has saved with its state. */
  resume(label: string): void;
  end(): Promise<void>;
}

/** A relaunched program counts from zero again, and so gets the turns that it had, unless they are `perProcess`. */
export class CountedTurn implements Turn {
  readonly isStored = false;
  label: string;
  #number: number;

  constructor(
    readonly run: string | undefined,
    perProcess: boolean,
  ) {
    this.#number = counted.get(run) ?? 0;
    this.label = perProcess ? `${processId()}-${this.#number}` : String(this.#number);
  }

  read(): Promise<void> {
    return Promise.resolve();
  }

  resume(label: string): void {
    this.label = label;
    this.#number = /^\d+$/.test(label) ? Number(label) : this.#number;
  }

  end(): Promise<void> {
    counted.set(this.run, Math.max(counted.get(this.run) ?? 0, this.#number + 1));
    return Promise.resolve();
  }
}

/** A turn of a run that only a framework named. The sidecar counts these, since such a run outlives any process. */
export class StoredTurn implements Turn {
  readonly isStored = true;

  constructor(
    readonly run: string,
    public label: string | undefined = undefined,
  ) {}

  async read(question?: Question): Promise<void> {
    await this.#report(question);
    const { turn } = await findSidecar().ask<{ turn: number }>("GET", runPath(this.run, "turn"), question);
    this.label ??= String(turn);
  }

  resume(): void {
    // The sidecar's count holds.
  }

  async end(): Promise<void> {
    if (this.label === undefined) {
      return;
    }
    unreported.set(this.run, Number(this.label));
    try {
      await this.#report();
    } catch (error) {
      warn(`Run ${quoted(this.run)}: could not end the turn, and will retry at the next turn: ${String(error)}`);
    }
  }

  /** It logs what was not sent, and does not throw. The chat's answer would be lost, and its user would ask again. */
  async #report(question?: Question): Promise<void> {
    const ended = unreported.get(this.run);
    if (ended === undefined) {
      return;
    }
    try {
      const path = runPath(this.run, `turn?wait=${WAIT}s`);
      const { sending } = await findSidecar().ask<{ sending?: Report }>("POST", path, { ...question, wait: WAIT, body: { ended } });
      if (sending?.state === "stuck") {
        warn(`Run ${quoted(sending.id)} needs a person; see \`sidecar runs show\`. ${sending.reason ?? ""}`);
      }
    } catch (error) {
      if (!(error instanceof RunIncomplete)) {
        throw error;
      }
      warn(error.message);
    }
    if (unreported.get(this.run) === ended) {
      unreported.delete(this.run);
    }
  }
}

// LangGraph's scopes, attempts and pauses.
// A node's scope is its name, its visit since the graph's input, and its Send branch. LangGraph's own task ids and
// step numbers will not do: they change with a resubmission, and with the number of times that a model calls its tools.

import { currentFrame, enter, invocation } from "../context.js";
import type { Frame } from "../frames.js";
import { newId } from "../ids.js";
import { field, isObject, textField, type Fields } from "../json.js";
import { pausedBy } from "../launch.js";
import { wrap } from "../patching.js";
import type { Turn } from "../turns.js";
import { dispatching, hasToolCalls } from "./langchain-tools.js";

const KEY = "__pregel_idempotency_sidecar";

interface Task {
  name: string;
  input: unknown;
  path?: unknown[];
  proc: { invoke(...args: unknown[]): Promise<unknown> };
  writes: [string, unknown][];
  config?: { metadata?: Fields };
}

interface Loop {
  input: unknown;
  config: { configurable?: Fields; signal?: AbortSignal };
  checkpoint: { versions_seen: Record<string, Record<string, unknown> | undefined> };
  checkpointMetadata: unknown;
  checkpointerPromises: Iterable<Promise<unknown>>;
  tasks: Record<string, Task>;
  isNested: boolean;
  status: string;
  step: number;
}

/** What a resume needs of a graph's invocation. */
interface Saved {
  visits: [string, number][];
  invocation: string | undefined;
  handedOff: boolean;
  turn: string | undefined;
}

/** Wraps LangGraph's loop. Its callbacks cannot put a node in a context, nor save anything with a checkpoint. */
export function hookGraphs({ Pregel, PregelLoop }: Fields): void {
  const [graphs, loops] = [Pregel, PregelLoop].map((kind) => (kind as { prototype: Fields }).prototype) as [Fields, Fields];
  if (![graphs._runLoop, loops.tick, loops._putCheckpoint, loops.acceptPush, loops.scheduleErrorHandler].every(Boolean)) {
    throw new TypeError("LangGraph's loop lacks a method.");
  }
  wrap(graphs, "_runLoop", (runLoop, args) => new Graph(field(args[0], "loop") as Loop).run(() => runLoop(...args)));
}

const handoffs = new WeakSet<object>();

/** One invocation of a graph or a subgraph. */
class Graph {
  readonly #id = newId();
  readonly #frame: Frame;
  readonly #turn: Turn | undefined;
  /** A thread that is resumed in the same block replaces its earlier pause. */
  readonly #key: string;
  readonly #placed = new WeakSet<Task>();
  #visits = new Map<string, number>();
  #invocation: string | undefined;
  /** From then on a model chooses the next node, and its loops are not the code's. */
  #handedOff = false;

  constructor(private readonly loop: Loop) {
    const outer = currentFrame();
    const id = loop.config.configurable?.thread_id as string | number | null | undefined;
    const thread = id?.toString() || undefined;
    const { frame, turn } = invocation({ run: thread });
    const number = loop.isNested ? outer.count("graph") : 1;
    const inner = frame.with({ inGraph: true, invocation: (loop.isNested ? outer.invocation : undefined) ?? frame.invocation });
    this.#frame = number > 1 ? inner.visiting("graph", number) : inner;
    this.#turn = turn;
    this.#invocation = this.#frame.invocation;
    this.#key = `graph ${thread ?? this.#id}`;
  }

  async run(runLoop: () => unknown): Promise<void> {
    const { loop } = this;
    const blocks = loop.isNested ? [] : pausedBy(this.#frame); // a subgraph's pause becomes its parent's
    blocks.forEach((block) => block.blockers.set(this.#key, "a graph is paused, or was not run to its end"));
    // The turn is read before any work, so that two submissions at once are one turn. A graph may need no sidecar.
    await this.#turn?.read({ once: true }).catch(() => undefined);
    try {
      this.#load();
      this.#watch();
      await runLoop();
    } catch (error) {
      for (const block of blocks) {
        block.writes.reachedTheProgram(error);
        if (field(error, "is_bubble_up") !== true && !loop.config.signal?.aborted) {
          block.blockers.delete(this.#key);
        }
      }
      throw error;
    }
    if (loop.status === "done") {
      blocks.forEach((block) => block.blockers.delete(this.#key));
      // If the turn ended first, a crash could leave the last node to run again in the next turn.
      await Promise.all(loop.checkpointerPromises);
      await this.#turn?.end();
    }
  }

  #watch(): void {
    const { loop } = this;
    wrap(loop, "tick", async (tick, args) => {
      const goesOn = await tick(...args);
      Object.values(loop.tasks).forEach((task) => this.#place(task, () => this.#frameOf(task)));
      return goesOn;
    });
    wrap(loop, "scheduleErrorHandler", (schedule, args) => {
      const task = schedule(...args) as Task | undefined;
      return task && this.#place(task, () => this.#frameOf(task));
    });
    // A functional task is numbered among those of its name. LangGraph's own count goes on when the caller is retried.
    wrap(loop, "acceptPush", async (accept, args) => {
      const caller = currentFrame();
      const name = textField(args[2], "name") ?? "task";
      const dispatches = [field(args[2], "input")].flat().some(hasToolCalls);
      const frame = dispatches ? caller.responding() : caller.visiting(name, caller.count(name)).with({ response: undefined });
      const task = (await accept(...args)) as Task | undefined;
      return task && this.#place(task, () => frame);
    });
    wrap(loop, "_putCheckpoint", (put, [metadata]) => {
      // With `durability: "exit"`, the last checkpoint is put again.
      if (metadata !== loop.checkpointMetadata) {
        this.#save(field(metadata, "source"));
      }
      return put(metadata);
    });
  }

  #load(): void {
    const { input, checkpoint } = this.loop;
    const [text] = Object.keys(checkpoint.versions_seen[KEY] ?? {});
    if (!text) {
      return;
    }
    const saved = JSON.parse(text) as Saved;
    this.#visits = new Map(saved.visits);
    this.#invocation = saved.invocation;
    this.#handedOff = saved.handedOff;
    const resumes = (input ?? null) === null || (field(input, "lg_name") === "Command" && field(input, "resume") !== undefined);
    if (resumes && saved.turn) {
      this.#turn?.resume(saved.turn);
    }
  }

  /** Uses `versions_seen`, which survives updateState and is not part of the graph's state or its metadata. */
  #save(source: unknown): void {
    if (source === "input") {
      this.#visits.clear();
      this.#invocation = this.#frame.invocation;
      this.#handedOff = false;
    }
    const visited = source === "loop" ? Object.values(this.loop.tasks).map((task) => task.name) : [];
    new Set(visited).forEach((name) => this.#visits.set(name, (this.#visits.get(name) ?? 0) + 1));
    const turn = this.#turn?.isStored ? undefined : this.#turn?.label;
    const saved: Saved = { visits: [...this.#visits], invocation: this.#invocation, handedOff: this.#handedOff, turn };
    this.loop.checkpoint.versions_seen[KEY] = { [JSON.stringify(saved)]: 0 }; // any other value is taken for a node that has run
  }

  #frameOf(task: Task): Frame {
    const outer = this.#frame.with({ invocation: this.#invocation });
    // The Sends of one response are in one step.
    if (hasToolCalls(task.input)) {
      return outer.responding(`${this.#id}-${this.loop.step}`);
    }
    const index = task.path?.[1];
    const branch = typeof index === "number" ? index : 0;
    const inner = outer.visiting(task.name, (this.#visits.get(task.name) ?? 0) + 1, branch);
    return this.#handedOff && !branch ? inner.with({ toolScope: outer.toolScope }) : inner;
  }

  /** Stands in for a task's runnable, which LangGraph invokes once for each try. */
  #place(task: Task, frameOf: () => Frame): Task {
    if (this.#placed.has(task)) {
      return task;
    }
    this.#placed.add(task);
    const { proc } = task;
    let next = frameOf().with({ position: [textField(task.config?.metadata, "langgraph_checkpoint_ns") ?? task.name] });
    const invoke = async (...args: unknown[]): Promise<unknown> => {
      const frame = next;
      const work = (): Promise<unknown> => proc.invoke(...args);
      next = frame.response ? frame.responding() : frame;
      try {
        return await (frame.response ? dispatching(frame, work, task.writes) : enter(frame.attempting(), work));
      } catch (error) {
        if (isObject(error) && error.name === "ParentCommand" && (frame.response || handoffs.has(error))) {
          handoffs.add(error); // the parent graph sees this error next
          this.#handedOff = true;
        }
        throw error;
      }
    };
    task.proc = new Proxy(proc, { get: (target, name): unknown => (name === "invoke" ? invoke : Reflect.get(target, name)) });
    return task;
  }
}

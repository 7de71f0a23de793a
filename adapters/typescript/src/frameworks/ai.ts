// The Vercel AI SDK's scopes, attempts and pauses. One call of generateText or streamText has one scope for all its tools.
// It reports to its global telemetry integrations, and from version 7 also to a diagnostics channel.

import { channel, subscribe } from "node:diagnostics_channel";

import { currentFrame, invocation, storage } from "../context.js";
import type { Frame } from "../frames.js";
import { field, isObject, textField, type Fields } from "../json.js";
import { pausedBy } from "../launch.js";
import type { Turn } from "../turns.js";
import { announceToolCalls, hookTool } from "./ai-tools.js";

const INTEGRATIONS = "AI_SDK_TELEMETRY_INTEGRATIONS";
const UNSEEN =
  "A tool's call was not sent, because the telemetry settings of this AI SDK call hide its tool calls or its end. " +
  "Leave recordInputs and recordOutputs on, and give streamText its integrations with registerTelemetry().";

/** One call of generateText or streamText that has tools. */
class Generation {
  /** Whether the SDK will say how it ended. The channel does not say that of a stream. */
  isReported: boolean;
  readonly #frame: Frame;
  readonly #turn: Turn | undefined;
  /** A later call with the same tools takes the place of one that failed. */
  readonly #key: string;
  readonly #isStream: boolean;
  #steps = 0;

  constructor(event: Fields, tools: Fields) {
    const { frame, turn } = invocation();
    this.#frame = frame;
    this.#turn = turn;
    this.#key = `ai ${JSON.stringify(Object.keys(tools))}`;
    this.#isStream = event.operationId === "ai.streamText";
    this.isReported = !this.#isStream;
    Object.keys(tools).forEach((name) => hookTool(tools, name));
    const answered = partsOf([event.messages, event.prompt].flat(), "tool-approval-response");
    for (const block of pausedBy(frame)) {
      answered.forEach((part) => block.blockers.delete(approvalKey(part)));
    }
    // The end of an agent that is used as a tool goes to the model.
    for (const block of frame.notes ? [] : frame.blocks) {
      block.failures.delete(this.#key);
      block.unfinished.set(this, "an agent failed, or its stream was not read to its end");
    }
  }

  stepStarted(): void {
    this.#steps += 1;
  }

  toolCalled(event: Fields): void {
    announceToolCalls(event.messages, this.#frame.with({ unseen: currentFrame().unseen }));
  }

  /** A stream that has failed ends too, with a step that it never finished. */
  ended(result: unknown): void {
    const steps = [field(result, "steps") ?? []].flat();
    const last = steps.slice(-1);
    if (steps.length < this.#steps || field(last[0], "finishReason") === "error") {
      this.failed(true);
      return;
    }
    const decided = new Set(partsOf(last, "tool-approval-response").map(approvalKey));
    const waiting = partsOf(last, "tool-approval-request").map(approvalKey).filter((key) => !decided.has(key));
    for (const block of pausedBy(this.#frame)) {
      waiting.forEach((key) => block.blockers.set(key, "a tool call waits for approval"));
      // Version 6 does not report a call that throws. So an earlier one with these tools is taken for such.
      for (const other of block.unfinished.keys()) {
        if (other instanceof Generation && other.#key === this.#key) {
          block.unfinished.delete(other);
        }
        if (other === this) {
          break;
        }
      }
    }
    if (!waiting.length) {
      void this.#turn?.end();
    }
  }

  /** generateText throws its error to the program. A stream only has it among its parts. */
  failed(isHidden = this.#isStream): void {
    for (const block of this.#frame.blocks) {
      if (block.unfinished.delete(this) && isHidden) {
        block.failures.set(this.#key, "an agent's stream failed or was cancelled");
      }
    }
  }
}

function partsOf(messages: unknown[], type: string): unknown[] {
  return messages.flatMap((message) => field(message, "content")).filter((part) => field(part, "type") === type);
}

function approvalKey(part: unknown): string {
  return `ai approval ${textField(part, "approvalId") ?? ""}`;
}

function begin(event: Fields): Generation | undefined {
  return isObject(event.tools) && Object.keys(event.tools).length ? new Generation(event, event.tools) : undefined;
}

/** The calls of version 7 that are under way, by their ids. */
const calls = new Map<unknown, Generation | undefined>();

function finish(event: unknown): Generation | undefined {
  const generation = calls.get(field(event, "callId"));
  calls.delete(field(event, "callId"));
  return generation;
}

/** Version 6 names no call in its events. It reads the list of integrations once for each call, and so gets a new one. */
function integration(): Fields {
  let own: Generation | undefined;
  const generationOf = (event: Fields): Generation | undefined => (event.callId ? calls.get(event.callId) : own);
  return {
    onStart: (event: Fields): void => {
      own = event.callId ? undefined : begin(event);
      const generation = generationOf(event);
      if (generation) {
        generation.isReported = true;
      }
    },
    onStepStart: (event: Fields) => generationOf(event)?.stepStarted(),
    onToolCallStart: (event: Fields) => generationOf(event)?.toolCalled(event),
    onFinish: (event: Fields) => own?.ended(event),
    onEnd: (event: Fields) => finish(event)?.ended(event),
    onError: (event: Fields) => finish(event)?.failed(),
    onAbort: (event: Fields) => finish(event)?.failed(),
  };
}

interface Span {
  type: string;
  event: Fields;
  result?: unknown;
  error?: unknown;
}

export function watchAiSdk(): void {
  const integrations = (Reflect.get(globalThis, INTEGRATIONS) ?? []) as unknown[];
  Object.defineProperty(integrations, integrations.length, { get: integration, enumerable: true, configurable: true });
  Reflect.set(globalThis, INTEGRATIONS, integrations);
  // The channel also reports a call that has integrations of its own, which replace the global ones.
  subscribe("tracing:ai:telemetry:start", (message) => {
    const { type, event } = message as Span;
    if (type === "generateText" || type === "streamText") {
      calls.set(event.callId, begin(event));
    } else if (type === "executeTool") {
      calls.get(event.callId)?.toolCalled(event);
    }
  });
  channel("tracing:ai:telemetry:start").bindStore(storage, (message): Frame => {
    const { type, event } = message as Span;
    const isHidden = event.recordInputs === false || event.recordOutputs === false || calls.get(event.callId)?.isReported === false;
    return type === "executeTool" && isHidden ? currentFrame().with({ unseen: UNSEEN }) : currentFrame();
  });
  subscribe("tracing:ai:telemetry:asyncEnd", (message) => {
    const { type, event, result, error } = message as Span;
    if (type === "generateText" && error !== undefined) {
      finish(event)?.failed();
    } else if (type === "generateText") {
      const generation = finish(event);
      if (result) {
        generation?.ended(result);
      }
    } else if (type === "streamText" && !calls.get(event.callId)?.isReported) {
      finish(event);
    }
  });
}

// LangChain's tools: finds the nodes that dispatch a model's tool calls, and adds the notes to their messages.

import { currentFrame, enter, toolThrew } from "../context.js";
import type { Frame } from "../frames.js";
import { field, isObject, textField, type Fields } from "../json.js";
import type { Notes } from "../notes.js";
import { wrap } from "../patching.js";

interface Tool {
  name: string;
  returnDirect: boolean;
}

export function hookTools({ StructuredTool, ToolMessage }: Fields): void {
  const Message = ToolMessage as new (fields: Fields) => unknown;
  wrap<Tool>((StructuredTool as { prototype: object }).prototype, "call", async (call, args, tool) => {
    const [input, config] = args;
    const id = textField(isToolCall(input) ? input : field(config, "toolCall"), "id");
    const outer = currentFrame();
    // It is a model's call if it has a call's id, or if a dispatching node makes it.
    if (!id && !outer.response) {
      return call(...args);
    }
    const isRetry = id && outer.response && outer.count(id) > 1; // as by toolRetryMiddleware
    const frame = (isRetry ? outer.responding() : outer).with({ position: [...outer.position, id ?? ""] }).callingTool();
    let output: unknown;
    try {
      output = await Promise.resolve(enter(frame, () => call(...args))).finally(() => frame.notes.complete());
    } catch (error) {
      const isPause = field(error, "is_bubble_up") === true;
      if (!isPause) {
        toolThrew(frame, error);
      }
      if (isPause || !frame.notes.refused) {
        outer.notes?.adopt(frame.notes); // a ToolNode or a middleware may still make a message of it
        throw error;
      }
      const content = frame.notes.afterFailure(error);
      return id ? new Message({ content, tool_call_id: id, name: tool.name, status: "error" }) : content;
    }
    if (field(output, "status") === "error") {
      toolThrew(frame);
    }
    // No model reads a result that is returned directly.
    if (!tool.returnDirect && !addNotes(frame.notes, output)) {
      outer.notes?.adopt(frame.notes);
    }
    return output;
  });
}

/**
 * Reports whether a node's input is a tool call, or has messages that end in a tool call with no answer.
 * That finds a ToolNode, a node that is written by hand, and a Send or a task for one call.
 */
export function hasToolCalls(input: unknown): boolean {
  if (Array.isArray(input)) {
    return isToolCall(input.at(-1)) || awaitsAnswer(input);
  }
  if (isToolCall(input) || field(input, "lg_tool_call")) {
    return true;
  }
  return isObject(input) && Object.values(input).some((value) => Array.isArray(value) && awaitsAnswer(value));
}

function isToolCall(value: unknown): boolean {
  return isObject(value) && (value.type === "tool_call" || Object.keys(value).sort().join() === "args,id,name");
}

function awaitsAnswer(messages: unknown[]): boolean {
  const last = messages.findLastIndex((message) => !textField(message, "tool_call_id"));
  const answered = new Set(messages.slice(last + 1).map((message) => field(message, "tool_call_id")));
  const calls = field(messages[last], "tool_calls");
  return Array.isArray(calls) && calls.some((call) => !answered.has(field(call, "id")));
}

/** Runs a node that dispatches tool calls. A note that no tool's own message took goes on the node's last. */
export async function dispatching(frame: Frame, work: () => Promise<unknown>, writes: [string, unknown][]): Promise<unknown> {
  const inner = frame.callingTool();
  const result = await enter(inner.with({ response: frame.response }), work);
  await inner.notes.complete();
  if (inner.notes.text()) {
    addNotes(inner.notes, writes.map(([, value]) => value));
  }
  return result;
}

/** Adds the notes to the last tool message in a tool's or a node's output, and reports whether there is one. */
function addNotes(notes: Notes, output: unknown): boolean {
  if (isObject(output) && typeof output.tool_call_id === "string") {
    const { content } = output;
    output.content = Array.isArray(content) ? notes.addedToBlocks(content) : notes.addedTo(String(content));
    // A checkpoint saves a message as the arguments of its constructor.
    if (isObject(output.lc_kwargs)) {
      output.lc_kwargs.content = output.content;
    }
    return true;
  }
  const update = field(output, "lg_name") === "Command" ? field(output, "update") : undefined;
  const parts: unknown = isObject(update) ? Object.values(update) : output;
  return Array.isArray(parts) && parts.toReversed().some((part) => addNotes(notes, part));
}

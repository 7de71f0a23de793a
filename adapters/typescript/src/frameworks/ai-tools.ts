// The AI SDK's tools: puts each call in its frame, and adds the notes to what the model reads.

import { enter, toolThrew } from "../context.js";
import type { Frame } from "../frames.js";
import { field, isObject, type Fields } from "../json.js";
import { FIELD, type Notes } from "../notes.js";
import { wrap } from "../patching.js";

/** What the model is given of a tool's result. */
interface Output {
  type: string;
  value?: unknown;
}

/** The tool calls of one response are given the same array of messages. */
const responses = new WeakMap<object, Frame>();
const notesByInput = new WeakMap<object, Notes>();
const hooked = new WeakSet<object>();

export function announceToolCalls(messages: unknown, frame: Frame): void {
  if (isObject(messages) && responses.get(messages)?.attempt !== frame.attempt) {
    responses.set(messages, frame.responding());
  }
}

export function hookTool(tools: Fields, name: string): void {
  const given = tools[name];
  if (!isObject(given) || typeof given.execute !== "function" || hooked.has(given.execute)) {
    return;
  }
  const tool = Object.isExtensible(given) ? given : { ...given };
  if (tool !== given && !Reflect.set(tools, name, tool)) {
    return;
  }
  wrap(tool, "execute", (execute, args) => {
    const [input, options] = args;
    const messages = field(options, "messages");
    const response = isObject(messages) ? responses.get(messages) : undefined;
    if (!response) {
      return execute(...args);
    }
    const frame = response.with({ position: [...response.position, name] }).callingTool();
    if (isObject(input)) {
      notesByInput.set(input, frame.notes);
    }
    return executeIn(frame, () => execute(...args));
  });
  hooked.add(tool.execute as object);
  tool.toModelOutput ??= ({ output = null }: Fields): Output => ({ type: typeof output === "string" ? "text" : "json", value: output });
  wrap(tool, "toModelOutput", async (convert, args) => {
    const input = field(args[0], "input");
    const notes = isObject(input) ? notesByInput.get(input) : undefined;
    const output = (await convert(...args)) as Output;
    await notes?.complete();
    return notes ? withNotes(output, notes) : output;
  });
}

/** A tool gives a value, a promise, or a stream of values. The SDK gives its error's message to the model. */
function executeIn(frame: Frame & { notes: Notes }, execute: () => unknown): unknown {
  const fail = async (error: unknown): Promise<never> => {
    const { notes } = frame;
    await notes.complete();
    toolThrew(frame, error);
    const message = error instanceof Error ? error.message : String(error);
    throw notes.text(message) ? new Error(notes.refused ? notes.afterFailure(error) : notes.addedTo(message), { cause: error }) : error;
  };
  const result = enter(frame, execute);
  if (!isObject(result) || !(Symbol.asyncIterator in result)) {
    return Promise.resolve(result).catch(fail);
  }
  const values = (result as AsyncIterable<unknown>)[Symbol.asyncIterator]();
  const iterator: AsyncIterableIterator<unknown> = {
    next: () => enter(frame, () => values.next()).catch(fail),
    return: async () => (await enter(frame, () => values.return?.())) ?? { done: true, value: undefined },
    [Symbol.asyncIterator]: () => iterator,
  };
  return iterator;
}

function withNotes(output: Output, notes: Notes): Output {
  const { type, value } = output;
  const note = notes.text(value);
  if (!note) {
    return output;
  }
  if (type === "content" && Array.isArray(value)) {
    return { ...output, value: notes.addedToBlocks(value) };
  }
  if (type.endsWith("text")) {
    return { ...output, value: notes.addedTo(String(value)) };
  }
  const plain: unknown = JSON.parse(JSON.stringify(value ?? null));
  return { ...output, value: { ...(isObject(plain) && !Array.isArray(plain) ? plain : { result: plain }), [FIELD]: note } };
}

// Finds each copy of LangGraph and LangChain that the program uses, whether it is an ES module or CommonJS.
// All of them keep their config in one global AsyncLocalStorage, and a graph reads that before it starts.

import type { AsyncLocalStorage } from "node:async_hooks";
import { createRequire } from "node:module";
import { fileURLToPath } from "node:url";

import { SidecarError } from "../errors.js";
import type { Frame } from "../frames.js";
import { field, type Fields } from "../json.js";
import { wrap } from "../patching.js";
import { hookTools } from "./langchain-tools.js";
import { hookGraphs } from "./langgraph.js";
import { checkVersion } from "./versions.js";

const STORAGE = Symbol.for("ls:tracing_async_local_storage");
const CONFIG = Symbol.for("lc:child_config");
const MODULE = /^(.*[/\\]@langchain[/\\](core|langgraph))[/\\]dist[/\\].*\.(c?js)$/;
const UNSEEN =
  "A call was not sent, because idempotency-sidecar cannot track this @langchain/langgraph graph. " +
  "Call install() before the graph starts, and keep the @langchain packages out of the program's bundle.";

type Storage = AsyncLocalStorage<{ extra?: Record<symbol, unknown> } | undefined>;

let storage: Storage | undefined;
let loading: Promise<unknown> | undefined;
let failure: Error | undefined;
const seen = new Set<string>();

export function watchLangChain(): void {
  const set = (value: Storage | undefined): void => {
    if (value && value !== storage) {
      watch(value);
    }
    storage = value;
  };
  set(Reflect.get(globalThis, STORAGE) as Storage | undefined);
  Object.defineProperty(globalThis, STORAGE, { configurable: true, get: () => storage, set });
}

/** Says what to do if the running code is a node of a graph that has got past the hooks. */
export function unseenGraph(frame: Frame): string | undefined {
  const config = frame.inGraph ? undefined : storage?.getStore()?.extra?.[CONFIG];
  return field(field(config, "metadata"), "langgraph_node") ? UNSEEN : undefined;
}

function watch(watched: Storage): void {
  wrap(watched, "getStore", (getStore) => {
    callerFiles().forEach(hook);
    return getStore();
  });
  // An ES module can only be had asynchronously, so the first graph waits here until its hooks are in place.
  wrap(watched, "run", (run, args) => {
    const isAsync = Object.prototype.toString.call(args[1]) === "[object AsyncFunction]";
    return loading && isAsync ? loading.then(() => run(...args)) : run(...args);
  });
}

function callerFiles(): string[] {
  const saved = Object.getOwnPropertyDescriptors(Error);
  const holder: { stack?: unknown } = {};
  try {
    Error.stackTraceLimit = 7;
    Error.prepareStackTrace = (_, sites) => sites.map((site) => site.getFileName() ?? "");
    Error.captureStackTrace(holder);
    return Array.isArray(holder.stack) ? (holder.stack as string[]) : [];
  } finally {
    Error.stackTraceLimit = saved.stackTraceLimit.value as number;
    Reflect.set(Error, "prepareStackTrace", saved.prepareStackTrace?.value);
  }
}

function hook(file: string): void {
  const [, root, name, extension] = MODULE.exec(file) ?? [];
  if (!root) {
    return;
  }
  if (!seen.has(`${root} ${extension}`)) {
    const folder = root.startsWith("file:") ? fileURLToPath(root) : root;
    if (name === "langgraph") {
      checkVersion("@langchain/langgraph", folder);
    }
    seen.add(`${root} ${extension}`);
    const parts = name === "core" ? ["tools/index", "messages/tool"] : ["pregel/index", "pregel/loop"];
    const files = parts.map((part) => `${root}/dist/${part}.${extension}`);
    const load = async (part: string): Promise<Fields> => (extension === "cjs" ? createRequire(part)(part) : await import(part)) as Fields;
    // The require waits too, since its module may be half loaded now.
    const hooked = Promise.resolve()
      .then(() => Promise.all(files.map(load)))
      .then((modules) => (name === "core" ? hookTools : hookGraphs)(Object.assign({}, ...modules) as Fields))
      .catch((cause: unknown) => {
        const message = `This version of @langchain/${name} is not supported: its hooks have moved. It is in ${folder}.`;
        failure = new SidecarError(message, { cause });
      });
    const all = Promise.all([loading, hooked]).then(() => {
      loading = loading === all ? undefined : loading;
    });
    loading = all;
  }
  if (failure) {
    throw failure;
  }
}

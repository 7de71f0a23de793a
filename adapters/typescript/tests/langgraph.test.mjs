import assert from "node:assert/strict";
import { test } from "node:test";

import { testAgent } from "./agents.mjs";
import { Failure, load, Stage, unique } from "./stage.mjs";

const stage = await Stage.start();
const { BaseChatModel } = await load("@langchain/core/language_models/chat_models");
const { AIMessage } = await load("@langchain/core/messages");
const { tool } = await load("@langchain/core/tools");
const { Annotation, Command, entrypoint, interrupt, MemorySaver, MessagesAnnotation, Send, StateGraph, task } = await load("@langchain/langgraph");
const { ToolNode, toolsCondition } = await load("@langchain/langgraph/prebuilt");
const { createAgent } = await load("langchain");
const { run } = await load("idempotency-sidecar");

class ScriptedModel extends BaseChatModel {
  constructor(script) {
    super({ maxRetries: 0 });
    this.script = script;
  }
  _llmType() {
    return "scripted";
  }
  bindTools() {
    return this;
  }
  async _generate(messages) {
    this.read = JSON.stringify(messages.map(({ content }) => content));
    const next = this.script.shift() ?? [];
    if (next instanceof Error) {
      throw next;
    }
    const calls = next.map((args) => ({ name: "refund", args, id: crypto.randomUUID(), type: "tool_call" }));
    return { generations: [{ text: "", message: new AIMessage({ content: "", tool_calls: calls }) }] };
  }
}

const agentOn = (build) => (script, refund, { approval } = {}) => {
  const model = new ScriptedModel(script);
  const execute = (input) => {
    if (approval?.(input)) {
      interrupt("May I?");
    }
    return refund(input);
  };
  const graph = build(model, [tool(execute, { name: "refund", description: "Refunds.", schema: { type: "object" } })]);
  const config = { configurable: { thread_id: unique() } };
  return {
    start: () => graph.invoke({ messages: [{ role: "user", content: "Refund me." }] }, config),
    approve: () => graph.invoke(new Command({ resume: true }), config),
    read: () => model.read,
  };
};

await testAgent("createAgent", stage, agentOn((model, tools) => createAgent({ model, tools, checkpointer: new MemorySaver() })));

await testAgent("ToolNode", stage, agentOn((model, tools) =>
  new StateGraph(MessagesAnnotation)
    .addNode("model", async ({ messages }) => ({ messages: [await model.invoke(messages)] }))
    .addNode("tools", new ToolNode(tools))
    .addEdge("__start__", "model")
    .addConditionalEdges("model", toolsCondition)
    .addEdge("tools", "model")
    .compile({ checkpointer: new MemorySaver() }),
));

const State = Annotation.Root({ round: Annotation() });

test("each visit of a node is sent once, through retries, breakpoints and updateState", async () => {
  const order = unique();
  let tries = 0;
  const book = async ({ round }) => {
    await stage.post({ order });
    if (++tries % 2) {
      throw new Failure();
    }
    return { round: round + 1 };
  };
  const graph = new StateGraph(State)
    .addNode("book", book, { retryPolicy: { initialInterval: 1, jitter: false, logWarning: false } })
    .addEdge("__start__", "book")
    .addConditionalEdges("book", ({ round }) => (round < 3 ? "book" : "__end__"))
    .compile({ checkpointer: new MemorySaver(), interruptBefore: ["book"] });
  const config = { configurable: { thread_id: order } };
  const states = [];
  for (const input of [{ round: 0 }, null, null, null]) {
    states.push((await run(order, (handle) => graph.invoke(input, config).then(() => handle))).state);
    await graph.updateState(config, {});
  }
  assert.deepEqual([states, tries, stage.count(order)], [["open", "open", "open", "committed"], 6, 3]);
});

test("Send branches, subgraph calls and tasks each have a scope, which a resubmission finds again", async () => {
  const order = unique();
  const post = () => stage.post({ order }).then(() => ({}));
  const inner = new StateGraph(State).addNode("book", post).addEdge("__start__", "book").compile();
  const graph = new StateGraph(State)
    .addNode("book", post)
    .addNode("twice", () => inner.invoke({ round: 0 }).then(() => inner.invoke({ round: 0 })))
    .addConditionalEdges("__start__", () => [new Send("book", {}), new Send("book", {}), "twice"])
    .compile();
  const book = task("book", post);
  const flow = entrypoint("flow", () => Promise.all([book(), book()]));
  await run(order, async () => {
    for (let submissions = 0; submissions < 2; submissions++) {
      await graph.invoke({ round: 0 });
      await flow.invoke({});
      assert.equal(stage.count(order), 6);
    }
  });
});

test("a thread is the run, and the end of a turn sends what it deferred", async () => {
  const thread = unique();
  const mail = async () => {
    await stage.post({ thread }, "/mails");
    return { round: stage.count(thread) };
  };
  const graph = new StateGraph(State).addNode("mail", mail).addEdge("__start__", "mail").compile({ checkpointer: new MemorySaver() });
  const { round } = await graph.invoke({ round: -1 }, { configurable: { thread_id: thread } });
  assert.deepEqual([round, stage.count(thread), (await stage.report(thread)).state], [0, 1, "open"]);
});

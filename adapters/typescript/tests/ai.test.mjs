import assert from "node:assert/strict";
import { test } from "node:test";

import { testAgent } from "./agents.mjs";
import { load, nodeMajor, Stage, unique } from "./stage.mjs";

const stage = await Stage.start();
const { run, RunIncomplete } = await load("idempotency-sidecar");
const usage = { inputTokens: { total: 1 }, outputTokens: { total: 1 } };

function scriptedModel(script) {
  const model = {
    specificationVersion: "v3",
    provider: "scripted",
    modelId: "scripted",
    supportedUrls: {},
    async doGenerate({ prompt }) {
      model.read = JSON.stringify(prompt);
      const next = script.shift() ?? [];
      if (next instanceof Error) {
        throw next;
      }
      const content = next.map((input) => ({ type: "tool-call", toolCallId: crypto.randomUUID(), toolName: "refund", input: JSON.stringify(input) }));
      return { content, finishReason: { unified: content.length ? "tool-calls" : "stop" }, usage, warnings: [] };
    },
    async doStream(options) {
      const { content, finishReason } = await model.doGenerate(options);
      return { stream: ReadableStream.from([...content, { type: "finish", finishReason, usage }]) };
    },
  };
  return model;
}

for (const name of nodeMajor >= 22 ? ["ai", "ai7"] : ["ai"]) {
  const { generateText, jsonSchema, stepCountIs, streamText, tool, ToolLoopAgent } = await load(name);
  const loops = {
    generateText,
    ToolLoopAgent: ({ messages, ...settings }) => new ToolLoopAgent(settings).generate({ messages }),
    async streamText(settings) {
      let failure;
      const result = streamText({ ...settings, onError: ({ error }) => (failure = error) });
      await result.consumeStream();
      if (failure) {
        throw failure;
      }
      return { content: await result.content, response: await result.response, responseMessages: await result.responseMessages };
    },
  };
  if (name === "ai7") {
    loops["generateText with its own integrations"] = (settings) => generateText({ ...settings, telemetry: { integrations: [{}] } });
    test("a call whose telemetry settings hide its tools or its end sends no write, and is not committed", async () => {
      for (const [loop, telemetry] of [
        [generateText, { recordInputs: false }],
        [generateText, { recordOutputs: false }],
        [loops.streamText, { integrations: [{}] }],
      ]) {
        const order = unique();
        const model = scriptedModel([[{ order }]]);
        const tools = { refund: tool({ inputSchema: jsonSchema({ type: "object" }), execute: (input) => stage.post(input) }) };
        await run(order, () => loop({ model, tools, telemetry, prompt: "Refund me.", stopWhen: stepCountIs(2) })).catch((error) => {
          assert.ok(error instanceof RunIncomplete, error);
        });
        assert.match(model.read, /telemetry settings/);
        assert.equal(stage.sent(order), 0);
        assert.notEqual((await stage.report(order)).state, "committed");
      }
    });
  }
  for (const [loopName, loop] of Object.entries(loops)) {
    const agent = (script, execute, { approval } = {}) => {
      const model = scriptedModel(script);
      const tools = { refund: tool({ inputSchema: jsonSchema({ type: "object" }), needsApproval: approval, execute }) };
      const question = { role: "user", content: "Refund me." };
      const ask = (messages) => loop({ model, tools, messages, stopWhen: stepCountIs(9), maxRetries: 0 });
      let paused;
      return {
        start: async () => (paused = await ask([question])),
        approve() {
          const { approvalId } = paused.content.find(({ type }) => type === "tool-approval-request");
          const approved = { role: "tool", content: [{ type: "tool-approval-response", approvalId, approved: true }] };
          return ask([question, ...(paused.responseMessages ?? paused.response.messages), approved]);
        },
        read: () => model.read,
      };
    };
    await testAgent(`${name} ${loopName}`, stage, agent, { hidesFailure: loopName.startsWith("streamText") });
  }
}

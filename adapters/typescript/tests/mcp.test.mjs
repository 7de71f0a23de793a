import assert from "node:assert/strict";
import fs from "node:fs";
import { test } from "node:test";

import { StreamableHTTPServerTransport } from "@modelcontextprotocol/sdk/server/streamableHttp.js";

import { orderServer } from "./programs/mcp-server.mjs";
import { load, program, Stage, unique } from "./stage.mjs";

const stage = await Stage.start();
const { Client } = await load("@modelcontextprotocol/sdk/client/index.js");
const { StdioClientTransport } = await load("@modelcontextprotocol/sdk/client/stdio.js");
const { StreamableHTTPClientTransport } = await load("@modelcontextprotocol/sdk/client/streamableHttp.js");
const { install, run, step, RunClosed } = await load("idempotency-sidecar");

const orders = stage.file("orders");
const count = (word) => fs.readFileSync(orders, "utf8").split(word).length - 1;

stage.serveMcp = async (request, response) => {
  const transport = new StreamableHTTPServerTransport({ sessionIdGenerator: undefined });
  await orderServer(orders).connect(transport);
  await transport.handleRequest(request, response);
};

const server = [process.execPath, program("mcp-server.mjs"), "stdio", orders];
const transports = {
  stdio: () => new StdioClientTransport({ command: "sidecar", args: ["mcp", "--upstream", "tools", "--", ...server], cwd: stage.folder, env: stage.addresses }),
  HTTP: () => new StreamableHTTPClientTransport(new URL(`${stage.plainUrl}/mcp`)),
};

install();
for (const [name, transport] of Object.entries(transports)) {
  test(`over ${name}, one client's tool calls are each in their run and scope`, async (context) => {
    const client = new Client({ name: "agent", version: "1" });
    await client.connect(transport());
    context.after(() => client.close());
    const [item, first, second] = [unique(), unique(), unique()];
    const order = () => client.callTool({ name: "order", arguments: { item } });
    await run(first, async () => {
      await order();
      await order();
      assert.equal(count(item), 1);
      await step("again", order);
    });
    await run(second, order);
    assert.equal(count(item), 3);
    assert.deepEqual([(await stage.report(first)).effects.length, (await stage.report(second)).effects.length], [2, 1]);
    await assert.rejects(run(first, () => step("late", order)), RunClosed);
    assert.equal(count(item), 3);
  });
}

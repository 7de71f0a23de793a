// An MCP server whose tool adds a line to a file. As a program, it serves stdio.

import fs from "node:fs";

import { Server } from "@modelcontextprotocol/sdk/server/index.js";
import { StdioServerTransport } from "@modelcontextprotocol/sdk/server/stdio.js";
import { CallToolRequestSchema, ListToolsRequestSchema } from "@modelcontextprotocol/sdk/types.js";

export function orderServer(file) {
  const server = new Server({ name: "shop", version: "1" }, { capabilities: { tools: {} } });
  server.setRequestHandler(ListToolsRequestSchema, () => ({ tools: [{ name: "order", inputSchema: { type: "object" } }] }));
  server.setRequestHandler(CallToolRequestSchema, ({ params }) => {
    fs.appendFileSync(file, `${JSON.stringify(params.arguments)}\n`);
    return { content: [{ type: "text", text: "Ordered." }] };
  });
  return server;
}

if (process.argv[2] === "stdio") {
  await orderServer(process.argv[3]).connect(new StdioServerTransport());
}

import assert from "node:assert/strict";
import fs from "node:fs";
import { describe, test } from "node:test";
import { fileURLToPath } from "node:url";

import { buildSync } from "esbuild";

import { program, Stage, unique } from "./stage.mjs";

const stage = await Stage.start();
const bundle = (entry, name) => {
  buildSync({ entryPoints: [entry], outfile: stage.file(name), bundle: true, platform: "node", format: "cjs", target: "node20", logLevel: "error" });
  return stage.file(name);
};
const preloaded = { NODE_OPTIONS: `--require "${bundle(fileURLToPath(new URL("../src/preload.ts", import.meta.url)), "pre load.cjs")}"` };
const served = { SIDECAR_URL: process.env.SIDECAR_URL };
const launch = (flags, ...args) => stage.execute("sidecar", ["run", ...flags, "--", process.execPath, ...args], preloaded);
const CLIENTS_AND_PLACES = 4 * 4;

describe("a preloaded program", { concurrency: 2 }, () => {
  test("is guarded unchanged under `sidecar run`, with its worker and its children, and its failure is undone", async () => {
    const word = unique();
    const { status, stderr } = await launch(["--undo-on-failure"], program("unchanged.cjs"), word);
    assert.deepEqual([status, stage.sent(word), stage.count(word)], [1, CLIENTS_AND_PLACES, 0], stderr);
  });

  for (const [name, variables] of Object.entries({ "shares one state with its own copies": preloaded, "needs no preload if it has the package": {} })) {
    test(`${name}, and its worker and its children are in its run`, async () => {
      const word = unique();
      const { status, stderr } = await stage.execute(process.execPath, [program("with-package.mjs"), word], { ...served, ...variables });
      assert.deepEqual([status, stage.sent(word), stage.count(word)], [0, CLIENTS_AND_PLACES, 0], stderr);
    });
  }

  test("has its graph's scopes, which a second launch finds again", async () => {
    const word = unique();
    for (let launches = 0; launches < 2; launches++) {
      const { status, stderr } = await launch(["--run", word], program("graph.mjs"), word);
      assert.deepEqual([status, stage.count(word)], [0, 2], stderr);
    }
  });

  test("fails before its first write if its graph is inside a bundle", async () => {
    const word = unique();
    const { status, stderr } = await launch([], bundle(program("graph.mjs"), "graph.cjs"), word);
    assert.deepEqual([status, stage.sent(word)], [1, 0]);
    assert.match(stderr, /cannot track this @langchain\/langgraph graph/);
  });

  test("fails before its first write if it names a framework's version that lacks the hooks", async () => {
    const word = unique();
    fs.mkdirSync(stage.file("old/node_modules/ai"), { recursive: true });
    fs.writeFileSync(stage.file("old/node_modules/ai/package.json"), '{"version": "5.0.9"}');
    fs.writeFileSync(stage.file("old/package.json"), '{"dependencies": {"ai": "5"}}');
    fs.writeFileSync(stage.file("old/agent.js"), `fetch("${stage.url}/v1/charges", { method: "POST", body: "${word}" })`);
    const { status, stderr } = await launch([], stage.file("old/agent.js"));
    assert.deepEqual([status, stage.sent(word)], [1, 0]);
    assert.match(stderr, /ai 5\.0\.9 is not supported\. Upgrade it to 6/);
  });

  test("fails before its first write if LangGraph's loop has changed", async () => {
    const word = unique();
    const copy = stage.file("moved/node_modules/@langchain/langgraph");
    const installed = fileURLToPath(new URL("../../../node_modules/", import.meta.url));
    fs.cpSync(`${installed}@langchain/langgraph`, copy, { recursive: true, filter: (file) => !/\.(map|c?ts|cjs)$/.test(file) });
    fs.symlinkSync(installed, stage.file("node_modules"));
    fs.writeFileSync(`${copy}/dist/pregel/index.js`, fs.readFileSync(`${copy}/dist/pregel/index.js`, "utf8").replaceAll("_runLoop", "_moved"));
    fs.copyFileSync(program("graph.mjs"), stage.file("moved/graph.mjs"));
    const { status, stderr } = await launch([], stage.file("moved/graph.mjs"), word);
    assert.deepEqual([status, stage.sent(word)], [1, 0]);
    assert.match(stderr, /@langchain\/langgraph is not supported: its hooks have moved/);
  });

  test("that makes no call needs no sidecar, and says nothing", async () => {
    const plain = await stage.execute("npm", ["--version"]);
    assert.deepEqual(await stage.execute("npm", ["--version"], { ...preloaded, SIDECAR_URL: "not a URL" }), { ...plain, status: 0 });
  });
});

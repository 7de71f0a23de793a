// Loads the package both ways, beside any copy that is preloaded, and fails its run.

import assert from "node:assert/strict";
import { createRequire } from "node:module";

import { current, run, RunClosed, SidecarError, Unguarded } from "idempotency-sidecar";

const require = createRequire(import.meta.url);
const common = require("idempotency-sidecar");
const word = process.argv[2];

const work = async () => {
  assert.equal(common.step("inner", current).run, word);
  await require("./unchanged.cjs").chargeEverywhere(process.env.SHOP, word);
  throw new Error("given up");
};
await assert.rejects(run(word, work), /given up/);
const error = await common.run(word, () => fetch(`${process.env.SHOP}/v1/charges`, { method: "POST" })).catch((closed) => closed);
assert.deepEqual([RunClosed, common.RunClosed, SidecarError, Unguarded].map((kind) => error instanceof kind), [true, true, true, false]);

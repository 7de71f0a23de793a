// The scenarios that every framework must pass. A framework's test gives them its usual agent.

import assert from "node:assert/strict";
import { describe, test } from "node:test";

import { Failure, load, unique } from "./stage.mjs";

/**
 * `agent(script, tool, { approval })` gives `{ start, approve, read }`. Each item of the script is one response: the
 * inputs of its tool calls, or an error to throw. After the script the model ends. `read()` is all that the model was given.
 */
export async function testAgent(name, stage, agent, { hidesFailure = false } = {}) {
  const { install, run, RunIncomplete } = await load("idempotency-sidecar");
  const refund = async ({ target, ...body }) => {
    const response = await stage.post(body, target);
    if (!response.ok) {
      throw new Error(`The shop answered ${response.status}.`);
    }
    return response.json();
  };
  const inRun = (id, work) => run(id, async (handle) => work().then(() => handle));

  describe(name, () => {
    test("a tool that is called again makes one effect, and a different call makes another", async () => {
      const order = unique();
      const { start, read } = agent([[{ order, amount: 5 }], [{ order, amount: 5 }], [{ order, amount: 30 }]], refund);
      const { state } = await inRun(order, start);
      assert.deepEqual([state, stage.count(order)], ["committed", 2]);
      assert.equal(read().match(/sidecar_note.{1,9}This was already done/g)?.length, 1);
    });

    test("a reworded retry is refused and the model is told, but two calls of one response are both sent", async () => {
      const [order, other] = [unique(), unique()];
      const notes = ["Arrived damaged", "It was damaged on arrival"];
      const script = [...notes.map((note) => [{ order, amount: 5, note }]), notes.map((note) => ({ order: other, amount: 5, note }))];
      const { start, read } = agent(script, refund);
      await inRun(order, start);
      assert.deepEqual([stage.count(order), stage.count(other)], [1, 2]);
      assert.match(read(), /The tool raised Error.*sidecar_note: Refused as possible-duplicate.*The earlier call's response: 201/);
    });

    test("a failure is undone", async () => {
      const order = unique();
      const { start } = agent([[{ order, amount: 5 }], new Failure("The model is down.")], refund);
      await assert.rejects(inRun(order, start), /The model is down/);
      assert.deepEqual([stage.sent(order), stage.count(order)], [1, 0]);
    });

    test("a failed agent that is run again in the block makes one effect, and commits", async () => {
      const order = unique();
      const { start } = agent([[{ order, amount: 5 }], new Failure("The model is down."), [{ order, amount: 5 }]], refund);
      const { state } = await inRun(order, () => start().catch(start));
      assert.deepEqual([state, stage.count(order)], ["committed", 1]);
    });

    if (hidesFailure) {
      test("a stream that failed is not committed", async () => {
        const order = unique();
        const { start } = agent([[{ order, amount: 5 }], new Failure("The model is down.")], refund);
        await assert.rejects(inRun(order, () => start().catch(() => undefined)), RunIncomplete);
      });
    }

    test("a write that failed, of which only the model heard, keeps the run from being committed", async () => {
      const order = unique();
      const { start } = agent([[{ order, amount: 5 }], [{ order, amount: 6, target: "/declined" }]], refund);
      await assert.rejects(inRun(order, start), (error) => error instanceof RunIncomplete && error.calls[0].status === 402);
      await run(order).abort();
      assert.equal(stage.count(order), 0);
    });

    test("a pause leaves the run open, and the resume commits it", async () => {
      for (const isOneBlock of [false, true]) {
        const order = unique();
        const { start, approve } = agent([[{ order, amount: 5 }], [{ order, amount: 500 }]], refund, { approval: ({ amount }) => amount > 100 });
        if (!isOneBlock) {
          const { leftOpen } = await inRun(order, start);
          assert.match(leftOpen, /paused|waits for approval/);
          assert.deepEqual([(await stage.report(order)).state, stage.count(order)], ["open", 1]);
        }
        const { state } = await inRun(order, isOneBlock ? () => start().then(approve) : approve);
        assert.deepEqual([state, stage.count(order)], ["committed", 2]);
      }
    });

    test("outside run(), a turn that is tried again is replayed, and the next turn's equal call is sent", async () => {
      install();
      const order = unique();
      const call = [{ order, amount: 5 }];
      const { start } = agent([call, new Failure("The model is down."), call, [], call], refund);
      await assert.rejects(start());
      await start();
      assert.equal(stage.count(order), 1);
      await start();
      assert.equal(stage.count(order), 2);
    });
  });
}

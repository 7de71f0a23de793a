import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import fs from "node:fs";
import { test } from "node:test";

import { Failure, load, program, Stage, unique } from "./stage.mjs";

const stage = await Stage.start();
const { effect, run, savepoint, NotDone, OutcomeUnknown, ResultNotJson } = await load("idempotency-sidecar");

function fail() {
  throw new Failure();
}

test("a function runs once, and an abort undoes it in order with HTTP calls", async () => {
  const word = unique();
  const log = [];
  const undo = (...args) => void log.push([...args, stage.count(word)]);
  const credit = effect(unique(), async (customer, amount) => ({ id: log.push(`${customer} ${amount}`) }), { undo });
  const mail = effect(unique(), ({ to }) => void log.push(to), { undo });
  const failed = run(word, async () => {
    assert.deepEqual(await Promise.all([credit("ada", 5), credit("ada", 5)]), [{ id: 1 }, { id: 1 }]);
    await stage.post({ word });
    await mail({ to: "ada" });
    await mail({ to: "ada" });
    fail();
  });
  await assert.rejects(failed, Failure);
  assert.deepEqual(log, ["ada 5", "ada", [null, { to: "ada" }, 1], [{ id: 1 }, "ada", 5, 0]]);
});

test("an error is unknown unless it says that nothing happened, and a lookup settles it", async () => {
  const errors = [new NotDone(), new RangeError(), new Failure()];
  const throwNext = () => Promise.reject(errors.shift());
  let found = false;
  const send = effect(unique(), throwNext, { notDone: RangeError, lookup: () => found, settle: 0 });
  for (const kind of [NotDone, RangeError, Failure, OutcomeUnknown]) {
    await assert.rejects(send(), kind);
  }
  found = { id: 7 };
  assert.deepEqual(await send(), found);
});

test("what is not JSON is refused, and so is a second function of one name", async () => {
  let calls = 0;
  const name = unique();
  const today = effect(name, () => new Date(++calls));
  await assert.rejects(today(new Map()), /argument is not JSON \(it has a Map/);
  await assert.rejects(today(), ResultNotJson);
  await assert.rejects(today(), /it has a Date/);
  assert.equal(calls, 1);
  assert.throws(() => effect(name, () => 1), /already has an effect named/);
});

test("calls inside a function are not deduplicated or undone", async () => {
  const word = unique();
  const twice = effect(unique(), async () => [(await stage.post({ word })).status, (await stage.post({ word })).status]);
  await assert.rejects(run(word, () => twice().then(fail)), Failure);
  assert.equal(stage.count(word), 2);
});

test("a restarted process is replayed, undoes its predecessor's work, and exits", async () => {
  const word = unique();
  const launch = (action) => stage.execute(process.execPath, [program("effects.mjs"), word, stage.file(word), action], { SIDECAR_URL: process.env.SIDECAR_URL });
  assert.equal((await launch("die")).status, "SIGKILL");
  assert.equal((await launch("die")).status, "SIGKILL");
  assert.equal(fs.readFileSync(stage.file(word), "utf8"), "x");
  assert.equal((await launch("abort")).status, 0);
  assert.equal(fs.existsSync(stage.file(word)), false);
});

test("functions go on after the sidecar has restarted", async () => {
  let calls = 0;
  const count = effect(unique(), () => ++calls);
  await count(1);
  await stage.stopSidecar();
  await stage.startSidecar();
  assert.deepEqual([await count(1), await count(2)], [1, 2]);
});

test("of parallel savepoints with one name, only the one that throws is undone, and can be tried again", async () => {
  const words = [unique(), unique(), unique()];
  const book = (word, then = () => undefined) => savepoint("booking", () => stage.post({ word }).then(then));
  await run(words[0], async () => {
    await Promise.all([book(words[0]), assert.rejects(book(words[1], fail), Failure), book(words[2])]);
    assert.deepEqual(words.map((word) => stage.count(word)), [1, 0, 1]);
    await book(words[1]);
  });
  assert.deepEqual(words.map((word) => stage.count(word)), [1, 1, 1]);
  assert.equal((await stage.report(words[0])).state, "committed");
});

test("a block of one name has a new path after a rollback, so that a restart keeps the fallback", async () => {
  const paths = [];
  await run(unique(), async () => {
    await assert.rejects(savepoint("hotel", ({ path }) => paths.push(path) && fail()), Failure);
    await savepoint("hotel", ({ path }) => paths.push(path));
  });
  assert.deepEqual(paths, ["hotel", "hotel#2"]);
});

test("a rollback undoes a sibling's call that is under way, and refuses its later ones", async () => {
  const [word, seats] = [unique(), []];
  let begin, sibling;
  const begun = new Promise((resolve) => (begin = resolve));
  const holdSlowly = () => {
    begin();
    return new Promise((resolve) => setTimeout(() => resolve(seats.push("1A")), 200));
  };
  const branches = () => {
    sibling = hold().then(() => stage.post({ word }));
    return Promise.all([sibling, begun.then(fail)]);
  };
  const hold = effect(unique(), holdSlowly, { undo: () => seats.pop() === "1A" });
  await run(word, async () => {
    await assert.rejects(savepoint("trip", branches), Failure);
    await assert.rejects(sibling, /has been rolled back/);
  });
  assert.deepEqual([seats, stage.count(word), (await stage.report(word)).state], [[], 0, "committed"]);
});

test("a savepoint inside a function is refused", async () => {
  const outer = effect(unique(), () => savepoint("hotel", () => 1), { notDone: Error });
  await assert.rejects(run(unique(), () => outer()), /cannot be inside/);
});

for (const [what, undo] of [
  ["a failed response", () => new Response("", { status: 500 })],
  ["a failed process", () => spawnSync(process.execPath, ["-e", "process.exit(1)"])],
]) {
  test(`an undo that gives ${what} is not reported as undone`, async () => {
    const word = unique();
    await assert.rejects(run(word, () => effect(unique(), () => 1, { undo })().then(fail)));
    assert.equal((await stage.report(word)).state, "stuck");
  });
}

test("only a known success confirms an undo", async () => {
  class QueryResult {
    command = "DELETE";
    constructor(rowCount) {
      this.rowCount = rowCount;
    }
  }
  const confirming = [undefined, true, { ok: true }, new Response(null, { status: 204 }), { pid: 1, status: 0 }, new QueryResult(1)];
  const others = [0, "no such row", { status: "declined" }, new Response('{"ok":false}'), new QueryResult(0), new Error("too late"), new Map(), () => 1];
  for (const result of [...confirming, ...others]) {
    const [word, undos] = [unique(), []];
    const undo = (made) => {
      undos.push(made);
      return result;
    };
    await assert.rejects(run(word, () => effect(unique(), () => 1, { undo })().then(fail)));
    const report = await stage.report(word);
    assert.deepEqual([result, report.state, report.not_undone?.length ?? 0, undos], [result, "undone", confirming.includes(result) ? 0 : 1, [1]]);
  }
});

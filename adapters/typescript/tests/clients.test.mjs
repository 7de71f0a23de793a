import assert from "node:assert/strict";
import { once } from "node:events";
import http, { request as capturedRequest } from "node:http";
import http2 from "node:http2";
import https from "node:https";
import net from "node:net";
import { text } from "node:stream/consumers";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";
import tls from "node:tls";

import { Failure, listen, load, nodeMajor, Stage, unique } from "./stage.mjs";

const stage = await Stage.start();
const charges = `${stage.url}/v1/charges`;
const undici = await load("undici");
const axios = (await load("axios")).default;
const stripe = await load("stripe");
const Stripe = stripe.default ?? stripe;
const { install, run, step, repeat, current, throwForRefusal, PossibleDuplicate, SidecarDown, Unguarded } = await load("idempotency-sidecar");

const post = (word) => ({ method: "POST", body: JSON.stringify({ word }), headers: { "content-type": "application/json" } });
const around = { ca: stage.tls.cert };
const deadProxy = await listen(net.createServer((socket) => socket.destroy()));

function byHttp(request, url, word, options = {}) {
  const { body, ...rest } = post(word);
  return new Promise((resolve, reject) => request(url, { ...rest, ...options }, (response) => resolve(text(response))).on("error", reject).end(body));
}

const clients = {
  fetch: (word) => fetch(charges, post(word)).then((response) => response.text()),
  "fetch with an undici.Agent": (word) => undici.fetch(charges, { ...post(word), dispatcher: new undici.Agent({ connect: around }) }).then((response) => response.text()),
  "undici behind another proxy": (word) => undici.request(charges, { ...post(word), dispatcher: new undici.ProxyAgent(`http://127.0.0.1:${deadProxy}`) }).then(({ body }) => body.text()),
  "an undici.Client": (word) => new undici.Client(stage.url, { connect: around }).request({ ...post(word), path: "/v1/charges" }).then(({ body }) => body.text()),
  "node:https": (word) => byHttp(https.request, charges, word),
  "node:https with an agent": (word) => byHttp(https.request, charges, word, { agent: new https.Agent(around) }),
  "node:https with createConnection": (word) => byHttp(https.request, charges, word, { createConnection: () => tls.connect(stage.port, "127.0.0.1", around) }),
  "a base URL": (word) => byHttp(capturedRequest, `${process.env.SIDECAR_URL}/shop/v1/charges`, word),
  "another spelling": (word) => fetch(`https://LOCALHOST:${stage.port}/v1/charges`, post(word)).then((response) => response.text()),
  axios: (word) => axios.post(charges, { word }),
  "axios behind another proxy": (word) => axios.post(charges, { word }, { proxy: { protocol: "http", host: "127.0.0.1", port: deadProxy, auth: { username: "a", password: "b" } } }),
  "stripe-node": (word) => new Stripe("sk_test_1", { host: "127.0.0.1", port: stage.port, telemetry: false }).charges.create({ description: word }),
};
for (const name of nodeMajor >= 22 ? ["undici6", "undici8"] : ["undici6"]) {
  clients[name] = async (word) => {
    const { request, Agent } = await load(name);
    return (await request(charges, { ...post(word), dispatcher: new Agent({ connect: around }) })).body.text();
  };
}

test("a connection from before install() carries no write", async () => {
  const word = unique();
  const dispatcher = new undici.Client(stage.url, { connect: around });
  await (await undici.request(stage.url, { dispatcher })).body.text();
  await run(word, async () => {
    for (let tries = 0; tries < 2; tries++) {
      await (await undici.request(charges, { ...post(word), dispatcher })).body.text();
    }
  });
  assert.equal(stage.count(word), 1);
});

for (const [name, send] of Object.entries(clients)) {
  test(`${name}: a retry makes one effect, another step makes another, and a failure undoes both`, async () => {
    const word = unique();
    const work = async (trip) => {
      await send(word);
      await run(trip.id, () => send(word)); // another attempt
      assert.equal(stage.count(word), 1);
      await step("zweite Nacht ☾", () => send(word));
      assert.equal(stage.count(word), 2);
      throw new Failure();
    };
    await assert.rejects(run(word, work), Failure);
    assert.deepEqual([stage.sent(word), stage.count(word)], [2, 0]);
  });
}

test("a plain upstream is guarded, also when the call is addressed to a proxy", async () => {
  const word = unique();
  await run(word, async () => {
    await byHttp(http.request, `${stage.plainUrl}/v1/charges`, word);
    await byHttp(http.request, `http://127.0.0.1:${deadProxy}`, word, { path: `${stage.plainUrl}/v1/charges` });
  });
  assert.equal(stage.count(word), 1);
  assert.equal((await stage.report(word)).effects.length, 1);
});

test("runs that queue for one connection keep their own calls", async () => {
  const dispatcher = new undici.Agent({ connections: 1 });
  const words = [unique(), unique(), unique(), unique()];
  const work = (word, fails) => async () => {
    await (await undici.request(charges, { ...post(word), dispatcher })).body.text();
    assert.ok(!fails);
  };
  await Promise.allSettled(words.map((word, position) => run(word, work(word, position % 2))));
  assert.deepEqual(words.map((word) => [stage.sent(word), stage.count(word)]), [[1, 1], [1, 0], [1, 1], [1, 0]]);
});

test("another host gets no header, and its redirect to an upstream is in the run", async () => {
  const seen = [];
  const other = http.createServer((request, response) => {
    seen.push(...Object.keys(request.headers));
    response.writeHead(307, { Location: charges, Connection: "close" }).end();
  });
  const url = `http://127.0.0.1:${await listen(other)}`;
  const words = [unique(), unique()];
  const work = async () => {
    await fetch(url, post(words[0]));
    await axios.post(url, { word: words[1] });
    throw new Failure();
  };
  await assert.rejects(run(unique(), work), Failure);
  assert.deepEqual(words.map((word) => [stage.sent(word), stage.count(word)]), [[1, 0], [1, 0]]);
  assert.ok(seen.includes("host"));
  assert.deepEqual(seen.filter((name) => name.startsWith("sidecar")), []);
});

test("raw sockets and HTTP/2 fail with Unguarded, and send nothing", async () => {
  install();
  const word = unique();
  const raw = `POST /v1/charges HTTP/1.1\r\nHost: shop\r\nContent-Length: ${word.length}\r\n\r\n${word}`;
  const sockets = [
    () => net.connect(stage.plainPort, "localhost").end(raw),
    () => tls.connect({ port: stage.port, host: "127.0.0.1", ...around }).end(raw),
    () => tls.connect({ socket: net.connect(stage.port, "127.0.0.1"), host: "127.0.0.1", ...around }).end(raw),
  ];
  for (const url of [stage.url, stage.plainUrl]) {
    sockets.push(() => {
      const session = http2.connect(url, around);
      session.request({ ":method": "POST", ":path": "/v1/charges" }).on("error", () => undefined).end(word);
      return session;
    });
  }
  for (const open of sockets) {
    const [error] = await once(open(), "error");
    assert.ok(error instanceof Unguarded, `${open}: ${error}`);
  }
  assert.equal(stage.sent(word), 0);
});

test("a program may see whether an upstream's port is open", async () => {
  const socket = net.connect(stage.port, "127.0.0.1", () => socket.end());
  assert.deepEqual(await once(socket, "close"), [false]);
});

test("a refusal is thrown as its class from each client's response, and repeat() sends the call", async () => {
  const word = unique();
  const keyed = () => ({ ...post(word), headers: { "content-type": "application/json", "idempotency-key": crypto.randomUUID() } });
  await run(word, async () => {
    await throwForRefusal(await fetch(charges, keyed()));
    const responses = [
      await fetch(charges, keyed()),
      await undici.request(charges, keyed()),
      await axios.post(charges, { word }, { headers: keyed().headers, validateStatus: null }),
      (await once(https.request(charges, keyed()).end(post(word).body), "response"))[0],
    ];
    let refusal;
    for (const response of responses) {
      refusal = await throwForRefusal(response).catch((error) => error);
      assert.ok(refusal instanceof PossibleDuplicate, String(refusal));
      assert.deepEqual([refusal.name, refusal.status, refusal.result.status], ["PossibleDuplicate", 409, 201]);
    }
    await repeat(refusal.effect, () => fetch(charges, keyed()));
    await throwForRefusal(await stage.post({}, "/declined"));
    assert.equal(step("é", () => current().headers())["Sidecar-Step"], "%C3%A9");
  });
  assert.equal(stage.count(word), 2);
});

test("a request whose body was written before the sidecar was asked arrives whole, with the caller's own step", async () => {
  const word = unique();
  await run(word, async () => {
    for (const headers of [{}, { Expect: "100-continue" }]) {
      await sleep(1100); // the list of upstreams is asked for again
      const request = https.request(charges, { method: "POST", headers });
      if (!request.headersSent) {
        request.setHeader("Sidecar-Step", "own");
      }
      request.write(Buffer.from(`${word} é`));
      await text((await once(request.end("!"), "response"))[0]);
    }
  });
  assert.equal(stage.count(`${word} é!`), 2);
});

test("a mistaken option is refused", async () => {
  await assert.rejects(run("a", () => 1, { abort_on: Failure }), /no option "abort_on"/);
  await assert.rejects(run("", () => 1), /1 to 255/);
  await assert.rejects(run("a", undefined), /a function/);
  assert.throws(() => install({ also: "http://127.0.0.1:1" }), /array of URLs/);
});

test("calls and a run's end wait for a sidecar that restarts", async () => {
  const words = [unique(), unique()];
  const restart = async () => {
    await stage.stopSidecar();
    return { done: sleep(1000).then(() => stage.startSidecar()) };
  };
  let last;
  const trip = await run(unique(), async (handle) => {
    const { done } = await restart();
    await Promise.all([clients.fetch(words[0]), clients["stripe-node"](words[1]), done]);
    last = await restart();
    return handle;
  });
  await last.done;
  assert.deepEqual([trip.state, ...words.map((word) => stage.count(word))], ["committed", 1, 1]);
});

test("a sidecar that dies under a call leaves the run open, whatever the program throws", async () => {
  for (const send of [() => stage.post({}, "/slow"), () => byHttp(https.request, `${stage.url}/slow`, "")]) {
    const word = unique();
    let trip;
    stage.onSlow = () => stage.stopSidecar();
    const work = async (handle) => {
      trip = handle;
      await clients.fetch(word);
      await assert.rejects(send(), SidecarDown);
      await stage.startSidecar();
      throw new Failure();
    };
    await assert.rejects(run(word, work), Failure);
    assert.deepEqual([trip.state, trip.leftOpen, stage.count(word)], ["open", "the block ended with SidecarDown", 1]);
  }
});

test("no write goes around a sidecar that stays away", async () => {
  const word = unique();
  install({ waitForSidecar: 0.3 });
  await stage.stopSidecar();
  await assert.rejects(clients.fetch(word), SidecarDown);
  await assert.rejects(clients["node:https with an agent"](word), SidecarDown);
  assert.equal(stage.sent(word), 0);
});

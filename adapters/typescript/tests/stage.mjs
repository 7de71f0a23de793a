// What the tests stand on: the real binary, and an HTTPS shop that counts what reaches it.
// The shop can be reached directly and is trusted, so a call that goes around the sidecar makes an effect.

import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import fs from "node:fs";
import http from "node:http";
import https from "node:https";
import { createRequire } from "node:module";
import os from "node:os";
import path from "node:path";
import { createInterface } from "node:readline";
import { text } from "node:stream/consumers";
import { after } from "node:test";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";

Object.assign(process.env, { LANGSMITH_TRACING: "false", LANGCHAIN_TRACING_V2: "false" });

/** Loads a package as CommonJS if MODULES says so, and otherwise as an ES module. */
export const load = async (name) => (process.env.MODULES === "commonjs" ? createRequire(import.meta.url)(name) : import(name));

export const program = (name) => fileURLToPath(new URL(`programs/${name}`, import.meta.url));

export const nodeMajor = Number.parseInt(process.versions.node, 10);

export async function listen(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  server.unref();
  return server.address().port;
}

const configOf = (shop, plain) => `
upstreams:
  shop: {url: "${shop}", tls: {ca: cert.pem}}
  plain: {url: "${plain}"}
  tools: {protocol: mcp, unmatched: guard}
  remote: {protocol: mcp, unmatched: guard, url: "${plain}/mcp"}
routes:
  - name: order
    upstream: shop
    match: POST /v1/charges
    undo:
      request: DELETE /v1/charges/\${response.body.id}
  - {name: plain, upstream: plain, match: POST /v1/charges}
  - {name: declined, upstream: shop, match: POST /declined}
  - {name: slow, upstream: shop, match: POST /slow}
  - {name: mail, upstream: shop, match: POST /mails, defer: true}
`;

export class Stage {
  folder = fs.mkdtempSync(path.join(os.tmpdir(), "sidecar-typescript-"));
  /** Each thing that stands, by its id. */
  things = new Map();
  requests = [];
  onSlow = () => undefined;
  #sidecar;
  #listen = "127.0.0.1:0";

  static async start() {
    const stage = new Stage();
    const names = ["-subj", "/CN=shop", "-addext", "subjectAltName=IP:127.0.0.1,DNS:localhost"];
    const key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes", "-keyout", "key.pem"];
    execFileSync("openssl", ["req", "-x509", ...key, ...names, "-out", "cert.pem"], { cwd: stage.folder, stdio: "ignore" });
    stage.tls = { key: fs.readFileSync(stage.file("key.pem")), cert: fs.readFileSync(stage.file("cert.pem")) };
    const serve = (request, response) => stage.serve(request, response);
    stage.port = await listen(https.createServer(stage.tls, serve).on("connection", (socket) => socket.unref()));
    stage.plainPort = await listen(http.createServer(serve).on("connection", (socket) => socket.unref()));
    stage.url = `https://127.0.0.1:${stage.port}`;
    stage.plainUrl = `http://127.0.0.1:${stage.plainPort}`;
    fs.writeFileSync(stage.file("sidecar.yaml"), configOf(stage.url, stage.plainUrl));
    await stage.startSidecar();
    after(async () => {
      await stage.stopSidecar();
      fs.rmSync(stage.folder, { recursive: true });
    });
    return stage;
  }

  file(name) {
    return path.join(this.folder, name);
  }

  get addresses() {
    return { SIDECAR_LISTEN: this.#listen, SIDECAR_ADMIN_LISTEN: this.admin ?? "127.0.0.1:0" };
  }

  async startSidecar() {
    const env = { PATH: process.env.PATH, ...this.addresses };
    this.#sidecar = spawn("sidecar", ["serve"], { cwd: this.folder, env, stdio: ["ignore", "ignore", "pipe"] });
    const log = [];
    const ready = await new Promise((resolve, reject) => {
      createInterface(this.#sidecar.stderr).on("line", (line) => (line.includes('"msg":"ready"') ? resolve(JSON.parse(line)) : log.push(line)));
      this.#sidecar.on("error", reject).on("close", () => reject(new Error(log.join("\n"))));
    });
    this.#listen = ready.listen;
    this.admin = ready.admin;
    process.env.SIDECAR_URL = `http://${ready.listen}`;
  }

  async stopSidecar() {
    if (this.#sidecar.kill("SIGKILL")) {
      await once(this.#sidecar, "close");
    }
  }

  async serve(request, response) {
    if (request.url === "/mcp") {
      return this.serveMcp(request, response);
    }
    const body = await text(request);
    const answer = (status, content) => response.writeHead(status, { "Content-Type": "application/json" }).end(JSON.stringify(content));
    this.requests.push({ method: request.method, url: request.url, headers: request.headers, body });
    if (request.url === "/slow") {
      return this.onSlow();
    }
    if (request.url === "/declined") {
      return answer(402, { error: "declined" });
    }
    if (request.method === "POST") {
      const id = String(this.requests.length);
      this.things.set(id, body);
      return answer(201, { id });
    }
    return answer(request.method !== "DELETE" || this.things.delete(request.url.split("/").at(-1)) ? 200 : 404, {});
  }

  /** Counts the standing things whose request has a word in it. */
  count(word) {
    return [...this.things.values()].filter((body) => body.includes(word)).length;
  }

  /** Counts the requests that have a word in them, whether or not they were undone. */
  sent(word) {
    return this.requests.filter(({ body }) => body.includes(word)).length;
  }

  post(body, target = "/v1/charges", options = {}) {
    return fetch(this.url + target, { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body), ...options });
  }

  async report(run) {
    return (await fetch(`${process.env.SIDECAR_URL}/_sidecar/runs/${encodeURIComponent(run)}`)).json();
  }

  /** Runs a program that has no variable of the tests', and gives its output and its exit status. */
  async execute(file, args, variables = {}) {
    const env = { PATH: process.env.PATH, NODE_EXTRA_CA_CERTS: this.file("cert.pem"), SHOP: this.url, ...this.addresses, ...variables };
    const result = await promisify(execFile)(file, args, { cwd: this.folder, env, timeout: 60_000 }).catch((error) => error);
    return { stdout: result.stdout, stderr: result.stderr, status: result instanceof Error ? (result.code ?? result.signal) : 0 };
  }
}

let words = 0;

/** Gives a word that no other test uses, for a run's id and for its requests. */
export const unique = () => `item-${++words}-x`;

export class Failure extends Error {}

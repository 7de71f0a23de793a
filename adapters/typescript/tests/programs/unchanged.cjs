// A program that knows nothing of the sidecar. It charges twice with each client, here, in a worker and in children.

const { execFileSync, fork } = require("node:child_process");
const { once } = require("node:events");
const { Worker, workerData } = require("node:worker_threads");

async function charge([shop, word]) {
  const Stripe = require("stripe");
  const { Agent, request } = require("undici");
  const { hostname: host, port } = new URL(shop);
  const post = (client) => ({ method: "POST", body: `${word}-${client}` });
  for (let tries = 0; tries < 2; tries++) {
    await (await fetch(`${shop}/v1/charges`, post("fetch"))).text();
    await (await request(`${shop}/v1/charges`, { ...post("undici"), dispatcher: new Agent() })).body.text();
    await require("axios").post(`${shop}/v1/charges`, post("axios").body);
    await new Stripe("sk_test_1", { host, port, telemetry: false }).charges.create({ description: post("stripe").body }).catch((error) => {
      if (error.statusCode !== 409) {
        throw error;
      }
    });
  }
}

async function chargeEverywhere(shop, word) {
  await charge([shop, `${word}-main`]);
  await once(new Worker(__filename, { workerData: [shop, `${word}-worker`] }), "exit");
  await once(fork(__filename, [shop, `${word}-child`]), "exit");
  execFileSync(process.execPath, [__filename, shop, `${word}-bare`], { env: { NODE_EXTRA_CA_CERTS: process.env.NODE_EXTRA_CA_CERTS } });
}

module.exports = { chargeEverywhere };

if (workerData || (require.main === module && process.argv[3])) {
  charge(workerData ?? process.argv.slice(2));
} else if (require.main === module) {
  chargeEverywhere(process.env.SHOP, process.argv[2]).then(() => process.exit(1));
}

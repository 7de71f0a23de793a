// Does for stripe-node what calls.py does for the Python SDKs.

const Stripe = require("stripe");

async function ending(stripe) {
  try {
    await stripe.charges.create({ amount: 4200, currency: "usd" });
    return { succeeded: true };
  } catch (e) {
    return e instanceof Stripe.errors.StripeError ? { status: e.statusCode, code: e.code, text: e.message } : { crash: String(e) };
  }
}

async function run(job) {
  const { hostname, port } = new URL(job.url);
  const stripe = new Stripe("sk_test_12345", { host: hostname, port, protocol: "http" });
  const endings = [];
  for (let i = 0; i < job.calls; i++) endings.push(await ending(stripe));
  return endings;
}

// A connection whose answer the SDK has retried would keep the process alive until it times out.
Promise.all(JSON.parse(process.argv[2]).map(run)).then((all) => process.stdout.write(JSON.stringify(all), () => process.exit()));

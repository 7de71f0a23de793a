// Plays one program of scenarios.yaml with the TypeScript package. The arguments are the upstream's URL and the program.
import { setImmediate } from "node:timers/promises";
import { repeat, run, SidecarError, step, throwForRefusal } from "idempotency-sidecar";

class Fatal extends Error {}
class Passing extends Error {}

const errors = { Fatal, Passing };
const effects = [];

async function post(action) {
  const response = await fetch(process.argv[2] + action.post, {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(action.body ?? {}),
  });
  effects.push(response.headers.get("Sidecar-Effect"));
  console.log(response.headers.get("Sidecar-Code") ?? response.headers.get("Sidecar-Outcome"));
  if (action.raise) await throwForRefusal(response);
}

async function inRun(action) {
  const options = { partial: "partial" in action, restart: "restart" in action };
  if (action.abort_on) options.abortOn = errors[action.abort_on];
  let job;
  try {
    await run(
      action.run,
      (handle) => {
        job = handle;
        return play(action.do);
      },
      options,
    );
  } finally {
    console.log(job.id, job.state);
  }
}

async function play(actions) {
  for (const action of actions) {
    if (action.post) await post(action);
    else if (action.run) await inRun(action);
    else if (action.step) await step(action.step, () => play(action.do));
    else if (action.repeat) await repeat(effects.at(-1), () => play(action.repeat));
    else if (action.together) await Promise.all(action.together.map((each) => setImmediate().then(() => play([each]))));
    else if (action.catch) await play(action.catch).catch(printClass);
    else throw new errors[action.throw]();
  }
}

function printClass(error) {
  if (![SidecarError, Fatal, Passing].some((kind) => error instanceof kind)) throw error;
  console.log(error.constructor.name);
}

await play(JSON.parse(process.argv[3]));

// The decisions that a person can make. The admin API says which there are and what each does, and this shows them as buttons and forms.
import { get, may, post, Problem } from "./api.js";
import { ask, field, toast } from "./dialog.js";
import { h, show } from "./dom.js";
import { capital, number, plural, sentence } from "./format.js";
import { address, badge, body, callLine, callList, differences, headers, lastRefusal, prose, stateBadge } from "./parts.js";
import { destination, fieldList, timeoutNote, upstreamWords } from "./request.js";
import { routeName } from "./routes.js";

const isPrimary = (choice) => ["approve", "retry"].includes(choice.name);

// source is the API's path of the effect or the run that has the choice.
const button = (source, choice) => may(choice.role) && h(`button.${isPrimary(choice) ? "primary" : ""}`, {
  type: "button", "data-key": choice.name, "data-action": choice.name, "data-role": choice.role,
  onclick: () => openForm(source, choice).catch((problem) => toast(problem.message)),
}, choice.label);

export const effectButtons = (e) => (e.choices ?? []).map((choice) => button(["effects", e.id], choice));
export const runButtons = (run) => (run.choices ?? []).map((choice) => button(["runs", run.id], choice));

// A choice with another label is another decision, even under the same name.
const sameChoice = (subject, seen) => subject.choices?.find((choice) => choice.name === seen.name && choice.label === seen.label);

function needChoice(source, subject, seen) {
  const choice = sameChoice(subject, seen);
  if (!choice) throw new Problem("wrong-state", `The ${source[0] === "runs" ? "run" : "effect"} has changed, and is now ${subject.state}. Look at it again.`);
  return choice;
}

const watchInterval = 2000;

async function openForm(source, seen) {
  const subject = await get(source);
  const choice = needChoice(source, subject, seen);
  const consequence = h("p.consequence", prose(choice.consequence));
  const form = await (choice.run ? runForm(choice) : effectForm(source, subject, choice));
  ask({ verb: choice.label, danger: choice.danger, ...form, content: [consequence, form.content] });
  // What a decision does can change while its effect does not, as when the mode is switched.
  const watch = async () => {
    const now = consequence.isConnected && await get(source).then((fresh) => sameChoice(fresh, seen), () => undefined);
    if (now) show(consequence, prose(now.consequence));
    if (consequence.isConnected) setTimeout(watch, watchInterval);
  };
  setTimeout(watch, watchInterval);
}

const checkbox = (name, title, text, required = false) =>
  h("label.check", h("input", { type: "checkbox", name, required }), h("span", h("b", `${title}. `), text));

const summary = (e) => [
  h("p.line", stateBadge(e), h("b", routeName(e.route)), callLine(e), h("span.dim", destination(e), e.run && ` in run ${e.run}`)),
  e.reason && h("p.dim", prose(sentence(e.reason))), upstreamWords(e), timeoutNote(e), fieldList(e.request.fields), body(e.request), headers(e.request),
];

function responseFields(e, choice) {
  const needs = choice.needs && ["The undo is built from it, and needs ", choice.needs.map((name, i) => [i > 0 && ", ", h("code.chip", name)]), ". Paste the body as the upstream gave it."];
  return h("div.pair.answer",
    field("The upstream's response", h("textarea", { name: "body", rows: 2, autofocus: true, spellcheck: "false" }), needs),
    field("Status", h("input", { name: "status", type: "number", min: 200, max: 399, value: e.status >= 200 && e.status < 400 ? e.status : 200, required: true })));
}

const reports = { approve: "Approved", deny: "Denied", repeat: "Allowed one repeat of" };

// effectForm sends the version that it shows. If that is refused as stale, it shows the effect anew and keeps what was typed.
function effectForm(source, first, choice) {
  let e = first;
  const [shown, override] = [h("div.shown", summary(e)), h("div")];
  const takesResponse = choice.name === "done";
  const instead = choice.instead && e.choices.find((other) => other.name === choice.instead);
  const refused = choice.name === "repeat" && lastRefusal(e, "possible-duplicate")?.differences;
  const act = async (who, values) => {
    needChoice(source, e, choice);
    const resolution = choice.call === "resolve" && { as: choice.name };
    const response = takesResponse && { status: Number(values.status), body: values.body, verify: !("anyway" in values) };
    try {
      const answer = await post([...source, choice.call], { ...who, ...resolution, ...response, version: e.version });
      if (answer.changed === false) return answer.detail;
      return resolution ? `Resolved ${routeName(e.route)} as ${choice.name}.` : `${reports[choice.name]} ${routeName(e.route)}.`;
    } catch (problem) {
      if (problem.code === "wrong-state") {
        e = await get(source);
        show(shown, summary(e));
      } else if (problem.code === "bad-request" && takesResponse) {
        show(override, checkbox("anyway", "Record it as it is", "You can correct the response afterwards, on the effect's page."));
      }
      throw problem;
    }
  };
  return {
    title: `${choice.label}?`, act,
    content: [
      instead && h("div.buttons.instead", h("span.dim", "To have it sent:"), button(source, instead)),
      shown, takesResponse && [responseFields(e, choice), override], refused && h("div.shown", differences(refused)),
    ],
  };
}

async function steer(choice, request, query = {}) {
  const run = await post(["runs", choice.run, choice.call], request, { wait: "3s", ...query });
  return `Run ${choice.run} is ${run.state}${run.left_standing ? `, with ${plural(run.left_standing, "effect")} left standing` : ""}.`;
}

const runTitle = (choice) => `${capital(choice.name)} run ${choice.run}?`;

const mostStuckShown = 5;

// stuckEffects shows what a retry would take up, with all that a person needs to look for it at the upstream.
async function stuckEffects(run) {
  const stuck = run.effects.filter((e) => e.state === "stuck" || e.state === "unknown");
  const shown = await Promise.all(stuck.slice(0, mostStuckShown).map((e) => get(["effects", e.id])));
  return [
    shown.map((e) => h("div.shown", summary(e), e.response && [h("p.dim", "Its response:"), body(e.response)])),
    stuck.length > shown.length && h("p.dim", `The run's page has the other ${number(stuck.length - shown.length)}.`),
  ];
}

async function runForm(choice) {
  if (choice.name === "commit" || choice.name === "abort") return planForm(choice);
  const effects = choice.name === "retry" && await stuckEffects(await get(["runs", choice.run]));
  return {
    title: runTitle(choice), content: [effects, choice.force && checkbox("force", "Force", choice.force, choice.needs_force)],
    act: (who, values) => steer(choice, { ...who, ...(choice.force && { force: "force" in values }) }),
  };
}

const planTones = { undo: "undo", send: "busy", keep: "good", settle: "warn", wait: "busy", leave: "warn", stuck: "bad" };

const planLine = (step) => h("li", badge(step.action, planTones[step.action] ?? "plain"), h("a", { href: address(["effects", step.effect]) }, h("b", routeName(step.route))),
  h("div", h("p", prose(step.detail)), h("p.dim", "The call: ", h("code", step.call)), step.result && h("p.dim", "Its result: ", h("code", step.result))));

const planOf = ({ plan, obstacles, digest }) => h("div.planned", { "data-key": digest },
  h("div.shown", plan.length === 0 ? h("p.dim", "It has no effects, so this only closes it.") : h("ol.plan", plan.map(planLine))),
  obstacles && [
    h("div", h("b", "The run is incomplete, because of these calls:"), callList(obstacles)),
    checkbox("partial", "Partial", "Commit the run as it is, in spite of these calls.", true),
  ]);

// planForm sends the digest of the plan that it shows, so the sidecar does nothing if the agent has gone on meanwhile.
async function planForm(choice) {
  const preview = () => post(["runs", choice.run, choice.call], {}, { dry_run: "true" });
  let seen = await preview();
  const shown = h("div", planOf(seen));
  const act = async (who, values) => {
    try {
      return await steer(choice, { ...who, plan: seen.digest }, { partial: "partial" in values });
    } catch (problem) {
      if (problem.code !== "wrong-state") throw problem;
      seen = await preview();
      show(shown, planOf(seen));
      throw new Problem(problem.code, "The run has changed, and nothing was done. This is the new plan.");
    }
  };
  return { title: runTitle(choice), verb: `${capital(choice.name)} the run`, act, content: [h("p.dim", "This is the plan, in order:"), shown] };
}

// The decisions that a person can make, each as a button and the form behind it.
import { get, post, Problem } from "./api.js";
import { ask, field, toast } from "./dialog.js";
import { h, show } from "./dom.js";
import { sentence } from "./format.js";
import { awaitsOwner, badge, body, callLine, callList, differences, headers, lastRefusal, prose, stateBadge, stateOf } from "./parts.js";

const button = (action, text, open, kind = "") =>
  h(`button.${kind}`, { type: "button", "data-key": action, "data-action": action, onclick: () => open().catch((problem) => toast(problem.message)) }, text);

const summary = (e) => [
  h("p.line", stateBadge(e), h("b", e.route), callLine(e), e.run && h("span.dim", `in ${e.run}`)),
  e.reason && h("p.dim", prose(sentence(e.reason))), body(e.request), headers(e.request),
];

// decide shows the effect as it is now, and sends the version that was shown. If that is refused as
// stale, the form shows the effect anew and keeps what was typed.
async function decide(seen, { call, effect, fields, send = () => ({}), done, ...form }) {
  let e = await get(["effects", seen.id]);
  const checkState = () => {
    if (stateOf(e) !== stateOf(seen)) throw new Problem("wrong-state", `The effect is now ${stateOf(e)}. Look at it again.`);
  };
  checkState();
  const shown = h("div.shown", summary(e));
  const act = async (who, values) => {
    checkState();
    try {
      const answer = await post(["effects", e.id, call], { ...who, ...send(values), version: e.version });
      return answer.changed === false ? answer.detail : done;
    } catch (problem) {
      if (problem.code === "wrong-state") {
        e = await get(["effects", e.id]);
        show(shown, summary(e));
      }
      throw problem;
    }
  };
  ask({ ...form, content: [h("p", effect), shown, fields], act });
}

const approve = (e) => button("approve", "Approve", () => decide(e, {
  title: "Approve this call?", verb: "Approve", call: "approve", done: `Approved ${e.route}.`,
  effect: "The call that is waiting, or its next retry, is sent. The approval covers only the request shown here.",
}), "primary");

const liftDenial = (e) => button("approve", "Approve after all", () => decide(e, {
  title: "Lift this denial?", verb: "Approve", call: "approve", done: `Approved ${e.route}.`,
  effect: "Nothing is sent now. The request shown here is sent when the agent retries it.",
}));

const deny = (e) => button("deny", "Deny", () => decide(e, {
  title: "Deny this call?", verb: "Deny", danger: true, call: "deny", done: `Denied ${e.route}.`,
  effect: "Nothing is sent, and every retry of this request gets approval-denied.",
}));

const resolve = (e, as, text, form) => button(as, text, () => decide(e, {
  call: "resolve", done: `Resolved ${e.route} as ${as}.`, verb: `Resolve as ${as}`, send: () => ({ as }), ...form,
}));

const happened = (e, text) => resolve(e, "done", text, {
  title: "Record that it happened?",
  effect: "The call is never sent again. Retries get the response that you enter here.",
  fields: h("div.pair.answer",
    field("The upstream's response", h("textarea", { name: "body", rows: 2, autofocus: true, spellcheck: "false", placeholder: '{"id": "…"}' }), "The undo is built from this body, so include the ids that the undo needs."),
    field("Status", h("input", { name: "status", type: "number", min: 200, max: 399, value: 200, required: true }))),
  send: (values) => ({ as: "done", status: Number(values.status), body: values.body }),
});

const didNotHappen = (e, text) => resolve(e, "rejected", text, {
  title: "Record that it did not happen?", danger: true,
  effect: "The next retry of this call is sent. Check the upstream first: if the effect did happen, it will happen twice.",
});

const undone = (e) => resolve(e, "undone", "I undid it by hand", { title: "Record that it is undone?", effect: "No undo is sent for this effect. The rest of its run is then undone." });
const kept = (e) => resolve(e, "kept", "Let it stand", { title: "Give up its undo?", effect: "The effect stays at the upstream, and is listed as not undone. The rest of its run is then undone." });

const confirmUndo = (e) => resolve(e, "undone", "It is gone", {
  title: "Record that its undo worked?", danger: true,
  effect: "Nothing is sent, so check the upstream first. If the same call comes again, it is sent as a new effect.",
});
const keepUnconfirmed = (e) => resolve(e, "kept", "It still stands", { title: "Record that it stands?", effect: "The effect stays at the upstream, and is listed as not undone. It keeps its key, so a retry is not sent." });

const notOurs = (e) => resolve(e, "undone", "Nothing of the call is left", {
  title: "Record that the call has left nothing?",
  effect: "Choose this if what the lookup found existed before the call, or if you have undone it by hand. No undo is sent for it. The rest of its run is then undone.",
});

const checked = (e) => resolve(e, "checked", "I checked the upstream", {
  title: "Record that the upstream agrees?",
  effect: "Nothing is sent, and the effect keeps its state. Make the upstream agree with that state first.",
});

const reversed = (e) => resolve(e, "undone", "I undid it by hand", {
  title: "Record that it is undone?", danger: true,
  effect: "Nothing is sent, so reverse it at the upstream first. If the same call comes again, it is sent as a new effect. An abort no longer undoes it.",
});

function allowRepeat(e) {
  const refused = lastRefusal(e, "possible-duplicate");
  const place = e.run ? `in run ${e.run}${e.scope || e.step ? ` and scope ${e.scope || e.step}` : ""}` : "outside a run";
  return button("repeat", "Allow a repeat", () => decide(e, {
    title: "Allow one repeat?", verb: "Allow one repeat", danger: true, call: "repeat", done: `Allowed one repeat of ${e.route}.`,
    effect: [
      `Nothing is sent now. The next call ${place} that is equal or similar to this one is sent, so ${e.route} then happens a second time. `,
      `That call could be an automatic retry${e.keying === "caller" ? ", unless it has this effect's key" : ""}. `,
      `It must still pass the route's guards${e.run ? ", and the run must be open" : ""}. Only one call gets through, and you cannot take this back.`,
    ],
    fields: refused?.differences && h("div.shown", differences(refused.differences)),
  }));
}

async function steer(id, call, body, query = {}) {
  const run = await post(["runs", id, call], body, { wait: "3s", ...query });
  return `Run ${id} is ${run.state}.`;
}

const retry = (id) => button("retry", "Retry the run", async () => ask({
  title: `Retry run ${id}?`, verb: "Retry",
  content: [
    h("p", "The stuck undo or deferred call is tried again, with the current config. Fix the cause first."),
    h("label.check", h("input", { type: "checkbox", name: "force" }),
      h("span", h("b", "Force. "), "Also repeat a request that may already have taken effect, send it to a changed url, or undo what a lookup found.")),
  ],
  act: (who, values) => steer(id, "retry", { ...who, force: "force" in values }),
}), "primary");

// commit offers a partial commit only once the person has been shown the calls that are in the way.
const commit = (id) => button("commit", "Commit", async () => {
  const incomplete = h("div");
  const act = async (who, values) => {
    try {
      return await steer(id, "commit", who, { partial: "partial" in values });
    } catch (problem) {
      if (problem.code !== "run-incomplete") throw problem;
      show(incomplete, callList(problem.calls), h("label.check", h("input", { type: "checkbox", name: "partial" }),
        h("span", h("b", "Partial. "), "Commit the run as it is, in spite of these calls.")));
      throw new Problem(problem.code, "The run is incomplete, and is still open.");
    }
  };
  ask({
    title: `Commit run ${id}?`, verb: "Commit", act,
    content: [h("p", "The run becomes final, and its deferred calls are sent. After that, it cannot be undone, and it takes no new effects."), incomplete],
  });
});

const restart = (id) => button("restart", "Restart", async () => ask({
  title: `Restart run ${id}?`, verb: "Restart",
  content: h("p", "The run is reopened, and nothing is sent now. When the agent repeats its calls, those that were undone are sent again, and the others are replayed."),
  act: (who) => steer(id, "restart", who),
}));

const planTones = { undo: "undo", settle: "warn", wait: "busy", leave: "warn", stuck: "bad" };

const planList = (plan) => plan.length === 0 ? h("p.dim", "It has no effects, so an abort only closes it.") :
  h("ol.plan", plan.map((move) => h("li", badge(move.action, planTones[move.action] ?? "plain"), h("b", move.route), h("span", move.detail))));

// abort asks for the plan again before it acts, since the agent may have gone on meanwhile.
const abort = (id) => button("abort", "Abort…", async () => {
  const preview = async () => (await post(["runs", id, "abort"], {}, { dry_run: "true" })).plan;
  let plan = await preview();
  const shown = h("div.shown", planList(plan));
  const act = async (who) => {
    const now = await preview();
    if (JSON.stringify(now) === JSON.stringify(plan)) return steer(id, "abort", who);
    plan = now;
    show(shown, planList(plan));
    throw new Problem("wrong-state", "The run has changed, and nothing was done. This is the new plan.");
  };
  ask({ title: `Abort run ${id}?`, verb: "Abort the run", danger: true, content: [h("p", "Nothing has been changed yet. An abort does this, in this order:"), shown], act });
});

export const effectButtons = (e) => [e.contradiction && checked(e), ...stateButtons(e)];

function stateButtons(e) {
  const retries = (e.runs ?? []).slice(0, 1).map(retry);
  if (e.state === "unknown") return [happened(e, "It happened"), didNotHappen(e, "It did not happen")];
  if (e.state === "stuck" && e.deferred) return [...retries, happened(e, "I did it by hand"), didNotHappen(e, "Leave it out")];
  if (e.state === "stuck") return [...retries, awaitsOwner(e) ? notOurs(e) : undone(e), kept(e)];
  if (e.undo_unconfirmed) return [confirmUndo(e), keepUnconfirmed(e), e.can_repeat && allowRepeat(e)];
  if (e.approval?.state === "denied" && Date.now() < Date.parse(e.approval.until)) return [liftDenial(e)];
  if (e.state === "done" && !e.read) return [e.can_repeat && allowRepeat(e), reversed(e)];
  if (e.can_repeat) return [allowRepeat(e)];
  return { held: [approve(e), deny(e)], approved: [deny(e)] }[stateOf(e)] ?? [];
}

export const runButtons = (run) => ({ open: [commit(run.id), abort(run.id)], stuck: [retry(run.id)], undone: [run.can_restart && restart(run.id)] })[run.state] ?? [];

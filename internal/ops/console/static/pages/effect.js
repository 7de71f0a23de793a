import { get } from "../api.js";
import { effectButtons } from "../decide.js";
import { h } from "../dom.js";
import { eventsOf, story } from "../events.js";
import { number, plural, sentence } from "../format.js";
import { address, awaitsOwner, badge, body, callLine, differences, facts, headers, heading, lastRefusal, panel, prose, runLink, stateBadge, stateOf, toneOf, when } from "../parts.js";
import { fieldList, timeoutNote, upstreamWords } from "../request.js";
import { routeName } from "../routes.js";

// verdictOf answers the first question that anyone has: did it happen?
function verdictOf(e, observing) {
  const why = e.reason ? sentence(e.reason) : "";
  const recovered = e.history.findLast((event) => event.what === "recovered");
  const undoneBy = e.history.findLast((event) => event.what === "undone")?.by;
  const cause = e.history.some((event) => event.what === "rolled back") ? "Its savepoint was rolled back." : "Its run was aborted.";
  if (e.contradiction) return ["A late response contradicts the record", sentence(e.contradiction)];
  if (e.undo_unconfirmed) return ["It happened, and its undo may not have worked", `${why} Check the upstream, then record what you found.`];
  if (awaitsOwner(e)) return ["A lookup found it, and its undo was not sent", why];
  if (observing && e.approval && e.sends === 0 && !e.deferred) return ["This request was not sent", `${why} In observe mode its retries are sent, and are not recorded here.`];
  switch (stateOf(e)) {
    case "done": return ["It happened", recovered ? `${recovered.by ? `${recovered.by} said so` : "A lookup found it"}, after its outcome had been unknown.` : `The upstream answered ${e.status}.`];
    case "rejected": return ["It did not happen", why];
    case "unknown": return ["It may or may not have happened", `${why} Check the upstream, then record what you found.`];
    case "sending": return ["It is being sent", "The upstream has not answered yet."];
    case "running": return ["It was accepted, and its job is running", `The upstream answered ${e.status}. The sidecar polls the job until it ends.`];
    case "undoing": return ["It happened, and is being undone", cause];
    case "undone": return ["It happened, and was undone", undoneBy ? `${undoneBy} said that it was undone by hand.` : cause];
    case "stuck": return [e.deferred ? "It was deferred, and its send failed" : "It happened, and its undo failed", why];
    case "held": return ["It has not been sent, and waits for approval", why];
    default: return ["It has not been sent yet", why];
  }
}

function keyStory({ keying, key_source: source, run }) {
  const values = source?.values?.map((value, i) => [i > 0 && ", ", h("code.chip", value)]);
  switch (keying) {
    case "caller": return ["The caller sent the key ", values, ". A call with that key is a retry of this one."];
    case "business": return ["The route takes its key from the call, which gave ", values ?? "a value", ". Any call that gives the same is a retry of this one."];
    case "derived": return [
      source?.setting === "auto" ? `The caller sent no ${source.header}, so the key was made from the call. ` : "The route derives its keys, and ignores the caller's. ",
      run ? `A call with the same run, ${source?.setting === "auto" ? "scope" : "step"} and request is a retry of this one.` : "Until this expires, the same request outside a run is a retry of this one.",
    ];
    default: return `${source?.setting === "auto" ? "The caller sent no key, and its method is safe to repeat" : "The route has no key"}, so each call is its own effect.`;
  }
}

const keyPanel = (e) => panel("Why it has this key", h("p.note", keyStory(e)),
  facts([["Route setting", e.key_source && h("code", `key: ${e.key_source.setting}`)], ["Key for the upstream", h("code", e.key)]]));

const effectLink = (id) => id && h("a", { href: address(["effects", id]) }, h("code", id));

function duplicatePanel(e) {
  const line = lastRefusal(e, "possible-duplicate");
  return line && panel(["A possible duplicate was stopped", h("small", "The latest such call was refused ", when(line.last), ", and was not sent.")],
    h("p.note", prose(`It was taken for a duplicate because ${line.why ?? "it was like the first call"}.`)),
    line.differences && differences(line.differences));
}

function reusePanel(e) {
  const line = lastRefusal(e, "key-reused");
  return line && panel(["Its key was reused", h("small", "The latest such call was refused ", when(line.last), ", and was not sent.")],
    line.differences
      ? differences(line.differences)
      : h("p.note.dim", "The difference cannot be shown. It is in a hidden value, or the calls were too large or too many to compare."),
    line.more > 0 && h("p.note.dim", `They also differ in ${plural(line.more, "other place")}.`));
}

const answerPanel = (title, m) => m && panel([title, badge(String(m.status), m.status < 400 ? "good" : "bad")], body(m), headers(m));

function traceOf(e) {
  if (!e.trace_id) return null;
  return e.trace_url ? h("a", { href: e.trace_url, target: "_blank", rel: "noreferrer", title: e.trace_id }, "Open the trace ↗")
    : h("code", { title: "Set admin.trace_url to make this a link." }, e.trace_id);
}

export async function effectPage({ id, attention }) {
  const e = await get(["effects", id]);
  const [verdict, detail] = verdictOf(e, attention.observing);
  const runs = [...new Set([e.run, ...(e.runs ?? [])])].filter(Boolean);
  return [
    h("a.crumb", { href: "#/effects" }, "Effects"),
    heading([routeName(e.route), stateBadge(e)], callLine(e)),
    h(`div.verdict.${e.contradiction || e.undo_unconfirmed ? "warn" : toneOf(e.state)}`, h("div", h("b", verdict), h("p", prose(detail)), upstreamWords(e), timeoutNote(e)), h("div.buttons", effectButtons(e))),
    e.undo_problem && h("div.verdict.warn", h("b", "An abort would get stuck on it"), h("p", prose(sentence(e.undo_problem)))),
    h("div.columns",
      h("div", duplicatePanel(e), reusePanel(e), panel("History", story(eventsOf(e))),
        panel(["Request", callLine(e)], fieldList(e.request.fields), body(e.request), headers(e.request)),
        answerPanel("Response", e.response), answerPanel("The upstream's rejection", e.rejection),
        !e.response && !e.rejection && panel("Response", h("p.note.dim", "No response is stored.")), answerPanel("Response during its undo", e.undo_response),
        answerPanel("Read before the call", e.before), answerPanel("Read before the undo", e.current), answerPanel("Last poll", e.poll)),
      h("div", panel("Details", facts([
        ["Sent", plural(e.sends, "time")], ["Retries", e.repeats && `${number(e.repeats.replayed)} replayed, ${number(e.repeats.refused)} refused`],
        [runs.length > 1 ? "Runs" : "Run", runs.length > 0 && runs.map((run, i) => [i > 0 && ", ", runLink(run)])], ["Step", e.step], ["Scope", e.scope],
        ["Repeat", e.repeat_allowed && !e.repeated_by && "Allowed, and not yet made"], ["Repeated by", effectLink(e.repeated_by)],
        ["Repeat of", effectLink(e.repeat_of)], ["Follows", effectLink(e.follows)],
        ["Upstream", e.upstream], ["Route", h("a", { href: address(["effects"], { route: e.route }) }, routeName(e.route))], ["Claimed", when(e.created_at)], ["Expires", e.expires_at && when(e.expires_at)],
        ["Trace", traceOf(e)], ["Effect", h("code", e.id)],
      ])), keyPanel(e))),
  ];
}

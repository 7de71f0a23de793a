import { get } from "../api.js";
import { runButtons } from "../decide.js";
import { h } from "../dom.js";
import { eventsOf, inOrder, story } from "../events.js";
import { ms, number, plural, sentence, span } from "../format.js";
import { address, callLine, callList, empty, heading, idleReason, panel, prose, runBadges, runLink, runName, stopped, when } from "../parts.js";
import { upstreamWords } from "../request.js";
import { routeName } from "../routes.js";
import { timeline } from "../timeline.js";

const lanesAPage = 50;

function lanePager(run, from) {
  const link = (to, text, rel) => h("a.button", { href: address(["runs", run.id], { from: to }), rel }, text);
  const until = Math.min(from + lanesAPage, run.effects.length);
  return run.effects.length > lanesAPage && h("nav.pager", { "aria-label": "Pages" },
    h("span.dim", `Effects ${number(from + 1)} to ${number(until)} of ${number(run.effects.length)}`),
    from > 0 && link(Math.max(from - lanesAPage, 0), "Earlier"), until < run.effects.length && link(until, "Later", "next"));
}

export async function runPage({ id, query }) {
  const run = await get(["runs", id]);
  const from = Math.max(parseInt(query.from, 10) || 0, 0);
  const effects = run.effects.slice(from, from + lanesAPage);
  const events = inOrder([{ at: run.opened_at, what: "opened" }, ...effects.flatMap(eventsOf), ...run.history]);
  const byID = new Map(run.effects.map((e) => [e.id, e]));
  const link = (e) => h("a", { href: address(["effects", e.id]) }, routeName(e.route));
  const answered = run.effects.filter((e) => e.upstream_said);
  const repeats = run.effects.reduce((sum, e) => sum + stopped(e), 0);
  return [
    h("a.crumb", { href: "#/runs" }, "Runs"),
    heading([runName(run.id), runBadges(run)], [
      "Opened ", when(run.opened_at), run.closed_at && `, and closed after ${span(ms(run.closed_at) - ms(run.opened_at))}`,
      ` · ${plural(run.effects.length, "effect")} · ${plural(repeats, "retry", "retries")} not sent`,
    ], h("div.buttons", runButtons(run))),
    run.not_undone.length > 0
      ? h(`div.verdict.${run.state === "stuck" ? "bad" : "warn"}`, h("b", "Not undone"), h("ul", run.not_undone.map((left) => h("li", link(byID.get(left.effect)), prose(`: ${left.reason}.`)))))
      : run.reason && h("div.verdict.bad", h("b", "It is stuck"), h("p", prose(sentence(run.reason)))),
    run.rollback_of && h("div.verdict", h("b", "A rollback"), h("p", `It undoes savepoint ${run.savepoint} of run `, runLink(run.rollback_of), ".")),
    run.rollbacks && h("div.verdict.warn", h("b", "Rollbacks that have not finished"), h("ul", run.rollbacks.map((rollback) => h("li", runLink(rollback))))),
    run.waiting && h("div.verdict.warn", h("b", "Waiting"), h("p", prose(sentence(run.waiting)))),
    run.partial && h("div.verdict.warn", h("b", "Partial"), h("p", "The run was committed although it was incomplete.")),
    run.idle_with && h("div.verdict.warn", h("b", "Left open"), h("p", idleReason(run))),
    run.failed.length > 0 && h("div.verdict.warn", h("b", "Failed calls"), callList(run.failed)),
    answered.length > 0 && h("div.verdict", h("b", "The upstreams' words"), h("ul", answered.map((e) => h("li", link(e), upstreamWords(e))))),
    run.unguarded.length > 0 && h("div.verdict.warn", h("b", "Unguarded writes, which no abort undoes"),
      h("ul", run.unguarded.map((write) => h("li", `${write.upstream}: `, callLine(write))))),
    effects.length > 0 ? panel(["Timeline", h("small", "Long waits are drawn shorter than they were.")], timeline(effects, events))
      : empty("–", "No effects on record", "The run had none, or they have expired."),
    lanePager(run, from),
    panel("What happened", story(events, (e) => (e.effect ? link(e.effect) : h("span.dim", "the run")))),
  ];
}

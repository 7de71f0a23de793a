// What waits for an upstream, and why. It needs no decision, so it is not counted with what needs a person.
import { get } from "./api.js";
import { h } from "./dom.js";
import { fullTime, ms, number, plural, sentence, span } from "./format.js";
import { address, badge, prose, runName, when } from "./parts.js";
import { routeName } from "./routes.js";

// A commit or an abort that began a moment ago is only under way.
const shortestWait = 2000;

const works = { undoing: "undo", running: "poll", unknown: "lookup", held: "deferred send" };
const waitingEffect = (e, i) => [i > 0 && ", ", h("a", { href: address(["effects", e.id]) }, `${works[e.state] ?? "undo"} of ${routeName(e.route)}`)];

function why(queue) {
  if (!queue.failure) return `It is working through them, with ${plural(queue.active, "request")} under way.`;
  const ahead = queue.next_try && ms(queue.next_try) - Date.now();
  return [prose(sentence(`it backs off, because of the last failure: ${queue.failure}`)), ahead >= 1000 && h("time", { title: fullTime(queue.next_try) }, ` The next try is in ${span(ahead)}.`)];
}

const queueCard = (queue) => h("article.card.queue", h("div",
  h("p.line", badge(queue.failure ? "backing off" : "busy", queue.failure ? "warn" : "busy"),
    h("b", queue.notices ? "Notices" : `Upstream ${queue.upstream ?? "of an earlier config"}`), h("span.dim", `${number(queue.waiting)} waiting`)),
  h("p.reason", why(queue)),
  queue.effects.length > 0 && h("p.dim", "First in line: ", queue.effects.map(waitingEffect))));

const runCard = (run) => h("article.card", { "data-key": `waiting ${run.id}` }, h("div",
  h("p.line", badge(run.state), h("a.item", { href: address(["runs", run.id]) }, "Run ", runName(run.id)), h("span.dim", when(run.active_at))),
  h("p.reason", prose(sentence(run.waiting)))));

export async function queuesSection() {
  const { queues, runs } = await get(["queues"]);
  const waiting = runs.filter((run) => run.waiting && Date.now() - ms(run.active_at) > shortestWait);
  return queues.length + waiting.length > 0 && h("section.group.busy", { "data-key": "queues" },
    h("h2", "Waiting to go on", h("small", "The sidecar goes on by itself once it can. The queues are those of the replica that answered.")),
    h("div.panel", queues.map(queueCard), waiting.map(runCard),
      ["undoing", "committing"].map((state) => waiting.some((run) => run.state === state) && h("a.more", { href: address(["runs"], { state }) }, `See all runs that are ${state}`))));
}

// A run drawn as one lane for each effect.
import { h } from "./dom.js";
import { capital, clock, number, span } from "./format.js";
import { address, stateBadge } from "./parts.js";
import { routeName } from "./routes.js";

// What an effect is, from an event until the next one that is listed here.
const phases = {
  sent: "sending", held: "held", deferred: "held", retried: "undoing", unknown: "unknown", done: "standing", recovered: "standing", kept: "standing",
  running: "sending", "job finished": "standing", "job failed": "",
  undoing: "undoing", stuck: "stuck", "undo unconfirmed": "unknown", undone: "", rejected: "", denied: "", dropped: "",
};
const signs = { done: "✓", "job finished": "✓", "job failed": "×", recovered: "✓", kept: "✓", approved: "✓", unknown: "?", "undo unconfirmed": "?", stuck: "!", undone: "↩", rejected: "×", denied: "×", dropped: "×" };

// scaleOf gives each moment a place, in percent. Gaps grow with the logarithm of their length, so
// that a call of two milliseconds is still seen beside a wait of a day.
function scaleOf(events) {
  const moments = [...new Set(events.map((e) => e.ms))];
  let at = 0;
  const places = new Map(moments.map((moment, i) => {
    if (i > 0) at += 1 + Math.log10(1 + moment - moments[i - 1]) / 2;
    return [moment, at];
  }));
  return (moment) => (places.get(moment) / (at || 1)) * 96;
}

const tip = (e) => `${clock(e.at)}  ${capital(e.what)}${e.by ? ` by ${e.by}` : ""}${e.reason ? `: ${e.reason.replaceAll("`", "")}` : ""}`;

// The start of a bar needs no mark of its own.
const isMarked = (e) => Object.hasOwn(signs, e.what) || !Object.hasOwn(phases, e.what);

function mark(e, left) {
  const sign = e.repeat ? (e.repeat.count > 1 ? number(e.repeat.count) : "") : signs[e.what];
  return h(`i.mark.${e.tone}.${sign === undefined ? "small" : ""}`, { style: `left:${left}%`, title: tip(e) }, sign);
}

// marks moves one that would cover the one before it, as far as the lane has room.
function marks(events, x) {
  const gap = Math.min(2.2, 30 / events.length);
  let left = -gap;
  return events.map((e) => {
    left = Math.min(Math.max(x(e.ms), left + gap), 100);
    return mark(e, left);
  });
}

const savepointOf = (effect) => `${effect.rolled_back_by ? "Rolled back:" : "Savepoint"} ${effect.savepoint}`;

function lane(effect, events, x) {
  const changes = events.filter((e) => Object.hasOwn(phases, e.what));
  const bars = changes.map((e, i) => {
    const phase = e.what === "retried" && effect.deferred ? "held" : phases[e.what];
    const end = changes[i + 1] ? x(changes[i + 1].ms) : 100;
    return phase && h(`i.phase.${phase}`, { style: `left:${x(e.ms)}%;width:${end - x(e.ms)}%`, title: tip(e) });
  });
  return h("div.lane", { "data-key": effect.id },
    h("div.label", h("a.item", { href: address(["effects", effect.id]) }, routeName(effect.route)), h("small", effect.step ?? effect.call),
      effect.savepoint && h("small.savepoint", { title: savepointOf(effect) }, savepointOf(effect))),
    h("div.track", { "aria-hidden": "true" }, bars, marks(events.filter(isMarked), x)),
    h("div.end", stateBadge(effect)));
}

// spaced keeps the events whose labels have room, from the last, since that says how the run stands.
function spaced(events, x, room) {
  const hasRoom = (kept, e) => kept.length === 0 || x(kept.at(-1).ms) - x(e.ms) >= room;
  return events.reduceRight((kept, e) => (hasRoom(kept, e) ? kept.concat(e) : kept), []);
}

const legend = () => h("p.legend",
  [["sending", "sending"], ["standing", "in effect"], ["held", "held"], ["unknown", "unknown"], ["undoing", "undoing"], ["stuck", "stuck"]]
    .map(([phase, text]) => h("span", h(`i.phase.${phase}`), text)),
  h("span", h("i.mark.replay"), "retry replayed"), h("span", h("i.mark.refused"), "retry refused"));

// timeline takes the events of the run and of these effects, in order.
export function timeline(effects, events) {
  const x = scaleOf(events);
  const byEffect = Map.groupBy(events, (e) => e.effect);
  const own = byEffect.get(undefined);
  const labelled = new Set(spaced(own, x, 9));
  return [
    h("div.scroll", h("div.timeline",
      h("div.rules", { "aria-hidden": "true" },
        own.map((e) => h(`i.rule.${e.tone}`, { style: `left:${x(e.ms)}%` }, labelled.has(e) && h("b", { title: tip(e) }, e.what))),
        spaced(events, x, 13).map((e) => h("span.tick", { style: `left:${x(e.ms)}%` }, `+${span(e.ms - events[0].ms)}`))),
      effects.map((effect) => lane(effect, byEffect.get(effect) ?? [], x)))),
    legend(),
  ];
}

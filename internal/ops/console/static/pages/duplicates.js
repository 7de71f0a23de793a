// The duplicates that were stopped, by route and over time.
import { get } from "../api.js";
import { h } from "../dom.js";
import { dayAndTime, dayName, minute, number } from "../format.js";
import { observedSection } from "../observed.js";
import { address, empty, figure, heading, panel, row, table, tabs } from "../parts.js";
import { routeName } from "../routes.js";

const total = (c) => c.replayed + c.refused;
const sum = (counts) => Object.fromEntries(["executed", "replayed", "refused"].map((kind) => [kind, counts.reduce((n, c) => n + c[kind], 0)]));

// ceiling is a round number that is at least n, and whose half is whole.
function ceiling(n) {
  const unit = 10 ** Math.floor(Math.log10(Math.max(n, 1)));
  return [2, 4, 6, 8, 10].map((m) => m * unit).find((top) => top >= n);
}

const bars = (steps, top, tip) => steps.map((c, i) =>
  h("span.bar", { title: tip?.(c, i) }, ["refused", "replayed"].map((kind) => c[kind] > 0 && h(`i.${kind}`, { style: `height:${(c[kind] / top) * 100}%` }))));

function chart(series) {
  const steps = Array.from({ length: series.steps }, (_, i) => sum(series.routes.map((r) => r.steps[i])));
  const top = ceiling(Math.max(...steps.map(total)));
  const startOf = (i) => Date.parse(series.from) + i * series.step_seconds * 1000;
  const beginsDay = (i) => i > 0 && dayName(startOf(i)) !== dayName(startOf(i - 1));
  // A week has a tick where each day begins. A shorter time has four, each with its day.
  const tickAt = (i) => (series.steps > 60 ? beginsDay(i) && dayName(startOf(i)) : (i + 1) % Math.ceil(series.steps / 4) === 0 && [minute(startOf(i)), h("br"), dayName(startOf(i))]);
  return h("div.chart", { role: "img", "aria-label": "Duplicates over time. The table below has the totals." },
    [0, 0.5, 1].map((part) => h("span.grid", { style: `bottom:${part * 100}%` }, h("span", number(top * part)))),
    bars(steps, top, (c, i) => `${dayAndTime(startOf(i))}: ${number(c.replayed)} replayed, ${number(c.refused)} refused, ${number(c.executed)} executed`),
    steps.map((_, i) => tickAt(i) && h("span.tick", { style: `left:${((i + 0.5) / series.steps) * 100}%` }, tickAt(i))));
}

const routeRow = (r) => row(r.route, h("a.item", { href: address(["effects"], { route: r.route }) }, routeName(r.route)),
  h("span.spark", { "aria-hidden": "true" }, bars(r.steps, Math.max(...r.steps.map(total), 1))),
  h("b", number(total(r))), number(r.replayed), number(r.refused), number(r.executed));

function stoppedCounts(series, none) {
  const all = sum(series.routes);
  return [
    h("div.figures",
      figure("", total(all), "Stopped", "Repeats that were not sent"), figure("replayed", all.replayed, "Replayed", "Given the stored response"),
      figure("refused", all.refused, "Refused", "Unsafe to replay or to send"), figure("", all.executed, "Executed", "Sent, and took effect")),
    total(all) > 0 ? panel(["Over time", h("small", series.step_seconds === 60 ? "By the minute" : "By the hour")], chart(series)) : none,
    series.routes.length > 0 && table("routes", ["Route", "Over time", "Stopped", "Replayed", "Refused", "Executed"], series.routes.map(routeRow)),
  ];
}

export async function duplicatesPage({ query, attention }) {
  const last = query.last ?? "hour";
  const series = await get(["duplicates"], last === "today" ? { since: new Date(new Date().setHours(0, 0, 0, 0)).toISOString() } : { last });
  const times = tabs("Time", [["hour", "Last hour"], ["today", "Today"], ["day", "Last 24 hours"], ["week", "Last week"]], last, (to) => address(["duplicates"], { last: to }));
  const period = last === "today" ? "today" : `in the last ${last}`;
  const dates = `From ${dayAndTime(series.from)} until now.`;
  if (!attention.observing && series.observed.length === 0) {
    return [heading("Duplicates stopped", dates, times), stoppedCounts(series, empty("–", `No duplicates ${period}`, "When an agent repeats a call, it is counted here."))];
  }
  const sections = [
    h("section.mode.did", { "data-key": "enforced" }, h("h2", "Enforce mode: what was really stopped"),
      series.routes.length > 0 ? stoppedCounts(series) : h("p.dim", `No duplicate was stopped ${period}.`)),
    observedSection(series.observed, period),
  ];
  return [heading("Duplicates", dates, times), attention.observing ? sections.reverse() : sections];
}

// What enforce mode would have done with the calls of observe mode.
import { h } from "./dom.js";
import { number, plural } from "./format.js";
import { empty, figure, table } from "./parts.js";
import { routeName } from "./routes.js";

// Each kind has its tone, its name, its meaning and the values of `would` that it counts. Any other value is a refusal's code.
const kinds = [
  ["replayed", "replayed", "Would get the first response", ["replayed", "recovered"]],
  ["refused", "refused", "Would get an error", []],
  ["held", "held", "Would wait for approval", ["approval-pending"]],
  ["busy", "deferred", "Would wait for the commit", ["deferred"]],
  ["warn", "settled", "Would first settle an unknown effect", ["unknown"]],
  ["", "sent", "Would be sent all the same", ["executed"]],
].map(([tone, name, meaning, values]) => ({ tone, name, meaning, values }));

const nameOf = (would) => kinds.find((kind) => kind.values.includes(would))?.name ?? "refused";
const entriesOf = (route, name) => Object.entries(route.would).filter(([would]) => nameOf(would) === name);
const countOf = (routes, name) => routes.flatMap((route) => entriesOf(route, name)).reduce((total, [, calls]) => total + calls, 0);

const refusals = (route) => entriesOf(route, "refused").map(([code, calls]) => h("div", h("code.chip.refused", code), ` ${number(calls)}`));

const routeRow = (route, shown) => h("tr", { "data-key": `route ${route.route}` },
  h("td", route.route ? h("b", routeName(route.route)) : h("span.dim", "No route")),
  shown.map(({ name }) => h("td", name === "refused" && countOf([route], name) > 0 ? refusals(route) : number(countOf([route], name)))));

function counts(routes) {
  const shown = kinds.filter(({ name }) => name !== "settled" || countOf(routes, name) > 0);
  const all = kinds.reduce((total, { name }) => total + countOf(routes, name), 0);
  return [
    h("p", `Enforce mode would have stopped or held ${number(all - countOf(routes, "sent"))} of ${plural(all, "call")}. Observe mode stopped none.`),
    h("div.figures", shown.map(({ tone, name, meaning }) => figure(tone, countOf(routes, name), `Would be ${name}`, meaning))),
    table("observed", ["Route", ...shown.map(({ name }) => `Would be ${name}`)], routes.map((route) => routeRow(route, shown))),
  ];
}

export const observedSection = (routes, period) =>
  h("section.mode.would", { "data-key": "observed" }, h("h2", "Observe mode: what would have happened"),
    routes.length > 0 ? counts(routes) : empty("–", `No call was observed ${period}`, "A call that matches a route is counted here."));

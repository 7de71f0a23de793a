// The pieces that several pages share.
import { h } from "./dom.js";
import { fromNow, fullTime, jsonTokens, number, sentence } from "./format.js";
import { routeName } from "./routes.js";

export function address(segments, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${segments.map(encodeURIComponent).join("/")}${search && `?${search}`}`;
}

// runName shows an agent's run, which is stored as agent=NAME/ID, by the id that its agent knows.
export function runName(stored) {
  const [, agent, id] = /^agent=([^/]+)\/(.*)$/s.exec(stored) ?? [];
  return agent ? h("span", { title: stored }, h("bdi", id), h("small.agent", `of ${agent}`)) : stored;
}
export const runLink = (id) => h("a", { href: address(["runs", id]) }, runName(id));
export const when = (time) => h("time", { title: fullTime(time) }, fromNow(time));

// prose sets what a reason has between backticks as code.
export const prose = (text) => text.split(/`([^`]+)`/).map((part, i) => (i % 2 ? h("code.chip.plain", part) : part));

const tones = {
  done: "good", "job finished": "good", "job failed": "bad", committed: "good", recovered: "good", approved: "good", unknown: "warn", stuck: "bad", "undo failed": "bad", "undo unconfirmed": "warn", contradicted: "bad", denied: "bad",
  held: "held", deferred: "held", sending: "busy", running: "busy", sent: "busy", open: "busy", committing: "busy",
  undoing: "undo", undone: "undo", aborted: "undo", "rolled back": "undo", "undo sent": "undo", "undo step done": "undo",
};
export const toneOf = (word) => tones[word] ?? "plain";
export const badge = (word, tone = toneOf(word)) => h(`span.badge.${tone}`, word);

// stateOf tells apart the things that a held effect can wait for.
export function stateOf(e) {
  if (e.state !== "held") return e.state;
  return e.deferred ? "deferred" : e.approval?.state === "approved" ? "approved" : "held";
}
export const stateBadge = (e) => (e.undo_unconfirmed ? badge("undo unconfirmed") : badge(stateOf(e), toneOf(e.state)));

export const runBadges = (run) => [badge(run.state), run.left_standing && [" ", badge(`${number(run.left_standing)} left standing`, "warn")]];

export const callLine = (e) => {
  const [verb, ...rest] = (e.call || `${e.method} ${e.path}`).split(" ");
  return h("code.call", h("b", verb), " ", rest.join(" "), e.request?.query && `?${e.request.query}`);
};
export const heading = (title, lead, ...rest) => h("div.heading", h("div", h("h1", title), lead && h("p.lead", lead)), rest);
export const empty = (sign, title, ...text) => h("div.panel.empty", h("div.sign", { "aria-hidden": "true" }, sign), h("h2", title), h("p", text));
export const panel = (title, ...content) => h("section.panel", h("h2", title), content);
export const figure = (kind, n, name, meaning) => h("div.panel.figure", h("span", kind && h(`i.swatch.${kind}`), name), h("b", number(n)), h("small", meaning));
export const facts = (pairs) => h("dl.facts", pairs.filter(([, value]) => value).map(([name, value]) => h("div", h("dt", name), h("dd", value))));

const differingValue = (kind, text) => h("td", text ? h(`code.chip.${kind}`, text) : h("span.dim", "absent"));

// differences puts a refused call beside the first call, field by field.
export function differences(list) {
  const hasKinds = list.some((d) => d.why);
  const columns = ["Place", "The first call", "The refused call", ...(hasKinds ? ["Difference"] : [])];
  return h("table.differences", h("thead", h("tr", columns.map((c) => h("th", { scope: "col" }, c)))),
    h("tbody", list.map((d) => h("tr", h("td", h("code", d.place)), differingValue("good", d.was), differingValue("bad", d.now), hasKinds && h("td.dim", d.why)))));
}

// callList shows calls that failed, or that keep a run from being committed.
export const callList = (calls) => h("ul", calls.map((call) =>
  h("li", call.effect ? h("a", { href: address(["effects", call.effect]) }, routeName(call.route)) : routeName(call.route), ": ", prose(call.reason), ".")));

// awaitsOwner is true of a stuck effect that a lookup found, and whose undo has not been sent.
export const awaitsOwner = (e) => e.state === "stuck" && !e.deferred && e.found_by === "lookup" && !e.history.some((event) => event.what === "undo sent");

export const idleReason = (run) =>
  run.idle_with === "send" ? "Its deferred calls are not sent until you commit it." : "Commit it to keep its effects, or abort it to undo them.";

export const lastRefusal = (e, code) => e.repeats?.lines.findLast((line) => line.code === code);

export const tabs = (label, choices, current, link) =>
  h("nav.tabs", { "aria-label": label }, choices.map(([value, text]) => h("a", { href: link(value), "aria-current": value === current && "true" }, text)));

// Each cell has its column's name, for a screen that is too narrow for the heading.
export function table(kind, columns, rows) {
  for (const cell of rows.flatMap((tr) => [...tr.cells])) cell.dataset.label = columns[cell.cellIndex];
  return h("div.panel.scroll", h(`table.${kind}`, h("thead", h("tr", columns.map((c) => h("th", { scope: "col" }, c)))), h("tbody", rows)));
}

// row is a table's row that leads somewhere. Its link of class "item" is what the keyboard reaches.
export const row = (key, ...cells) =>
  h("tr.link", {
    "data-key": key,
    onclick: (event) => event.target.closest("a") || String(getSelection()) || event.currentTarget.querySelector("a.item").click(),
  }, cells.map((cell) => h("td", cell)));

// pager goes on by the API's cursor, so a late page costs no more than the first.
export const pager = (segments, query, next) =>
  (query.cursor || next) && h("nav.pager", { "aria-label": "Pages" },
    query.cursor && h("a.button", { href: address(segments, { ...query, cursor: "" }) }, "Newest"),
    next && h("a.button", { href: address(segments, { ...query, cursor: next }), rel: "next" }, "Older"));

export const stopped = (e) => (e.repeats ? e.repeats.replayed + e.repeats.refused : 0);

const mainValues = ({ values }) => values && h("code.values", { title: values.join("\n") }, values.map((value, i) => [i > 0 && ", ", h("bdi", value)]));
const matched = ({ match }) => h("span.match", h("small", match.place), h(`code.chip.${match.kind === "whole" ? "good" : "plain"}`, match.value));

// A search's table has what matched in the place of the key.
export function effectTable(effects) {
  const isSearch = effects.some((e) => e.match);
  return table("effects", ["State", "Route", "Call", isSearch ? "Matched" : "Key", "Run", "Retries", "Claimed"], effects.map((e) =>
    row(e.id, stateBadge(e), h("a.item", { href: address(["effects", e.id]) }, routeName(e.route)), [callLine(e), mainValues(e)],
      isSearch ? matched(e) : h("code.dim.key", { title: e.key }, e.key), e.run ? runLink(e.run) : h("span.dim", "none"), stopped(e) ? number(stopped(e)) : "", when(e.created_at))));
}

const glance = (effects = []) =>
  h("span.glance", effects.map((e) => h(`span.${toneOf(e.state)}.${e.state}`, { title: `${routeName(e.route)} is ${e.state}` }, routeName(e.route))));

// A title cannot have code in it, so its backticks become quotation marks.
const plainProse = (text) => sentence(text).replace(/`([^`]+)`/g, "“$1”");
const traceLink = (run) => run.trace_url && h("a.trace", { href: run.trace_url, target: "_blank", rel: "noreferrer" }, "View");

export function runTable(runs) {
  const isTraced = runs.some((r) => r.trace_url);
  return table("runs", ["State", "Run", "First effects", ...(isTraced ? ["Trace"] : []), "Opened", "Last activity"], runs.map((r) =>
    row(r.id, runBadges(r), h("a.item", { href: address(["runs", r.id]), title: r.reason && plainProse(r.reason) }, runName(r.id)), glance(r.glance),
      ...(isTraced ? [traceLink(r)] : []), when(r.opened_at), when(r.active_at))));
}

const longestColoured = 50_000;

export function body(message) {
  if (!message.body) return h("p.dim.note", message.partial ? "The body was not stored." : "No body.");
  const tokens = !message.base64 && message.body.length < longestColoured && jsonTokens(message.body);
  return [
    message.base64 && h("p.dim.note", "The body is not text, and is shown in base64."),
    h("pre.body", { tabindex: 0 }, tokens ? tokens.map(([kind, text]) => (kind ? h(`span.${kind}`, text) : text)) : message.body.replaceAll("\r\n", "\n")),
    message.partial && h("p.note.cut", "The rest of the body cannot be shown."),
  ];
}

export const headers = (message) =>
  message.headers.length > 0 && h("details.headers", h("summary", `Headers (${message.headers.length})`),
    h("dl", message.headers.map(([name, value]) => h("div", h("dt", name), h("dd", value)))));

// The pieces that several pages share.
import { h } from "./dom.js";
import { fromNow, fullTime, jsonTokens, number, sentence } from "./format.js";

export function address(segments, query = {}) {
  const search = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${segments.map(encodeURIComponent).join("/")}${search && `?${search}`}`;
}

export const runLink = (id) => h("a", { href: address(["runs", id]) }, id);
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
  h("li", call.effect ? h("a", { href: address(["effects", call.effect]) }, call.route) : call.route, ": ", prose(call.reason), ".")));

// awaitsOwner is true of a stuck effect that a lookup found, and whose undo has not been sent.
export const awaitsOwner = (e) => e.state === "stuck" && !e.deferred && e.found_by === "lookup" && !e.history.some((event) => event.what === "undo sent");

export const idleReason = (run) =>
  run.idle_with === "send" ? "Its deferred calls are not sent until you commit it." : "Commit it to keep its effects, or abort it to undo them.";

export const lastRefusal = (e, code) => e.repeats?.lines.findLast((line) => line.code === code);

export const tabs = (label, choices, current, link) =>
  h("nav.tabs", { "aria-label": label }, choices.map(([value, text]) => h("a", { href: link(value), "aria-current": value === current && "true" }, text)));

export const table = (kind, columns, rows) =>
  h("div.panel.scroll", h(`table.${kind}`, h("thead", h("tr", columns.map((c) => h("th", { scope: "col" }, c)))), h("tbody", rows)));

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

export const effectTable = (effects) =>
  table("effects", ["State", "Route", "Call", "Run", "Key", "Repeats", "Claimed"], effects.map((e) =>
    row(e.id, stateBadge(e), h("a.item", { href: address(["effects", e.id]) }, e.route), callLine(e), e.run ? runLink(e.run) : h("span.dim", "none"),
      h("code.dim", { title: e.key }, e.key), stopped(e) ? number(stopped(e)) : "", when(e.created_at))));

const glance = (effects = []) =>
  h("span.glance", effects.map((e) => h(`span.${toneOf(e.state)}.${e.state}`, { title: `${e.route} is ${e.state}` }, e.route)));

export const runTable = (runs) =>
  table("runs", ["State", "Run", "First effects", "Opened"], runs.map((r) =>
    row(r.id, badge(r.state), h("a.item", { href: address(["runs", r.id]), title: r.reason && sentence(r.reason) }, r.id), glance(r.glance), when(r.opened_at))));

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

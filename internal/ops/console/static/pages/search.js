// The search. It reads the ledger page by page, shows what it has found so far, and stops when its page is left.
import { get } from "../api.js";
import { refresh } from "../dialog.js";
import { h } from "../dom.js";
import { clock, fullTime, number, plural } from "../format.js";
import { effectTable, empty, heading, runTable } from "../parts.js";

const limit = 50;
const kinds = [
  ["whole", "Whole values", "A value of the effect is exactly this."],
  ["word", "Partial matches: words", "It is a word in a longer value."],
  ["part", "Partial matches: identifiers", "It is only a part of an id, a key, a run, a step, a route or a path."],
];

let scan; // the search of the page that is shown
addEventListener("hashchange", () => {
  scan = undefined;
});

const newScan = (q) => ({ q, found: { whole: [], word: [], part: [] }, leftOut: {}, wanted: limit, effects: 0, unread: 0, began: Date.now() });
const goesOn = (s) => s === scan && !s.ended && !s.stopped && s.found.whole.length < s.wanted;

// A kind that has overflowed is no longer asked for, so partial matches never crowd whole values out.
const loosestKind = (s) => (s.found.word.length > s.wanted ? "whole" : s.found.part.length > s.wanted ? "word" : "part");

async function readPage(s) {
  const match = loosestKind(s);
  const { effects, next, searched } = await get(["effects"], { q: s.q, match, cursor: s.cursor, limit });
  for (const e of effects) s.found[e.match.kind].push(e);
  Object.assign(s, { cursor: next, ended: !next, effects: s.effects + searched.effects, unread: s.unread + searched.unread, reached: searched.reached ?? s.reached });
  s.leftOut.part ||= match !== "part";
  s.leftOut.word ||= match === "whole";
}

// After a failure, the page's next update goes on from the same place.
async function keepReading(s) {
  if (s.reading) return;
  s.reading = true;
  try {
    while (goesOn(s)) {
      await readPage(s);
      s.failure = undefined;
      if (s === scan) refresh();
    }
  } catch (problem) {
    s.failure = problem;
  }
  s.reading = false;
}

function progress(s) {
  const button = (action, text, change) => h("button", { "data-action": action, onclick: () => { change(); refresh(); } }, text);
  const soFar = `${plural(s.effects, "effect")}${s.reached ? `, back to ${fullTime(s.reached)}` : ""}`;
  const [text, action] =
    s.ended ? [`Searched all ${plural(s.effects, "effect")}, as they were at ${clock(s.began).slice(0, 8)}.`, button("again", "Search again", () => { scan = undefined; })]
    : goesOn(s) ? [`${s.failure ? `${s.failure.message} The search goes on when it can.` : "Searching…"} Read so far: ${soFar}.`, button("stop", "Stop", () => { s.stopped = true; })]
    : [`Stopped after ${soFar}. Older effects have not been searched.`, button("further", "Search further", () => {
      s.stopped = false;
      if (s.found.whole.length >= s.wanted) s.wanted += limit;
    })];
  return h("div.progress", { role: "status" }, goesOn(s) && h("progress", { "aria-label": "Searching" }),
    h("p", text, s.unread > 0 && ` Not searched by value, since a body is too large or cannot be decoded: ${number(s.unread)}.`), action);
}

const section = (key, title, note, content) => h("section.group", { "data-key": key }, h("h2", title, note && h("small", note)), content);

export async function searchPage({ query: { q = "" } }) {
  const exact = await get(["search"], { q: q.trim() });
  if (new URLSearchParams(location.hash.split("?")[1]).get("q") !== q) return []; // the page has been left
  if (scan?.q !== q) scan = newScan(q);
  const s = scan;
  keepReading(s);
  const sections = [
    exact.runs.length > 0 && section("runs", exact.runs.length > 1 ? "Runs with this id" : "The run with this id", "", runTable(exact.runs)),
    exact.effects.length > 0 && section("keyed", "Effects with this id or key", "", effectTable(exact.effects)),
    ...kinds.map(([kind, title, note]) => {
      const effects = s.found[kind].filter((e) => !exact.effects.some((found) => found.id === e.id));
      const isCut = kind !== "whole" && (effects.length > s.wanted || s.leftOut[kind]);
      return effects.length > 0 && section(kind, title, isCut ? `${note} Only the newest are listed.` : note, effectTable(kind === "whole" ? effects : effects.slice(0, s.wanted)));
    }),
  ].filter(Boolean);
  return [
    heading(`Search for “${q}”`), progress(s), sections,
    sections.length === 0 && s.ended && empty("–", "Nothing found", "No effect has this as a value, a word or a part of an identifier. Headers and hidden values are not searched, and the effect may have expired."),
  ];
}

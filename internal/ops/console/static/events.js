// What happened to an effect, from the ledger's history and the journal's repeats, as one list.
import { h } from "./dom.js";
import { capital, clock, day, fullTime, ms, number } from "./format.js";
import { prose, toneOf } from "./parts.js";

const refusals = {
  "key-reused": "it had this key, and asked for something else",
  "possible-duplicate": "it was like the first call",
  "credentials-changed": "it had this key, and other credentials",
  "in-flight": "the first call had not ended",
  "outcome-unknown": "the first call may have taken effect",
  "approval-pending": "nobody had decided yet",
  "approval-denied": "the call was denied",
  "result-too-large": "the response is too large to replay",
};

const repeatedAnswer = (line) => `it was the same call, so it ${line.outcome === "deferred" ? "was told again that the call is deferred" : "got the stored response and was not sent"}`;

function repeatEvent(line, effect) {
  const times = line.count > 1 ? ` ×${number(line.count)}` : "";
  const from = line.run && line.run !== effect.run ? ` (in run ${line.run})` : "";
  const why = line.code ? [line.code, line.why ?? refusals[line.code]].filter(Boolean).join(": ") : repeatedAnswer(line);
  return { at: line.at, what: (line.code ? "retry refused" : "retry replayed") + times, reason: why + from, repeat: line, tone: line.code ? "refused" : "replay" };
}

export const inOrder = (events) => events.map((e) => ({ tone: toneOf(e.what), ...e, ms: ms(e.at) })).sort((a, b) => a.ms - b.ms);

export const eventsOf = (effect) =>
  inOrder([...effect.history, ...(effect.repeats?.lines ?? []).map((line) => repeatEvent(line, effect))].map((e) => ({ ...e, effect })));

// story lists events. subject, if given, says whose each is.
export const story = (events, subject) =>
  h("ol.story", events.map((e, i) =>
    h(`li.${e.tone}`,
      h("time", { title: fullTime(e.at) }, day(e.at) !== day(events[i - 1]?.at ?? Date.now()) && `${day(e.at)} `, clock(e.at)),
      h("i.dot"),
      subject && h("span.subject", subject(e)),
      h("span", h("b", capital(e.what)), e.by && [" by ", h("b", e.by)], e.reason && h("span.why", prose(e.reason))))));

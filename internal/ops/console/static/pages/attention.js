// The first page: what waits for a person.
import { get, may } from "../api.js";
import { effectButtons, runButtons } from "../decide.js";
import { h } from "../dom.js";
import { jsonTokens, number, plural, sentence } from "../format.js";
import { address, awaitsOwner, badge, callLine, empty, headers, heading, idleReason, prose, runLink, runName, stateBadge, stopped, when } from "../parts.js";
import { queuesSection } from "../queues.js";
import { destination, fieldList, timeoutNote, upstreamWords } from "../request.js";
import { routeName } from "../routes.js";

// A stuck run is listed only if none of the effects that are listed stands for it.
function otherStuckRuns(a) {
  const covered = new Set([...a.unknown.effects, ...a.stuck.effects].flatMap((e) => e.runs ?? []));
  return a.stuck_runs.filter((run) => !covered.has(run.id));
}

export const waitingCount = (a) => a.unknown.count + a.stuck.count + a.held.count + a.contradicted.count + a.idle_run_count + otherStuckRuns(a).length;

const [longestGist, mostFields] = [240, 12];

function gistOf({ body, base64, fields = [] }) {
  if (fields.some(([name]) => name.startsWith("body"))) return "";
  const tokens = body.length < 50_000 && jsonTokens(body);
  const text = base64 ? "A body that is not text." : tokens ? tokens.map(([, token]) => token.replace(/\n */, " ")).join("") : body;
  return text.length > longestGist ? `${text.slice(0, longestGist)}… (${number(text.length - longestGist)} more characters, which the form shows)` : text;
}

// details has what a card shows of each listed effect's messages, which is fetched once for each version.
let details = new Map();
const nameOf = (e) => `${e.id} ${e.version}`;

const detailOf = ({ upstream, upstream_said, request }) => ({ upstream, upstream_said, gist: gistOf(request), request: { ...request, body: "" } });

async function fetchDetails(effects) {
  const detail = async (e) => details.get(nameOf(e)) ?? get(["effects", e.id]).then(detailOf, () => undefined);
  details = new Map(await Promise.all(effects.map(async (e) => [nameOf(e), await detail(e)])));
}

function reasonOf(e) {
  if (e.contradiction) return sentence(e.contradiction);
  if (awaitsOwner(e)) return sentence(`its undo was not sent: ${e.reason}`);
  if (e.state === "stuck") return sentence(`its ${e.deferred ? "deferred send" : "undo"} failed: ${e.reason}`);
  return sentence(e.reason);
}

function effectCard(listed) {
  const e = { ...listed, ...details.get(nameOf(listed)) };
  return h("article.card", { "data-key": e.id },
    h("div",
      h("p.line", stateBadge(e), h("a.item", { href: address(["effects", e.id]) }, routeName(e.route)), callLine(e),
        h("span.dim", destination(e) && [destination(e), " · "], e.run && ["in ", runLink(e.run), " · "], e.step && `step ${e.step} · `, when(e.created_at),
          stopped(e) > 0 && ` · ${plural(stopped(e), "retry", "retries")} not sent`)),
      h("p.reason", prose(reasonOf(e))), upstreamWords(e), fieldList(e.request?.fields, mostFields), e.gist && h("code.gist", e.gist),
      e.state === "held" && e.request && headers(e.request), timeoutNote(e)),
    h("div.buttons", effectButtons(e)));
}

const runCard = (run) => h("article.card", { "data-key": `run ${run.id}` },
  h("div", h("p.line", badge(run.state), h("a.item", { href: address(["runs", run.id]) }, "Run ", runName(run.id)), h("span.dim", when(run.opened_at))),
    h("p.reason", run.idle_with ? idleReason(run) : prose(sentence(run.reason ?? "it cannot go on")))),
  h("div.buttons", runButtons(run)));

function group(state, tone, title, advice, { count, more, effects }, runs = []) {
  return count + runs.length > 0 && h(`section.group.${tone}`, { "data-key": state },
    h("h2", title, h("span.count", number(count + runs.length), more && "+"), h("small", advice)),
    h("div.panel", effects.map(effectCard), runs.map(runCard),
      count > effects.length && h("a.more", { href: address(["effects"], { state }) }, `See the other ${number(count - effects.length)}${more ? " and more" : ""}`)));
}

function idleGroup({ idle_runs: runs, idle_run_count: count }) {
  return count > 0 && h("section.group.held", { "data-key": "idle" },
    h("h2", "Left open", h("span.count", number(count)), h("small", "These runs have had no call for a while. Commit or abort them.")),
    h("div.panel", runs.map(runCard),
      count > runs.length && h("a.more", { href: address(["runs"], { state: "idle" }) }, `See the other ${number(count - runs.length)}`)));
}

export async function attentionPage({ attention: a }) {
  await fetchDetails([a.unknown, a.stuck, a.held, a.contradicted].flatMap((w) => w.effects));
  const queues = await queuesSection();
  const count = waitingCount(a);
  if (count === 0) {
    return [heading("Needs a person"), h("div.good", empty("✓", "Nothing is waiting for you", "No outcome is unknown, no undo is stuck, no call waits for approval, and no run is idle with something to send or to undo.")), queues];
  }
  return [
    heading("Needs a person", `${plural(count, "thing")} to decide.${may("approver") ? "" : " Your role can only read them."}`),
    group("unknown", "warn", "May or may not have happened", "Check the upstream, then record what you found.", a.unknown),
    group("stuck", "bad", "Stuck", "Fix the cause and retry, or record what you did by hand.", a.stuck, otherStuckRuns(a)),
    group("contradicted", "bad", "Contradicted by a late response", "Make the upstream agree with the record, then confirm that here.", a.contradicted),
    group("held", "held", "Waiting for approval", a.observing ? "In observe mode, these calls are sent when they come again, whatever you decide." : "Nothing has been sent.", a.held),
    idleGroup(a),
    queues,
  ];
}

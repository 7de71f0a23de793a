// The pauses in force, and the forms that pause and resume.
import { get, may, post } from "./api.js";
import { ask, field, toast } from "./dialog.js";
import { h, show } from "./dom.js";
import { capital, fromNow, fullTime } from "./format.js";
import { loadRoutes, routeName } from "./routes.js";

const scopeOf = ({ upstream, route }) => ({ upstream, route });
const nameOf = ({ upstream, route }) => (route ? `route ${routeName(route)}` : upstream ? `upstream ${upstream}` : "everything");
const isEverything = (scope) => !scope.upstream && !scope.route;
const callsOf = (scope) => (scope.route ? `on ${nameOf(scope)}` : scope.upstream ? `to ${nameOf(scope)}` : "on any route");
const outcomes = (...lines) => h("ul.outcomes", lines.map((line) => line && h("li", line)));

const reportingFailure = (openForm) => () => openForm().catch((problem) => toast(problem.message));

async function askToPause(observing) {
  const { routes, upstreams } = await loadRoutes();
  const scopes = [{}, ...upstreams.map((upstream) => ({ upstream })), ...routes.map(({ id }) => ({ route: id }))];
  const whatHappens = (scope) => outcomes(
    `A new call ${callsOf(scope)} is refused with 503, and is not sent. So is a retry that would send an unknown effect again.`,
    scope.route && routes.some(({ id }) => id.startsWith(`${scope.route}.`)) && `So is a call on a route whose id begins with “${scope.route}.”.`,
    "Deferred calls wait, even if their run commits.",
    "Calls that are under way, replays, lookups and undos go on. So do reads, and calls that match no route.",
    "The pause holds on every replica that enforces, and after a restart, until an admin resumes.");
  const explanation = h("div", whatHappens(scopes[0]));
  const choice = h("select", { name: "scope", onchange: (event) => show(explanation, whatHappens(scopes[event.target.value])) },
    scopes.map((scope, i) => h("option", { value: i }, capital(nameOf(scope)))));
  ask({
    title: "Pause new effects", verb: "Pause", danger: true,
    content: [observing && h("p.banner.warn", "A sidecar in observe mode refuses a pause, and sends every call despite one. What follows holds only where the mode is enforce."),
      field("What to pause", choice), explanation],
    act: async (decision, { scope }) => {
      await post(["pause"], { ...decision, ...scopes[scope] });
      return `Paused ${nameOf(scopes[scope])}.`;
    },
  });
}

const listed = (pauses) => pauses.map(nameOf).join(", ");

async function askToResume(scope) {
  const othersIn = ({ pauses }) => pauses.filter((p) => p.upstream !== scope.upstream || p.route !== scope.route);
  const others = othersIn(await get(["pauses"]));
  const exception = others.length > 0 && !isEverything(scope) ? ", unless another pause covers them" : "";
  ask({
    title: `Resume ${nameOf(scope)}`, verb: "Resume",
    content: outcomes(
      `New calls ${callsOf(scope)} are sent again${exception}. A call that was refused is sent only if its agent repeats it.`,
      `The deferred calls of runs that are committing are sent at once${exception}.`,
      others.length > 0 && h("b", `${isEverything(scope) ? "These pauses are lifted too" : "These pauses stay"}: ${listed(others)}.`)),
    act: async (decision) => {
      // A resume of everything lifts every pause, so it must not lift one that the form has not named.
      if (isEverything(scope) && othersIn(await get(["pauses"])).some((p) => !others.some((known) => known.since === p.since))) {
        throw new Error("Another pause was set since this form opened. Nothing was resumed. Open the form again to see it.");
      }
      const { pauses } = await post(["resume"], { ...decision, ...scope });
      return pauses.length > 0 ? `Lifted the pause of ${nameOf(scope)}. Still paused: ${listed(pauses)}.` : "Resumed. Nothing is paused.";
    },
  });
}

export const pauseButton = (observing) => may("admin") && h("button.quiet", { "data-action": "pause", onclick: reportingFailure(() => askToPause(observing)) }, "Pause");

export const pauseBanners = (pauses = []) => pauses.map((pause) =>
  h("div.banner.warn.paused", { "data-key": JSON.stringify(scopeOf(pause)) },
    h("p", h("b", `${capital(nameOf(pause))} is paused.`), " ", h("bdi", pause.by), " paused it ", h("time", { title: fullTime(pause.since) }, fromNow(pause.since)),
      pause.reason ? [": ", h("bdi", pause.reason)] : "."),
    may("admin") && h("button", { "data-action": "resume", onclick: reportingFailure(() => askToResume(scopeOf(pause))) }, "Resume")));

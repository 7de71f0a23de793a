// The lists of runs and effects.
import { get } from "../api.js";
import { h } from "../dom.js";
import { capital } from "../format.js";
import { address, effectTable, empty, heading, pager, runTable, tabs } from "../parts.js";
import { routeName } from "../routes.js";

const limit = 50;

const stateTabs = (section, states, query) =>
  tabs("State", [["", "All"], ...states.map((s) => [s, capital(s)])], query.state ?? "", (state) => address([section], { ...query, state, cursor: "" }));

export async function runsPage({ query }) {
  const { runs, next } = await get(["runs"], { state: query.state, cursor: query.cursor, limit, glance: "true" });
  return [
    heading("Runs", null, stateTabs("runs", ["open", "committing", "committed", "undoing", "undone", "stuck", "expired", "idle"], query)),
    runs.length > 0 ? runTable(runs) : empty("–", query.state ? `No run is ${query.state}` : "No runs yet",
      "A run begins with the first effect whose call has a ", h("code", "Sidecar-Run"), " header."),
    pager(["runs"], query, next),
  ];
}

const notYet = () => empty("…", "No match on this page", "Each page reads a limited number of effects. Choose Older to read on.");

export async function effectsPage({ query }) {
  const { effects, next } = await get(["effects"], { state: query.state, route: query.route, cursor: query.cursor, limit });
  const none = () => empty("–", query.state ? `No effect is ${query.state}` : "No effects yet", "A call that matches a route is shown here until its retention ends.");
  return [
    heading("Effects", query.route && ["Of the route ", h("b", routeName(query.route)), ". ", h("a", { href: address(["effects"], { state: query.state }) }, "Show all routes")],
      stateTabs("effects", ["held", "sending", "running", "done", "rejected", "unknown", "undoing", "undone", "stuck", "contradicted"], query)),
    effects.length > 0 ? effectTable(effects) : next ? notYet() : none(),
    pager(["effects"], query, next),
  ];
}

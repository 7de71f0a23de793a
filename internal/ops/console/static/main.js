// Finds the page for the address, and keeps it up to date.
import { get, Problem, session, signIn, signOut } from "./api.js";
import { h, show } from "./dom.js";
import { help, sections, switchTheme } from "./keys.js";
import { attentionPage, waitingCount } from "./pages/attention.js";
import { duplicatesPage } from "./pages/duplicates.js";
import { effectPage } from "./pages/effect.js";
import { effectsPage, runsPage, searchPage } from "./pages/lists.js";
import { runPage } from "./pages/run.js";
import { signInPage } from "./pages/signin.js";
import { address, empty } from "./parts.js";

const pages = new Map([
  ["", attentionPage], ["runs", runsPage], ["runs/", runPage], ["effects", effectsPage], ["effects/", effectPage], ["duplicates", duplicatesPage], ["search", searchPage],
]);
const [bar, alerts, main] = ["bar", "alerts", "page"].map((id) => document.getElementById(id));
const interval = 2000;

let turn = 0; // only the latest update may draw
let timer, drawn, attention, notice;

function place() {
  const [, section = "", id = "", search] = /^#\/([^/?]*)\/?([^?]*)\??(.*)$/s.exec(location.hash) ?? [];
  const query = Object.fromEntries(new URLSearchParams(search));
  try {
    return { section, query, id: decodeURIComponent(id), page: pages.get(id ? `${section}/` : section) };
  } catch {
    return { section, query };
  }
}

function search(event) {
  event.preventDefault();
  const q = event.target.elements.q.value.trim();
  if (q) location.hash = address(["search"], { q });
}

function drawBar(section, live) {
  const waiting = attention ? waitingCount(attention) : 0;
  document.title = `${waiting ? `(${waiting}) ` : ""}${main.querySelector("h1, h2")?.textContent ?? ""} · Sidecar`;
  show(bar, h("div",
    h("a.brand", { href: "#/" }, h("img", { src: "console/icon.svg", alt: "" }), "Sidecar"),
    h("nav", { "aria-label": "Sections" }, sections.map(([path, name]) =>
      h("a", { href: `#/${path}`, "aria-current": path === section && "page" }, name, !path && waiting > 0 && h("span.count", waiting)))),
    h("form", { role: "search", onsubmit: search },
      h("input", { id: "search", name: "q", placeholder: "Run, key or effect", "aria-label": "Search by run, key or effect", autocomplete: "off", spellcheck: "false" }), h("kbd", "/")),
    h(`span.live.${live ? "good" : "bad"}`, live ? "Live" : "Offline"),
    h("button.quiet", { onclick: switchTheme, title: "Light or dark", "aria-label": "Light or dark" }, h("i.theme")),
    h("button.quiet", { onclick: help, title: "Keys", "aria-label": "Keys" }, "?"),
    h("button.quiet", { onclick: () => signOut().then(update) }, "Sign out")));
}

function draw(key, ...content) {
  show(main, h("div", { "data-key": key }, content));
  if (drawn !== key) {
    scrollTo(0, 0);
    if (!document.querySelector("dialog[open]")) (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
  }
  drawn = key;
}

function drawSignIn() {
  attention = undefined;
  document.title = "Sign in · Sidecar";
  document.querySelector("dialog")?.remove();
  show(bar);
  show(alerts);
  draw("sign-in", signInPage(notice, (token) => enter(token, "That is not the admin token.")));
}

async function update() {
  clearTimeout(timer);
  const mine = ++turn;
  if (!session()) return drawSignIn();
  const began = performance.now();
  const at = place();
  const key = `page${location.hash}`;
  let content, failure;
  try {
    attention = await get(["attention"]);
    if (!at.page) throw new Problem("not-found", "The console has no such page.");
    content = await at.page({ ...at, attention });
  } catch (problem) {
    failure = problem;
  }
  if (mine !== turn) return;
  if (!session()) {
    notice = "The session has ended, so sign in again. A session lasts twelve hours, or until the sidecar restarts.";
    return drawSignIn();
  }
  const lost = failure && !["not-found", "bad-request"].includes(failure.code);
  if (lost) show(alerts, h("p.banner.bad", `${failure.message} What is shown may be out of date.`));
  else show(alerts, attention?.observing && h("p.banner.warn", "This is observe mode: every call is sent, and none is listed as a run or an effect. ",
    h("a", { href: "#/duplicates" }, "See what would have happened.")));
  if (!failure) {
    draw(key, content);
  } else if (!lost || drawn !== key) {
    draw(key, empty("?", failure.code === "not-found" ? "Not found" : "This cannot be shown", failure.message));
  }
  drawBar(at.section, !lost);
  // A page that is dear to make is asked for less often.
  timer = setTimeout(update, Math.min(Math.max(document.hidden ? 15_000 : interval, 5 * (performance.now() - began)), 30_000));
}

async function enter(token, refused) {
  try {
    await signIn(token);
    notice = undefined;
  } catch (problem) {
    notice = problem.code === "unauthorized" ? refused : problem.message;
  }
  update();
}

function arrive() {
  const [, ticket] = /^#ticket=(.*)$/.exec(location.hash) ?? [];
  if (ticket === undefined) return update();
  history.replaceState(null, "", "#/");
  return enter(ticket, "That link has been used, or is more than ten minutes old. Get a new link.");
}

addEventListener("hashchange", arrive);
addEventListener("refresh", update);
addEventListener("storage", update);
document.addEventListener("visibilitychange", () => document.hidden || update());
arrive();

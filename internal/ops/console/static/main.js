// Finds the page for the address, and keeps it up to date.
import { drawAlerts } from "./alerts.js";
import { checkConnection, connection, get, Problem, session, signIn, signOut } from "./api.js";
import { h, show } from "./dom.js";
import { help, sections, switchTheme } from "./keys.js";
import { attentionPage, waitingCount } from "./pages/attention.js";
import { duplicatesPage } from "./pages/duplicates.js";
import { effectPage } from "./pages/effect.js";
import { effectsPage, runsPage } from "./pages/lists.js";
import { runPage } from "./pages/run.js";
import { searchPage } from "./pages/search.js";
import { signInPage } from "./pages/signin.js";
import { address, empty, prose } from "./parts.js";
import { pauseButton } from "./pauses.js";
import { loadRoutes } from "./routes.js";

const pages = new Map([
  ["", attentionPage], ["runs", runsPage], ["runs/", runPage], ["effects", effectsPage], ["effects/", effectPage], ["duplicates", duplicatesPage], ["search", searchPage],
]);
const [bar, alerts, main] = ["bar", "alerts", "page"].map((id) => document.getElementById(id));
const interval = 2000, hiddenInterval = 15_000;

let turn = 0; // only the latest update may draw
let timer, checkTimer, drawn, attention, pauses, notice;
let pageFailure; // why the page could not be brought up to date
let operator; // whose page is drawn
let keptForm; // a form that was open when its operator's session ended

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
  const { name, role } = session();
  const waiting = attention ? waitingCount(attention) : 0;
  document.title = `${waiting ? `(${waiting}) ` : ""}${main.querySelector("h1, h2")?.textContent ?? ""} · Sidecar`;
  show(bar, h("div",
    h("a.brand", { href: "#/" }, h("img", { src: "console/icon.svg", alt: "" }), "Sidecar"),
    h("nav", { "aria-label": "Sections" }, sections.map(([path, name]) =>
      h("a", { href: `#/${path}`, "aria-current": path === section && "page" }, name, !path && waiting > 0 && h("span.count", waiting)))),
    h("form", { role: "search", onsubmit: search },
      h("input", { id: "search", name: "q", placeholder: "Order, address, run or key", "aria-label": "Search by value, run, key or effect", autocomplete: "off", spellcheck: "false" }), h("kbd", "/")),
    h(`span.live.${live ? "good" : "bad"}`, live ? "Live" : "Offline"),
    h("span.operator", { title: `Signed in as ${name}, with the role ${role}` }, h("b", name), ` · ${role}`),
    pauseButton(attention?.observing),
    h("button.quiet", { onclick: switchTheme, title: "Light or dark", "aria-label": "Light or dark" }, h("i.theme")),
    h("button.quiet", { onclick: help, title: "Keys", "aria-label": "Keys" }, "?"),
    h("button.quiet", { onclick: leave }, "Sign out")));
}

// drawStatus needs no answer from the sidecar, so it does not wait for a page that may never come.
function drawStatus() {
  if (!session()) return drawSignIn();
  operator = session().name;
  const failure = connection.failure ?? pageFailure;
  drawAlerts(failure, attention, pauses);
  drawBar(place().section, !failure);
}

async function keepChecking() {
  clearTimeout(checkTimer);
  const wasOffline = connection.failure;
  if (session()) await checkConnection();
  if (wasOffline && !connection.failure) update();
  clearTimeout(checkTimer);
  checkTimer = setTimeout(keepChecking, document.hidden ? hiddenInterval : interval);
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
  const dialog = document.querySelector("dialog[open]");
  if (operator) {
    keptForm = dialog?.querySelector("form") && { dialog, operator };
    notice = `The session has ended, so sign in again. ${keptForm ? "Your form is kept." : "A session lasts twelve hours, or until its token is replaced."}`;
  }
  attention = pauses = pageFailure = operator = undefined;
  document.title = "Sign in · Sidecar";
  dialog?.remove(); // close() would discard a form
  if (dialog && dialog === keptForm?.dialog) {
    dialog.removeAttribute("open");
    document.body.append(dialog);
  }
  show(bar);
  show(alerts);
  draw("sign-in", signInPage(notice, (token) => enter(token, "That is not the admin token or an operator's token.")));
}

// restoreForm gives a form back only to the operator who was filling it in.
function restoreForm() {
  if (keptForm?.operator === session().name) keptForm.dialog.showModal();
  else keptForm?.dialog.remove();
  keptForm = undefined;
}

async function update() {
  clearTimeout(timer);
  const mine = ++turn;
  if (!session()) return drawSignIn();
  restoreForm();
  const began = performance.now();
  const at = place();
  const key = `page${location.hash}`;
  let content, failure;
  try {
    [attention, { pauses }] = await Promise.all([get(["attention"]), get(["pauses"]), loadRoutes()]);
    if (!at.page) throw new Problem("not-found", "The console has no such page.");
    content = await at.page({ ...at, attention });
  } catch (problem) {
    failure = problem;
  }
  if (mine !== turn) return;
  if (!session()) return drawSignIn();
  const lost = failure && !["not-found", "bad-request"].includes(failure.code);
  pageFailure = lost ? failure : undefined;
  if (failure?.code === "unreachable") connection.failure = failure;
  if (!failure) {
    draw(key, content);
  } else if (!lost || drawn !== key) {
    draw(key, empty("?", failure.code === "not-found" ? "Not found" : "This cannot be shown", prose(failure.message)));
  }
  drawStatus();
  // A page that is dear to make is asked for less often.
  timer = setTimeout(update, Math.min(Math.max(document.hidden ? hiddenInterval : interval, 5 * (performance.now() - began)), 30_000));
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

async function leave() {
  operator = notice = undefined;
  await signOut().catch(() => {
    notice = "This browser has forgotten the session, but the sidecar did not confirm its end. It ends within twelve hours.";
  });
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
addEventListener("connection", drawStatus);
new MutationObserver(() => session() && drawStatus()).observe(document.body, { childList: true }); // a form has opened
document.addEventListener("visibilitychange", () => {
  if (document.hidden) return;
  update();
  keepChecking();
});
arrive();
keepChecking();

// The keyboard. No key makes a decision: those take a button and then a form.
import { cancel, open } from "./dialog.js";
import { h } from "./dom.js";

export const sections = [["", "Needs a person"], ["runs", "Runs"], ["effects", "Effects"], ["duplicates", "Duplicates"]];

export function help() {
  const keys = [
    ...sections.map(([, name], i) => [[String(i + 1)], name]), [["/"], "Search"], [["j", "k"], "The next or the previous item"],
    [["Enter"], "Open it"], [["Tab"], "Move to its buttons"], [["n"], "The next page"], [["t"], "Light or dark"], [["Esc"], "Close a form"], [["?"], "This list"],
  ];
  open("Keys", h("dl.keys", keys.map(([names, what]) => h("div", h("dt", names.map((name) => h("kbd", name))), h("dd", what)))), h("div.buttons", cancel("Close")));
}

const root = document.documentElement;
const themeKey = "sidecar-theme";
root.dataset.theme = localStorage.getItem(themeKey) ?? "";

// switchTheme follows the system again once the choice is the system's own.
export function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = next === system ? "" : next;
  localStorage.setItem(themeKey, root.dataset.theme);
}

function move(by) {
  const items = [...document.querySelectorAll("main a.item")];
  const at = items.indexOf(document.activeElement.closest("article, tr, .lane")?.querySelector("a.item"));
  items[Math.min(Math.max(at + by, 0), items.length - 1)]?.focus();
}

const actions = {
  "/": () => document.getElementById("search")?.select(), "?": help, t: switchTheme, j: () => move(1), k: () => move(-1),
  n: () => document.querySelector("main a[rel=next]")?.click(),
  ...Object.fromEntries(sections.map(([path], i) => [i + 1, () => (location.hash = `#/${path}`)])),
};

addEventListener("keydown", (event) => {
  // A dialog that has closed stays in the page until the next frame, and may keep the focus.
  if (event.ctrlKey || event.metaKey || event.altKey || document.querySelector("dialog[open]")) return;
  if (event.target.matches(":is(input, textarea):not(dialog *)")) {
    if (event.key === "Escape") event.target.blur();
  } else if (Object.hasOwn(actions, event.key)) {
    event.preventDefault();
    actions[event.key]();
  }
});

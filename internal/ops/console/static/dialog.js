// Dialogs lie outside the part of the page that is updated, so nothing that is typed in one is lost.
import { rememberName, session } from "./api.js";
import { h, show } from "./dom.js";
import { prose } from "./parts.js";

export const refresh = () => dispatchEvent(new Event("refresh"));

let toastTimer;
export function toast(text) {
  const el = document.getElementById("toast");
  show(el, h("p", prose(text)));
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => show(el), 5000);
}

// A form is about the page that it was opened on.
addEventListener("hashchange", () => document.querySelector("dialog")?.close());

export function open(title, ...content) {
  document.querySelector("dialog")?.remove();
  const dialog = h("dialog", { "aria-labelledby": "dialog-title" }, h("h2", { id: "dialog-title" }, title), content);
  dialog.addEventListener("close", () => dialog.remove());
  // An Enter that is held down opened this, and must not confirm it too.
  dialog.addEventListener("keydown", (event) => event.key === "Enter" && event.repeat && event.preventDefault());
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

export const cancel = (text) => h("button", { type: "button", onclick: (event) => event.target.closest("dialog").close() }, text);
export const field = (label, input, hint) => h("label.field", h("span", label), input, hint && h("small", hint));

// ask opens a form for a decision. act gets its values, and gives the words for what was done.
export function ask({ title, content, verb, danger, act }) {
  const error = h("p.error", { role: "alert" });
  const submit = h(`button.${danger ? "danger" : "primary"}`, { type: "submit" }, verb);
  const onsubmit = async (event) => {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.target));
    submit.disabled = true;
    show(error); // it was about the last try
    try {
      toast(await act({ by: values.by, reason: values.reason }, values));
      rememberName(values.by);
      dialog.close();
    } catch (problem) {
      show(error, prose(problem.message));
      if (!dialog.open) toast(error.textContent);
    }
    submit.disabled = false;
    refresh();
  };
  const dialog = open(title, h("form", { onsubmit }, content,
    h("div.pair",
      field("Reason", h("input", { name: "reason", maxlength: 1024, autocomplete: "off", autofocus: true, placeholder: "For the record" })),
      field("On behalf of", h("input", { name: "by", maxlength: 255, autocomplete: "off", value: session()?.by }))),
    error, h("div.buttons", cancel("Cancel"), submit)));
}

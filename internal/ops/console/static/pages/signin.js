import { field } from "../dialog.js";
import { h } from "../dom.js";

export function signInPage(notice, enter) {
  const onsubmit = (event) => {
    event.preventDefault();
    enter(event.target.elements.token.value.trim());
    event.target.reset();
  };
  return h("form.panel.signin", { onsubmit },
    h("img", { src: "console/icon.svg", alt: "" }), h("h1", "Sign in to the sidecar"),
    h("p.error", { role: "alert" }, notice),
    h("p", "Run this command in the folder of the sidecar's config, and open the link that it prints."), h("pre.body", "sidecar console"),
    field("Or give your token", h("input", { name: "token", type: "password", autocomplete: "off", required: true, autofocus: true }), "The token starts a session, and is not stored in the browser."),
    h("button.primary", { type: "submit" }, "Sign in"));
}

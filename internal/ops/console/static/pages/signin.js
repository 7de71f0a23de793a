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
    h("p", "Run this beside its config, and open the link that it prints."), h("pre.body", "sidecar console"),
    field("Or give the admin token", h("input", { name: "token", type: "password", autocomplete: "off", required: true, autofocus: true }), "It is traded for a session, and is not kept."),
    h("button.primary", { type: "submit" }, "Sign in"));
}

// What a person must know before they trust the page or a form.
import { connection, dismissDoubt } from "./api.js";
import { h, show } from "./dom.js";
import { address } from "./parts.js";
import { pauseBanners } from "./pauses.js";

const offline = (failure) => failure && h("p.banner.bad", h("b", "Offline. "), `${failure.message} What is shown may be out of date.`);

function doubt(segments, inForm) {
  const [section, id, verb] = segments;
  const subject = verb ? [`${verb} ${section.slice(0, -1)} `, inForm ? id : h("a", { href: address([section, id]) }, id)] : segments.join(" ");
  return h("p.banner.warn.doubt", h("b", "In doubt. "), "Your decision to ", subject, " was sent, and has no clear answer. It may have been recorded, or may still be. ",
    inForm ? "Closing this form does not take it back." : ["Look at its history once the sidecar answers. ", h("button", { onclick: () => dismissDoubt(segments) }, "Dismiss")]);
}

function observing(attention) {
  if (!attention?.observing) return false;
  const { count, total } = attention.observing_replicas ?? {};
  const text = count < total
    ? `Observe mode is on at ${count} of ${total} replicas: every call that goes there is sent, even one that is denied, and is not listed as a run or an effect. `
    : "This is observe mode: every call is sent, and none is listed as a run or an effect. ";
  return h("p.banner.warn", text, h("a", { href: "#/duplicates" }, "See what would have happened."));
}

const refusedConfig = (attention) => attention?.config_refused &&
  h("p.banner.bad", h("b", "The config's last edit is not in force. "), "The sidecar has refused it, and its log says why. A token that the edit removes still works.");

// drawAlerts also draws into an open form, which covers the page.
export function drawAlerts(failure, attention, pauses = []) {
  const doubts = (inForm) => [...connection.doubts].map((segments) => doubt(segments, inForm));
  const alerts = document.getElementById("alerts");
  show(alerts, offline(failure), doubts(false), refusedConfig(attention), observing(attention), pauseBanners(pauses));
  alerts.classList.toggle("offline", Boolean(failure));
  const dialog = document.querySelector("dialog:has(form)");
  if (!dialog) return;
  if (!dialog.querySelector(".alerts")) dialog.prepend(h("div.alerts", { role: "alert" }));
  show(dialog.querySelector(".alerts"), offline(failure), doubts(true));
}

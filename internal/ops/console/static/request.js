// What a person must know of a call to decide on it. The cards, the effect's page and the forms all show these.
import { h } from "./dom.js";
import { fromNow, fullTime, plural } from "./format.js";

export const destination = (e) => [e.agent && `from agent ${e.agent}`, e.upstream && `to ${e.upstream}`].filter(Boolean).join(" ");

// fieldList shows a decoded query and form, or the first few of their fields.
export function fieldList(fields = [], limit = Infinity) {
  return fields.length > 0 && h("dl.fields",
    fields.slice(0, limit).map(([name, value]) => h("div", h("dt", name), h("dd", value))),
    fields.length > limit && h("div", h("dt", `and ${plural(fields.length - limit, "more field")}`)));
}

export const upstreamWords = (e) => e.upstream_said && h("p.said", "The upstream said: ", h("code", e.upstream_said));

export function timeoutNote({ approval }) {
  if (approval?.state !== "pending") return null;
  const time = h("time", { title: fullTime(approval.until) }, fromNow(approval.until));
  return approval.on_timeout === "approve"
    ? h("p.timeout.warn", "If nobody decides, it is approved ", time, ", and can then be sent.")
    : h("p.timeout", "If nobody decides, it is denied ", time, ".");
}

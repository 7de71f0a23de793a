// Builds the page. Text only ever becomes a text node, so nothing from a call can be markup.

// Characters that would hide text or turn it round are spelt out.
const unseen = /[^\P{C}\n\t]|[\u2028\u2029]/gu;
export const visible = (text) => String(text).replace(unseen, (c) => `\\u{${c.codePointAt(0).toString(16)}}`);

const handlers = ["onclick", "onsubmit", "onchange"];

// h("a.button.primary", {href}, "text", child). The attributes may be left out, and a child that is false or null is.
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  const el = document.createElement(tag);
  el.classList.add(...classes.filter(Boolean));
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [key, value] of Object.entries(attributes)) {
    if (value == null || value === false) continue;
    if (handlers.includes(key)) el[key] = value;
    else if (key === "style") el.style.cssText = value;
    else el.setAttribute(key, value === true ? "" : key === "title" ? visible(value) : value);
  }
  el.append(...nodes(children));
  return el;
}

const nodes = (children) =>
  children.flat(Infinity).filter((c) => c != null && c !== false && c !== "")
    .map((c) => (c instanceof Node ? c : document.createTextNode(visible(c))));

const keyOf = (node) => node.dataset?.key;

// show makes parent hold these children, and leaves alone what is already so. Focus, selection and
// scrolling thus outlive an update. An element with a data-key never comes to stand for another.
export function show(parent, ...children) {
  const wanted = nodes(children);
  const keys = new Set(wanted.map(keyOf));
  const keyed = new Map();
  for (const old of [...parent.children].filter(keyOf)) {
    if (keys.has(keyOf(old))) keyed.set(keyOf(old), old);
    else old.remove();
  }
  let at = parent.firstChild;
  for (const node of wanted) {
    const fits = at && !keyOf(at) && at.nodeName === node.nodeName;
    const old = keyOf(node) ? keyed.get(keyOf(node)) : fits && at;
    keyed.delete(keyOf(node));
    if (old) update(old, node);
    if (old && old === at) at = at.nextSibling;
    else parent.insertBefore(old || node, at);
  }
  while (at) {
    const next = at.nextSibling;
    at.remove();
    at = next;
  }
}

function update(old, node) {
  if (old.nodeType === Node.TEXT_NODE) {
    if (old.data !== node.data) old.data = node.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...node.getAttributeNames()])) {
    const value = node.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  for (const name of handlers) old[name] = node[name];
  show(old, [...node.childNodes]);
}

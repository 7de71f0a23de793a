// Numbers, times and bodies as a person reads them.

export const number = (n) => n.toLocaleString("en");
export const plural = (n, one, many = `${one}s`) => `${number(n)} ${n === 1 ? one : many}`;
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
export const sentence = (text) => capital(text) + (/[.!?]$/.test(text) ? "" : ".");

// ms keeps the digits past the millisecond, which order the events of a fast run.
export const ms = (time) => Date.parse(time) + Number(`0.${/\.\d{3}(\d+)/.exec(time)?.[1] ?? 0}`);

export function span(length) {
  if (length < 1000) return `${length < 10 ? +length.toFixed(1) : Math.round(length)} ms`;
  if (length < 10_000) return `${+(length / 1000).toFixed(2)} s`;
  if (length < 90_000) return `${Math.round(length / 1000)} s`;
  if (length < 5_400_000) return `${Math.round(length / 60_000)} min`;
  if (length < 172_800_000) return `${Math.round(length / 3_600_000)} h`;
  return `${Math.round(length / 86_400_000)} days`;
}

export function fromNow(time) {
  const ahead = ms(time) - Date.now();
  if (Math.abs(ahead) < 10_000) return "just now";
  return ahead > 0 ? `in ${span(ahead)}` : `${span(-ahead)} ago`;
}

const formatter = (options) => {
  const format = new Intl.DateTimeFormat("en-GB", options);
  return (time) => format.format(new Date(time));
};
export const fullTime = formatter({ dateStyle: "medium", timeStyle: "long" });
export const clock = formatter({ hour: "2-digit", minute: "2-digit", second: "2-digit", fractionalSecondDigits: 3 });
export const minute = formatter({ hour: "2-digit", minute: "2-digit" });
export const day = formatter({ day: "numeric", month: "short" });
export const dayName = (time) => (new Date(time).toDateString() === new Date().toDateString() ? "Today" : day(time));
export const dayAndTime = (time) => `${day(time)}, ${minute(time)}`;

const deepest = 40;

// jsonTokens lays JSON out as [kind, text] pairs, or gives null for any other text. It never parses
// a value, so a long number keeps its digits and a repeated name is seen twice.
export function jsonTokens(text) {
  try {
    JSON.parse(text);
  } catch {
    return null;
  }
  const tokens = text.match(/"(?:[^"\\]|\\.)*"|\{\s*\}|\[\s*\]|[{}[\],:]|[^\s{}[\],:"]+/g);
  let depth = 0;
  const line = (by) => {
    depth += by;
    return `\n${"  ".repeat(Math.min(depth, deepest))}`;
  };
  return tokens.map((token, i) => {
    if (token === "{" || token === "[") return ["", token + line(1)];
    if (token === "}" || token === "]") return ["", line(-1) + token];
    if (token === ",") return ["", token + line(0)];
    if (token === ":") return ["", ": "];
    return [tokens[i + 1] === ":" ? "name" : token[0] === '"' ? "string" : "literal", token];
  });
}

// The admin API. The session is sent as a header and is no cookie, so no other site's request has it.

const stored = "sidecar-session";

export const session = () => JSON.parse(localStorage.getItem(stored));
export const rememberName = (by) => session() && localStorage.setItem(stored, JSON.stringify({ ...session(), by }));

export class Problem extends Error {
  constructor(code, detail, calls = []) {
    super(detail);
    this.code = code;
    this.calls = calls;
  }
}

async function call(method, segments, { query = {}, body, token = session()?.token } = {}) {
  if (segments.some((s) => s === "." || s === "..")) {
    throw new Problem("bad-request", "A browser cannot put this id in a URL. Use the command line for it.");
  }
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  let answer, value;
  try {
    answer = await fetch(`v1/${segments.map(encodeURIComponent).join("/")}?${search}`, {
      method, body: JSON.stringify(body), headers: { Authorization: `Bearer ${token}` }, signal: AbortSignal.timeout(30_000),
    });
    value = await answer.json();
  } catch {
    throw new Problem("unreachable", "The sidecar does not answer.");
  }
  if (answer.status === 401 && token === session()?.token) localStorage.removeItem(stored);
  if (!answer.ok) throw new Problem(value.code, value.detail, value.calls);
  return value;
}

export const get = (segments, query) => call("GET", segments, { query });
export const post = (segments, body, query) => call("POST", segments, { body, query });

// signIn trades a ticket or the admin token for a session, and keeps only that.
export async function signIn(token) {
  if (!/^[ -~]+$/.test(token)) throw new Problem("unauthorized", "");
  localStorage.setItem(stored, JSON.stringify(await call("POST", ["console", "session"], { token })));
}

export async function signOut() {
  await call("DELETE", ["console", "session"]).catch(() => {}); // a sidecar that is down has forgotten it
  localStorage.removeItem(stored);
}

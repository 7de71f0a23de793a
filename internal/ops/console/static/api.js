// The admin API. The session is sent as a header and is no cookie, so no other site's request has it.

const stored = "sidecar-session";

export const session = () => JSON.parse(localStorage.getItem(stored));
const remember = (fields) => session() && localStorage.setItem(stored, JSON.stringify({ ...session(), ...fields }));
export const rememberName = (by) => remember({ by });

const roles = ["viewer", "approver", "admin"];

// may says whether the operator has this role or a higher one. It only chooses what to offer: the sidecar checks again.
export const may = (role) => roles.indexOf(session()?.role) >= roles.indexOf(role);

export class Problem extends Error {
  constructor(code, detail, calls = []) {
    super(detail);
    this.code = code;
    this.calls = calls;
  }
}

// The milliseconds for a call, and for the check that the sidecar answers at all.
const callTimeout = 30_000;
const checkTimeout = 3000;

async function call(method, segments, { query = {}, body, token = session()?.token, timeout = callTimeout } = {}) {
  if (segments.some((s) => s === "." || s === "..")) {
    throw new Problem("bad-request", "A browser cannot put this id in a URL. Use the command line for it.");
  }
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value));
  const unreachable = new Problem("unreachable", "The sidecar does not answer.");
  let answer, value;
  try {
    answer = await fetch(`v1/${segments.map(encodeURIComponent).join("/")}?${search}`, {
      method, body: JSON.stringify(body), headers: { Authorization: `Bearer ${token}` }, signal: AbortSignal.timeout(timeout), cache: "no-store",
    });
    value = await answer.json();
  } catch {
    throw unreachable;
  }
  if (answer.ok) return value;
  if (!value?.code) throw unreachable; // a proxy's error, which says nothing of what the sidecar did
  if (value.code === "unauthorized" && token === session()?.token) localStorage.removeItem(stored);
  throw Object.assign(new Problem(value.code, value.detail, value.calls), { status: answer.status });
}

// The event "connection" says that one of these, or the session, has changed.
export const connection = {
  // failure is why the sidecar counts as offline, if it does.
  failure: undefined,
  // doubts has the path of each decision that was sent, and may or may not have been recorded.
  doubts: new Set(),
};
const unanswered = new Set();
const changed = () => dispatchEvent(new Event("connection"));

export function dismissDoubt(segments) {
  connection.doubts.delete(segments);
  changed();
}

let checks = 0, lastFinished = 0;

// checkConnection makes a cheap call with a short timeout, because a page that is slow to make says nothing of the sidecar.
export async function checkConnection() {
  const mine = ++checks, token = session()?.token;
  let failure;
  try {
    const operator = await call("GET", ["console", "session"], { timeout: checkTimeout });
    if (token === session()?.token && operator.name + operator.role !== session().name + session().role) remember(operator);
  } catch (problem) {
    if (problem.code !== "unauthorized") failure = problem;
  }
  if (mine < lastFinished) return;
  lastFinished = mine;
  connection.failure = failure;
  if (failure) for (const segments of unanswered) connection.doubts.add(segments);
  changed();
}

// A request that has left cannot be taken back: a frozen sidecar reads it when it goes on. So a decision is not sent to
// a sidecar that is offline, and one that gets no clear answer stays in doubt, whatever becomes of its form.
async function decide(segments, options) {
  if (connection.failure) await checkConnection();
  if (connection.failure) throw new Problem("offline", "This decision was not sent, because the sidecar was offline.");
  unanswered.add(segments);
  try {
    const value = await call("POST", segments, options);
    connection.doubts.delete(segments);
    return value;
  } catch (problem) {
    if (problem.code !== "unreachable" && !(problem.status >= 500)) {
      connection.doubts.delete(segments);
      throw problem;
    }
    connection.doubts.add(segments);
    throw new Problem("in-doubt", `${problem.message} The decision may or may not have been recorded.`);
  } finally {
    unanswered.delete(segments);
    changed();
  }
}

export const get = (segments, query) => call("GET", segments, { query });
export const post = (segments, body, query) => (query?.dry_run ? call("POST", segments, { body, query }) : decide([...segments], { body, query }));

// signIn trades a ticket or an operator's token for a session, and keeps only that.
export async function signIn(token) {
  if (!/^[ -~]+$/.test(token)) throw new Problem("unauthorized", "");
  localStorage.setItem(stored, JSON.stringify(await call("POST", ["console", "session"], { token })));
}

// signOut forgets the session at once, and throws if the sidecar may not have ended it.
export async function signOut() {
  const token = session()?.token;
  localStorage.removeItem(stored);
  try {
    await call("DELETE", ["console", "session"], { token, timeout: checkTimeout });
  } catch (problem) {
    if (problem.code !== "unauthorized") throw problem;
  }
}

// Requests to the scheduler. The token lives in this tab alone, and never in a cookie or a URL.

export class Refusal extends Error {
  constructor(status, problem) {
    super(problem.detail ?? `the scheduler answered ${status}`);
    this.status = status;
    this.faults = problem.errors ?? [];
  }
}

export const session = {
  /** The token's user and role, once the scheduler has accepted it. */
  who: null,
  get token() {
    return sessionStorage.getItem("token") ?? "";
  },
  set token(token) {
    sessionStorage.setItem("token", token);
    this.who = null;
  },
  is(...roles) {
    return roles.includes(this.who?.role);
  },
};

/** Milliseconds for which a scheduler may leave a small question unanswered. */
const PATIENCE = 5000;

export const NO_ANSWER = "The scheduler does not answer.";

let clockOffset = 0;

/** The scheduler's time in milliseconds, since this machine's clock may be off. */
export const now = () => performance.now() + clockOffset;

/** `query` is an object, or a list of pairs if names repeat. */
export async function request(method, path, { query = {}, body, headers, signal } = {}) {
  const given = (Array.isArray(query) ? query : Object.entries(query)).filter(([, value]) => value || value === 0);
  const options = { method, body, signal, headers: { Authorization: `Bearer ${session.token}`, ...headers } };
  const response = await fetch(`v1/${path}?${new URLSearchParams(given)}`, options).catch(() => {
    throw new Refusal(503, { detail: NO_ANSWER });
  });
  // The header is cut to the second, so it only corrects a clock that has left that second.
  const second = Date.parse(response.headers.get("Date")) || Date.now();
  clockOffset += Math.min(Math.max(now(), second), second + 1500) - now();
  if (!response.ok) throw new Refusal(response.status, await response.json().catch(() => ({})));
  return response;
}

export const ask = (path, query) => request("GET", path, { query, signal: AbortSignal.timeout(PATIENCE) });

export const get = async (path, query) => (await ask(path, query)).json();

/** For what the scheduler may take long to work out. */
export const getPatiently = async (path, query) => (await request("GET", path, { query })).json();

/** The items of a list from `cursor` on, up to the page that ends with one that `isPast`. */
export async function getAll(path, cursor = null, isPast = () => false) {
  const { items, next } = await get(path, { limit: 10000, cursor });
  return next && !isPast(items.at(-1)) ? items.concat(await getAll(path, next, isPast)) : items;
}

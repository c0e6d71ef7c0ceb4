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

export async function request(method, path, { query = {}, body, type } = {}) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  const headers = { Authorization: `Bearer ${session.token}`, ...(type && { "Content-Type": type }) };
  const response = await fetch(`v1/${path}?${new URLSearchParams(given)}`, { method, headers, body });
  if (!response.ok) throw new Refusal(response.status, await response.json().catch(() => ({})));
  return response;
}

export const get = async (path, query) => (await request("GET", path, { query })).json();

export const getText = async (path) => (await request("GET", path)).text();

/** The items of a list from `cursor` on, up to the page that ends with one that `isPast`. */
export async function getAll(path, cursor = null, isPast = () => false) {
  const { items, next } = await get(path, { limit: 10000, cursor });
  return next && !isPast(items.at(-1)) ? items.concat(await getAll(path, next, isPast)) : items;
}

// The pieces that every page is made of.

import { h } from "./dom.js";
import { count } from "./format.js";

export const badge = (state) => h(`span.badge.${state}`, state.replace("_", " "));

export const chips = (words) => h("span.chips", words.filter(Boolean).map((word) => h("span.chip", word)));

export const empty = (...message) => h("p.empty", message);

export const heading = (title, ...beside) => h("div.heading", h("h1", title), beside);

export const card = (title, beside, ...body) =>
  h("section.card", { "data-key": title }, h("div.card-head", h("h2", title), beside), body);

export const tiles = (pairs) =>
  h("dl.tiles", pairs.map(([name, value]) => h("div", h("dt", name), h("dd", value))));

/** A title that starts with `>` marks a column of numbers. */
export function table(titles, rows, key = () => null) {
  const kind = (column) => (titles[column].startsWith(">") ? ".number" : "");
  const head = titles.map((title, n) => h(`th${kind(n)}`, { scope: "col" }, title.replace(/^>/, "")));
  const row = (cells, at) => h("tr", { "data-key": key(at) }, cells.map((cell, n) => h(`td${kind(n)}`, [cell])));
  return h("div.scroll", h("table", h("thead", h("tr", head)), h("tbody", rows.map(row))));
}

export function progress(tasks) {
  const ended = tasks.total - tasks.pending - tasks.running;
  const range = { role: "progressbar", "aria-label": "Tasks ended", "aria-valuemax": tasks.total, "aria-valuenow": ended };
  const part = (state) =>
    h(`span.${state}`, { style: { width: `${(100 * tasks[state]) / (tasks.total || 1)}%` } });
  const parts = ["succeeded", "skipped", "failed", "cancelled", "running"].map(part);
  const others = ["failed", "cancelled", "skipped"].filter((state) => tasks[state]);
  const notes = others.map((state) => h(`span.count.${state}`, `${count(tasks[state])} ${state}`));
  return h("div.progress", h("div.bar", range, parts), h("span.dim", `${count(tasks.succeeded)} of ${count(tasks.total)} succeeded`), notes);
}

/** Links that act as tabs; `link(value)` gives each one's address. */
export const filters = (values, current, link) =>
  h(
    "nav.filters",
    { "aria-label": "Filter by state" },
    ["", ...values].map((value) =>
      h("a", { href: link(value), "aria-current": value === (current ?? "") && "true" }, value || "all"),
    ),
  );

/** A button that shows a line in the page's editor. */
export const lineLink = (line, label) =>
  h("button.link", { type: "button", onclick: () => document.querySelector("code-editor").goTo(line) }, label);

export const fault = ({ line, path, message }) => [line ? lineLink(line, `line ${line}`) : null, " ", path ? h("code", `${path} `) : null, message];

export const faults = (refusal) => h("ul.faults", (refusal.faults?.length ? refusal.faults : [refusal]).map((it) => h("li", fault(it))));

/** Two lines that come and go apart, so that a failed action is still told of when the scheduler is back. */
const notice = { action: "", link: "" };

export function notify(message, line = "action") {
  notice[line] = message;
  document.getElementById("notice").textContent = `${notice.action}\n${notice.link}`.trim();
}

export const redraw = () => dispatchEvent(new Event("refresh"));

/** The actions that are under way, each by its page and its label. */
const underway = new Set();

/** A button that runs `work` once, then redraws the page or says why it could not. */
export function action(label, work, attributes = {}) {
  const name = attributes["aria-label"] ?? label;
  const key = `${location.hash} ${name}`;
  const onclick = async ({ detail: clicks, currentTarget }) => {
    // The second click of two may land on the button that has taken this one's place.
    if (clicks > 1 || underway.has(key)) return;
    underway.add(key);
    currentTarget.setAttribute("aria-busy", "true");
    await work().catch((error) => notify(`${name}: ${error.message}`));
    underway.delete(key);
    redraw();
  };
  return h("button", { type: "button", onclick, "aria-busy": underway.has(key) && "true", ...attributes }, label);
}

/** What has been typed and not sent. It lasts through any page and an expired token, until the tab closes or signs out. */
export const draft = (name) => ({
  get: () => JSON.parse(sessionStorage.getItem(`draft.${name}`)),
  set: (value) => sessionStorage.setItem(`draft.${name}`, JSON.stringify(value)),
});

/** A draft that stays after it is sent says so. */
export const hasUnsentDraft = () =>
  Object.entries(sessionStorage).some(([key, json]) => key.startsWith("draft.") && JSON.parse(json) && JSON.parse(json).isUnsent !== false);

/**
 * Gives a function that returns the latest outcome of `load` without waiting, and starts it anew for a new `version`.
 * It rests between loads, so that one that is slow takes a small part of the scheduler's time.
 */
export function inBackground(load) {
  const state = { value: null, version: undefined, freeAt: 0 };
  const renew = async (version, ...given) => {
    const began = performance.now();
    state.freeAt = Infinity;
    await load(...given).then((value) => Object.assign(state, { value, version }), (error) => error.status === 503 || notify(error.message));
    state.freeAt = performance.now() + Math.max(500, 4 * (performance.now() - began));
    redraw();
  };
  return (version, ...given) => {
    if (version !== state.version && performance.now() >= state.freeAt) renew(version, ...given);
    return state.value;
  };
}

export async function download(response, name) {
  const href = URL.createObjectURL(await (await response).blob().catch(() => Promise.reject(new Error("The download broke off."))));
  h("a", { href, download: name }).click();
  URL.revokeObjectURL(href);
}

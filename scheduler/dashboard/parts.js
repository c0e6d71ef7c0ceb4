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
  return h("div.progress", h("div.bar", range, parts), h("span.dim", `${count(ended)} / ${count(tasks.total)}`));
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

export const faults = (refusal) =>
  h(
    "ul.faults",
    (refusal.faults?.length ? refusal.faults : [refusal]).map(({ line, path, message }) =>
      h("li", line ? h("b", `line ${line} `) : null, path ? h("code", `${path} `) : null, message),
    ),
  );

export function notify(message) {
  document.getElementById("notice").textContent = message;
}

/** A button that runs `work`, then redraws the page or says why it could not. */
export function action(label, work, attributes = {}) {
  const onclick = () =>
    work().then(
      () => dispatchEvent(new Event("refresh")),
      (error) => notify(error.message),
    );
  return h("button", { type: "button", onclick, ...attributes }, label);
}

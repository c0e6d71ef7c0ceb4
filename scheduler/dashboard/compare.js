// Two jobs' kernel times, point by point.

import { getPatiently } from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { badge, card, heading, table, tiles } from "./parts.js";

const ROWS = 500;
const VERDICTS = ["failed", "slower", "faster", "same"];

export function comparePage(_, old, recent) {
  const link = (id) => h("a", { href: `#/jobs/${id}` }, `job ${id}`);
  let comparison;
  return async () => {
    comparison ??= await getPatiently(`jobs/${old}/compare/${recent}`);
    const { items, unmatched, changed_params: changed } = comparison;
    const groups = VERDICTS.map((verdict) => items.filter((item) => item.verdict === verdict));
    const notes = [unmatched > 0 && `No match for ${format.plural(unmatched, "task")}.`, changed.length > 0 && `The jobs differ in ${changed.join(", ")}.`, items.length > ROWS && `The first ${ROWS}.`];
    return [
      heading(["From ", link(old), " to ", link(recent)]),
      tiles(VERDICTS.map((verdict, n) => [badge(verdict), format.count(groups[n].length)])),
      card("Kernel time", h("span.dim", notes.filter(Boolean).join(" ")), table(["Point", "On", ">Before", ">Now", ">Change", "Verdict"], groups.flat().slice(0, ROWS).map(row))),
    ];
  };
}

const row = (item) => [
  h("code", format.params(item.point) || "the job"),
  `${item.model} · ${item.backend ?? "–"}`,
  format.seconds(item.old_seconds),
  format.seconds(item.new_seconds),
  item.new_seconds === null ? "–" : (item.new_seconds / item.old_seconds - 1).toLocaleString("en", { style: "percent", signDisplay: "always", maximumFractionDigits: 1 }),
  badge(item.verdict),
];

// How the points of a sweep compare, on each device model and backend.

import { chart } from "./charts.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { badge, card, table } from "./parts.js";

const MATRIX_ROWS = 64;

const target = (task) => `${task.model} · ${task.backend}`;
const time = (task) => task.timing.kernel_seconds;
const least = (tasks) => Math.min(...tasks.map(time));
// A time of 0 says that no kernel was timed, so it can't be the best.
const timed = (tasks) => tasks.filter((task) => task.state === "succeeded" && time(task) > 0);

/** `view.axis` keeps the reader's choice of parameter. */
export function tuningCards(tasks, total, view) {
  const ran = tasks.filter((task) => task.model && task.timing);
  const varies = (name) => tasks.some((task) => task.params[name] !== tasks[0].params[name]);
  const axes = Object.keys(tasks[0]?.params ?? {}).filter(varies);
  const note = total > tasks.length && h("span.dim", `The first ${format.plural(tasks.length, "task")}`);
  return [matrix(ran, axes), timeChart(timed(ran), axes, view, note)];
}

/** Shown where points were measured, or ran on several targets each. */
function matrix(tasks, axes) {
  const point = (task) => axes.map((axis) => `${axis}=${task.params[axis]}`).join(" ");
  const points = Map.groupBy(tasks, point);
  if (points.size === tasks.length && !tasks.some((task) => task.timing.kernel_min_seconds)) return null;
  const targets = [...Map.groupBy(tasks, target)].map(([name, own]) => ({ name, best: least(timed(own)) }));
  const fastestFirst = [...points].sort(([, a], [, b]) => least(timed(a)) - least(timed(b)));
  const rows = fastestFirst.slice(0, MATRIX_ROWS).map(([name, own]) => [
    h("code", name || "the job"),
    ...targets.map(({ name, best }) => cell(own.filter((task) => target(task) === name), best)),
  ]);
  const note = h("span.dim", `Kernel time, fastest first${points.size > MATRIX_ROWS ? `; ${MATRIX_ROWS} of ${points.size} points` : ""}`);
  return card("Tuning matrix", note, table(["Point", ...targets.map(({ name }) => name)], rows));
}

function cell(tasks, best) {
  const bad = tasks.find(({ state }) => state !== "succeeded");
  if (bad) return [badge(bad.state), h("span.dim.beside", bad.error?.kind ?? "")];
  if (!timed(tasks).length) return "–";
  const own = least(timed(tasks));
  const bar = h("span.fill", { style: { width: `${(100 * best) / own}%` } });
  return h(`div.speed${own === best ? ".best" : ""}`, bar, h("span", format.seconds(own), own === best && " · best"));
}

function timeChart(tasks, axes, view, note) {
  const numeric = axes.filter((name) => typeof tasks[0]?.params[name] === "number");
  if (!numeric.length) return null;
  const axis = view.axis ?? numeric[0];
  const line = (own) => [...Map.groupBy(own, (task) => task.params[axis])].map(([x, same]) => [x, least(same)]);
  const series = [...Map.groupBy(tasks, target)].map(([name, own]) => ({ name, points: line(own).sort(([a], [b]) => a - b) }));
  const onchange = (event) => {
    view.axis = event.target.value;
    dispatchEvent(new Event("refresh"));
  };
  const choice = h("select", { onchange, "aria-label": "Parameter" }, numeric.map((name) => h("option", name)));
  const label = `The least kernel time at each value of ${axis}`;
  return card("Kernel time against", [choice, note], chart(series, { label, yText: format.seconds, fromZero: true }));
}

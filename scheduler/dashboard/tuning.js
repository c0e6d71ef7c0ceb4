// How the points of a sweep compare, on each device model and backend. The scheduler does the ranking.

import { getPatiently } from "./api.js";
import { chart } from "./charts.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { badge, card, table } from "./parts.js";

const ROWS = 64;

/** Of a job with more tasks than this, only the best are in the matrix. */
const MATRIX_TASKS = 2000;

const FIGURES = {
  kernel_seconds: { title: "Kernel time", text: format.seconds, of: (task) => task.timing?.retimed_seconds ?? (task.timing?.kernel_seconds || null) },
  total_seconds: { title: "Running time", text: format.seconds, of: (task) => task.timing?.total_seconds },
  objective: { title: "Objective", text: (value) => String(Number(value.toPrecision(6))), of: (task) => task.objective },
};

const target = (task) => `${task.model} · ${task.backend}`;

export async function loadTuning({ id, tasks }) {
  const path = `jobs/${id}`;
  // Where each point is a problem of its own, there may be too many winners to name.
  const ranking = (top) => getPatiently(`${path}/best`, { top }).catch((error) => (error.status === 400 ? { items: [], by: [], axes: [] } : Promise.reject(error)));
  const summary = await getPatiently(`${path}/summary`);
  const isSmall = tasks.total - tasks.skipped <= MATRIX_TASKS;
  // Only a job that has few problems can have many tasks of each.
  const firsts = isSmall ? null : await ranking(1);
  const best = isSmall || firsts.items.length <= ROWS ? await ranking(isSmall ? MATRIX_TASKS : ROWS) : firsts;
  const others = isSmall ? (await getPatiently(`${path}/tasks`, { limit: MATRIX_TASKS, skipped: "false" })).items : [];
  return { summary, best, tasks: [...best.items, ...others.filter((task) => task.model && task.error)] };
}

/** `axis` is the reader's choice, and `link(axis)` the address of another. */
export function tuningCards(id, loaded, axis, link) {
  const figure = FIGURES[loaded?.summary.figure];
  if (!figure) return null;
  const { summary, best, tasks } = loaded;
  return [winners(id, best, figure), progressChart(summary, figure), axisChart(summary, figure, axis, link), matrix(tasks, best.axes, figure)];
}

const point = (task, axes) => axes.map((axis) => `${axis}=${task.params[axis]}`).join(" ");

function winners(id, { items, by, axes }, figure) {
  const firsts = items.filter((task) => task.standing.rank === 1);
  const choices = axes.filter((axis) => !by.includes(axis));
  const row = (task) => [
    [target(task), by.length > 0 && h("code.beside", point(task, by))],
    h("a.name", { href: `#/jobs/${id}/tasks/${task.index}` }, h("code", point(task, choices))),
    h("b", figure.text(figure.of(task))),
    h("span.dim", task.standing.ties.length ? `Ties with ${format.plural(task.standing.ties.length, "other")}` : ""),
  ];
  const note = firsts.length > ROWS && h("span.dim", `The first ${ROWS} of ${format.count(firsts.length)}`);
  return firsts.length > 0 && choices.length > 0 && card("Best", note, table(["On", "Point", `>${figure.title}`, ""], firsts.slice(0, ROWS).map(row)));
}

function progressChart({ progress }, figure) {
  const steps = (points) => points.flatMap(({ x, y }, n) => [...(n ? [[x, points[n - 1].y]] : []), [x, y]]);
  const series = progress.map(({ name, points }) => ({ name, points: steps(points) }));
  return series.length > 0 && card("Best so far", h("span.dim", `${figure.title} against the trial`), chart(series, { label: "The best so far", yText: figure.text }));
}

function axisChart({ curves }, figure, chosen, link) {
  const byAxis = Map.groupBy(curves, (curve) => curve.axis);
  const axis = byAxis.has(chosen) ? chosen : curves[0]?.axis;
  if (!axis) return null;
  // Values that aren't numbers stand one apart.
  const values = [...new Set(byAxis.get(axis).flatMap(({ points }) => points.map(({ x }) => x)))];
  const areNumbers = values.every((value) => typeof value === "number");
  const line = (points) => points.map(({ x, y }) => [areNumbers ? x : values.indexOf(x), y]).sort(([a], [b]) => a - b);
  const series = byAxis.get(axis).map(({ name, points }) => ({ name, points: line(points) }));
  const onchange = ({ target }) => (location.hash = link(target.value));
  const choice = h("select", { onchange, "aria-label": "Parameter", "data-key": axis }, [...byAxis.keys()].map((name) => h("option", { selected: name === axis }, name)));
  const label = `The best ${figure.title.toLowerCase()} at each value of ${axis}`;
  const xText = (tick) => String(areNumbers ? tick : (values[tick] ?? ""));
  return card(`${figure.title} against`, choice, chart(series, { label, xText, yText: figure.text, fromZero: figure !== FIGURES.objective }));
}

/** Shown where points were measured, or ran on several targets each. `tasks` has the best of each group first. */
function matrix(tasks, axes, figure) {
  const points = Map.groupBy(tasks, (task) => point(task, axes));
  if (points.size === tasks.length && !tasks.some((task) => task.timing?.runs || task.objective !== undefined)) return null;
  const targets = [...new Set(tasks.map(target))];
  const rank = (own) => Math.min(...own.map((task) => task.standing?.rank ?? Infinity));
  const firsts = new Set(tasks.filter((task) => task.standing?.rank === 1).map((task) => task.index));
  const bestFirst = [...points].sort(([, a], [, b]) => rank(a) - rank(b) || 0);
  const rows = bestFirst.slice(0, ROWS).map(([name, own]) => [
    h("code", name || "the job"),
    ...targets.map((name) => cell(own.filter((task) => target(task) === name), figure, firsts)),
  ]);
  const note = h("span.dim", `${figure.title}, the best first${points.size >= ROWS ? `; the first ${ROWS} points` : ""}`);
  return card("Tuning matrix", note, table(["Point", ...targets], rows));
}

/** `winners` holds the numbers of the first tasks of their groups. */
function cell(tasks, figure, winners) {
  const bad = tasks.find(({ state }) => state !== "succeeded");
  if (bad) return [badge(bad.state), h("span.dim.beside", bad.error?.kind ?? "")];
  if (!tasks.length) return "–";
  const { standing } = tasks[0];
  const isBest = standing.rank === 1;
  const isTied = standing.ties.some((other) => winners.has(other));
  return h(`span.speed${isBest ? ".best" : ""}`, figure.text(figure.of(tasks[0])), isBest ? " · best" : isTied && " · ties");
}

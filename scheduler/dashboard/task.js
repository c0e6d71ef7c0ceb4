// One task: where it ran, its attempts, what it kept, and its log.

import { get, request, session } from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { fileList, outputCards } from "./outputs.js";
import { badge, card, heading, inBackground, table, tiles } from "./parts.js";
import { sourceCard, sourceOf, withLines } from "./source.js";

export function taskPage(_, job, index) {
  const [source, details] = [sourceOf(job), taskDetails(job)];
  return async () => {
    const task = await get(`jobs/${job}/tasks/${index}`);
    return [
      heading([h("a", { href: `#/jobs/${job}` }, `Job ${job}`), h("span.dim", " / "), `Task ${index}`], badge(task.state)),
      tiles(facts(task).filter(([, value]) => value)),
      h("div", task.error && h("pre.error", withLines(`${task.error.kind}: ${task.error.message}`, source())), details(task, source())),
      sourceCard(source()),
    ];
  };
}

function facts(task) {
  const time = (seconds) => seconds > 0 && format.seconds(seconds);
  const figures = Object.entries({ "Largest error": task.max_error, Objective: task.objective, ...task.metrics });
  const { cpu_seconds, ...sizes } = task.usage ?? {};
  const peaks = Object.entries(sizes).filter(([, bytes]) => bytes > 0);
  return [
    ["Params", h("code", format.params(task.params) || "none")],
    ["Device", task.device && h("code", `${task.devices.join(" ") || task.device} · ${task.backend}`)],
    ["Kernel time", time(task.timing?.kernel_seconds)],
    ["Spread", time(task.timing?.spread_seconds)],
    ["Build time", time(task.timing?.build_seconds)],
    ["Total time", time(task.timing?.total_seconds)],
    ["Processor time", time(cpu_seconds)],
    ...figures.map(([name, value]) => [name, Number.isFinite(value) && format.short(value)]),
    ...peaks.map(([name, bytes]) => [`Peak ${name.replace("_", " ")}`, format.bytes(bytes)]),
  ];
}

/** Gives a function that draws a task's cards. Its log is read anew for as long as it runs. */
export function taskDetails(job) {
  const base = (task) => `jobs/${job}/tasks/${task.index}`;
  const outputs = inBackground((task) => outputCards(base(task), task.outputs));
  const log = inBackground(async (task) => (await request("GET", `${base(task)}/log`)).text());
  return (task, source) => {
    if (session.is("viewer")) return attempts(task);
    const version = `${task.state} ${task.finished_at}`;
    const text = log(task.state === "running" ? performance.now() : version, task)?.replace(/[^\n]*\r(?=[^\n])/g, "");
    return [
      outputs(version, task)?.(),
      text ? card("Log", null, h("div.log.latest", { tabindex: 0 }, h("pre", withLines(text, source)))) : null,
      attempts(task),
      task.checkpoint && card("Checkpoint", null, fileList(base(task), Object.entries(task.checkpoint))),
    ];
  };
}

function attempts({ history }) {
  const row = (it) => [String(it.attempt), badge(it.state), h("code", it.device), it.started_at ? format.moment(it.started_at) : "–", format.seconds(it.seconds), it.reason];
  return history && card("Attempts", null, table([">Attempt", "State", "Device", ">Started", ">Time", "Reason"], history.map(row)));
}

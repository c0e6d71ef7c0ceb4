// One job: its progress, why it waits, how its variants compare, and its tasks a page at a time.

import { get, request, session } from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { action, badge, card, empty, filters, heading, progress, table, tiles } from "./parts.js";
import { resultCards } from "./task.js";
import { tuningCards } from "./tuning.js";

const TASK_STATES = ["pending", "running", "succeeded", "failed", "skipped"];

/** Charts are drawn from at most this many tasks, so that a million cost no more. */
const TASKS_CHARTED = 2000;

export function jobPage({ state = "", cursor }, id) {
  const link = (query) => `#/jobs/${id}?${new URLSearchParams(query)}`;
  const view = { axis: null };
  let seen = {};
  return async () => {
    const job = await get(`jobs/${id}`);
    const counts = JSON.stringify(job.tasks);
    if (counts !== seen.counts) seen = { counts, ...(await loadTasks(job, { state, cursor }, seen)) };
    const explanation = job.state === "pending" && (await get(`jobs/${id}/explain`));
    return [
      heading([h("span.dim", `#${id} `), job.name], badge(job.state), buttons(job)),
      overview(job),
      explanation && reasons(explanation),
      seen.results?.(),
      tuningCards(seen.charted, job.tasks.total, view),
      card("Tasks", filters(TASK_STATES, state, (state) => link({ state })), taskTable(id, seen.page.items), pager(seen.page, state, link)),
    ];
  };
}

async function loadTasks(job, query, before) {
  const path = `jobs/${job.id}/tasks`;
  const isSettled = before.charted?.length === TASKS_CHARTED && before.charted.every((task) => task.finished_at);
  const charted = isSettled ? before.charted : (await get(path, { limit: TASKS_CHARTED })).items;
  const results = job.tasks.total === 1 && job.finished_at ? await resultCards(job.id, charted[0]) : null;
  return { page: await get(path, { ...query, limit: 25 }), charted, results };
}

function buttons(job) {
  if (!session.is("admin", "user")) return null;
  const post = (verb) => () => request("POST", `jobs/${job.id}/${verb}`);
  if (!job.finished_at) return action("Cancel", post("cancel"));
  return job.state !== "succeeded" && action("Retry", post("retry"));
}

const overview = (job) => [
  tiles([
    ["Tasks", progress(job.tasks)],
    ["Time", format.seconds(job.elapsed_seconds)],
    job.finished_at ? ["Finished", format.moment(job.finished_at)] : ["Time left", format.seconds(job.seconds_left)],
    ["User and queue", `${job.user} · ${job.queue}`],
  ]),
  h(
    "div",
    job.error && h("pre.error", `${job.error.kind}: ${job.error.message}`),
    job.warnings.map(({ message }) => h("p.warning", message)),
  ),
];

function reasons({ summary, items }) {
  const rows = items.slice(0, 100).map((lane) => [h("code", lane.device), lane.backend ?? "–", badge(lane.verdict), lane.reason]);
  return card("Why it waits", h("span.dim", summary), rows.length > 0 && table(["Device", "Backend", "Verdict", "Reason"], rows));
}

function taskTable(id, tasks) {
  const row = (task) => [
    h("a.name", { href: `#/jobs/${id}/tasks/${task.index}` }, `Task ${task.index}`),
    badge(task.state),
    [h("code", format.params(task.params)), task.error && h("div.dim", `${task.error.kind}: ${task.error.message.split("\n")[0]}`)],
    h("code", task.device ?? "–"),
    task.backend ?? "–",
    format.seconds(task.timing?.kernel_seconds || null),
    format.seconds(task.timing?.total_seconds),
  ];
  const titles = ["Task", "State", "Params", "Device", "Backend", ">Kernel", ">Total"];
  return tasks.length ? table(titles, tasks.map(row), (n) => tasks[n].index) : empty("No tasks here.");
}

function pager({ next }, state, link) {
  const onsubmit = (event) => {
    event.preventDefault();
    // A page starts after its cursor.
    const from = event.target.elements.from.valueAsNumber;
    location.hash = link({ state, cursor: from > 0 ? from - 1 : "" });
  };
  return h(
    "form.pager",
    { onsubmit },
    h("input", { name: "from", type: "number", min: 0, required: true, placeholder: "Go to task", "aria-label": "Go to task" }),
    next && h("a", { href: link({ state, cursor: next }) }, "Next tasks"),
  );
}

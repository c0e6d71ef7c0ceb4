// One job: its progress, why it waits, how its variants compare, its tasks a page at a time, and its source.

import { get, request, session } from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { action, badge, card, download, empty, fault, filters, heading, inBackground, progress, table, tiles } from "./parts.js";
import { sourceCard, sourceOf, withLines } from "./source.js";
import { editAgain } from "./submit.js";
import { taskDetails } from "./task.js";
import { loadTuning, tuningCards } from "./tuning.js";

const TASK_STATES = ["pending", "running", "succeeded", "failed", "cancelled", "skipped"];

export function jobPage(query, id) {
  const { state = "", cursor } = query;
  const link = (change) => `#/jobs/${id}?${new URLSearchParams({ ...query, ...change })}`;
  const tuning = inBackground(loadTuning);
  const [source, details] = [sourceOf(id), taskDetails(id)];
  return async () => {
    const job = await get(`jobs/${id}`);
    const page = await get(`jobs/${id}/tasks`, { state, cursor, skipped: "false", limit: 25 });
    const explanation = job.waiting && (await get(`jobs/${id}/explain`));
    const own = source();
    const results = job.tasks.total === 1 && page.items.length === 1 && details(page.items[0], own);
    return [
      heading([h("span.dim", `#${id} `), job.name], badge(job.state), job.held && badge("held"), h("div.actions", buttons(job, own))),
      overview(job, own),
      h("div", explanation && reasons(explanation), results),
      h("div", job.tasks.total > 1 && tuningCards(id, tuning(`${job.tasks.succeeded} ${job.tasks.failed}`, job), query.axis, (axis) => link({ axis }))),
      card("Tasks", filters(TASK_STATES, state, (state) => link({ state, cursor: "" })), taskTable(id, page.items), pager(page, link)),
      sourceCard(own),
    ];
  };
}

function buttons(job, source) {
  const path = `jobs/${job.id}`;
  const post = (label) => action(label, () => request("POST", `${path}/${label.toLowerCase()}`));
  const remove = async () => {
    if (!confirm(`Delete job ${job.id} and its results?`)) return;
    await request("DELETE", path);
    location.hash = "#/jobs";
  };
  const canRetry = job.tasks.failed + job.tasks.cancelled > 0 || job.state !== "succeeded";
  // These two are always there, so that no other button takes their place under the pointer.
  const own = [
    action("Download all", () => download(request("GET", `${path}/outputs`), `job-${job.id}.tar`), { disabled: job.started_at === null }),
    action("Edit and submit again", async () => editAgain(source), { disabled: !source }),
    job.finished_at ? [canRetry && post("Retry"), action("Delete", remove)] : [post(job.held ? "Release" : "Hold"), post("Cancel")],
  ];
  return [compareForm(job), session.is("admin", "user") && own];
}

function compareForm(job) {
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = `#/jobs/${event.target.elements.old.value}/compare/${job.id}`;
  };
  const label = "Compare with job";
  return h("form", { onsubmit }, h("input", { name: "old", type: "number", min: 1, required: true, placeholder: label, "aria-label": label }));
}

const overview = (job, source) => [
  tiles([
    ["Tasks", progress(job.tasks)],
    ["Time", format.seconds(job.elapsed_seconds)],
    job.finished_at ? ["Finished", format.moment(job.finished_at)] : ["Time left", format.seconds(job.seconds_left)],
    ["User and queue", `${job.user} · ${job.queue}`],
  ]),
  h(
    "div",
    job.error && h("pre.error", withLines(`${job.error.kind}: ${job.error.message}`, source)),
    job.warnings.map((warning) => h("p.warning", source ? fault(warning) : warning.message)),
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
    h("code", task.devices.join(" ") || (task.device ?? "–")),
    task.backend ?? "–",
    format.seconds(task.timing?.kernel_seconds || null),
    format.seconds(task.timing?.total_seconds),
  ];
  const titles = ["Task", "State", "Params", "Device", "Backend", ">Kernel", ">Total"];
  return tasks.length ? table(titles, tasks.map(row), (n) => tasks[n].index) : empty("No tasks here.");
}

function pager({ next }, link) {
  const onsubmit = (event) => {
    event.preventDefault();
    // A page starts after its cursor.
    const from = event.target.elements.from.valueAsNumber;
    location.hash = link({ cursor: from > 0 ? from - 1 : "" });
  };
  return h(
    "form.pager",
    { onsubmit },
    h("input", { name: "from", type: "number", min: 0, required: true, placeholder: "Go to task", "aria-label": "Go to task" }),
    next && h("a", { href: link({ cursor: next }) }, "Next tasks"),
  );
}

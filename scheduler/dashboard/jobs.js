// The list of jobs.

import { get } from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { badge, empty, filters, heading, progress, table } from "./parts.js";

const STATES = ["pending", "running", "succeeded", "failed", "cancelled"];
const COLUMNS = [">Id", "Name", "User", "Queue", "State", "Tasks", ">Time", ">Left", ">Submitted"];

export function jobsPage({ state = "", cursor }) {
  const link = (query) => `#/jobs?${new URLSearchParams(query)}`;
  return async () => {
    const { items, next } = await get("jobs", { state, cursor, limit: 50 });
    const list = items.length ? table(COLUMNS, items.map(row), (n) => items[n].id) : empty("No jobs here.");
    return [
      heading("Jobs", filters(STATES, state, (state) => link({ state }))),
      h("section.card", list, next && h("p.pager", h("a", { href: link({ state, cursor: next }) }, "Older jobs"))),
    ];
  };
}

const row = (job) => [
  h("span.dim", String(job.id)),
  [h("a.name", { href: `#/jobs/${job.id}` }, job.name), job.waiting && h("div.dim", job.waiting)],
  job.user,
  job.queue,
  badge(job.state),
  progress(job.tasks),
  format.seconds(job.elapsed_seconds),
  format.seconds(job.seconds_left),
  format.moment(job.submitted_at),
];

// Submits a job that is typed here or picked from disk, with its files.

import { get, request } from "./api.js";
import { h } from "./dom.js";
import { plural } from "./format.js";
import { action, card, draft, faults, heading, redraw } from "./parts.js";
import { fileName } from "./source.js";

const EXAMPLE = `name = "ripple"

[opencl]
code = """
kernel void ripple(global float *height, int side)
{
    int x = get_global_id(0), y = get_global_id(1);
    float r = hypot(x - side / 2.0f, y - side / 2.0f) / 6;
    height[y * side + x] = cos(r) * exp(-r / 12);
}
"""

[buffers]
height = { dtype = "f32", shape = [256, 256], output = true }

[[steps]]
kernel = "ripple"
global = [256, 256]
args = ["height", { i32 = 256 }]
`;

const FILES_SHOWN = 24;

/** The job's `text` and the `path` of its file, with the `overrides` and the `files` of the job that it was made from. It `isUnsent` once typed in, and `hasPicks` once files are added. */
const typed = draft("job");
const current = () => typed.get() ?? { text: EXAMPLE, path: "job.toml", overrides: [], files: {} };

/** The files that have been picked, by their paths. */
const picked = new Map();

/** Stays the same until something changes, so that sending a job twice makes one job. */
let key = null;

/** Why the scheduler refused the job as it was last sent. */
let refusal = null;

function change(parts) {
  typed.set({ ...current(), ...parts });
  key = null;
}

/** Asks first, if there is something to lose. */
function discardText() {
  if (current().isUnsent && !confirm("Discard the job that you have typed?")) return false;
  change({ isUnsent: false });
  refusal = null;
  return true;
}

export function editAgain(source) {
  if (!discardText()) return;
  picked.clear();
  change({ ...source, hasPicks: false, path: fileName(source).split("/").at(-1), overrides: source.overrides.filter(([name]) => name !== "file") });
  location.hash = "#/submit";
}

/** The picked files that are jobs. Data comes in TOML and JSON too. */
const jobPaths = new Set();

const isJob = async (path, file) => /\.(toml|json)$/i.test(path) && file.size < 1 << 24 && /\b(steps|command)"?\s*[=:\]]/.test(await file.text());

async function open(path) {
  if (discardText()) change({ path, text: (await picked.get(path).text()).replaceAll("\r\n", "\n"), overrides: [], files: {} });
}

async function pick({ target }) {
  const files = [...target.files].map((file) => [file.webkitRelativePath || file.name, file]).filter(([path]) => !path.includes("/."));
  const jobs = [];
  for (const [path, file] of files) if (await isJob(path, file)) jobs.push(path);
  for (const path of jobs.sort((a, b) => a.length - b.length)) jobPaths.add(path);
  // What comes without a job of its own goes beside the present one.
  const folder = jobs.length ? "" : current().path.replace(/[^/]*$/, "");
  for (const [path, file] of files) picked.set(folder + path, file);
  target.value = "";
  change({ hasPicks: true });
  if (jobs.length) await open(jobs.find((path) => path.endsWith("job.toml")) ?? jobs[0]);
  redraw();
}

/** A picked file's name as the job has it, which is from the job's own folder. */
function relative(path) {
  const [from, to] = [current().path.split("/").slice(0, -1), path.split("/")];
  while (from.length && from[0] === to[0]) [from, to].forEach((parts) => parts.shift());
  return [...from.map(() => ".."), ...to].join("/");
}

export function submitPage() {
  const submit = async () => {
    key ??= crypto.getRandomValues(new Uint32Array(4)).join("-");
    try {
      const reply = await request("POST", "jobs", { query: current().overrides, body: form(), headers: { "Idempotency-Key": key } });
      location.hash = `#/jobs/${(await reply.json()).id}`;
      change({ isUnsent: false });
      refusal = null;
    } catch (error) {
      refusal = error;
    }
  };
  return async () => {
    // Nothing here needs the answer, but its absence marks the page as stale.
    await get("whoami");
    const picker = (label, kind) => h("label.picker", label, h("input", { type: "file", multiple: true, onchange: pick, ...kind }));
    const editor = h("code-editor", { value: current().text, label: "The job", onchange: ({ target }) => change({ text: target.value, isUnsent: true }) });
    const foot = h("div.card-foot", h("div", { role: "status" }, refusal && faults(refusal)), action("Submit", submit, { class: "primary" }));
    const beside = [jobChoice(), h("div.actions", picker("Add files"), picker("Add a folder", { webkitdirectory: true }), action("Start anew", reset))];
    return [heading("Submit a job"), card("Job", beside, editor, attachments(), foot)];
  };
}

async function reset() {
  if (typed.get() && !confirm("Discard this job's text and files?")) return;
  picked.clear();
  typed.set(null);
  key = refusal = null;
}

function jobChoice() {
  const { path } = current();
  const jobs = [...picked.keys()].filter((it) => jobPaths.has(it));
  const onchange = ({ target }) => open(target.value).then(() => (target.value = current().path)).then(redraw);
  if (jobs.length < 2) return h("code.dim", path);
  return h("select", { onchange, "aria-label": "The job's file", "data-key": path }, jobs.map((it) => h("option", { selected: it === path }, it)));
}

function attachments() {
  const { path, files, overrides, hasPicks } = current();
  const names = new Set([...Object.keys(files), ...[...picked.keys()].filter((it) => it !== path).map(relative)]);
  const remover = (pair, at) => action(`${pair.join(" ")} ×`, async () => change({ overrides: overrides.toSpliced(at, 1) }), { class: "chip", "aria-label": `Remove ${pair.join(" ")}` });
  const more = names.size > FILES_SHOWN && h("span.dim", `${plural(names.size, "file")} in all`);
  const lost = hasPicks && !picked.size && h("span.dim", "A browser forgets picked files when the page is loaded anew. Add them again.");
  return h("div.attachments.chips", overrides.map(remover), [...names].slice(0, FILES_SHOWN).map((name) => h("span.chip", name)), more, lost);
}

function form() {
  const { text, path, files } = current();
  const body = new FormData();
  const stem = path.replace(/.*\/|\.[^.]*$/g, "");
  body.append("job", new Blob([text]), `${stem}.${text.trim().startsWith("{") ? "json" : "toml"}`);
  body.append("blobs", JSON.stringify(files));
  for (const [name, file] of picked) if (name !== path) body.append(relative(name), file);
  return body;
}

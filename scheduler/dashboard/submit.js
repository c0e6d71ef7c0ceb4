// Submits a job that is typed here or picked from disk, with its files.

import { request } from "./api.js";
import { h } from "./dom.js";
import { card, faults, heading } from "./parts.js";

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

const isJob = (file) => /\.(toml|json)$/i.test(file.name);

export function submitPage() {
  let refusal = null;
  const onsubmit = async (event) => {
    event.preventDefault();
    try {
      const reply = await request("POST", "jobs", { body: form(event.target.elements) });
      location.hash = `#/jobs/${(await reply.json()).id}`;
    } catch (error) {
      refusal = error;
      dispatchEvent(new Event("refresh"));
    }
  };
  const onchange = async ({ target }) => {
    const job = [...target.files].find(isJob);
    if (job) target.form.elements.job.value = await job.text();
  };
  return async () => {
    const files = h("label", "The job's file and those that it names ", h("input", { type: "file", name: "files", multiple: true, onchange }));
    const editor = h("textarea", { name: "job", rows: 24, spellcheck: "false", "aria-label": "The job" }, EXAMPLE);
    const foot = h("div.card-foot", h("div", { role: "status" }, refusal && faults(refusal)), h("button.primary", "Submit"));
    return [heading("Submit a job"), h("form", { onsubmit }, card("Job", files, editor, foot))];
  };
}

function form({ job, files }) {
  const body = new FormData();
  body.append("job", new Blob([job.value]), job.value.trim().startsWith("{") ? "job.json" : "job.toml");
  for (const file of files.files) body.append(file.name, file);
  return body;
}

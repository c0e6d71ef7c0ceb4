// One task: where it ran, what it kept, and its log.

import { get, getText, request, session } from "./api.js";
import { picture, plot } from "./charts.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { action, badge, card, empty, heading, tiles } from "./parts.js";

const PREVIEW_BYTES = 32 << 20;
const PREVIEW_SIDE = 8192;
const OUTPUTS_SHOWN = 20;

const ARRAYS = {
  i8: Int8Array, i16: Int16Array, i32: Int32Array, i64: BigInt64Array,
  u8: Uint8Array, u16: Uint16Array, u32: Uint32Array, u64: BigUint64Array, bool: Uint8Array,
  f16: globalThis.Float16Array, f32: Float32Array, f64: Float64Array, c64: Float32Array, c128: Float64Array,
};

export function taskPage(_, job, index) {
  let seen = {};
  return async () => {
    const task = await get(`jobs/${job}/tasks/${index}`);
    if (!task.finished_at || task.finished_at !== seen.at) seen = { at: task.finished_at, cards: await resultCards(job, task) };
    return [
      heading([h("a", { href: `#/jobs/${job}` }, `Job ${job}`), h("span.dim", " / "), `Task ${index}`], badge(task.state)),
      tiles([
        ["Params", h("code", format.params(task.params) || "none")],
        ["Device", h("code", task.device ? `${task.device} · ${task.backend}` : "–")],
        ["Kernel time", format.seconds(task.timing?.kernel_seconds)],
        ["Build time", format.seconds(task.timing?.build_seconds)],
      ]),
      task.error && h("pre.error", `${task.error.kind}: ${task.error.message}`),
      seen.cards(),
    ];
  };
}

/** Loads a task's outputs and log once, and returns a function that draws them. */
export async function resultCards(job, task) {
  if (session.is("viewer")) return () => null;
  const base = `jobs/${job}/tasks/${task.index}`;
  const outputs = Object.entries(task.outputs).slice(0, OUTPUTS_SHOWN);
  const cards = await Promise.all(outputs.map(([name, info]) => outputCard(`${base}/outputs/${encodeURIComponent(name)}`, name, info)));
  const log = await getText(`${base}/log`);
  return () => [cards.map((draw) => draw()), log ? card("Log", null, h("pre.log", { tabindex: 0 }, log)) : null];
}

async function outputCard(path, name, info) {
  const fetchBlob = async () => (await request("GET", path)).blob();
  const canShow = ARRAYS[info.dtype] && info.bytes > 0 && info.bytes <= PREVIEW_BYTES;
  const view = canShow ? await preview(await fetchBlob(), name, info) : empty("Download it to see it.");
  const download = async () => {
    const href = URL.createObjectURL(await fetchBlob());
    h("a", { href, download: info.dtype ? `${name}.npy` : name }).click();
    URL.revokeObjectURL(href);
  };
  const about = `${info.dtype ? `${info.dtype}[${info.shape.join(", ")}] · ` : ""}${format.bytes(info.bytes)}`;
  return () => card(`Output ${name}`, [h("span.dim", about), action("Download", download)], view.cloneNode(true));
}

async function preview(npy, name, { dtype, shape, bytes }) {
  const stored = new ARRAYS[dtype](await npy.slice(npy.size - bytes).arrayBuffer());
  const isComplex = dtype.startsWith("c");
  if (stored.length <= 16 && !isComplex) return h("pre.log", stored.join("  "));
  const values = isComplex
    ? Float64Array.from({ length: stored.length / 2 }, (_, n) => Math.hypot(stored[2 * n], stored[2 * n + 1]))
    : Float64Array.from(stored, Number);
  const sides = shape.filter((side) => side > 1);
  const label = isComplex ? `The magnitude of ${name}` : name;
  const isColour = dtype === "u8" && sides.length === 3 && [3, 4].includes(sides[2]);
  const isPicture = (sides.length === 2 || isColour) && Math.max(...sides) <= PREVIEW_SIDE;
  return isPicture ? picture({ shape: sides, values }, label) : plot(values, label);
}

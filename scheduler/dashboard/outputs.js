// A task's outputs, as pictures, plots and files to download.

import { request } from "./api.js";
import { picture, plot } from "./charts.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { action, card, download, empty, table } from "./parts.js";

const PREVIEW_BYTES = 32 << 20;
const PREVIEW_SIDE = 8192;
const PREVIEWS = 20;

// A file holds the narrow floats as f32.
const ARRAYS = {
  i8: Int8Array, i16: Int16Array, i32: Int32Array, i64: BigInt64Array,
  u8: Uint8Array, u16: Uint16Array, u32: Uint32Array, u64: BigUint64Array, bool: Uint8Array,
  f8e4m3: Float32Array, f8e5m2: Float32Array, bf16: Float32Array,
  f16: globalThis.Float16Array, f32: Float32Array, f64: Float64Array, c64: Float32Array, c128: Float64Array,
};

const fetchOutput = (base, name) => request("GET", `${base}/outputs/${encodeURIComponent(name)}`);

const about = (info) => h("span.dim", `${info.dtype ? `${info.dtype}[${info.shape.join(", ")}] · ` : ""}${format.bytes(info.bytes)}`);

const downloadButton = (base, name, info) =>
  action("Download", () => download(fetchOutput(base, name), info.dtype ? `${name}.npy` : name), { "aria-label": `Download ${name}` });

export const fileList = (base, files) =>
  table(["File", "Size", ">"], files.map(([name, info]) => [h("code", name), about(info), downloadButton(base, name, info)]));

/** Loads the previews once, and gives a function that draws them, and lists all other outputs. */
export async function outputCards(base, outputs) {
  const canShow = ([, info]) => ARRAYS[info.dtype] && info.bytes > 0 && info.bytes <= PREVIEW_BYTES;
  const shown = Object.entries(outputs).filter(canShow).slice(0, PREVIEWS);
  const rest = Object.entries(outputs).filter(([name]) => !shown.some(([other]) => other === name));
  const views = await Promise.all(shown.map(async ([name, info]) => preview(await (await fetchOutput(base, name)).arrayBuffer(), name, info)));
  return () => [
    shown.map(([name, info], n) => card(`Output ${name}`, [about(info), downloadButton(base, name, info)], views[n].cloneNode(true))),
    rest.length > 0 && card(shown.length ? "More outputs" : "Outputs", null, fileList(base, rest)),
  ];
}

function preview(npy, name, { dtype, shape }) {
  const header = new DataView(npy);
  const start = header.getUint8(6) === 1 ? 10 + header.getUint16(8, true) : 12 + header.getUint32(8, true);
  if (new TextDecoder().decode(npy.slice(10, start)).includes("[(")) return empty("These are records. Download them to see them.");
  const stored = new ARRAYS[dtype](npy.slice(start));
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

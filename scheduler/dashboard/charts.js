// Lines on axes, and arrays as pictures.

import { h } from "./dom.js";
import { plural } from "./format.js";

const [WIDTH, HEIGHT] = [1100, 260];
const PLOT = { left: 110, right: WIDTH - 30, top: 14, bottom: HEIGHT - 28 };

/** The shorter of two exact spellings, for a number with many digits. */
const brief = (value) => (String(value).length > Math.max(9, value.toExponential().length) ? value.toExponential() : String(value));

/** `series` is a list of `{name, points: [[x, y]…]}`. A line breaks where a value is not finite. */
export function chart(series, { label, xText = brief, yText = brief, fromZero = false, note }) {
  const points = series.flatMap((line) => line.points);
  if (!points.some(([, y]) => Number.isFinite(y))) return h("p.empty", "There is nothing finite to plot.");
  const x = scale(points.map(([x]) => x), PLOT.left, PLOT.right);
  const y = scale([...points.map(([, y]) => y), ...(fromZero ? [0] : [])], PLOT.bottom, PLOT.top);
  const grid = y.ticks.map((tick) => [
    h("line", { x1: PLOT.left, x2: PLOT.right, y1: y.at(tick), y2: y.at(tick) }),
    h("text.y", { x: PLOT.left - 10, y: y.at(tick) + 4, "text-anchor": "end" }, yText(tick)),
  ]);
  const marks = x.ticks.map((tick) => h("text", { x: x.at(tick), y: HEIGHT - 6, "text-anchor": "middle" }, xText(tick)));
  const lines = series.map((line, n) => {
    const runs = finiteRuns(line.points).map((run) => run.map(([a, b]) => [x.at(a), y.at(b)]));
    const dotted = runs.filter((run) => run.length === 1 || line.points.length <= 60).flat();
    const path = runs.length > 0 && h("path", { d: runs.map((run) => `M${run.join("L")}`).join("") });
    return h(`g.series-${n % 6}`, path, dotted.map(([cx, cy]) => h("circle", { cx, cy, r: 3.5 })));
  });
  const legend = series.map(({ name }, n) => name && h(`span.series-${n % 6}`, name));
  const svg = h("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": label }, grid, marks, lines);
  return h("figure.chart", svg, h("figcaption", legend, note));
}

function finiteRuns(points) {
  const runs = [[]];
  for (const point of points) {
    if (Number.isFinite(point[1])) runs.at(-1).push(point);
    else runs.push([]);
  }
  return runs.filter((run) => run.length);
}

/** Maps values onto pixels, with ticks at round numbers. */
function scale(values, from, to) {
  let [low, high] = range(values);
  const margin = Math.abs(low) / 2 || 1;
  if (high - low <= Math.abs(high) * 1e-13) [low, high] = [Math.max(low - margin, -Number.MAX_VALUE), Math.min(high + margin, Number.MAX_VALUE)];
  // The whole distance may be past the largest number.
  const half = high / 2 - low / 2;
  const power = 10 ** Math.floor(Math.log10(half / 2.5));
  const step = power * [1, 2, 5, 10].find((factor) => half / (power * factor) <= 3);
  const first = Math.ceil(low / step);
  const length = Math.floor(high / step) - first + 1;
  const ticks = Array.from({ length }, (_, n) => Number(((first + n) * step).toPrecision(15)));
  return { ticks, at: (value) => from + ((value / 2 - low / 2) / half) * (to - from) };
}

function range(values) {
  let [low, high] = [Infinity, -Infinity];
  for (const value of values) {
    if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  return [low, high];
}

/** A long array is cut into stretches that keep their extremes, so that no spike is lost. */
export function plot(values, label) {
  const stretch = Math.ceil(values.length / WIDTH);
  const points = [];
  for (let start = 0; start < values.length; start += stretch) {
    const own = values.subarray(start, start + stretch);
    for (const y of new Set([...range(own), ...(own.every(Number.isFinite) ? [] : [NaN])])) points.push([start, y]);
  }
  return chart([{ points }], { label, note: notFinite(values) });
}

function notFinite(values) {
  const number = values.reduce((sum, value) => sum + !Number.isFinite(value), 0);
  return number > 0 && `NaN or infinite: ${plural(number, "value")}`;
}

const RAMP = [[20, 16, 64], [59, 82, 170], [32, 160, 150], [140, 210, 90], [253, 236, 90]];

/** Bytes with three or four channels are colours; anything else goes through a colour ramp. */
export function picture({ shape: [height, width, channels = 1], values }, label) {
  const canvas = new OffscreenCanvas(width, height);
  const image = new ImageData(width, height);
  const [low, high] = range(values);
  for (let pixel = 0; pixel < width * height; pixel++) {
    const own = values.subarray(pixel * channels, (pixel + 1) * channels);
    image.data[pixel * 4 + 3] = 255;
    image.data.set(channels > 1 ? own : colour((own[0] - low) / (high - low || 1)), pixel * 4);
  }
  canvas.getContext("2d").putImageData(image, 0, 0);
  const exact = (value) => Number(value.toPrecision(7));
  const caption = channels === 1 && [`From ${exact(low)} (dark) to ${exact(high)} (bright)`, notFinite(values)].filter(Boolean).join(". ");
  return canvas.convertToBlob().then(dataUrl).then((src) => h("figure.picture", h("img", { src, alt: label }), h("figcaption", caption)));
}

function colour(share) {
  if (!Number.isFinite(share)) return [255, 0, 128];
  const position = share * (RAMP.length - 1);
  const below = Math.min(Math.floor(position), RAMP.length - 2);
  return RAMP[below].map((value, n) => value + (RAMP[below + 1][n] - value) * (position - below));
}

const dataUrl = (blob) =>
  new Promise((resolve) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.readAsDataURL(blob);
  });

// A job's own text, and the messages that point into it.

import { get, session } from "./api.js";
import { h } from "./dom.js";
import { card, inBackground, lineLink } from "./parts.js";

/** Gives a function that returns the source once it is here. A viewer gets none, and nor does a job of release 0.1.0. */
export function sourceOf(id) {
  const load = () => get(`jobs/${id}/source`).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
  const latest = inBackground(load);
  return () => (session.is("viewer") ? null : latest("once"));
}

export const fileName = (source) => Object.fromEntries(source.overrides).file ?? "job.toml";

export function sourceCard(source) {
  if (!source) return null;
  const overrides = h("code.dim", source.overrides.map((pair) => pair.join(" ")).join(" · "));
  return card("Source", overrides, h("code-editor", { value: source.text, label: "The job's source", readonly: true }));
}

/** Makes a link of each place in the job's own file, such as `job.toml:9`. */
export function withLines(text, source) {
  if (!source) return text;
  const name = fileName(source).split("/").at(-1);
  const [start, ...rest] = text.split(`${name}:`);
  const place = (part) => {
    const [digits] = part.match(/^\d*/);
    return [digits ? lineLink(Number(digits), `${name}:${digits}`) : `${name}:`, part.slice(digits.length)];
  };
  return [start, rest.map(place)];
}

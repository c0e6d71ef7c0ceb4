// Every device: what it is, what it does now, and what it ran.

import { getAll, now, request, session } from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { action, badge, card, chips, empty, heading, redraw, table, tiles } from "./parts.js";

const NODES_SHOWN = 50;
const SPANS_KEPT = 200;
const COLUMNS = ["Device", "PCI bus ID", ">Memory", "Backends and flags", "State", "Load"];
const TIMELINE_MINUTES = [2, 10, 60];

/** In minutes. */
const age = (time) => (now() - new Date(time)) / 60_000;

export function fleetPage() {
  let search = "";
  const oninput = (event) => {
    search = event.target.value;
    redraw();
  };
  return async () => {
    const [nodes, devices] = await Promise.all([getAll("nodes"), getAll("devices")]);
    const byNode = Map.groupBy(devices, (device) => device.node);
    const matching = nodes.filter((node) => node.name.includes(search));
    const shown = matching.slice(0, NODES_SHOWN);
    const spans = await spansOf(shown.flatMap((node) => byNode.get(node.name) ?? []));
    const byDevice = Map.groupBy(spans, (span) => span.device);
    const minutes = TIMELINE_MINUTES.find((minutes) => spans.every((span) => age(span.started_at) < minutes)) ?? 60;
    return [
      heading("Fleet", h("input", { type: "search", placeholder: "Find a node", "aria-label": "Find a node", oninput })),
      summary(nodes, devices),
      shown.map((node) => nodeCard(node, byNode.get(node.name) ?? [], byDevice, minutes)),
      matching.length > NODES_SHOWN && empty(`${matching.length - NODES_SHOWN} more: find a node by its name.`),
      !nodes.length && empty("No node has joined. Start ", h("code", "kernq agent"), " on one."),
    ];
  };
}

/** The timeline is in the order of the devices' ids, so only a stretch of it is needed. */
async function spansOf(devices) {
  const ids = devices.map(({ id }) => id).sort();
  return ids.length ? getAll("timeline", `${ids[0]}@1970-01-01T00:00:00Z`, (span) => span.device > ids.at(-1)) : [];
}

function summary(nodes, devices) {
  const working = devices.filter(({ state }) => state === "idle" || state === "busy");
  const gflops = working.reduce((sum, device) => sum + (device.gflops ?? 0), 0);
  return tiles([
    ["Nodes online", `${nodes.filter(({ state }) => state !== "offline").length} of ${nodes.length}`],
    ["Devices busy", `${working.filter(({ state }) => state === "busy").length} of ${working.length}`],
    ["Out of use", String(devices.length - working.length)],
    ["Estimated peak", `${format.short(gflops / 1000)} TFLOP/s`],
  ]);
}

function nodeCard(node, devices, spans, minutes) {
  const labels = Object.entries(node.labels).map(([key, value]) => `${key}=${value}`);
  const beside = [
    badge(node.state),
    node.drained && node.state !== "drained" && badge("drained"),
    chips([`${node.os} ${node.arch}`, node.sandboxed ? "sandboxed" : "not sandboxed", ...labels]),
    drainButton(node, null),
  ];
  const rows = devices.map((device) => deviceRow(node, device, spans.get(device.id) ?? [], minutes));
  const problems = node.problems.map(({ source, message }) => h("p.warning", `${source}: ${message}`));
  return card(node.name, beside, h("div.devices", table([...COLUMNS, `Last ${minutes} minutes`, ""], rows, (n) => devices[n].id)), problems);
}

function deviceRow(node, device, spans, minutes) {
  const flags = ["host_cpu", "integrated", "display", "watchdog", "foreign_load"].filter((flag) => device[flag]);
  return [
    [h("b", device.name), device.reason && h("div.dim", device.reason)],
    h("code", device.pci ?? "–"),
    format.bytes(device.memory),
    chips([...device.backends, ...flags.map((flag) => flag.replace("_", " "))]),
    [badge(device.state), device.drained && device.state !== "drained" && badge("drained"), runningJob(device, spans)],
    load(device.usage, spans),
    timeline(spans, minutes),
    drainButton(node, device),
  ];
}

/** Only the jobs that the reader may open have their ids in the timeline. */
function runningJob({ running, held }, spans) {
  const isOpen = running && spans.some((span) => span.job === running.job);
  const part = held > 0 && held < 1 && h("div.dim", `${Math.round(100 * held)}% held`);
  return [isOpen && h("a.beside", { href: `#/jobs/${running.job}` }, `#${running.job}`), part];
}

/** The driver's own readings, or else the share of the last minute in which kernq kept it busy. */
function load(usage, spans) {
  // A device keeps only so many spans, which may reach back less far.
  const minutes = spans.length < SPANS_KEPT ? 1 : Math.min(1, age(spans[0].started_at));
  const overlap = (span) => span.share * Math.max(0, Math.min(minutes, age(span.started_at)) - age(span.finished_at));
  const busy = usage?.utilization_percent ?? Math.min(100, (100 * spans.reduce((sum, span) => sum + overlap(span), 0)) / minutes);
  const readings = [
    usage?.memory_used && format.bytes(usage.memory_used),
    usage?.temperature_celsius && `${usage.temperature_celsius} °C`,
    usage?.power_watts && `${Math.round(usage.power_watts)} W`,
  ];
  return [`${Math.round(busy)}%`, h("div.dim", readings.filter(Boolean).join(" · "))];
}

function timeline(spans, minutes) {
  const percent = (time) => Math.min(100, Math.max(0, 100 - (100 * age(time)) / minutes));
  const block = ({ span, top }) => {
    const [left, right] = [percent(span.started_at), percent(span.finished_at)];
    const share = span.share < 1 ? `, on ${Math.round(100 * span.share)}% of the device` : "";
    const title = `${span.job ? `job ${span.job}` : "another user's job"}: ${format.plural(span.tasks, "task")} ended through ${span.backend}${share}`;
    const style = { left: `min(${left}%, 100% - 3px)`, width: `${right - left}%`, top: `${100 * top}%`, height: `${100 * span.share}%` };
    if (!span.job) return h("span.skipped", { title, style });
    return h(`a.${span.failed ? "failed" : `series-${span.job % 6}`}`, { href: `#/jobs/${span.job}`, title, style, tabindex: -1 });
  };
  return h("div.timeline", stacked(spans.filter((span) => percent(span.finished_at) > 0)).map(block));
}

/** Gives each span the highest place that those beside it leave free. */
function stacked(spans) {
  const placed = [];
  for (const span of spans.toSorted((a, b) => age(b.started_at) - age(a.started_at))) {
    const beside = placed.filter((other) => new Date(other.span.finished_at) > new Date(span.started_at)).sort((a, b) => a.top - b.top);
    const top = beside.reduce((top, other) => (other.top < top + span.share - 1e-6 ? Math.max(top, other.top + other.span.share) : top), 0);
    placed.push({ span, top: Math.min(top, 1 - span.share) });
  }
  return placed;
}

function drainButton(node, device) {
  if (!session.is("admin")) return null;
  const label = (device ?? node).drained ? "Resume" : "Drain";
  const send = () => request("POST", `nodes/${encodeURIComponent(node.name)}/${label.toLowerCase()}`, { query: { device: device?.id } });
  return action(label, send, { "aria-label": `${label} ${device?.id ?? node.name}` });
}

// Who has held the devices and the cores, and for how long.

import { get } from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";
import { card, empty, heading, table } from "./parts.js";

export function usagePage({ by = "user", since = "7d" }) {
  const tabs = (name, current, values) =>
    h("nav.filters", { "aria-label": name }, values.map((value) => h("a", { href: `#/usage?${new URLSearchParams({ by, since, [name]: value })}`, "aria-current": value === current && "true" }, value)));
  return async () => {
    const { items } = await get("usage", { by, since });
    const row = (item) => [item[by], format.seconds(item.device_seconds), format.seconds(item.cpu_seconds), format.count(item.tasks)];
    const list = items.length ? table(["Name", ">Device time", ">Core time", ">Tasks"], items.map(row)) : empty("Nothing has run in that time.");
    return [heading("Usage", tabs("since", since, ["1d", "7d", "30d", "365d"])), card(`By ${by}`, tabs("by", by, ["user", "queue", "model"]), list)];
  };
}

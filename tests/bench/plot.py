"""Draws the benchmarks' figures beside their peers: plot.py PICTURE FIGURES.json..."""

import json
import sys
from pathlib import Path

from matplotlib.figure import Figure

# The row of each panel, and its title. A panel whose row was not measured is left out.
PANELS = {
    "sweep": "saxpy sweep on a CPU, tasks/s",
    "gpu-sweep": "saxpy sweep through CUDA, tasks/s",
    "gpu-narrow": "tasks of one block and 1.5 ms, tasks/s",
    "gpu-loop": "a loop of tiny launches, launches/s",
    "gpu-tuning": "200 variants, s (less is better)",
    "latency": "one small job on a CPU, ms (less is better)",
    "gpu-busy": "share of the time that the GPU is busy, %",
}


def bars(figures, row):
    named = {key.removeprefix(f"{row}: "): v for key, v in figures.items() if key.startswith(row)}
    return {name: value for name, value in named.items() if name != "kernq over Ray"}


def draw(axes, title, values):
    colours = ["#4353d9" if name.startswith("kernq") else "#a9afc0" for name in values]
    drawn = axes.barh(list(values), list(values.values()), color=colours, height=0.6)
    axes.bar_label(drawn, fmt=lambda v: f"{v:,.0f}" if v >= 100 else f"{v:.3g}", padding=4)
    axes.set_title(title, loc="left", fontweight="bold", fontsize=11)
    axes.set(xticks=[], xmargin=0.15)
    axes.tick_params(length=0)
    axes.invert_yaxis()
    axes.spines[:].set_visible(False)


def main(picture, *files):
    figures = {key: v for file in files for key, v in json.loads(Path(file).read_text()).items()}
    panels = {title: values for row, title in PANELS.items() if (values := bars(figures, row))}
    if not panels:
        return
    heights = [len(values) for values in panels.values()]
    figure = Figure(figsize=(8, 0.3 * sum(heights) + 0.5 * len(panels)), layout="constrained")
    column = figure.subplots(len(panels), squeeze=False, height_ratios=heights)[:, 0]
    for axes, panel in zip(column, panels.items(), strict=True):
        draw(axes, *panel)
    figure.savefig(picture)
    print(f"drew {picture}")


if __name__ == "__main__":
    main(*sys.argv[1:])

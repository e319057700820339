"""Draws every case's ratio to the fastest peer, by group."""

from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure

from .cases import GROUPS
from .scores import Score, by_group, means

AHEAD, BEHIND, INK, TARGET = "#2b7bba", "#d1495b", "#222222", "#e08e0b"


def draw(results: list[Score], path: Path) -> None:
    groups, mean = by_group(results), means(results)
    figure = Figure(figsize=(8, 3.8), layout="constrained")
    axes, rows = figure.subplots(), range(len(groups))
    for row, members in enumerate(groups.values()):
        axes.scatter(
            [score.ratio() for score in members],
            row + np.linspace(-0.22, 0.22, len(members)),
            c=[BEHIND if score.behind else AHEAD for score in members],
            s=22,
            alpha=0.75,
            linewidths=0,
            label=None if row else "a case",
        )
    bar: dict[str, Any] = {"marker": "|", "s": 800, "linewidths": 2}
    axes.scatter([GROUPS[group][1] for group in groups], rows, c=TARGET, label="target", **bar)
    axes.scatter(list(mean.values()), rows, c=INK, label="geometric mean", **bar)
    axes.axvline(1, color=INK, linewidth=0.8, linestyle="--")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:.3g}x")
    axes.set_xlabel("Speed over the fastest of NumPy, PyTorch, JAX and Paddle")
    axes.set_yticks(rows, [f"{group}  {mean[group]:.1f}x" for group in groups])
    axes.set_ylim(len(groups) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x", alpha=0.25)
    axes.spines[["top", "right", "left"]].set_visible(False)
    legend = figure.legend(loc="outside upper right", ncols=3, frameon=False, markerscale=0.4)
    legend.legend_handles[0].set(sizes=[22], facecolor=AHEAD)
    # A fixed salt and no date make the file depend on the results alone.
    with mpl.rc_context({"svg.hashsalt": "opforge", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None, "Creator": None})

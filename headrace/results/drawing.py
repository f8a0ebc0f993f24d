"""Learning curves as a picture. It needs no screen."""

import textwrap
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from headrace.errors import ConfigError
from headrace.results.curves import Group
from headrace.results.intervals import half_width

AXIS_NAMES = {"steps": "env steps", "updates": "updates", "time": "seconds"}
FEW_POINTS = 30
STYLE: Any = {
    "text.parse_math": False,  # labels hold the user's text
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": "medium",
    "axes.grid": True,
    "grid.alpha": 0.3,
}


@contextmanager
def picture(path: Path, width: float, height: float) -> Iterator[Figure]:
    with rc_context(STYLE):
        figure = Figure(figsize=(width, height), dpi=150, layout="constrained")
        yield figure
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            figure.savefig(path)
        except (OSError, ValueError) as error:
            raise ConfigError(f"--out: cannot write {path}: {error}") from None


def draw(panels: dict[str, list[Group]], x: str, path: Path, log: bool = False) -> None:
    """One panel for each column. The first has every group."""
    first = next(iter(panels.values()))
    numbers = {group.label: number for number, group in enumerate(first)}
    with picture(path, 8, 2.5 + 2 * len(panels) + 0.25 * len(first)) as figure:
        column, lines = figure.subplots(len(panels), sharex=True, squeeze=False)[:, 0], []
        for axes, (y, groups) in zip(column, panels.items(), strict=True):
            lines.append([_draw_group(axes, group, y, numbers.get(group.label, len(numbers))) for group in groups])
            axes.set_ylabel(y.replace("_", " "))
            if (scale := "symlog" if log and axes is column[0] else "log" if y == "multiplier" else None) is not None:
                values = np.concatenate([group.values.ravel() for group in groups])
                axes.set_yscale(scale)
                if values.min() < values.max() and (scale == "symlog" or values.min() > 0):
                    axes.set_ylim(values.min(), values.max())  # an interval may reach across 0
                axes.yaxis.set_major_formatter("{x:g}")  # the usual one needs math text
                axes.yaxis.set_minor_formatter("{x:g}" if 0 < values.max() < 10 * values.min() else "")
        if any(len(group.values) > 1 for group in first):
            column[0].set_title("Mean over seeds, with its 95% interval")
        column[-1].set_xlabel(AXIS_NAMES[x])
        labels = [f"{group.label} ({len(group.values)} seed{'s' * (len(group.values) > 1)})" for group in first]
        figure.legend(lines[0], [textwrap.fill(text, 100) for text in labels], loc="outside lower left", frameon=False)


def _draw_group(axes: Axes, group: Group, y: str, number: int) -> Line2D:
    mean, colour = group.values.mean(axis=0), f"C{number % 10}"
    style = ("-", "--", ":")[number // 10 % 3]  # the colours repeat after ten
    (line,) = axes.plot(group.x, mean, color=colour, linestyle=style, marker="." if len(mean) <= FEW_POINTS else "")
    if len(group.values) > 1:
        spread = half_width(group.values)
        axes.fill_between(group.x, mean - spread, mean + spread, color=colour, alpha=0.2, linewidth=0)
    if group.cost_limit is not None and y in ("eval_cost", "episode_cost"):
        axes.axhline(group.cost_limit, color="black", linestyle="--", linewidth=0.8)
        axes.text(
            1, group.cost_limit, f" limit {group.cost_limit:g}", transform=axes.get_yaxis_transform(), va="center"
        )
    return line

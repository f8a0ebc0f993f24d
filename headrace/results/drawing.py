"""Learning curves as a picture. It needs no screen."""

import textwrap
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

from headrace.errors import ConfigError
from headrace.results.curves import Group
from headrace.results.intervals import half_width

AXIS_NAMES = {"steps": "env steps", "updates": "updates", "time": "seconds"}
FEW_POINTS = 30


@rc_context({"text.parse_math": False})  # labels hold the user's text
def draw(groups: list[Group], x: str, y: str, path: Path) -> None:
    figure = Figure(figsize=(8, 4.5 + 0.25 * len(groups)), dpi=150, layout="constrained")
    axes, lines, labels = figure.subplots(), [], []
    for number, group in enumerate(groups):
        mean, seeds = group.values.mean(axis=0), len(group.values)
        style = ("-", "--", ":")[number // 10 % 3]  # the colours repeat after ten
        (line,) = axes.plot(group.x, mean, linestyle=style, marker="." if len(mean) <= FEW_POINTS else "")
        if seeds > 1:
            spread = half_width(group.values)
            axes.fill_between(group.x, mean - spread, mean + spread, color=line.get_color(), alpha=0.2)
        lines.append(line)
        labels.append(textwrap.fill(f"{group.label} ({seeds} seed{'s' * (seeds > 1)})", 100))
    axes.set(xlabel=AXIS_NAMES[x], ylabel=y.replace("_", " "))
    axes.set_title("Mean over seeds, with its 95% interval", loc="left", fontsize="medium")
    axes.grid(alpha=0.3)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(lines, labels, loc="outside lower left", frameon=False)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(path)
    except (OSError, ValueError) as error:
        raise ConfigError(f"--out: cannot write {path}: {error}") from None

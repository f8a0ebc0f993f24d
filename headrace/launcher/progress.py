"""The progress bar."""

import math
import sys
import time
from typing import Self

from headrace.config.schema import Config
from headrace.runs.summary import returns_among
from headrace.store.records import Control

PLAIN_LINE_SECONDS = 10.0
"""Where output is a file or a notebook, a line this often takes the bar's place."""
SHOWN = {"return": "episode_return", "eval": "eval_return", "cost": "eval_cost"}


class ProgressBar:
    def __init__(self, config: Config, shown: bool) -> None:
        from rich.console import Console  # not above, or each service would hold it
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

        self._console = Console(stderr=True, force_jupyter=False)  # its notebook bar needs ipywidgets
        self._plain = shown and not sys.stderr.isatty()
        self._bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=16),
            MofNCompleteColumn(),
            TimeRemainingColumn(elapsed_when_finished=True),
            TextColumn("{task.fields[details]}", markup=False),
            console=self._console,
            auto_refresh=False,
            redirect_stdout=False,
            disable=self._plain or not shown,
        )
        self._task = self._bar.add_task(f"{config.algo.name} {config.env_name}", total=config.steps, details="starting")
        self._printed_at, self._of_steps = -math.inf, f"/{config.steps}" if config.steps else ""

    def __enter__(self) -> Self:
        self._bar.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._bar.disable:
            self._bar.stop()

    def print(self, line: str) -> None:
        self._console.print(line, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def show(self, control: Control) -> None:
        shown = {name: control.latest[column] for name, column in SHOWN.items() if column in control.latest}
        if by_env := {
            key: value for key, value in returns_among(control.latest).items() if not key.startswith("agent-")
        }:
            shown = by_env
        details = "  ".join(f"{name} {value:{'.3g' if name == 'cost' else '.1f'}}" for name, value in shown.items())
        self._bar.update(self._task, completed=min(control.trained_steps, control.steps), details=details, refresh=True)
        if self._plain and time.monotonic() - self._printed_at > PLAIN_LINE_SECONDS:
            self._printed_at = time.monotonic()
            self.print(f"step {control.trained_steps}{self._of_steps}  {details}".rstrip())

"""progress.csv and TensorBoard events. Both are written through at once, so a kill loses no row of either."""

import csv
import time
from collections.abc import Callable, Container, Iterable
from contextlib import suppress
from typing import Any

from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.summary.writer.record_writer import RecordWriter
from torch import Tensor
from torch.utils.tensorboard.summary import histogram, scalar

from headrace.runs.disk import replacing
from headrace.runs.folder import Row, RunFolder
from headrace.runs.progress import read_progress

COLUMNS = (
    "env_steps", "updates", "wall_seconds", "episodes", "episode_return", "episode_length", "eval_return", "eval_length"
)  # fmt: skip


class Journal:
    """Rows are written in order, each once. One that is being evaluated waits for its score, and holds up the rest."""

    def __init__(self, folder: RunFolder, reports: tuple[str, ...], incarnation: int) -> None:
        with folder.progress_path.open("ab+") as file:  # a full disk or a power cut may have left half a line
            file.seek(0)
            file.truncate(file.read().rfind(b"\n") + 1)
        self._path = folder.progress_path
        columns, rows = read_progress(folder)
        self.last_row = max(rows, key=lambda row: int(row["env_steps"]), default={})
        self._written_steps = int(self.last_row.get("env_steps", 0))
        self._folder, self._columns = folder, columns
        self._file = self._path.open("a", newline="", encoding="utf-8")
        self._make_room((*COLUMNS, *reports))
        folder.tensorboard_path.mkdir(exist_ok=True)
        events = folder.tensorboard_path / f"events.out.tfevents.{time.time():.0f}.{incarnation:06}"
        self._events = RecordWriter(events.open("ab", buffering=0))
        self._add_event(file_version="brain.Event:2")
        self.waiting: dict[int, Row] = {}
        self.on_write: Callable[[int, Row], None] = lambda env_steps, row: None

    def add(self, env_steps: int, values: Row) -> None:
        if env_steps > self._written_steps:  # after a crash, the updates since the last save are made again
            self.waiting.setdefault(env_steps, {}).update(values)

    def add_histograms(self, env_steps: int, samples: dict[str, Tensor]) -> None:
        for name, values in samples.items() if env_steps > self._written_steps else ():
            with suppress(ValueError):  # they are not finite, or too close together for their size to make bins
                self._add_event(step=env_steps, summary=histogram(name, values, bins=64))

    def write(self, held: Container[int] = ()) -> None:
        """Writes the rows before the first of the `held` steps."""
        for env_steps in sorted(self.waiting):
            if env_steps in held:
                break
            row = self.waiting.pop(env_steps)
            self._make_room(row)
            cells = {"env_steps": env_steps} | {name: f"{value:.10g}" for name, value in row.items()}
            csv.DictWriter(self._file, self._columns).writerow(cells)
            self._file.flush()
            self._written_steps = env_steps
            for name, value in row.items():
                self._add_event(step=env_steps, summary=scalar(name, value))
            self.on_write(env_steps, row)

    def close(self) -> None:
        self._events.close()
        self._file.close()

    def _make_room(self, names: Iterable[str]) -> None:
        """Columns may come late: an env shows its first cost, or a resumed run has more in `eval.info`."""
        if new := [name for name in names if name not in self._columns]:
            self._columns += new
            with replacing(self._path) as partial, partial.open("w", newline="", encoding="utf-8") as file:
                writer = csv.DictWriter(file, self._columns)
                writer.writeheader()
                writer.writerows(read_progress(self._folder)[1])
            self._file.close()
            self._file = self._path.open("a", newline="", encoding="utf-8")

    def _add_event(self, **fields: Any) -> None:
        self._events.write(Event(wall_time=time.time(), **fields).SerializeToString())

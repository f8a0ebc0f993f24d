"""progress.csv and TensorBoard events."""

import csv
from collections.abc import Container

from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from headrace.runs.folder import RunFolder

Row = dict[str, float]

COLUMNS = (
    "env_steps", "updates", "wall_seconds", "episodes", "episode_return", "episode_length", "eval_return", "eval_length"
)  # fmt: skip


class Journal:
    """Rows are written in order, each once. One that is being evaluated waits for its score, and holds up the rest."""

    def __init__(self, folder: RunFolder, reports: tuple[str, ...]) -> None:
        self._file = folder.progress_path.open("a+", newline="", encoding="utf-8")
        self._file.seek(0)
        reader = csv.DictReader(self._file)
        self._written_steps = max((int(row["env_steps"]) for row in reader), default=0)
        self._csv = csv.DictWriter(self._file, reader.fieldnames or (*COLUMNS, *reports), extrasaction="ignore")
        if not reader.fieldnames:
            self._csv.writeheader()
        self._events = SummaryWriter(str(folder.tensorboard_path), flush_secs=10)
        self._waiting: dict[int, Row] = {}

    def add(self, env_steps: int, values: Row) -> None:
        if env_steps > self._written_steps:  # after a crash, the updates since the last save are made again
            self._waiting.setdefault(env_steps, {}).update(values)

    def add_histograms(self, env_steps: int, samples: dict[str, Tensor]) -> None:
        for name, values in samples.items():
            if (finite := values[values.isfinite()]).numel():
                self._events.add_histogram(name, finite, env_steps, bins=64)

    def write(self, held: Container[int] = ()) -> None:
        """Writes the rows before the first of the `held` steps."""
        for env_steps in list(self._waiting):
            if env_steps in held:
                break
            row = self._waiting.pop(env_steps)
            self._csv.writerow({"env_steps": env_steps} | {name: f"{value:.10g}" for name, value in row.items()})
            self._file.flush()
            self._written_steps = env_steps
            for name, value in row.items():
                self._events.add_scalar(name, value, env_steps)

    def close(self) -> None:
        self._file.close()
        self._events.close()

"""Which checkpoints a run keeps: the latest and the one before, the best, and a snapshot every so many steps."""

import logging
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from headrace.errors import ConfigError
from headrace.runs.checkpoints import Checkpoint, Damaged
from headrace.runs.disk import replacing
from headrace.runs.folder import RunFolder

log = logging.getLogger(__name__)


class Found(NamedTuple):
    name: str
    checkpoint: Checkpoint


class Shelf:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._damaged: dict[Path, Damaged] = {}

    def save(self, name: str, checkpoint: Checkpoint) -> None:
        path = self._folder.checkpoint_path(name)
        with replacing(path, keep_as=self._folder.checkpoint_path("previous") if name == "latest" else None) as partial:
            partial.write_bytes(checkpoint.to_bytes())

    def save_snapshot(self, step: int, checkpoint: Checkpoint) -> None:
        self.save(f"step-{step}", checkpoint)

    def read(self, name: str) -> Found | None:
        """None if it is absent or damaged."""
        path = self._folder.checkpoint_path(name)
        try:
            return Found(name, Checkpoint.read(path))
        except FileNotFoundError:
            return None
        except Damaged as error:
            self._damaged[path] = error
            return None

    def newest(self) -> Found | None:
        """Of those that are whole. A run whose checkpoints are all damaged must not pass for a new one."""
        found = self.read("latest") or self.read("previous")
        if not found:
            others = filter(None, (self.read("best"), next(self._snapshots(), None)))
            found = max(others, key=lambda other: other.checkpoint.counters.updates, default=None)
        if not found and self._damaged:
            raise ConfigError(
                f"{next(iter(self._damaged.values()))}, and no other checkpoint is whole; "
                "restore one, or delete them all to learn again from the stored steps"
            )
        return found

    def find(self, wanted: str | int) -> Found:
        """By name or by step, with a message if it has to take another."""
        if wanted not in ("best", "latest"):
            return self._at_step(str(wanted).removeprefix("step-"))
        found = (self.read("best") if wanted == "best" else None) or self.newest()
        if not found:
            raise ConfigError(f"{self._folder.path} has no checkpoint yet")
        if wanted == "best" and found.name != "best" and not self._damaged and self._folder.config().evaluates:
            log.warning("no checkpoint has been evaluated yet, so this is the latest")
        self._report(found)
        return found

    def resume(self) -> Checkpoint | None:
        """Sets damaged files aside, so that the next save does not keep one in a whole one's place."""
        self.read("best")
        if found := self.newest():
            self._report(found)
            found.checkpoint.counters.eval_return = found.checkpoint.counters.eval_cost = None
        for path in self._damaged:
            path.replace(path.with_suffix(".damaged"))
        self._damaged.clear()
        return found.checkpoint if found else None

    def _at_step(self, step: str) -> Found:
        name = f"step-{int(step)}" if step.isdecimal() else step
        if (step.isdecimal() or step == "previous") and (found := self.read(name)):
            return found
        for error in self._damaged.values():
            raise error
        named = {found.name: found for found in map(self.read, ("best", "latest")) if found}
        for found in named.values():
            if str(found.checkpoint.counters.trained_steps) == step:
                return found
        kept = [f"{name} (step {found.checkpoint.counters.trained_steps})" for name, found in named.items()]
        kept += map(str, self._snapshot_steps())
        raise ConfigError(
            f"checkpoint: {self._folder.path} has none called {step}; it has {', '.join(kept) or 'none yet'}"
        )

    def _snapshot_steps(self) -> list[int]:
        pattern = self._folder.checkpoint_path("step-*")
        steps = [path.stem.removeprefix("step-") for path in pattern.parent.glob(pattern.name)]
        return sorted(int(step) for step in steps if step.isdecimal())

    def _snapshots(self) -> Iterator[Found]:
        """Newest first."""
        return filter(None, (self.read(f"step-{step}") for step in reversed(self._snapshot_steps())))

    def _report(self, instead: Found) -> None:
        for error in self._damaged.values():
            log.warning("%s; using %s (step %d)", error, instead.name, instead.checkpoint.counters.trained_steps)

"""Where things are in a run's folder, and who may use it."""

import logging
import secrets
import shutil
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import IO, Self

from pydantic import BaseModel, Field

from headrace.config.files import read_yaml, to_yaml
from headrace.config.identity import changes, check_resumable
from headrace.config.schema import OPEN_ENDED_SCHEDULE, POPULATION, Config
from headrace.config.validation import validate
from headrace.errors import ConfigError, InUse
from headrace.runs.disk import lock, write_atomically
from headrace.runs.summary import Summary
from headrace.spaces import Spaces

log = logging.getLogger(__name__)

FORMAT = 1
AGENT = 0
"""In the names of what a run stores. Each agent of a population has a run of its own, and so is 0 there too."""


Row = dict[str, float]
"""Of progress.csv."""


class Manifest(BaseModel, ser_json_inf_nan="constants"):
    """What a run's config does not say."""

    format: int = FORMAT
    id: str = Field(default_factory=lambda: secrets.token_hex(8))
    incarnation: int = 0
    """Raised each time an updater starts."""
    spaces: Spaces
    schedule_steps: int
    wall_seconds: float = 0.0
    shards_at_creation: int = 1
    shards: int = 1
    """How many the run's steps were last spread over."""
    scored_after: int = 0
    """The last step of progress.csv whose score is from other settings of `eval`."""
    unwritten_rows: dict[int, Row] = {}
    """By step: those that waited for a score at the last save."""


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path = path.expanduser().resolve()
        self.config_path = path / "config.yaml"
        self.manifest_path = path / "run.json"
        self.summary_path = path / "summary.json"
        self.progress_path = path / "progress.csv"
        self.tensorboard_path = path / "tensorboard"
        self._checkpoints = path / "checkpoints"
        self._replay = path / "replay"
        self._live = path / ".live"
        self.store_path = self._live / "store.sqlite"
        self.token_path = self._live / "token"
        self._files = (
            self.config_path,
            self.summary_path,
            self.progress_path,
            self.manifest_path,
            self.group_path("objective"),
        )
        self._folders = self.tensorboard_path, self._checkpoints, self._replay, path / POPULATION

    @classmethod
    def existing(cls, path: str | Path) -> Self:
        folder = cls(Path(path))
        if not folder.exists():
            inside = sorted(file.parent for file in folder.path.glob(f"*/{folder.manifest_path.name}"))
            why = f"it holds runs, such as {inside[0].name}" if inside else f"it has no {folder.manifest_path.name}"
            raise ConfigError(f"{path} is not a run's folder: {why}")
        return folder

    def exists(self) -> bool:
        return self.manifest_path.is_file()

    def of_agent(self, agent: int) -> "RunFolder":
        agents = self.config().agents()
        if agent not in range(len(agents)):
            listed = ", ".join(f"{number} on {each.env_name}" for number, each in enumerate(agents))
            raise ConfigError(f"agent: {self.path} has no agent {agent!r}, but only {listed}")
        return RunFolder.existing(agents[agent].out)

    def is_blank(self) -> bool:
        """As a run leaves it that was undone."""
        return self.path.is_dir() and set(self.path.iterdir()) <= {self._live}

    def results(self) -> list[Path]:
        """Every file but replay's."""
        return [
            self.summary_path,
            self.config_path,
            self.manifest_path,
            *sorted(self._checkpoints.glob("*.safetensors")),
            *sorted(self.path.glob(self.group_path("*").name)),
            self.progress_path,
            *sorted(self.tensorboard_path.glob("events.*")),
        ]

    def checkpoint_path(self, name: str) -> Path:
        return self._checkpoints / f"{name}.safetensors"

    def group_path(self, name: str) -> Path:
        return self.path / f"{name}.safetensors"

    def shard_path(self, shard: int) -> Path:
        return self._replay / f"agent-{AGENT}" / f"shard-{shard}"

    def shards(self) -> list[int]:
        """Those that have a folder here."""
        numbers = [path.name.removeprefix("shard-") for path in self.shard_path(0).parent.glob("shard-*")]
        return sorted(int(number) for number in numbers if number.isdecimal())

    def lock(self, owner: str, wait: bool = False) -> IO[bytes]:
        try:
            return lock(self._live / f"{owner}.lock", wait)
        except BlockingIOError:
            raise InUse(f"out: {self.path} is in use by another {owner}") from None
        except OSError as error:
            raise ConfigError(f"out: cannot write to {self.path}: {error.strerror}") from None

    def keep_still(self, owner: str) -> AbstractContextManager[object]:
        """Keeps `owner` from starting, and writes nothing. Raises BlockingIOError if it is running."""
        path = self._live / f"{owner}.lock"
        return lock(path, shared=True) if path.exists() else nullcontext()

    def check(self, config: Config) -> None:
        """Refuses a config that would overwrite something, or change the meaning of what is stored."""
        if self.exists():
            self.manifest()
            if self.config_path.exists():
                check_resumable(self.config(), config)
            return
        for path in (*self._files, *self._folders):
            if path.exists():
                raise ConfigError(f"out: {self.path} is not a run's folder, but has a {path.name}; choose another")

    def begin(self, config: Config, spaces: Spaces) -> Manifest:
        """Creates the run or takes it over. The caller holds the updater's lock."""
        self.check(config)
        new = Manifest(
            spaces=spaces, schedule_steps=config.steps or OPEN_ENDED_SCHEDULE, shards_at_creation=config.topology.shards
        )
        manifest = self.manifest() if self.exists() else new
        if manifest.spaces != spaces:
            raise ConfigError(f"env: its spaces are not those that the run in {self.path} has; choose another --out")
        if self.config_path.exists():
            config = config.model_copy(update={"init_from": (saved := self.config()).init_from})
            for key, change in changes(saved, config).items():
                # A pod has a new address each time, and a population speaks for its agents.
                if not key.startswith("network.") and self.path.parent.name != POPULATION:
                    log.info("%s changes: %s", key, change)
        manifest.incarnation += 1
        manifest.schedule_steps = config.schedule_steps or manifest.schedule_steps
        self.write_manifest(manifest)
        write_atomically(self.config_path, to_yaml(config.portable()))
        return manifest

    def undo_begin(self) -> None:
        """Only for a run that the caller has just created: `check` made sure that none of this was there before."""
        for folder in filter(Path.exists, self._folders):
            shutil.rmtree(folder)
        for file in self._files:
            file.unlink(missing_ok=True)

    def config(self) -> Config:
        return validate(Config, read_yaml(self.config_path) | {"out": self.path})

    def manifest(self) -> Manifest:
        try:
            manifest = Manifest.model_validate_json(self.manifest_path.read_bytes())
        except ValueError:
            raise ConfigError(f"{self.manifest_path} is damaged, or is not from Headrace") from None
        if manifest.format > FORMAT:
            raise ConfigError(f"{self.path} has format {manifest.format}, which needs a newer Headrace")
        return manifest

    def write_manifest(self, manifest: Manifest) -> None:
        write_atomically(self.manifest_path, manifest.model_dump_json(indent=2).encode())

    def summary(self) -> Summary | None:
        return Summary.model_validate_json(self.summary_path.read_bytes()) if self.summary_path.exists() else None

    def write_summary(self, summary: Summary) -> None:
        write_atomically(self.summary_path, summary.model_dump_json(indent=2).encode() + b"\n")

    def remove_store(self) -> None:
        for path in self._live.glob(f"{self.store_path.name}*"):
            path.unlink()

"""shard.json: whose rows a shard's folder holds, and what must be there for them to be whole."""

import json
from pathlib import Path
from typing import Self

from pydantic import BaseModel

from headrace.errors import ConfigError
from headrace.runs.disk import write_atomically
from headrace.runs.folder import FORMAT
from headrace.services.replay.mapped import read_only

NAME = "shard.json"


class Owner(BaseModel):
    """A shard on a disk of its own may outlive its run's folder, or meet an older release."""

    format: int = FORMAT
    run: str
    shards: int
    """How many the run had when this one was last opened."""
    files: list[str]

    @classmethod
    def write(cls, folder: Path, run: str, shards: int) -> None:
        """Once the shard has all its files, and before it has a row."""
        owner = cls(run=run, shards=shards, files=sorted(file.name for file in folder.glob("*.npy")))
        write_atomically(folder / NAME, owner.model_dump_json().encode())

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        """None for a shard that was never finished. Opening a file that is cut short would fill it up with zeros."""
        path = folder / NAME
        try:
            if not path.exists() and not (
                path.with_name("cursor.npy").exists() and read_only(folder / "cursor.npy").any()
            ):
                return None
            fields = json.loads(path.read_bytes())
            if fields["format"] <= FORMAT:
                owner = cls.model_validate(fields)
                for name in owner.files:
                    read_only(path := folder / name)
                return owner
        except (FileNotFoundError, ValueError, EOFError, KeyError):
            raise ConfigError(
                f"{path} is missing or damaged; restore it, or do without that run's replay: "
                "a run whose replay/ is deleted collects its steps again"
            ) from None
        raise ConfigError(f"{folder} has format {fields['format']}, which needs a newer Headrace")

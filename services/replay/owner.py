"""shard.json: whose rows a shard's folder holds, and what must be there for them to be whole."""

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
            owner = cls.model_validate_json(path.read_bytes())
            if owner.format <= FORMAT:
                for name in owner.files:
                    read_only(path := folder / name)
        except (FileNotFoundError, ValueError, EOFError):
            raise ConfigError(
                f"{path} is missing or damaged; restore it, or delete {folder.parents[1]} to collect its steps again"
            ) from None
        if owner.format > FORMAT:
            raise ConfigError(f"{folder} has format {owner.format}, which needs a newer Headrace")
        return owner

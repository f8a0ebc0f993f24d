"""Sums over episodes: those of training, and those of an evaluation."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from pydantic import BaseModel

from headrace.spaces import Columns


class Tally(NamedTuple):
    """Of training, in the env's own units. Shards store the fields in this order."""

    episodes: float = 0
    returns: float = 0
    length: float = 0
    episode_cost: float = 0
    """These three are of the episodes that have ended."""
    terminations: float = 0
    steps_that_show_cost: float = 0
    cost: float = 0
    absolute_cost: float = 0
    squared_cost: float = 0
    """These three are of every step."""

    @classmethod
    def of(cls, chunk: Columns, episodes: Columns) -> Self:
        return cls(
            episodes=len(episodes["episode_return"]),
            returns=episodes["episode_return"].sum(),
            length=episodes["episode_length"].sum(),
            episode_cost=episodes["episode_cost"].sum(),
            terminations=chunk["terminated"].sum(),
            steps_that_show_cost=chunk["shows_cost"].sum(),
            cost=chunk["paid"].sum(),
            absolute_cost=np.abs(chunk["paid"]).sum(),
            squared_cost=np.square(chunk["paid"]).sum(),
        )

    def since(self, earlier: "Tally") -> "Tally":
        return Tally(*(now - then for now, then in zip(self, earlier, strict=True)))


class Results(BaseModel):
    """Of evaluation episodes, by their column in progress.csv."""

    sums: dict[str, float] = {}
    counts: dict[str, int] = {}

    @classmethod
    def of(cls, episodes: Iterable[dict[str, float]]) -> Self:
        results = cls()
        for episode in episodes:
            results.add(episode)
        return results

    def add(self, episode: dict[str, float]) -> None:
        for name, value in episode.items():
            self.sums[name], self.counts[name] = self.sums.get(name, 0) + value, self.counts.get(name, 0) + 1

    def means(self) -> dict[str, float]:
        """Each over the episodes that have it, but one that shows no cost or failure had none."""
        return {
            name: total / self.counts["eval_return" if name in ("eval_cost", "eval_failed") else name]
            for name, total in self.sums.items()
        }

"""Keeps a run's processes going on this machine."""

import json
import socket
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import IO, get_args

from headrace.config.schema import Config, Role
from headrace.errors import ConfigError, RunFailed, StoreDown
from headrace.launcher.children import GAVE_UP, WRONG_CONFIG, Child, Ending, stop_all
from headrace.launcher.nursery import Nursery
from headrace.launcher.restarts import Milestones, Streak, next_pause
from headrace.spaces import Spaces
from headrace.store.board import Board
from headrace.wire.server import remove_ipc_socket

# How long services get to stop. Those with envs go first, so that the updater's last save counts their last steps.
ENV_STOP_SECONDS = 3.0
SAVE_SECONDS = 30.0


def plan(config: Config) -> dict[str, int]:
    """How many processes there are of each placement."""
    topology, needed = config.topology, config.services_needed
    if topology.mode == "single":
        return {"single": 1}
    together = topology.learners == 1 and not topology.max_reapplies  # only an updater on its own ever waits
    together &= not config.population  # on its own, a learner compiles once for all agents of an env
    training = {"trainer": 1} if together else {"updater": 1, "learner": topology.learners}
    acting = {"sampler": topology.samplers, "gateway": needed["gateway"], "evaluator": needed["evaluator"]}
    return training | {"replay": topology.shards} | acting


def _explanation(cause: str) -> str:
    return f"The cause of a restart: {cause}"


@dataclass
class Post:
    """A place in the plan, which one process after another fills."""

    placement: str
    index: int
    child: Child | None = None
    lives: int = 0
    due_at: float = 0.0
    pause: float = 0.0
    streak: Streak = field(default_factory=Streak)

    def __str__(self) -> str:
        shared = {"trainer": "the updater and learner", "single": "the training process"}
        return shared.get(self.placement, f"{self.placement} {self.index}")


class Crew:
    def __init__(
        self,
        config: Config,
        spaces: Spaces,
        posts: dict[str, int],
        board: Board,
        lock: IO[bytes],
        show: Callable[[str], None],
    ) -> None:
        """Each process holds `lock` for as long as it lives."""
        self._board, self._lock, self._show, self._attempts = board, lock, show, config.recovery.attempts
        settings = config.portable()
        settings["out"] = str(config.out)
        settings["log"]["metrics_port"] = settings["network"]["port"] = 0  # they share this machine's ports
        self._config = json.dumps([settings, spaces.model_dump()]).encode()
        self._posts = [Post(name, index) for name, count in posts.items() for index in range(count)]
        self._told: set[str] = set()
        self._hushed = False

    def start(self, nursery: Nursery) -> None:
        """Replay first, since it does without torch, and so without the nursery."""
        for post in sorted(self._posts, key=lambda post: post.placement != "replay"):
            self._fill(post, None if post.placement == "replay" else nursery)

    def tend(self, milestones: Milestones) -> None:
        for post in self._posts:
            if post.streak.ends_at(milestones.of(post.placement)):
                self._explain(post)
            if post.child and not post.child.is_working():
                self._bury(post, post.child)
            if not post.child and time.monotonic() >= post.due_at:
                self._fill(post)

    def stop(self) -> list[str]:
        """Leaves no process. Returns the errors of those that could not save what they held."""
        staffed = [(post, post.child) for post in self._posts if post.child]
        playing = [child for post, child in staffed if post.placement in ("sampler", "gateway", "evaluator")]
        try:
            stop_all(playing, ENV_STOP_SECONDS)
            stop_all([child for _, child in staffed if child not in playing], SAVE_SECONDS)
        finally:
            endings = [(post, child, child.end()) for post, child in staffed]
        return [
            f"{post} failed: {ending.cause}"
            for post, child, ending in endings
            if ending.code > 0 and child not in playing
        ]

    def hush(self) -> None:
        self._hushed = True

    def explain_all(self) -> None:
        for post in self._posts:
            self._explain(post)

    def _fill(self, post: Post, nursery: Nursery | None = None) -> None:
        post.child = Child((post.placement, post.index), self._config, self._lock, self._show, self._tell, nursery)
        post.lives += 1

    def _bury(self, post: Post, child: Child) -> None:
        post.child, ending = None, child.end()  # before its successor starts, since a frozen one holds its locks
        self._vacate(child.pid)
        self._judge(post, ending)
        self._show(f"Restarting {post}")
        post.pause = next_pause(post.pause, time.monotonic() - post.due_at)
        post.due_at = time.monotonic() + post.pause

    def _judge(self, post: Post, ending: Ending) -> None:
        if ending.code == WRONG_CONFIG and post.lives == 1:
            raise ConfigError(ending.cause)
        if ending.code == GAVE_UP:
            raise RunFailed(f"{post} failed: {ending.cause}")
        post.streak.add(ending.cause)
        if (deaths := post.streak.deaths) > self._attempts:
            causes = "\nand then: ".join(
                "as shown above" if _explanation(cause) in self._told else cause for cause in post.streak.close()
            )
            raise RunFailed(f"{post} failed{f' {deaths} times with no progress in between' * (deaths > 1)}: {causes}")

    def _explain(self, post: Post) -> None:
        """A cause waits until the run has gone on, because otherwise it is the run's error, which is shown once."""
        for cause in post.streak.close():
            self._tell(_explanation(cause))

    def _tell(self, message: str) -> None:
        if message not in self._told and not self._hushed:
            self._told.add(message)
            self._show(message)

    def _vacate(self, pid: int) -> None:
        """So that its successor and its peers need not wait for its leases to run out."""
        with suppress(StoreDown):
            for role in get_args(Role):
                for index, presence in self._board.services(role).items():
                    if (presence.host, presence.pid) == (socket.gethostname(), pid):
                        self._board.withdraw(role, index)
                        remove_ipc_socket(presence.address or "")

"""Answers the clients of one run, from memory alone: nothing here waits for another service."""

import json
import math
import secrets
import threading
import time
import zlib
from collections import Counter
from collections.abc import Callable
from itertools import count
from typing import Any

import numpy as np

from headrace.acting.actor import Actor
from headrace.acting.rows import Episodes
from headrace.config.schema import Config
from headrace.config.section import suggestion
from headrace.config.validation import validate
from headrace.envs.costs import Costs
from headrace.envs.stepping import Step
from headrace.errors import ConfigError
from headrace.model import Model
from headrace.seeds import random_stream
from headrace.services.gateway.clients import Client, Offer, Receipts, Seat, id_of
from headrace.services.gateway.outbox import Outbox, Packed
from headrace.services.gateway.protocol import (
    ROUNDING,
    Answer,
    Predict,
    Refusal,
    Transition,
    as_error,
    read_action,
    read_state,
)
from headrace.spaces import Array, Columns, Spaces
from headrace.store.records import Control, Shards

REMEMBERED_CLIENTS = 1000
"""Of those that have left, in case they come back."""
YES = np.ones(1, dtype=bool)


class Gateway:
    """Any thread may call it. Clients can join once its courier has called `begin`."""

    control: Control

    def __init__(self, config: Config, spaces: Spaces, say: Callable[[str], None]) -> None:
        if not config.algo.suits_a_gateway:
            raise ConfigError(f"algo: {config.algo.name} needs samplers, and cannot learn through a gateway")
        if spaces.observation.frames > 1:  # replay keeps one frame per step, and a client's stacks may begin anywhere
            raise ConfigError("env.frame_stack: a gateway cannot join a run whose frames are stacked")
        self.config, self.spaces, self._say = config, spaces, say
        self.model, self.outbox = Model(config, spaces), Outbox(config, spaces)
        self.mutex, self.ready = threading.RLock(), threading.Event()
        self._schedule_steps = self._stored_steps = self._stored_episodes = 0
        self._stored_seqs: dict[int, int] = {}
        self.seats: dict[str, Seat] = {}  # by the client's name
        self._errors: Counter[str] = Counter()
        self.stepped_at = time.monotonic()
        self.closed_because: str | None = None
        self._gone: dict[str, Client] = {}
        self._cost_key, self._numbers = Costs(config).field.key, count()
        self._events = {"predict": self._predict, "train_and_predict": self._train_and_predict, "status": self._status}

    @property
    def env_steps(self) -> int:
        return self._stored_steps + self.outbox.steps

    @property
    def episodes(self) -> int:
        return self._stored_episodes + self.outbox.episodes

    @property
    def finished(self) -> bool:
        """The run takes no more steps. It may still owe updates."""
        control = self.control
        return control.finishing or self.env_steps >= control.steps or self.episodes >= (control.episodes or math.inf)

    @property
    def updates_owed(self) -> int:
        unseen = max(0, self.env_steps - self.control.env_steps)
        return self.control.updates_owed + math.ceil(unseen * (self.config.replay.updates_per_step or 1))

    @property
    def is_settled(self) -> bool:
        """Everything is stored and learned from, and if that ends the run, it has its summary."""
        with self.mutex:
            return self.ready.is_set() and not (
                self.outbox or self.updates_owed or self.finished > self.control.finished
            )

    def begin(self, schedule_steps: int, stored_seqs: dict[int, int]) -> None:
        self._schedule_steps, self._stored_seqs = schedule_steps, stored_seqs
        self.ready.set()

    def undelivered(self) -> list[Packed]:
        with self.mutex:
            return self.outbox.waiting()

    def note_delivered(self) -> None:
        """The oldest of those."""
        with self.mutex:
            _, steps, episodes = self.outbox.remove_oldest()
            self._stored_steps, self._stored_episodes = self._stored_steps + steps, self._stored_episodes + episodes

    def note_run(self, control: Control, shards: Shards, weights: bytes | None) -> None:
        with self.mutex:
            if weights:
                self.model.load_acting_weights(weights)
            self.control, self._stored_steps, self._stored_episodes = (
                control,
                shards.env_steps,
                int(shards.tally.episodes),
            )

    def take_errors(self) -> Counter[str]:
        with self.mutex:
            errors, self._errors = self._errors, Counter()
        return errors

    def join(self, name: str | None) -> tuple[Seat, Answer]:
        """A client that is here already loses its seat: its old connection may be dead, and not yet known to be."""
        with self.mutex:
            self._require_open()
            if name in self.seats:
                self.leave(self.seats[name])
            seat = Seat(self._gone.pop(name) if name in self._gone else self._new_client(name))
            self.seats[seat.client.name] = seat
            answer = {"session": seat.id, "env_steps": self.env_steps}
            return seat, answer | {"algo": self.config.algo.name, "seq": seat.client.receipts.last}

    def leave(self, seat: Seat) -> None:
        """Its episode ends as a truncation."""
        with self.mutex:
            client = seat.client
            if self.seats.get(client.name) is not seat:
                return
            del self.seats[client.name]
            if client.last_row and not self.finished:
                self.outbox.cut(client.last_row, ends_episode=True)
                self._end_episode(client, client.last_row, "disconnected")
            if client.id:
                self._gone[client.name] = client
            if len(self._gone) > REMEMBERED_CLIENTS:
                del self._gone[next(iter(self._gone))]

    def close(self, because: str) -> None:
        with self.mutex:
            self.closed_because = self.closed_because or because
            for seat in list(self.seats.values()):
                self.leave(seat)

    def answer(self, seat: Seat, event: str, payload: Any) -> Answer:
        """An event that gets an error has changed nothing."""
        with self.mutex:
            try:
                self._require_open()
                if self.seats.get(seat.client.name) is not seat:
                    raise Refusal("no_session", f"client: another connection has taken the name {seat.client.name}")
                if event not in self._events:
                    raise ConfigError(f"{event}: unknown event; {suggestion(event, ['session', *self._events])}")
                return self._events[event](seat.client, payload)
            except ConfigError as error:
                answer = as_error(error)
                self._errors[answer["code"]] += 1
                return answer

    def _predict(self, client: Client, payload: Any) -> Answer:
        request = validate(Predict, payload)
        return {"action": self._act(client, read_state("state", request.state, self.spaces), bool(request.greedy))}

    def _train_and_predict(self, client: Client, payload: Any) -> Answer:
        step = validate(Transition, payload)
        state, following = (read_state(key, getattr(step, key), self.spaces) for key in ("state", "next_state"))
        action = read_action(step.action, self.spaces)
        outcome = np.array([step.reward, step.terminated, step.truncated, step.cost or 0])
        digest = zlib.crc32(b"".join(part.tobytes() for part in (state, action, outcome, following)))
        is_repeat = client.receipts.has(step.seq, digest)
        if not is_repeat and not self.finished:
            self._store(client, step, state, self._choice_behind(client, state, action), following)
            client.receipts.add(step.seq, digest)
            client.offer = None
        if step.terminated or step.truncated:
            return {"action": None, "finished": self.finished}
        if is_repeat and client.offer and np.array_equal(client.offer.state, following):
            return {"action": self._for_env(client.offer.choice["action"]), "finished": self.finished}
        return {"action": self._act(client, following, greedy=False), "finished": self.finished}

    def _status(self, client: Client, payload: Any) -> Answer:
        counts = {"env_steps": self.env_steps, "episodes": self.episodes, "updates": self.control.updates}
        return counts | {"updates_owed": self.updates_owed, "finished": self.finished}

    def _act(self, client: Client, state: Array, greedy: bool) -> Any:
        greedy = greedy or self.finished
        choice = {"action": self.model.act(state)} if greedy else client.actor.choose(state, self.env_steps)
        client.offer = None if greedy else Offer(state, choice)
        if not all(np.isfinite(values).all() for values in choice.values()):
            client.offer = None
            raise ConfigError("state: the policy's action for it is not finite; are its numbers huge?")
        return self._for_env(choice["action"])

    def _for_env(self, action: Array) -> Any:
        return self.spaces.to_env(action)[0].tolist()

    def _choice_behind(self, client: Client, state: Array, action: Array) -> Columns:
        algo, offer = self.config.algo, client.offer
        if not algo.learns_from_queue:
            return {"action": action}
        if offer and np.array_equal(offer.state, state):
            as_answered = read_action(self._for_env(offer.choice["action"]), self.spaces)
            if np.abs(as_answered - action).max() <= ROUNDING:
                return offer.choice
        raise Refusal(
            "unknown_action",
            f"action: {algo.name} learns only from the state and action of its last answer, which must not be greedy",
        )

    def _store(self, client: Client, step: Transition, state: Array, choice: Columns, following: Array) -> None:
        if step.cost is None and self.config.algo.cost_column:
            raise ConfigError(f"cost: is required, as {self.config.algo.name} learns from it; send 0 for none")
        if self.outbox.steps >= self.outbox.room:
            raise Refusal(
                "busy", f"replay does not answer, and {self.outbox.steps} steps wait for it; send this one again later"
            )
        ended = step.terminated or step.truncated
        info = {} if step.cost is None else {self._cost_key: np.array([step.cost])}
        client.episode = client.episode or Episodes(self.config, self.spaces, 1, self.episodes + len(self.seats))
        made = Step(np.array([step.reward]), following, np.array([step.terminated]), np.array([ended]), YES, ~YES, info)
        row = client.episode.advance(state, choice, made)
        sender, seq = (0, 0) if step.seq is None else (client.id, step.seq)
        row |= {"env": self._stream(client, state), "client": np.array([sender]), "seq": np.array([seq])}
        self.outbox.add(row)
        client.last_row, client.last_state, self.stepped_at = row, following, time.monotonic()
        if sender:
            self._stored_seqs[sender] = seq
        if ended:
            self._end_episode(client, row, "terminated" if step.terminated else "truncated")

    def _stream(self, client: Client, state: Array) -> Array:
        """Replay takes a row's next state from the next row of its stream, so where they differ a new one begins."""
        if client.last_row:
            assert client.last_state is not None
            if np.array_equal(client.last_state, state):
                return client.last_row["env"]
            self.outbox.cut(client.last_row, ends_episode=False)
        return np.array([next(self._numbers) % 2**31])

    def _end_episode(self, client: Client, last_row: Columns, end: str) -> None:
        actor, steps = client.actor, self.env_steps
        client.episode = client.last_row = client.last_state = None
        actor.restart(YES)
        project, name = (
            json.dumps(text, ensure_ascii=False) for text in (self.config.name or self.config.out.name, client.name)
        )
        cost = f" cost={last_row['episode_cost'][0]:.6g}" if last_row["shows_cost"][0] else ""
        self._say(
            f"project={project} client={name} episode={self.episodes} steps={last_row['episode_length'][0]} "
            f"return={last_row['episode_return'][0]:.6g}{cost} "
            f"exploration={1 if steps <= actor.warmup else actor.exploration.level(steps):.3g} end={end}"
        )

    def _new_client(self, name: str | None) -> Client:
        """Its noise is like no other's, at this gateway or another."""
        random = random_stream(self.config.seed, "client", secrets.randbits(32))
        actor, number = Actor(self.config, self.model, 1, self._schedule_steps, random), id_of(name) if name else 0
        return Client(name or secrets.token_hex(4), number, actor, Receipts(self._stored_seqs.get(number)))

    def _require_open(self) -> None:
        if self.closed_because:
            raise Refusal("no_session", self.closed_because)

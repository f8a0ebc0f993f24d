"""A client of the gateway.

It imports nothing else of Headrace, so a robot needs only this file, gymnasium, python-socketio and aiohttp.
"""

import asyncio
import atexit
import copy
import os
import re
import secrets
import ssl
import threading
import time
import warnings
from abc import ABC, abstractmethod
from collections.abc import Coroutine
from typing import Any, NamedTuple, Self

import gymnasium as gym
import numpy as np

PACE_STEPS, PACE_UPDATES = 32, 256
"""To keep pace, `play` looks this often, and waits while more updates than this are owed."""
MOST_AS_TEXT = 64


class GatewayError(Exception):
    """The gateway refused an event, or cannot be reached."""

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
        self.code = code


class Answer(NamedTuple):
    action: Any
    """None at an episode's end."""
    finished: bool


def describe(space: Any) -> Any:
    """A Gymnasium space in the protocol's form. What is in that form already is left as it is."""
    match space:
        case gym.spaces.Box():
            dtype = "uint8" if space.dtype == np.uint8 else "float64" if space.dtype == np.float64 else "float32"
            low, high = (_bound(bound.astype(np.float64)) for bound in (space.low, space.high))
            return {"type": "box", "low": low, "high": high, "shape": list(space.shape), "dtype": dtype}
        case gym.spaces.MultiBinary():
            return {"type": "box", "low": 0, "high": 1, "shape": list(space.shape)}
        case gym.spaces.Discrete():
            return {"type": "discrete", "n": int(space.n), "start": int(space.start)}
        case gym.spaces.MultiDiscrete():
            return {"type": "multi_discrete", "n": space.nvec.tolist(), "start": space.start.tolist()}
        case gym.spaces.Dict():
            return {"type": "dict", "spaces": {key: describe(part) for key, part in space.items()}}
        case gym.spaces.Tuple():
            return {"type": "tuple", "spaces": [describe(part) for part in space]}
        case dict():
            return space
    raise GatewayError(f"{space!r:.60} is no space that the gateway takes", "invalid")


def _bound(bound: Any) -> Any:
    bound = bound.flat[0] if (bound == bound.flat[0]).all() else bound
    return np.where(np.isinf(bound), np.array(None), bound).tolist()


class Session(ABC):
    """One episode at a time, of one project."""

    def __init__(self, request: dict[str, Any]) -> None:
        self._request = request | {key: describe(request[key]) for key in ("observation_space", "action_space")}
        self._action_type = self._request["action_space"].get("dtype") or "float32"
        self._seq = 0
        self.algo: str = ""

    def predict(self, state: Any, greedy: bool = False) -> Any:
        """The action for a state: with exploration, unless `greedy`."""
        return self._as_action(self._call("predict", {"state": state, "greedy": greedy})["action"])

    def train_and_predict(
        self,
        state: Any,
        action: Any,
        reward: Any,
        next_state: Any,
        terminated: Any,
        truncated: Any,
        cost: Any = None,
    ) -> Answer:
        """Stores a step, and gives the action for `next_state`."""
        self._seq += 1
        outcome = {"reward": reward, "terminated": terminated, "truncated": truncated, "cost": cost, "seq": self._seq}
        step = {"state": state, "action": action, "next_state": next_state} | _plain(outcome)
        answer = self._call("train_and_predict", step)
        return Answer(self._as_action(answer["action"]), answer["finished"])

    def status(self) -> dict[str, Any]:
        """The project's `env_steps`, `episodes`, `updates`, `updates_owed` and `finished`."""
        return self._call("status", {})

    def wait_for_updates(self, at_most: int = 0) -> None:
        """Until all but that many of those that are owed now have been made. Others' later steps do not count."""
        status = self.status()
        enough = status["updates"] + status["updates_owed"] - at_most
        while status["updates_owed"] > at_most and status["updates"] < enough:
            time.sleep(0.02)
            status = self.status()

    def play(
        self,
        env: gym.Env[Any, Any],
        steps: int | None = None,
        keep_pace: bool = True,
        seed: int | None = None,
        cost_key: str | None = None,
    ) -> list[float]:
        """Trains on an env until the project is finished, or for `steps`, and returns the episodes' returns.

        With `keep_pace` it waits for the learners, since a simulator that runs ahead spends its steps on an old policy.
        """
        returns: list[float] = []
        has_shown_cost = False
        total, made, action, finished = 0.0, 0, None, self.status()["finished"]
        while not finished and made != steps:
            if action is None:
                state, _ = env.reset(seed=None if made else seed)
                action = self.predict(state := copy.deepcopy(state))  # an env may reuse its array
            following, reward, terminated, truncated, info = env.step(action)
            has_shown_cost |= cost_key in info
            cost = info.get(cost_key, 0) if cost_key else info.get("h" if self.algo == "rac" else "cost")
            following, total, made = copy.deepcopy(following), total + float(reward), made + 1
            ending = terminated, truncated or made == steps
            action, finished = self.train_and_predict(state, action, reward, following, *ending, cost)
            state = following
            if terminated or truncated:
                returns.append(total)
                total = 0.0
            if keep_pace and made % PACE_STEPS == 0:
                self.wait_for_updates(PACE_UPDATES)
        if cost_key and made and not has_shown_cost:
            warnings.warn(f"no step had info[{cost_key!r}], so each counted as free", stacklevel=2)
        if keep_pace:
            self.wait_for_updates()
        return returns

    @abstractmethod
    def close(self) -> None: ...

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close()

    @abstractmethod
    def _exchange(self, event: str, payload: dict[str, Any]) -> dict[str, Any]: ...

    def _call(self, event: str, payload: dict[str, Any]) -> dict[str, Any]:
        return _checked(self._exchange(event, payload))

    def _note_session(self, answer: dict[str, Any]) -> None:
        self.algo, self._seq = answer["algo"], max(self._seq, answer["seq"] or 0)

    def _as_action(self, action: Any) -> Any:
        is_box = self._request["action_space"]["type"] == "box"
        return np.array(action, self._action_type) if is_box and action is not None else action


class Client(Session):
    """After a lost connection it connects again, for up to `patience` seconds, and sends its last event again."""

    def __init__(
        self,
        url: str,
        project: str,
        observation_space: Any,
        action_space: Any,
        *,
        token: str | None = None,
        algo: str | None = None,
        client: str | None = None,
        retrain: bool = False,
        patience: float = 120,
        certificate: str | None = None,
        **settings: Any,
    ) -> None:
        """`token` is by default that in HEADRACE_TOKEN or HEADRACE_SECRET. `certificate` is a PEM file to trust."""
        request = {"project": project, "algo": algo, "client": client or secrets.token_hex(4), "settings": settings}
        super().__init__(request | {"observation_space": observation_space, "action_space": action_space})
        self._token = token or os.environ.get("HEADRACE_TOKEN") or os.environ.get("HEADRACE_SECRET")
        self._url, self._patience = url, patience
        if not re.match(r"(http|ws)s?://.", url):
            raise GatewayError(f"url: should be like http://127.0.0.1:8765, not {url}")
        try:
            self._options = {"ssl": ssl.create_default_context(cafile=certificate)} if certificate else {}
        except OSError as error:
            raise GatewayError(f"certificate: cannot use {certificate}: {error}") from None
        self._socket: Any = None
        # One thread does all the reading and writing. The library's blocking client has two, which breaks under TLS.
        self._loop, self._closing = asyncio.new_event_loop(), asyncio.Event()
        self._thread = threading.Thread(target=self._keep_loop, name="headrace client", daemon=True)
        self._thread.start()
        atexit.register(self.close)
        try:
            self._run(self._connect(retrain))
        except BaseException as error:
            self.close()
            raise (
                GatewayError(f"cannot reach {url}: {error}") if isinstance(error, ConnectionError) else error
            ) from None

    def close(self) -> None:
        atexit.unregister(self.close)
        if self._thread.is_alive():
            self._run(self._hang_up())
            self._loop.call_soon_threadsafe(self._closing.set)
            self._thread.join()

    def _keep_loop(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(self._closing.wait())

    def _run(self, work: Coroutine[Any, Any, Any]) -> Any:
        future = asyncio.run_coroutine_threadsafe(work, self._loop)
        try:
            return future.result()
        finally:
            future.cancel()  # after Ctrl-C

    def _exchange(self, event: str, payload: dict[str, Any]) -> dict[str, Any]:
        if not self._thread.is_alive():
            raise GatewayError("the client is closed", "no_session")
        payload = {
            key: self._packed(value) if key.endswith("state") else _plain(value) for key, value in payload.items()
        }
        return self._run(self._insist(event, payload))

    async def _insist(self, event: str, payload: dict[str, Any]) -> dict[str, Any]:
        deadline, was_lost = time.monotonic() + self._patience, False
        while True:
            try:
                if not self._socket:
                    await self._connect(retrain=False)
                answer = await self._send(event, payload)
                if answer.get("code") == "no_session":
                    await self._hang_up()  # so that the next event starts one
                if not (was_lost and answer.get("code") == "unknown_action"):
                    return answer
                # A new gateway does not know the odds of this step's action, so the step is left out.
                if payload["terminated"] or payload["truncated"]:
                    return {"action": None, "finished": False}
                return {"finished": False} | await self._send("predict", {"state": payload["next_state"]})
            except ConnectionError as error:
                await self._hang_up()
                if time.monotonic() > deadline:
                    raise GatewayError(f"cannot reach {self._url}: {error}") from None
                was_lost = True
                await asyncio.sleep(0.2)

    async def _connect(self, retrain: bool) -> None:
        import aiohttp  # which `headrace.session` does without
        import socketio

        self._http = aiohttp.ClientSession()
        self._socket = socketio.AsyncClient(
            reconnection=False, handle_sigint=False, http_session=self._http, websocket_extra_options=self._options
        )
        refusals: list[Any] = []
        self._answers: asyncio.Queue[dict[str, Any] | None] = asyncio.Queue()
        self._socket.on("connect_error", refusals.append)
        self._socket.on("disconnect", lambda *_, answers=self._answers: answers.put_nowait(None))
        try:
            try:
                await self._socket.connect(
                    self._url, auth={"token": self._token}, transports=["websocket"], wait_timeout=30
                )
            except socketio.exceptions.ConnectionError as error:
                for refusal in (refusal for refusal in refusals if isinstance(refusal, dict)):
                    raise GatewayError(refusal["message"]) from None
                raise ConnectionError(_first_cause(error)) from None
            self._note_session(_checked(await self._send("session", self._request | {"retrain": retrain})))
        except BaseException:
            await self._hang_up()
            raise

    async def _send(self, event: str, payload: dict[str, Any]) -> dict[str, Any]:
        """Unlike the library's `call`, it does not go on waiting once the connection is gone."""
        answer = None
        try:
            if self._socket.connected:
                await self._socket.emit(event, payload, callback=self._answers.put_nowait)
                async with asyncio.timeout(self._patience):
                    answer = await self._answers.get()
        except TimeoutError:
            raise ConnectionError("it does not answer") from None
        except asyncio.CancelledError:
            await self._hang_up()  # or this answer would be taken for the next
            raise
        if answer is None or answer.get("code") == "stopping":
            raise ConnectionError("it has hung up, as it does when it stops, or on a message of twice its limit")
        return answer

    async def _hang_up(self) -> None:
        socket, self._socket = self._socket, None
        if socket:
            await socket.disconnect()
            await self._http.close()

    def _packed(self, state: Any) -> Any:
        """As bytes where that is faster. Anything doubtful goes as numbers, for the gateway to judge."""
        space = self._request["observation_space"]
        dtypes = ["u1"] if space.get("dtype") == "uint8" else ["<f4", "<f8"]
        fits = isinstance(state, np.ndarray) and list(state.shape) == space.get("shape") and state.dtype in dtypes
        return state.astype(dtypes[0]).tobytes() if fits and state.size > MOST_AS_TEXT else _plain(state)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(part) for part in value]
    return value.tolist() if hasattr(value, "tolist") else value


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.__context__) if error.__context__ else error


def _checked(answer: dict[str, Any]) -> dict[str, Any]:
    if "error" in answer:
        raise GatewayError(answer["error"], answer["code"])
    return answer

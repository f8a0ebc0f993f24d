"""Envs whose right answers are known. Services reach them as `tiny_envs:Name-v0`."""

import ctypes
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv

UNIT = Box(-1, 1, (1,))
EXAMINED = sys.argv[0].endswith("probe.py")
"""Before training, and the steps made then are no part of the run."""


class Counting(gym.Env):
    """Observes (a random id, its total steps, the episode's steps, the last action). The reward is the total.

    Episodes last 1 to 7 steps. Those of even length terminate, and the others are truncated.
    """

    observation_space = Box(-np.inf, np.inf, (4,))
    action_space = UNIT

    def __init__(self, reuse_array=False, tally=None, samplers=0, seconds=0):
        self.samplers, self.seconds = 0 if EXAMINED else samplers, seconds
        self.id, self.total, self.episodes = None, 0, 0
        self.array = np.zeros(4, np.float32) if reuse_array else None
        self.tally = None if EXAMINED else tally

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.id = self.id or int(self.np_random.integers(1, 2**24))
        self.length, self.step_in_episode = self.episodes % 7 + 1, 0
        self.episodes += 1
        return self.observe(0), {}

    def step(self, action):
        assert self.step_in_episode < self.length, "stepped after the episode's end"
        if not self.total and self.samplers:  # so that every sampler takes part, however slowly it starts
            Path(self.tally, f"sampler-{os.getpid()}").touch()
            while len(list(Path(self.tally).glob("sampler-*"))) < self.samplers:
                time.sleep(0.05)
        if self.seconds:
            time.sleep(self.seconds)
        self.total += 1
        self.step_in_episode += 1
        ended = self.step_in_episode == self.length
        return self.observe(action[0]), self.total, ended and self.length % 2 == 0, ended and self.length % 2 == 1, {}

    def observe(self, action):
        values = np.array([self.id, self.total, self.step_in_episode, action], np.float32)
        if self.array is None:
            return values
        self.array[:] = values
        return self.array

    def close(self):
        if self.tally and self.id and "evaluator" not in sys.argv:
            Path(self.tally, str(self.id)).write_text(str(self.total))


def counting_vector(num_envs, mode, **kwargs):
    return SyncVectorEnv([partial(Counting, **kwargs)] * num_envs, autoreset_mode=AutoresetMode[mode])


class OneState(gym.Env):
    """Reward 1 at every step."""

    observation_space = UNIT

    def __init__(self, terminate=False, discrete=True, seconds=0, reward=1.0):
        self.action_space = Discrete(2) if discrete else UNIT
        self.terminate, self.seconds, self.reward = terminate, seconds, float(reward)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        if self.seconds:
            time.sleep(self.seconds)
        return np.ones(1, np.float32), self.reward, self.terminate, False, {}


class Echo(gym.Env):
    """Answer the observation: each step scores 1 if right, and about 0.5 for a policy that ignores it."""

    def __init__(self, discrete=False, offset=0.0, spread=1.0):
        self.discrete, self.offset, self.spread = discrete, offset, spread
        self.observation_space = Discrete(2, start=7) if discrete else Box(-np.inf, np.inf, (1,))
        self.action_space = Discrete(2, start=-3) if discrete else Box(10, 20, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.ask(), {}

    def ask(self):
        self.side = int(self.np_random.integers(2))
        return 7 + self.side if self.discrete else np.array([self.offset + self.spread * self.side], np.float32)

    def step(self, action):
        assert self.action_space.contains(action)
        reward = float(action + 3 == self.side) if self.discrete else 1 - abs(action[0] - (12.5 + 5 * self.side)) / 5
        return self.ask(), reward, False, False, {}


class Lottery(OneState):
    """Draws its rewards from NumPy's global generator."""

    def step(self, action):
        return np.ones(1, np.float32), np.random.random(), False, False, {}


class Faulty(OneState):
    """Fails at an instance's step number `at`. With a `marker` file it does so only once."""

    def __init__(self, fault, at=30, marker=None):
        super().__init__()
        self.fault, self.steps_left, self.marker = fault, at, marker and Path(marker)

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.steps_left -= 1
        if self.steps_left or (self.marker and self.marker.exists()):
            return observation, reward, *rest
        if self.marker:
            self.marker.touch()
        if self.fault == "raise":
            raise ZeroDivisionError("the simulator broke")
        if self.fault == "exit":
            os._exit(7)
        if self.fault == "hang":
            ctypes.PyDLL(None).sleep(10_000)  # as a simulator in C might: with the GIL, so that no thread can run
            ctypes.PyDLL(None).sleep(10_000)
        return (observation * np.nan, reward, *rest) if self.fault == "observation" else (observation, np.inf, *rest)


class Cursed(OneState):
    def reset(self, *, seed=None, options=None):
        role = next((role for role in ("sampler", "evaluator") if role in sys.argv), None)
        if role and not Path(f"cursed-{role}").exists():
            Path(f"cursed-{role}").write_text(str(seed))
        if role and Path(f"cursed-{role}").read_text() == str(seed):
            os._exit(7)
        return super().reset(seed=seed)


class Traced(Echo):
    """Echo whose rows can be told apart, and which counts its steps in a file that outlives a kill.

    It also observes a random id and its step count, scaled down so far that no network notices.
    """

    SCALE = 2.0**-60

    def __init__(self, tally):
        super().__init__()
        self.observation_space = Box(-np.inf, np.inf, (3,))
        self.id, self.total = int.from_bytes(os.urandom(3)), 0
        counted = tally and not EXAMINED and "evaluator" not in sys.argv
        self.tally = os.open(Path(tally, str(self.id)), os.O_CREAT | os.O_WRONLY) if counted else None

    def ask(self):
        return np.float32([*super().ask(), self.id * self.SCALE, self.total * self.SCALE])

    def step(self, action):
        self.total += 1
        if self.tally:
            os.pwrite(self.tally, b"%12d" % self.total, 0)
        return super().step(action)


class Malformed(OneState):
    def __init__(self, fault):
        super().__init__()
        self.fault = fault
        if fault == "constructor":
            raise IndexError("no such joint")

    def reset(self, **kwargs):
        observation, info = super().reset(**kwargs)
        return observation if self.fault == "no info" else (observation, info)

    def step(self, action):
        result = observation, reward, *rest = super().step(action)
        return {
            "four values": (observation, reward, False, {}),
            "scalar observation": (1.0, reward, *rest),
            "array reward": (observation, observation, *rest),
            "no reward": (observation, None, *rest),
        }.get(self.fault, result)


class Gated(OneState):
    def __init__(self, gate, at):
        super().__init__()
        self.gate, self.steps_left = Path(gate), at

    def step(self, action):
        self.steps_left -= 1
        while self.steps_left == 0 and not self.gate.exists():
            time.sleep(0.05)
        return super().step(action)


class WithSimulator(OneState):
    """Starts a process of its own and never ends it."""

    def reset(self, **kwargs):
        if not hasattr(self, "simulator"):
            self.simulator = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        return super().reset(**kwargs)


class WithSpaces(gym.Env):
    def __init__(self, kind):
        self.observation_space, self.action_space = {
            "text": (gym.spaces.Dict({"note": gym.spaces.Text(9)}), UNIT),
            "unbounded": (UNIT, Box(-np.inf, np.inf, (1,))),
            "vast": (gym.spaces.MultiDiscrete([10] * 30), Discrete(2)),
            "multi": (UNIT, gym.spaces.MultiDiscrete([2, 2])),
        }[kind]


gym.register("Counting-v0", Counting, disable_env_checker=True)
gym.register("CountingVector-v0", vector_entry_point=counting_vector)
gym.register("Endless-v0", OneState)
gym.register("WithSpaces-v0", WithSpaces)
gym.register("Echo-v0", Echo, max_episode_steps=10)
gym.register("Traced-v0", Traced, max_episode_steps=10)
for env in (OneState, Lottery, Faulty, Cursed, Malformed, Gated, WithSimulator):
    gym.register(f"{env.__name__}-v0", env, max_episode_steps=3)

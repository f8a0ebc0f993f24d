"""Echo in every kind of space: a side, 0 or 1, is hidden in the observation, and the action must name it."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from gymnasium.vector import SyncVectorEnv


def spot(shape, axis):
    """An image that is bright in one half of that axis."""

    def draw(side, random):
        image = random.integers(0, 40, shape, dtype=np.uint8)
        np.array_split(image, 2, axis)[side][:] += 200
        return image

    return Box(0, 255, shape, np.uint8), draw


def nested(side, random):
    return {"noise": random.normal(size=2), "deep": (int(random.integers(3)), {"side": side + 5})}


def mixed(side, random):
    """The side is in neither part alone."""
    flip = int(random.integers(2))
    return {"camera": spot((6, 6, 1), 0)[1](side ^ flip, random), "flip": np.float32([2 * flip - 1]), "mode": 1}


KINDS = {
    "float64 matrix": (Box(-1, 1, (2, 2), np.float64), lambda side, _: np.float64([[0, 0], [side, 0.5]])),
    "int16 scalar": (Box(0, 3, (), np.int16), lambda side, _: np.array(3 * side, np.int16)),
    "multi-discrete": (
        MultiDiscrete([3, 2], start=[-1, 4]),
        lambda side, random: np.int64([random.integers(-1, 2), 4 + side]),
    ),
    "multi-binary": (MultiBinary([2, 2]), lambda side, random: np.int8([[random.integers(2), 0], [1, side]])),
    "nested": (
        Dict(noise=Box(-9, 9, (2,), np.float64), deep=Tuple([Discrete(3), Dict(side=Discrete(2, start=5))])),
        nested,
    ),
    "channels last": spot((8, 6, 3), 1),
    "channels first": spot((3, 8, 6), 1),
    "tiny image": spot((5, 5), 0),
    "large image": spot((40, 36), 0),
    "mixed": (Dict(camera=Box(0, 255, (6, 6, 1), np.uint8), flip=Box(-1, 1, (1,)), mode=Discrete(2)), mixed),
}


class Hidden(gym.Env):
    """With `delay`, the side that was shown that many steps ago is asked for. With `reuse`, it has one array."""

    def __init__(self, kind, delay=0, reuse=False, continuous=False):
        self.observation_space, self.draw = KINDS[kind]
        self.action_space = Box(0, 1, (1, 1)) if continuous else Discrete(2, start=3)
        self.delay, self.array = delay, self.observation_space.sample() if reuse else None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.sides = []
        return self.show(), {}

    def show(self):
        self.sides.append(int(self.np_random.integers(2)))
        observation = self.draw(self.sides[-1], self.np_random)
        if self.array is None:
            return observation
        self.array[...] = observation
        return self.array

    def step(self, action):
        assert self.action_space.contains(action)
        asked = self.sides[max(0, len(self.sides) - 1 - self.delay)]
        answer = action - 3 if isinstance(self.action_space, Discrete) else action.item()
        return self.show(), 1 - abs(answer - asked), False, len(self.sides) > 10, {}


def many_hidden(num_envs, **kwargs):
    return SyncVectorEnv([lambda: Hidden(**kwargs)] * num_envs, autoreset_mode="SameStep")


class Corner(gym.Env):
    """The best action is (9.5, −290)."""

    observation_space = Box(-1, 1, (1,))
    action_space = Box(np.float32([0, -300]), np.float32([10, -100]))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.float32([1]), {}

    def step(self, action):
        if not self.action_space.contains(action):
            raise SystemExit(f"{action} is out of bounds")  # which no recovery catches
        return np.float32([1]), -np.linalg.norm((action - [9.5, -290]) / [10, 200]), True, False, {}


class Sloppy(gym.Env):
    """Has each mistake that is only a warning."""

    observation_space = Dict(depth=Box(0, 1, (2,)))
    action_space = Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.steps = 0
        return self.observe(), {}

    def observe(self):
        return {"depth": np.float32([min(1e-3, 1.02e-3 * np.random.default_rng().random()), 5000])}

    def step(self, action):
        self.steps += 1
        return self.observe(), 1e5, self.steps == 40, False, {}

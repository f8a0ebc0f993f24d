"""Envs that give their cost in each of the ways that people do, and models for `mpg`."""

import time
from functools import partial

import gymnasium as gym
import numpy as np
import torch
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper

UNIT = Box(-1, 1, (1,))


class Tolls(gym.Env):
    """Three steps, of which the last costs `toll`. A reset shows a cost too, which is no step's."""

    observation_space, action_space = Box(0, 3, (1,)), UNIT

    def __init__(self, form="number", key="cost", toll=1.0, breaks=0.0, seconds=0):
        self.form, self.key, self.toll, self.breaks = form, key, float(toll), breaks
        self.seconds = seconds

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return np.zeros(1, np.float32), {self.key: 0.0} if self.form == "number" else {}

    def step(self, action):
        if self.seconds:
            time.sleep(self.seconds)
        self.steps += 1
        last = self.steps == 3
        if last and self.np_random.random() < self.breaks:
            raise OverflowError("the simulator broke")
        observation, cost = np.float32([self.steps]), self.toll * last
        if self.form == "third":
            return observation, float(action[0]), cost, last, False, {}
        if self.form == "sixth":
            return observation, float(action[0]), last, False, {}, cost
        shown = {
            "number": {self.key: cost},
            "boolean": {self.key: np.bool_(last)},
            "array": {self.key: np.float32([cost])},
            "violations": {self.key: cost} if last else {},
            "signed": {"h": self.toll if last else -7.0},
            "several": {self.key: [cost, cost]} if last else {},
            "none": {},
        }[self.form]
        return observation, float(action[0]), last, False, shown | {"lap": self.steps}


class SixValues(VectorWrapper):
    def step(self, actions):
        observation, reward, terminated, truncated, info = self.env.step(actions)
        return observation, reward, 1.0 * terminated, terminated, truncated, info


def many_tolls(num_envs, mode, six=False, **kwargs):
    envs = SyncVectorEnv([partial(Tolls, **kwargs)] * num_envs, autoreset_mode=AutoresetMode[mode])
    return SixValues(envs) if six else envs


class Slider(gym.Env):
    """Bring x to 0. Its units are far from the networks': x starts within ±100, and an action of 20 holds it still."""

    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Box(0, 40, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-100, 100)
        return np.float32([self.x]), {}

    def step(self, action):
        self.x += float(action[0]) - 20
        return np.float32([self.x]), -abs(self.x) / 100, False, False, {}


def slide(observation, action, drift=0.0, noise=0.0):
    following = observation + action - 20 + drift
    if noise:
        following = following + noise * torch.randn_like(following)
    return following, -following[:, 0].abs() / 100


def faulty(observation, action, fault):
    following, reward = slide(observation, action)
    return {
        "wide": lambda: (following.repeat(1, 2), reward),
        "column": lambda: (following, reward[:, None]),
        "one": lambda: following,
        "numpy": lambda: (following.detach().numpy(), reward),
        "detached": lambda: (following.detach(), reward),
        "stepped": lambda: (following, reward.sign()),
        "deaf": lambda: slide(observation, action.detach()),
        "forgetful": lambda: slide(observation.detach(), action),
        "unstable": lambda: (following * 1e4, reward),
        "nan": lambda: (following.log(), reward),
        "steep": lambda: (following, reward + (0 * reward).abs().sqrt()),
        "raises": lambda: following[:, 5],
    }[fault]()


def unrecordable(observation, action, way):
    following, reward = slide(observation, action)
    if way == "table":
        return following * torch.tensor(np.interp(following.detach().numpy(), [0, 100], [1, 0.5])), reward
    if way == "mask":
        reward[following[:, 0] > 0] *= 2
        return following, reward
    return (following if following.sum() > 0 else following / 2), reward


gym.register("Slider-v0", Slider, max_episode_steps=10)

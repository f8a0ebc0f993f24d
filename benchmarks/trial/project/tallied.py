"""A user's own env. It counts the steps that samplers make in Redis, and numbers them in its observations."""

import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import gymnasium as gym
import numpy as np
import redis

SCALE = 2.0**-60
"""So that no network notices the numbers."""


class Tallied(gym.Env):
    observation_space = gym.spaces.Box(0, 1, (2,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self):
        secret = os.environ.get("HEADRACE_SECRET") or Path(os.environ["HEADRACE_SECRET_FILE"]).read_text().strip()
        self.redis = redis.Redis.from_url(os.environ["HEADRACE_STORE"], password=secret, socket_timeout=1, retry=None)
        self.id, self.steps = int.from_bytes(os.urandom(3)), 0

    def observe(self):
        return np.float32([self.id * SCALE, self.steps * SCALE])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def step(self, action):
        time.sleep(0.01)
        self.steps += 1
        if "sampler" in sys.argv:
            with suppress(redis.RedisError):  # the trial kills it, once it has checked the tally
                self.redis.incr("tally")
        return self.observe(), -abs(action[0]), False, False, {}


gym.register("Tallied-v0", Tallied, max_episode_steps=200)

"""A user's own env, which keeps its own count of the steps that samplers have made."""

import os
import sys
import time
from pathlib import Path

import gymnasium as gym
import redis
from gymnasium.envs.classic_control.pendulum import PendulumEnv


class Tallied(PendulumEnv):
    def __init__(self):
        super().__init__()
        secret = os.environ.get("HEADRACE_SECRET") or Path(os.environ["HEADRACE_SECRET_FILE"]).read_text().strip()
        self.redis = redis.Redis.from_url(os.environ["HEADRACE_STORE"], password=secret)

    def step(self, action):
        time.sleep(0.01)
        if "sampler" in sys.argv:
            self.redis.incr("tally")
        return super().step(action)


gym.register("Tallied-v0", Tallied, max_episode_steps=200)

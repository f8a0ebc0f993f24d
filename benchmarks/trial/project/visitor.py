"""Plays 500 steps of Pendulum-v1 through the gateway at a URL, once that answers, and prints the run's status."""

import json
import sys
import time

import gymnasium as gym

import headrace
from headrace.network import read_secret

env, deadline = gym.make("Pendulum-v1"), time.monotonic() + 120
while True:
    try:
        client = headrace.Client(sys.argv[1], "trial", env.observation_space, env.action_space, token=read_secret())
        break
    except headrace.GatewayError:
        if time.monotonic() > deadline:
            raise
        time.sleep(1)
with client:
    client.play(env, 500)
    print(json.dumps(client.status()))

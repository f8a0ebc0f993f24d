"""The envs that ship with Headrace, each as `headrace.tasks:Name-v0`, and models of some for `mpg`."""

import gymnasium as gym

from headrace.tasks.speed_limit import SPEED_LIMITS

gym.register("Throttle-v0", "headrace.tasks.throttle:Throttle", max_episode_steps=50)
gym.register("Braking-v0", "headrace.tasks.braking:Braking", max_episode_steps=200)
gym.register(
    "PathTracking-v0",
    "headrace.tasks.path_tracking.envs:PathTracking",
    vector_entry_point="headrace.tasks.path_tracking.envs:ManyCars",
    max_episode_steps=200,
)
for _robot in SPEED_LIMITS:
    gym.register(
        f"{_robot}SpeedLimit-v0", "headrace.tasks.speed_limit:make", max_episode_steps=1000, kwargs={"robot": _robot}
    )

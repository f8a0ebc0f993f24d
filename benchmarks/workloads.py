"""The work that every library is given: the same network, batch, rate, periods and updates per step."""

from typing import NamedTuple

WARMUP = 1000
LEARNING_RATE = 1e-3
DQN_TARGET_PERIOD = 128


class Workload(NamedTuple):
    algo: str
    env: str
    hidden: list[int]
    batch_size: int
    timed_from: int
    """The step after which start-up, compilation and tracing are over."""
    timed_to: int
    learning_steps: int


WORKLOADS = {
    "sac": Workload("sac", "HalfCheetah-v5", [256, 256], 256, 2000, 4000, 20_000),
    "td3": Workload("td3", "HalfCheetah-v5", [256, 256], 256, 2000, 4000, 20_000),
    "dqn": Workload("dqn", "CartPole-v1", [128, 128], 64, 2000, 18_000, 50_000),
    # Other sizes, which nothing was tuned on.
    "sac-small": Workload("sac", "Pendulum-v1", [64, 64], 64, 2000, 4000, 10_000),
    "sac-large": Workload("sac", "Humanoid-v5", [400, 300], 512, 2000, 3000, 20_000),
    "dqn-large": Workload("dqn", "Acrobot-v1", [512, 512], 256, 2000, 4000, 50_000),
}

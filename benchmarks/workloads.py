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
    timed_steps: int
    """Headrace's, with their share of evaluations. A peer has none, and is timed for some seconds."""
    learning_steps: int = 20_000
    kwargs: dict = {}

    def __str__(self):
        env = self.env.rpartition(":")[2] + " (RAM)" * bool(self.kwargs)
        return f"{self.algo.upper()}, {env}, {'×'.join(map(str, self.hidden))}, batch {self.batch_size}"


WORKLOADS = {
    "sac": Workload("sac", "HalfCheetah-v5", [256, 256], 256, 5000),
    "td3": Workload("td3", "HalfCheetah-v5", [256, 256], 256, 5000),
    "dqn": Workload("dqn", "CartPole-v1", [128, 128], 64, 40_000, 50_000),
    "sac-small": Workload("sac", "Pendulum-v1", [64, 64], 64, 20_000),
    "td3-small": Workload("td3", "Reacher-v5", [96, 48], 100, 20_000),
    "dqn-wide": Workload("dqn", "Acrobot-v1", [512, 512], 256, 5000),
    "sac-large": Workload("sac", "Humanoid-v5", [400, 300], 512, 1000),
    "td3-large": Workload("td3", "Ant-v5", [400, 300], 100, 5000),
    "dqn-large": Workload("dqn", "ale_py:ALE/Pong-v5", [256, 256], 128, 5000, kwargs={"obs_type": "ram"}),
}

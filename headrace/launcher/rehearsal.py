"""For `check`: what steps with uniform actions show of the env's costs and `info`, and of the user's model."""

import time
from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np
import torch

from headrace.algorithms.base import WARNING
from headrace.config.schema import Config
from headrace.envs.costs import Costs
from headrace.envs.info import Field
from headrace.envs.stepping import EnvBatch, Step
from headrace.groups import load_portable_group
from headrace.model import Model
from headrace.spaces import Array

MOST_STEPS, MOST_SECONDS = 1000, 2.0


class Rehearsal(NamedTuple):
    lines: list[str]
    warnings: list[str]


def rehearse(config: Config) -> Rehearsal:
    costs = Costs(config)
    fields = [costs.field, *(Field(key, "eval.info") for key in config.eval.info)]
    with closing(EnvBatch(config.env, 1, fields=fields)) as envs:
        observations, actions, steps = zip(*_play(envs), strict=True)
    shown, lines = {key for step in steps for key in step.info}, []
    warnings = [
        f"{field.setting}: no step of {len(steps)} had info[{field.key!r}]"
        + "; train refuses that after warm-up, unless env.cost_key names the key"
        * (field is costs.field and costs.must_be_seen)
        for field in fields
        if field.setting and field.key not in shown
    ]
    if costs.field.key in shown:
        paid = sum(float(np.sum(costs.of(step).get("paid", 0))) for step in steps) / len(steps)
        length = f", and {paid * envs.time_limit:.3g} in {envs.time_limit} steps" if envs.time_limit else ""
        lines.append(f"Cost: from info[{costs.field.key!r}]. Uniform actions pay {paid:.3g} per step{length}.")
        if costs.field.setting and (paid < 0 or (costs.field.kind == "h" and paid > 0.5)):
            warnings.append(f"is the sign of info[{costs.field.key!r}] right? It should be above 0 for what is bad")
    columns = {"observation": observations, "action": actions, "reward": [step.reward[:, None] for step in steps]}
    columns["next_observation"] = [step.next_observation for step in steps]
    windows = {name: torch.from_numpy(np.concatenate(parts)) for name, parts in columns.items()}
    warnings += load_portable_group(config, model := Model(config, envs.spaces))
    for line in model.algorithm.examine(windows):
        (warnings if line.startswith(WARNING) else lines).append(line.removeprefix(WARNING))
    return Rehearsal(lines, warnings)


def _play(envs: EnvBatch) -> Iterator[tuple[Array, Array, Step]]:
    random, deadline, count = np.random.default_rng(0), time.monotonic() + MOST_SECONDS, 0
    while not count or (count < MOST_STEPS and time.monotonic() < deadline):
        observation = envs.observe(lambda: int(random.integers(2**31)))
        action = envs.spaces.action.uniform(1, random)
        if (step := envs.step(action)).real[0]:
            count += 1
            yield observation, action, step

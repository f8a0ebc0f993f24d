"""Echo scores 10 for a policy that reads its observation, and about 5 at best for one that does not."""

import json

import gymnasium as gym
import numpy as np
import pytest
from support import SMALL, cli, train_here

import headrace

CLOSE_TOGETHER = {"offset": 1800, "spread": 0.01}


def score(kwargs, **settings):
    """Plays the loaded policy by hand, as a user would."""
    config = SMALL | {"env": {"id": "tiny_envs:Echo-v0", "kwargs": kwargs}, "steps": 2000}
    config["algo"] = config["algo"] | {"gamma": 0.5, "lr": 0.003}
    run = headrace.train(config, **settings)
    policy, env, total = headrace.load(run), gym.make("tiny_envs:Echo-v0", **kwargs), 0
    for seed in range(30):
        observation, truncated = env.reset(seed=seed)[0], False
        while not truncated:
            observation, reward, _, truncated, _ = env.step(policy.predict(observation))
            total += reward
    return total / 30


@pytest.mark.parametrize(
    ("kwargs", "settings"),
    [
        ({}, {"algo": "sac"}),
        ({}, {"algo": "sac", "topology": {"mode": "async", "learners": 2, "max_reapplies": 1}}),
        ({}, {"algo": "td3", "topology": {"learners": 2, "samplers": 2, "shards": 2}, "replay": {"prioritized": True}}),
        ({}, {"algo": {"name": "ddpg", "exploration": {"kind": "ou"}}, "topology": {"mode": "single"}}),
        ({"discrete": True}, {"algo": "dqn"}),
        (CLOSE_TOGETHER, {"preprocess": {"observation": "normalize", "reward": "normalize"}}),
    ],
    ids=str,
)
def test_it_learns(kwargs, settings):
    assert score(kwargs, **settings) > 8.5


def test_control_it_does_not_learn_without_a_learning_rate():
    assert score({}, algo={"lr": 1e-12}, topology={"mode": "single"}) < 6.5


def test_the_eval_command_scores_either_checkpoint_repeatably():
    run = train_here("Pendulum-v1", steps=150)
    best, latest = (
        json.loads(cli("eval", run.path, "--episodes", 4, "--json", *more).stdout)
        for more in ([], ["--checkpoint", "latest"])
    )
    assert (best["checkpoint"], latest["checkpoint"], best["env_steps"]) == ("best", "latest", 150)
    assert best["returns"] == latest["returns"] and len(set(best["returns"])) == 4
    assert best["eval_return"] == pytest.approx(np.mean(best["returns"]))
    assert run.summary["eval_return"] != run.summary["best"]["eval_return"], "the final score has seeds of its own"

    policy = headrace.load(run, checkpoint=150)
    assert gym.make("Pendulum-v1").action_space.contains(policy.predict([1, 0, 0]))
    for observation, cause in (([[1, 0, 0]], "shape"), ([1, 0, np.nan], "NaN")):
        with pytest.raises(ValueError, match=cause):
            policy.predict(observation)
    with pytest.raises(headrace.ConfigError, match=r"has none called 7; it has best \(step 150\)"):
        headrace.load(run, checkpoint=7)

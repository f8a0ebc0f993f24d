import copy
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from gymnasium import spaces as gym_spaces
from support import small_config, small_model

from headrace.model import Model
from headrace.spaces import Spaces

NUMBERS, CLASSES = gym_spaces.Box(-3, 3, (5,)), gym_spaces.MultiDiscrete([3, 4])
MIXED = gym_spaces.Dict(numbers=NUMBERS, classes=CLASSES)


@pytest.mark.parametrize(
    ("algo", "observation", "more"),
    [
        *((algo, NUMBERS, {}) for algo in ("sac", "td3", "dqn", "acer", "a3c", "fac")),
        ("q-learning", CLASSES, {}),
        ("sac", MIXED, {"preprocess.observation": "normalize", "algo.layer_norm": True}),
        ("dqn", CLASSES, {"algo.activation": "tanh", "algo.dueling": False}),
    ],
)
def test_a_compiled_policy_acts_as_torch_does_with_new_weights_observations_noise_and_progress(
    algo, observation, more, monkeypatch
):
    discrete = algo not in ("sac", "td3", "fac")
    spaces = Spaces.of(observation, gym_spaces.Discrete(4) if discrete else gym_spaces.Box(-1, 1, (2,)))
    config = small_config({"id": "tiny_envs:Echo-v0", "kwargs": {"discrete": discrete}}, algo=algo)
    for key, value in more.items():
        section, name = key.split(".")
        config = config.model_copy(update={section: getattr(config, section).model_copy(update={name: value})})
    model, ours, theirs = Model(config, spaces), np.random.default_rng(1), np.random.default_rng(1)
    behave = model.behaviour(ours)
    for number in range(3):
        rows = np.concatenate([spaces.observations.pack(observation.sample()) for _ in range(6)])
        model.weights.add_(0.1 * torch.randn_like(model.weights))
        model.algorithm.progress = number / 10
        with torch.no_grad():
            inputs = model.preprocessor.observations(torch.from_numpy(rows))
            expected = model.algorithm.behave(inputs, theirs) | {"greedy": model.algorithm.greedy(inputs)}
        with monkeypatch.context() as patch:
            if number:
                patch.setattr(model.preprocessor, "observations", None)  # so torch cannot be at work
            found = behave(rows) | {"greedy": model.act(rows)}
        assert found.keys() == expected.keys()
        for name, values in found.items():
            np.testing.assert_allclose(values, expected[name].numpy(), atol=1e-5, strict=True)


def test_threads_that_share_a_policy_get_their_own_actions():
    model, rows = small_model(small_config(algo={"hidden": [512, 512]})), np.float32([[[-1]], [[0]], [[1]]])
    with ThreadPoolExecutor(3) as pool:
        seen = list(pool.map(lambda row: {model.act(row).item() for _ in range(2000)}, rows))
    assert seen == [{model.act(row).item()} for row in rows]


def test_a_policy_that_has_acted_can_be_copied_and_pickled():
    model, rows = small_model(small_config()), np.ones((1, 1), np.float32)
    action = model.act(rows)
    copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    model.weights.zero_()
    assert [each.act(rows) for each in copies] == [action, action] and model.act(rows) != action

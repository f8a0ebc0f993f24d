"""Envs, wrappers, encoders and algorithms of the user's, and what is found wrong with them."""

import math
import re
from contextlib import closing
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from shaped_envs import KINDS, Corner, Hidden
from support import ROOT, random_batch, small_config, small_model
from torch import nn

from headrace import ConfigError
from headrace.algorithms.base import Loss
from headrace.algorithms.sac import Sac
from headrace.config.loading import load_config
from headrace.config.schema import LearnerSettings
from headrace.config.seed_sets import configs_for_seeds
from headrace.envs.drivers import probe_spaces
from headrace.envs.examination import examine
from headrace.envs.stepping import EnvBatch
from headrace.launcher.preflight import Preflight
from headrace.policy import Policy
from headrace.results.onnx_file import write_onnx
from headrace.services.learner.gradients import GradientEngine
from headrace.spaces import Spaces


def two_corners(num_envs):
    return gym.vector.SyncVectorEnv([Corner] * num_envs)


def stacked_images():
    return gym.wrappers.FrameStackObservation(Hidden("tiny image"), 4)


@pytest.mark.parametrize("name", ["shaped_envs:Corner", "shaped_envs.Corner", Corner, {"id": Corner}], ids=str)
def test_an_env_goes_by_its_import_path_or_its_class(name):
    assert small_config(name).env.id in ("shaped_envs:Corner", "shaped_envs.Corner")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"env": lambda: Corner()}, "other processes cannot import"),
        ({"env": Corner()}, "pass its class or a function"),
        ({"env": "shaped_envs:Cornr"}, "shaped_envs has no Cornr"),
        ({"env": "shaped_envs.py:Corner"}, "leave out the .py"),
        ({"env": "shaped_envs:KINDS"}, "should be a class or a function"),
        ({"env": "collections:OrderedDict"}, "should be or make a gymnasium.Env"),
        ({"env": "gymnasium:Env"}, "needs an attribute observation_space"),
        ({"env": {"id": "shaped_envs:Corner", "kwargs": {"a": object()}}}, "env.kwargs: should be plain data"),
        ({"env": {"id": "shaped_envs:Corner", "wrappers": ["ClipAction"]}}, "should be an import path"),
        ({"env": {"id": "shaped_envs:Corner", "wrappers": [lambda env: env]}}, "other processes cannot import"),
        ({"env": {"id": "shaped_envs:Corner", "wrappers": ["gymnasium.wrappers:RescaleAction"]}}, "min_action"),
        ({"env": {"id": "shaped_envs:Corner", "kwargs": {"gains": {0: 1.0}}}}, "the key 0 would arrive as text"),
        ({"env": {"id": two_corners, "max_episode_steps": 5}}, "a vector env must take it as a parameter"),
        ({"algo": "shaped_envs:Corner"}, "should be an Algorithm"),
        ({"algo": {"encoder": "torch.nn:Dropout"}}, "Dropout is not supported"),
        ({"algo": {"encoder": {"id": nn.Flatten, "kwargs": {"start_dim": 0}}}}, "(rows, features)"),
        ({"algo": {"encoder": {"id": nn.Linear, "kwargs": {"in_features": 9, "out_features": 2}}}}, "Linear failed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_named(settings, cause):
    with pytest.raises(ConfigError, match=re.escape(cause)):
        small_model(small_config(**settings))


def test_wrappers_go_on_in_order_and_the_eval_env_lists_only_what_differs():
    clip = {"id": gym.wrappers.ClipReward, "kwargs": {"max_reward": 5}}
    env = {"id": "tiny_envs:OneState-v0", "kwargs": {"reward": 9, "terminate": True}, "wrappers": [clip, Doubled]}
    config = small_config(env, eval={"env": {"kwargs": {"reward": 2}}})
    for settings, reward in ((config.env, 10), (config.eval.env, 4)):
        with closing(EnvBatch(settings, 1)) as envs:
            envs.observe(lambda: 0)
            step = envs.step(np.zeros(1, int))
        assert (step.reward[0], step.terminated[0]) == (reward, True)


def test_settings_may_be_infinite_or_in_any_case():
    config = small_config({"id": "tiny_envs:OneState-v0", "kwargs": {"seconds": math.inf}}, topology={"mode": "Async"})
    assert (config.env.kwargs, config.topology.mode) == ({"seconds": math.inf}, "async")


def test_the_order_of_a_dicts_keys_does_not_change_its_rows():
    parts = {"a": Box(0, 9, (1,)), "b": Box(0, 9, (1,))}
    for space in (Dict(**parts), Dict(**dict(reversed(parts.items())))):
        assert Spaces.of(space, Discrete(2)).observations.pack({"b": [2], "a": [1]}).tolist() == [[1, 2]]


def test_a_stack_keeps_classes_one_hot_and_makes_no_image_of_bytes_and_a_factorys_own_is_stored_by_the_frame():
    space = Dict(ram=Box(0, 255, (128,), np.uint8), modes=gym.spaces.MultiDiscrete([3, 4], start=[1, 0]))
    observations = Spaces.of(space, Discrete(2), frames=8).observations
    assert (observations.images, observations.classes.tolist()) == ([], [3, 4] * 8)
    spaces = probe_spaces(small_config({"id": stacked_images, "max_episode_steps": 5}).env)
    assert spaces.stored_layout["observation"] == ("uint8", (25,))


class Fourier(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("waves", torch.tensor(np.random.default_rng().normal(size=(1, 8)), dtype=torch.float32))
        self.idle = nn.Dropout(0)

    def forward(self, observation):
        return torch.sin(observation @ self.waves)


def test_an_encoders_buffers_travel_with_the_weights():
    learner, sampler = (small_model(small_config(algo={"encoder": Fourier})) for _ in range(2))
    sampler.load_acting_weights(learner.dump_acting_weights())
    assert sampler.act(np.float32([[1]])) == learner.act(np.float32([[1]]))


class Doubled(gym.RewardWrapper):
    def reward(self, reward):
        return 2 * reward


class Spy(nn.Module):
    def __init__(self):
        super().__init__()
        self.used, self.unused, self.frozen = nn.LazyLinear(3), nn.Linear(1, 1), nn.Linear(3, 3).requires_grad_(False)

    def forward(self, observation):
        Spy.seen = observation
        return self.frozen(self.used(observation["camera"].flatten(1)))


def test_an_encoder_gets_the_spaces_own_form_and_may_have_idle_parameters():
    env = {"id": Hidden, "kwargs": {"kind": "mixed"}}
    model = small_model(small_config(env, algo={"encoder": Spy}))
    observation = KINDS["mixed"][1](0, np.random.default_rng(0))
    model.act(model.spaces.observations.pack(observation))
    torch.testing.assert_close(Spy.seen["camera"][0], torch.tensor(observation["camera"]).permute(2, 0, 1) / 255)
    assert (Spy.seen["flip"].tolist(), Spy.seen["mode"].tolist()) == ([observation["flip"].tolist()], [[0, 1]])

    values = {name: torch.ones(4, 38) for name in ("observation", "next_observation")}
    (engine := GradientEngine(model, LearnerSettings(), 4, 4, 1)).compute(("q",), random_batch(model, 4) | values)
    sizes = {name: parameter.numel() for name, parameter in model.groups["q"].network.named_parameters()}
    gradients = dict(zip(sizes, engine.gradient[model.slices["q"]].split(list(sizes.values())), strict=True))
    assert [gradients[f"body.encoder.own.{name}.weight"].any() for name in ("used", "unused", "frozen")] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("shape", "frames", "as_image"),
    [
        ((84, 96, 3), 1, (3, 84, 96)),
        ((3, 84, 96), 1, (3, 84, 96)),
        ((7, 7, 3), 1, (3, 7, 7)),
        ((84, 96), 1, (84, 96)),
        ((4, 84, 96, 3), 4, (4, 3, 84, 96)),
        ((16, 8, 8), 16, (16, 8, 8)),
        ((8, 128), 8, None),
        ((128,), 1, None),
    ],
)
def test_which_boxes_are_images_and_where_their_channels_are(shape, frames, as_image):
    space = Spaces.of(Box(0, 255, shape[frames > 1 :], np.uint8), Discrete(2), frames).observation
    assert (space.image_axes and tuple(shape[axis] for axis in space.image_axes)) == as_image


@pytest.mark.parametrize(
    ("observation", "cause"),
    [
        ({"image": np.zeros((5, 5))}, "observation.mode is missing"),
        ({"image": np.zeros((5, 6)), "mode": 0}, "observation.image has the shape (5, 6)"),
        ({"image": np.full((5, 5), 0.5), "mode": 0}, "whole numbers from 0 to 255"),
        ({"image": np.zeros((5, 5)), "mode": 0.5}, "observation.mode lies outside"),
        ({"image": np.zeros((5, 5)), "mode": None}, "should hold numbers"),
    ],
)
def test_an_observation_that_would_be_misread_is_refused(observation, cause):
    spaces = Spaces.of(Dict(image=Box(0, 255, (5, 5), np.uint8), mode=Discrete(2)), Discrete(2))
    with pytest.raises(ValueError, match=re.escape(cause)):
        spaces.observations.pack(observation)


def findings(env, thorough=True):
    return "\n".join(
        f"{finding.is_error} {finding.text}" for finding in examine(small_config(env).env, thorough).findings
    )


def undeclared(num_envs):
    envs = gym.vector.SyncVectorEnv([Corner] * num_envs, autoreset_mode="SameStep")
    envs.metadata = {}
    return envs


def test_an_undeclared_autoreset_mode_is_named_and_read_from_the_info():
    assert "autoreset_mode" in findings(undeclared)
    envs = EnvBatch(small_config(undeclared).env, 2)
    envs.observe(lambda: 0)
    assert all(envs.step(np.zeros((2, 2))).real.all() for _ in range(3))


def test_a_wrapper_whose_statistics_would_be_lost_is_refused():
    env = {"id": "Pendulum-v1", "wrappers": [gym.wrappers.NormalizeObservation]}
    assert re.fullmatch(r"True .*NormalizeObservation .* preprocess\.observation.*", findings(env))


class Branching(nn.Module):
    def forward(self, observation):
        return 2 * observation if observation.mean() > 0 else observation


class Unsummed(Sac):
    def policy_loss(self, batch):
        return Loss(self.greedy(batch["observation"]), {})


def test_a_loss_that_is_not_one_per_row_is_named():
    model = small_model(small_config(algo=Unsummed))
    with pytest.raises(ConfigError, match=r"policy_loss .*one number per row"):
        GradientEngine(model, LearnerSettings(), 4, 4, 1).compute(("policy",), random_batch(model, 4))


def test_a_loss_that_branches_on_values_takes_the_right_branch_each_time():
    model = small_model(small_config(algo={"encoder": Branching}))
    engines = [GradientEngine(model, LearnerSettings(trace=trace), 4, 4, 1) for trace in (True, False)]
    for sign in (1, -1):
        for engine in engines:
            engine.compute(("policy",), random_batch(model, 4) | {"observation": torch.full((4, 3), sign)})
        assert engines[0].gradient.any() and engines[0].gradient.equal(engines[1].gradient)


def test_a_network_that_onnx_cannot_hold_is_refused_in_one_line(tmp_path, capsys):
    config = small_config(algo={"encoder": Branching})
    with pytest.raises(ConfigError, match="ONNX cannot hold"):
        write_onnx(Policy(small_model(config), "best", 0), config, tmp_path / "policy.onnx")
    assert capsys.readouterr() == ("", "")


def test_the_check_names_every_doubtful_thing_at_once():
    found = findings("shaped_envs:Sloppy")
    for words in (
        "observation.depth[1] was 5000, outside its space's [0, 1]",
        "observation.depth[1] reaches 5e+03, and observation.depth[0] only 0.001",
        "rewards reach 1e+05",
        "no time limit",
        "every episode terminated after 40 steps",
        "the same seed gives different episodes",
    ):
        assert words in found
    assert "True" not in found


@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1", "FrozenLake-v1", "tiny_envs:Lottery-v0"])
def test_the_check_finds_nothing_wrong_with_a_sound_env(env):
    assert findings(env) == findings(env, thorough=False) == ""


@pytest.mark.parametrize(
    ("fault", "cause"), [("raise", "ZeroDivisionError: the"), ("observation", "is NaN or infinite")]
)
def test_a_failure_is_an_error_for_check_and_is_left_to_the_services_by_train(fault, cause):
    env = {"id": "tiny_envs:Faulty-v0", "kwargs": {"fault": fault, "at": 7}}
    assert findings(env).startswith("True after 6 steps") and findings(env).count(cause) == 1
    assert findings(env, thorough=False) == ""


def test_train_warns_of_what_is_not_cured_and_refuses_a_replay_that_cannot_fit(caplog):
    preflight = Preflight()
    config = load_config("shaped_envs:Sloppy", [("preprocess.reward", "normalize")], preflight.probe)
    preflight.clear(config)
    assert "reaches 5e+03" in caplog.text and "rewards" not in caplog.text
    huge = load_config("shaped_envs:Sloppy", [("replay.capacity", 5e11), ("topology.shards", 256)])
    with pytest.raises(ConfigError, match=r"eval\.env: its spaces differ"):
        preflight.clear(load_config("shaped_envs:Sloppy", [("eval.env", "CartPole-v1")]))
    with pytest.raises(ConfigError, match=r"500,000,000,000 steps need 10,500\.0 GB"):
        preflight.clear(huge)


def test_an_env_that_ends_its_process_does_not_end_the_check():
    preflight = Preflight(thorough=True)
    load_config({"env": {"id": "tiny_envs:Faulty-v0", "kwargs": {"fault": "exit"}}}, probe=preflight.probe)
    assert [finding.text for finding in preflight.examination.findings] == [
        "stepping it ended its process with code 7."
    ]


def test_an_env_that_hangs_while_it_is_made_is_shown_where():
    Path("stuck.py").write_text("import time\ntime.sleep(600)")
    with pytest.raises(ConfigError, match=r"hung for longer than recovery.timeout: File .*stuck.py., line 2"):
        load_config("stuck:Plant", [("recovery.timeout", 1)], Preflight().probe)


def test_the_example_project_passes_the_check(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples/reach")
    assert examine(load_config(ROOT / "examples/reach/reach.yaml").env, thorough=True).findings == []


@pytest.mark.parametrize(
    ("settings", "folders"),
    [({}, "runs/Pendulum-v1/sac/seed-"), ({"out": "set"}, "set/seed-"), ({"name": "a"}, "runs/a/seed-")],
)
def test_a_set_of_seeds_lies_side_by_side(tmp_path, settings, folders):
    configs = configs_for_seeds(small_config("Pendulum-v1", **settings), "2-3, 7,3")
    assert [(config.seed, config.out) for config in configs] == [(n, tmp_path / f"{folders}{n}") for n in (2, 3, 7)]
    assert len({config.run_name for config in configs}) == 3
    for wrong in ("3-2", "", "a", "-1", "0-99999999999"):
        with pytest.raises(ConfigError, match="--seeds"):
            configs_for_seeds(configs[0], wrong)

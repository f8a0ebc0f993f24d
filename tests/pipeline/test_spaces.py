"""Each kind of space is learned, and acts the same when it is loaded and when it is exported."""

import json
import operator
from functools import reduce

import numpy as np
import onnxruntime
import pytest
from shaped_envs import KINDS, Hidden
from support import train_here

import headrace
from headrace.envs.making import make_env
from headrace.evaluation import Evaluator
from headrace.results.onnx_file import write_onnx
from headrace.runs.folder import RunFolder
from headrace.spaces.space import name_of
from headrace.tally import Results

QUICK = {"gamma": 0.1, "lr": 0.005}
ONNX_TYPES = {"tensor(float)": np.float32, "tensor(int64)": np.int64, "tensor(uint8)": np.uint8}


def learn(kwargs, env=None, algo=None, steps=700, **settings):
    env = {"id": "shaped_envs:Hidden", "kwargs": kwargs} | (env or {})
    return train_here(env, algo=QUICK | (algo or {}), steps=steps, eval={"episodes": 10}, **settings)


@pytest.mark.parametrize("kind", KINDS)
def test_it_learns_from_each_kind_of_observation(kind):
    slower = {"large image": {"lr": 0.001}, "mixed": {"lr": 0.003}}.get(kind, {})
    assert (
        learn({"kind": kind}, algo={"n_step": 1} | slower, steps=1200 if kind == "mixed" else 500).summary[
            "eval_return"
        ]
        > 9.5
    )


@pytest.mark.parametrize(("frames", "learns"), [(3, True), (2, False)])
def test_a_stack_of_frames_lets_it_remember_even_if_the_env_reuses_its_array(frames, learns):
    run = learn({"kind": "channels last", "delay": 2, "reuse": True}, {"frame_stack": frames}, {"n_step": 2})
    assert run.summary["eval_return"] > 9.5 if learns else run.summary["eval_return"] < 8


def test_it_learns_from_an_env_that_returns_the_same_image_object_every_step():
    assert learn({"kind": "tiny image", "reuse": True}, algo={"n_step": 1}, steps=500).summary["eval_return"] > 9.5


def test_it_learns_from_a_native_vector_env_with_nested_observations():
    run = learn({"kind": "nested"}, {"id": "shaped_envs:many_hidden"}, sampler={"envs": 4})
    assert run.summary["eval_return"] > 9.5


@pytest.mark.parametrize("algo", ["sac", "td3"])
def test_it_finds_an_optimum_near_a_corner_of_uneven_bounds(algo):
    own = {"temperature": 0.02, "lr": 0.003} if algo == "sac" else {"hidden": [256, 256]}
    run = train_here("shaped_envs:Corner", algo={"name": algo, "lr_schedule": "linear"} | own, steps=2000)
    action = headrace.load(run, "latest").predict([1])
    assert (np.abs(action - [9.5, -290]) < [0.4, 8]).all()


@pytest.mark.parametrize(
    ("kwargs", "env", "algo"),
    [
        ({"kind": "mixed", "continuous": True}, {}, {"name": "sac", "activation": "GELU", "layer_norm": True}),
        ({"kind": "nested"}, {}, {"name": "dqn"}),
        ({"kind": "float64 matrix", "continuous": True}, {"frame_stack": 2}, {"name": "td3", "activation": "tanh"}),
    ],
    ids=["mixed", "nested", "stacked"],
)
def test_the_loaded_and_the_exported_policy_act_as_the_evaluator_did(tmp_path, monkeypatch, kwargs, env, algo):
    run = learn(kwargs, env, algo, steps=300, preprocess={"observation": "normalize"})
    config, policy = RunFolder(run.path).config(), headrace.load(run, "latest")
    assert policy.model.preprocessor.observation_mean.any()
    weights, taken, step = policy.model.weights.clone(), [], Hidden.step
    monkeypatch.setattr(Hidden, "step", lambda self, action: (taken.append(action), step(self, action))[1])
    seeds, reset = [], Hidden.reset
    monkeypatch.setattr(
        Hidden, "reset", lambda self, seed, options=None: (seeds.append(seed), reset(self, seed=seed))[1]
    )
    assert Results.of(Evaluator(config, policy.model).play(10, "final")).means()["eval_return"] == pytest.approx(
        run.summary["eval_return"], abs=1e-9
    )
    assert policy.model.weights.equal(weights), "evaluation changed the statistics"

    expected, env = taken[:10], make_env(config.env)
    observations = [env.reset(seed=seeds[0])[0], *(env.step(action)[0] for action in expected[:-1])]
    np.testing.assert_allclose([policy.predict(observation) for observation in observations], expected, atol=1e-5)
    write_onnx(policy, config, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    paths = {name_of(path): path for path, _ in policy.model.spaces.observation.leaves()}
    inputs = {
        put.name: np.array(
            [reduce(operator.getitem, paths[put.name], one) for one in observations], ONNX_TYPES[put.type]
        )
        for put in session.get_inputs()
    }
    (actions,) = session.run(["action"], inputs)
    np.testing.assert_allclose(actions, expected, atol=1e-5)
    assert all(env.action_space.contains(action) for action in actions)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["input_names"]) == list(paths) and json.loads(metadata["action_space"])["type"]
    assert b".py" not in (tmp_path / "policy.onnx").read_bytes(), "it names files of this machine"

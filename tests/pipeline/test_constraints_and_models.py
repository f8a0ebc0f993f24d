"""The constrained algorithms and MPG, through the whole pipeline."""

import json
import re
from pathlib import Path

import matplotlib.image
import numpy as np
import pytest
from support import SMALL, cli, progress, train_here

import headrace
from headrace.results.episodes import draw_episodes
from headrace.results.region import draw_region, find_region
from headrace.runs.folder import RunFolder

THROTTLE = {"id": "headrace.tasks:Throttle-v0", "max_episode_steps": 10}
QUICK = {"gamma": 0.5, "lr": 0.003, "temperature": 0.1, "tau": 0.05}
LIMITED = QUICK | {"cost_limit": 2.5, "cost_gamma": 0.5, "controller": {"period": 100}}
LIMITED |= {"groups": {"cost_critic": {"lr": 0.003, "weight_decay": 0}}}
SLIDER = {"env": "costly_envs:Slider-v0", "preprocess": {"observation": "scale", "observation_scale": 0.02}}


def weights(run):
    return headrace.load(run, "latest").model.weights


@pytest.mark.parametrize(
    "algo",
    [
        LIMITED | {"name": "sac-lagrangian"},
        LIMITED | {"name": "fac", "multiplier_period": 2},
        QUICK | {"name": "sac-shaped", "cost_weight": 1},
    ],
    ids=lambda algo: algo["name"],
)
def test_it_finds_the_best_policy_under_the_limit(algo):
    summary = train_here(THROTTLE, algo=algo, steps=3000).summary
    assert (summary["eval_return"], summary["eval_cost"]) == pytest.approx((5, 2.5), rel=0.15)


def test_control_plain_sac_breaks_the_limit():
    assert train_here(THROTTLE, algo=QUICK, steps=1000).summary["eval_cost"] > 6


def test_the_multiplier_rises_with_learners_apart_and_every_command_shows_it():
    topology = {"mode": "async", "learners": 2, "shards": 2}
    algo = LIMITED | {"name": "sac-lagrangian", "cost_limit": 0, "penalty_start": 200}
    run = headrace.train(SMALL, env=THROTTLE, algo=algo, steps=1200, topology=topology, log={"every": 100})
    multipliers = [row["multiplier"] for row in progress(run) if "multiplier" in row]
    assert multipliers[0] == 0 and multipliers[-1] > 2
    assert "OVER the limit of 0 (100.0% of episodes are over it)" in cli("status", run.path).stdout
    scores = json.loads(cli("eval", run.path, "--json").stdout)
    assert scores["within_limit"] is False and scores["eval_cost"] == pytest.approx(np.mean(scores["costs"]))
    assert "OVER the limit of 0" in cli("export", run.path).stdout
    assert re.search(r"(?s)eval_cost: .*, limit 0,.*training_cost: .*multiplier: ", cli("plot", run.path).stdout)


def test_an_env_with_no_cost_is_refused_and_leaves_no_run_in_the_way():
    result = cli("train", "Pendulum-v1", "--algo", "fac", "--out", "run", "--set", "replay.warmup=50")
    assert (result.returncode, result.stderr.splitlines()[-1][:23]) == (2, "headrace: env.cost_key:")
    assert not RunFolder(Path("run")).exists()


@pytest.mark.parametrize(
    "settings",
    [
        {"env": THROTTLE, "algo": LIMITED | {"name": "fac", "controller": {"period": 30}}},
        {"env": THROTTLE, "algo": LIMITED | {"name": "sac-lagrangian", "controller": {"period": 30}}},
        SLIDER | {"algo": {"name": "mpg", "horizon": 2, "model": {"id": "costly_envs:slide", "kwargs": {"noise": 1}}}},
    ],
    ids=["fac", "sac-lagrangian", "mpg"],
)
def test_a_resumed_run_is_the_one_that_never_stopped(settings):
    whole = train_here(**settings, steps=300, out="whole")
    train_here(**settings, steps=220, schedule_steps=300)
    assert weights(train_here(**settings, steps=300)).equal(weights(whole))
    controller = getattr(headrace.load(whole).model.algorithm, "controller", None)
    assert controller is None or controller.output != 0


def test_rac_learns_where_braking_is_still_possible():
    algo = {"name": "rac", "batch_size": 128, "lr": 0.003, "tau": 0.05, "groups": {"cost_critic": {"lr": 0.003}}}
    run = train_here("headrace.tasks:Braking-v0", algo=algo, steps=4000, eval={"episodes": 30})
    assert not run.summary["within_limit"], "a third of these starts cannot be saved"
    region = find_region(RunFolder(run.path).config(), headrace.load(run).model)
    assert ((region.excess <= 0) == region.truly_safe).mean() > 0.9
    draw_region(region, Path("region.png"))
    assert matplotlib.image.imread("region.png").std() > 0


def test_a_wrong_model_gives_a_quick_start_and_the_data_the_right_end():
    def returns(gradient, steps):
        model = {"id": "costly_envs:slide", "kwargs": {"drift": 10}}
        algo = {"name": "mpg", "model": model, "gradient": gradient, "horizon": 5, "mix_updates": 600, "gamma": 0.8}
        run = train_here(
            **SLIDER, algo=algo | {"lr": 0.003}, steps=steps, out=gradient, eval={"every": 130, "episodes": 20}
        )
        return [row["eval_return"] for row in progress(run) if "eval_return" in row]

    mixed, model_only, data_only = returns("mixed", 2500), returns("model", 1000), returns("data", 130)
    assert mixed[0] > data_only[0] + 1 and mixed[-1] > model_only[-1] + 0.3


def test_mpg_trains_cars_with_learners_apart_and_their_path_is_drawn():
    algo = {"name": "mpg", "model": "headrace.tasks.path_tracking.model:step", "horizon": 3}
    settings = {"sampler": {"envs": 4}, "topology": {"learners": 2}, "eval": {"info": ["speed_error"]}}
    run = headrace.train(SMALL, env="headrace.tasks:PathTracking-v0", algo=algo, steps=200, **settings)
    assert (
        progress(run)[-1]["model_weight"] == pytest.approx(0.59, abs=0.01)
        and run.summary["eval_info"]["speed_error"] > 0
    )
    assert len(draw_episodes(RunFolder(run.path).config(), headrace.load(run).model, 2, Path("path.png"))) == 2
    assert matplotlib.image.imread("path.png").std() > 0

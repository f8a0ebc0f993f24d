"""From an env's step to a stored cost, and to a verdict."""

from contextlib import closing

import numpy as np
import pytest
from support import progress, small_config, small_model, stored_windows, train_here

from headrace import ConfigError
from headrace.config.loading import load_config
from headrace.envs.info import Field, read_info, read_vector_info
from headrace.evaluation import Evaluator
from headrace.launcher.preflight import Preflight
from headrace.launcher.rehearsal import rehearse
from headrace.metrics import Metrics
from headrace.runs.folder import RunFolder
from headrace.runs.status import read_status
from headrace.services.sampler.core import Sampler, make_envs
from headrace.tally import Results

LIMITED = {"name": "sac-lagrangian", "cost_limit": 2}


def tolls(id="costly_envs:Tolls", cost_key=None, **kwargs):
    return {"id": id, "kwargs": kwargs, "cost_key": cost_key}


def collect(env, algo=LIMITED, envs=1, steps=12):
    config = small_config(env, algo=algo, sampler={"envs": envs})
    with closing(make_envs(config)) as batch:
        sampler = Sampler(config, batch, (0, 0), 0, 1000, Metrics("sampler"))
        for _ in range(steps):
            sampler.step(0)
        return sampler.chunks.take()[0]


def evaluate(env, algo=LIMITED, episodes=2, **settings):
    config = small_config(env, algo=algo, **settings)
    with closing(Evaluator(config, small_model(config))) as evaluator:
        return Results.of(evaluator.play(episodes, "any")).means()


@pytest.mark.parametrize("form", ["number", "boolean", "array", "violations", "third", "sixth"])
def test_each_form_of_cost_is_stored_and_scored(form):
    rows = collect(tolls(form=form))
    assert (rows["cost"].tolist(), rows["episode_cost"].tolist()) == ([0, 0, 1] * 4, [1] * 4)
    assert evaluate(tolls(form=form))["eval_cost"] == 1


@pytest.mark.parametrize("mode", ["NEXT_STEP", "SAME_STEP", "DISABLED"])
@pytest.mark.parametrize("kwargs", [{"form": "number"}, {"form": "violations"}, {"form": "none", "six": True}], ids=str)
def test_the_cost_of_a_last_step_survives_each_autoreset_mode(mode, kwargs):
    env = tolls("costly_envs:many_tolls", mode=mode, **kwargs)
    rows = collect(env, envs=2)
    assert rows["ended"].sum() >= 6 and rows["cost"].tolist() == rows["ended"].tolist()
    assert evaluate(env)["eval_cost"] == 1


@pytest.mark.parametrize(
    ("info", "expected"),
    [
        ({"cost": np.array([7, 3]), "_cost": np.array([1, 0])}, [7, np.nan]),
        ({"cost": np.array([7, 3]), "final_info": {"episode": 1}}, [7, 3]),
        ({"cost": np.array([7, 0]), "final_info": np.array([None, {"cost": 3}])}, [7, 3]),
        ({"cost": np.array([7, 3]), "final_info": None}, [7, 3]),
    ],
)
def test_hand_written_vector_envs_are_read(info, expected):
    read = read_vector_info([Field("cost", "env", "cost")], info, np.array([True, True]), np.array([False, True]))
    np.testing.assert_array_equal(read["cost"], expected)


@pytest.mark.parametrize("cost", ["cheap", {"a": 1}, [[1], [2, 3]], np.nan, np.ones((2, 2))], ids=str)
def test_a_run_that_needs_no_cost_passes_over_what_is_none(cost):
    optional, everyone = [Field("cost", None, "cost")], np.array([True, True])
    assert read_info(optional, {"cost": cost}) == {}
    assert read_vector_info(optional, {"cost": cost, "final_info": [{}]}, everyone, everyone) == {}


def test_another_key_can_be_named():
    assert collect(tolls(key="heat", toll=2.5, cost_key="heat"))["episode_cost"].tolist() == [2.5] * 4


def test_rac_stores_h_but_counts_violations():
    rows = collect(tolls(form="signed", toll=0.25), algo="rac", steps=3)
    assert (rows["h"].tolist(), rows["episode_cost"].tolist()) == ([-7, -7, 0.25], [1])
    for toll in (0.25, "inf"):
        scores = evaluate(tolls(form="signed", toll=toll), algo="rac")
        assert (scores["eval_cost"], scores["eval_over_limit"]) == (1, 1)


@pytest.mark.parametrize(
    ("attempt", "cause"),
    [
        (lambda: collect(tolls(form="several")), "several costs are not supported"),
        (lambda: small_config(tolls(cost_key=["a", "b"])), "env.cost_key: several costs"),
        (lambda: small_config(tolls(), algo=LIMITED | {"cost_limit": [1, 2]}), "algo.cost_limit: several costs"),
        (lambda: small_config("CartPole-v1", algo="fac"), "fac does not suit the discrete actions"),
        (lambda: evaluate(tolls(toll="inf")), "should be finite"),
        (lambda: evaluate(tolls(), eval={"env": {"kwargs": {"key": "heat"}}}), "eval.env.cost_key"),
        (lambda: evaluate(tolls(), eval={"max_episode_steps": 2}), "whole episodes"),
        (lambda: small_config(tolls(), algo={"name": "rac", "cost_limit": 1}), "cost_limit must be 0"),
        (lambda: small_config(tolls(), algo=LIMITED, replay={"priority": "cost"}), "needs replay.prioritized"),
        (lambda: train_here(tolls(form="none"), algo=LIMITED, steps=300), r"no info\['cost'\] by the end of warm-up"),
    ],
)
def test_what_would_hide_a_cost_is_refused(attempt, cause):
    with pytest.raises(ConfigError, match=cause):
        attempt()


def test_a_named_key_that_never_appears_trains_and_says_so():
    summary = train_here(tolls(form="none", cost_key="cots"), algo=LIMITED, steps=110).summary
    assert summary["eval_cost"] == 0 and "info['cots']" in summary["warnings"][0]


def test_a_key_that_is_nearly_right_and_a_wrong_sign_are_pointed_out():
    preflight = Preflight()
    config = load_config({"env": tolls(cost_key="costs"), "algo": "fac", "eval.info": "laps"}, probe=preflight.probe)
    texts = " ".join(finding.text for finding in preflight.findings(config))
    assert "no costs; did you mean cost?" in texts and "no laps; did you mean lap?" in texts
    assert "sign" in rehearse(small_config(tolls(toll=-1), algo=LIMITED)).warnings[0]


def test_episodes_that_break_the_env_are_not_passed_over_in_silence():
    assert 0.2 < evaluate(tolls(breaks=0.4), episodes=50)["eval_failed"] < 0.6


def test_a_small_limit_gets_enough_episodes_to_be_judged():
    config = {"env": tolls(), "eval": {}}
    counts = [load_config(config, [("algo", LIMITED | {"cost_limit": limit})]).eval.episodes for limit in (0, 0.1, 25)]
    assert counts == [100, 50, 10]


def test_plain_sac_reports_the_costs_that_it_ignores():
    run = train_here(tolls(toll=2), steps=120, eval={"info": ["lap"], "milestones": [-5, 5]})
    assert (run.summary["eval_cost"], run.summary["training_cost"], run.summary["eval_info"]) == (2, 80, {"lap": 2})
    assert "within_limit" not in run.summary and "cost" not in next(stored_windows(run))
    reached, unreached = run.summary["milestones"]
    assert (reached["env_steps"], reached["updates"], unreached["env_steps"]) == (120, 20, None)
    assert reached["wall_seconds"] == progress(run)[-1]["wall_seconds"]


def test_a_policy_over_the_limit_is_called_that_everywhere_and_a_resume_judges_anew():
    free = {"env": {"kwargs": {"toll": 0}}}
    settings = {"algo": LIMITED | {"n_step": 2}, "replay": {"prioritized": True, "priority": "cost"}}
    assert train_here(tolls(toll=3), **settings, steps=120, eval=free).summary["best"]["within_limit"]
    run = train_here(tolls(toll=3), **settings, steps=150, eval={"info": "lap", "milestones": -9})
    assert run.summary["milestones"][0]["env_steps"] == 150
    assert (run.summary["within_limit"], run.summary["eval_over_limit"], run.summary["best"]["eval_cost"]) == (
        False,
        1,
        3,
    )
    assert "No checkpoint was within the cost limit of 2" in run.summary["warnings"][0]
    assert [row.get("eval_info_lap") for row in progress(run)] == [None, 2]
    status = read_status(RunFolder(run.path).config())
    assert (status.eval_cost, status.cost_limit, status.training_cost, status.multiplier) == (3, 2, 150, 1)
    assert {tuple(row["cost"]) for row in stored_windows(run, 2)} == {(0, 0), (0, 3), (3, 0)}
    priorities = np.load(RunFolder(run.path).shard_path(0) / "priority.npy")[:120].reshape(-1, 3).mean(axis=0)
    assert priorities[0] < 0.7 * priorities[1:].min(), "a window with a toll has the larger error"
    assert RunFolder(run.path).summary().under(5).warnings == []


def test_replay_without_costs_cannot_be_inherited():
    plain = train_here(tolls(), steps=30, out="plain")
    with pytest.raises(ConfigError, match="has not stored cost"):
        train_here(tolls(), algo=LIMITED, init_from={"run": plain.path, "replay": True, "groups": ["policy"]})

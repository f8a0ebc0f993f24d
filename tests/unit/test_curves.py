from pathlib import Path

import pytest
from support import small_config

from headrace import ConfigError
from headrace.envs.drivers import probe_spaces
from headrace.results.curves import group_runs
from headrace.results.drawing import draw
from headrace.results.intervals import describe_mean, t_quantile
from headrace.runs.folder import RunFolder


@pytest.mark.parametrize(("freedom", "value"), [(1, 12.706), (2, 4.303), (4, 2.776), (30, 2.042), (999, 1.962)])
def test_students_quantile_is_the_tables(freedom, value):
    assert t_quantile(freedom) == pytest.approx(value, abs=1e-3)


def test_an_interval_is_the_quantile_times_the_standard_error():
    assert describe_mean([1, 2, 6]) == "3 ± 6.57 (95% interval, 3 seeds)"


def run_with(out, rows, **settings):
    config = small_config("Pendulum-v1", out=f"runs/{out}", **settings)
    RunFolder(config.out).begin(config, probe_spaces(config.env))
    lines = "".join(f"{steps},{steps - 1},{seconds},{value}\r\n" for steps, seconds, value in rows)
    (config.out / "progress.csv").write_text(f"env_steps,updates,wall_seconds,eval_return\r\n{lines}99,9")


def test_runs_that_differ_only_in_seed_make_one_curve_over_what_they_all_cover():
    run_with("a/0", [(10, 1, 0), (15, 2, ""), (20, 3, 4), (30, 4, 9)], seed=0, steps=30, schedule_steps=20_000)
    run_with("a/1", [(10, 2, 2), (20, 4, 8)], seed=1)
    run_with("b", [(10, 1, 7)], algo={"lr": 0.5})
    run_with("c", [], algo="td3")
    usual, faster = group_runs([Path("runs"), Path("runs/b")], "steps", "eval_return")
    assert (usual.label, faster.label) == ("sac on Pendulum-v1, algo.lr=0.001", "sac on Pendulum-v1, algo.lr=0.5")
    assert (usual.x.tolist(), usual.values.tolist()) == ([10, 20], [[0, 4], [2, 8]])
    (timed,) = group_runs([Path("runs/a")], "time", "eval_return")
    assert (timed.x.tolist(), timed.values.tolist()) == ([2, 3, 4], [[2, 4, 9], [2, 5, 8]])
    with pytest.raises(ConfigError, match="did you mean eval_return"):
        group_runs([Path("runs")], "steps", "eval_retrun")


def test_runs_with_other_schedules_are_not_seeds_of_one_experiment():
    for seed, steps in enumerate((400, 500)):
        run_with(seed, [(10, 1, 0)], seed=seed, steps=steps)
    assert group_runs([Path("runs")], "steps", "eval_return")[1].label.endswith("schedule_steps=500")


def test_a_label_stays_text(tmp_path):
    run_with("a", [(10, 1, 0)])
    (group,) = group_runs([Path("runs")], "steps", "eval_return")
    draw({"eval_return": [group._replace(label=r"_$\nosuch$")]}, "steps", tmp_path / "plot.svg")
    assert r"_$\nosuch$ (1 seed)" in (tmp_path / "plot.svg").read_text()

import subprocess
import sys
from contextlib import nullcontext

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from support import small_config
from tiny_envs import Faulty

from headrace.acting.exploration import make_exploration
from headrace.config.algorithms import EpsilonSettings, NoiseSettings
from headrace.envs.stepping import EnvBatch
from headrace.errors import ConfigError, RunFailed
from headrace.evaluation import DEFAULT_CAP, Evaluator
from headrace.metrics import Metrics
from headrace.services.replay.ring import Ring
from headrace.services.sampler.core import Sampler
from headrace.spaces import Space, Spaces


def sampler_for(config, index=0, earlier=0):
    return Sampler(config, EnvBatch(config.env, config.sampler.envs), (index, earlier), 0, 1000, Metrics("sampler"))


def collect(sampler, steps, env_steps=0):
    for _ in range(steps):
        sampler.step(env_steps + sampler.chunks.rows)
    return sampler.chunks.take()


def exploration(settings, envs=20_000):
    space = Space(type="discrete", n=4) if isinstance(settings, EpsilonSettings) else Space(type="box", shape=(2,))
    return make_exploration(settings, space, envs, schedule_steps=1000, random=np.random.default_rng(0))


def test_gaussian_noise_has_its_sigma_stays_in_bounds_and_stops():
    noise = exploration(NoiseSettings(sigma=0.2, until_step=500))
    assert noise.perturb(np.zeros((20_000, 2)), 499).std() == pytest.approx(0.2, rel=0.02)
    assert noise.perturb(np.ones((100, 2)), 499).max() == 1
    assert not noise.perturb(np.zeros((100, 2)), 500).any()


def test_ornstein_uhlenbeck_noise_has_its_spread_and_memory_and_restarts_per_env():
    noise, zeros = exploration(NoiseSettings(kind="ou", sigma=0.1, theta=0.4, dt=0.5, mu=0.1)), np.zeros((20_000, 2))
    *_, earlier, later = (noise.perturb(zeros, 0) for _ in range(40))
    step_spread = 0.1 * 0.5**0.5
    assert (later.mean(), later.std()) == pytest.approx((0.1, step_spread / (1 - 0.8**2) ** 0.5), rel=0.03)
    assert np.corrcoef(earlier.ravel(), later.ravel())[0, 1] == pytest.approx(0.8, abs=0.01)
    assert np.corrcoef(*later.T)[0, 1] == pytest.approx(0, abs=0.03)
    noise.restart(np.arange(20_000) < 10_000)
    restarted, others = np.split(noise.perturb(zeros, 0), 2)
    assert (restarted.std(), others.std()) == pytest.approx((step_spread, later.std()), rel=0.03)


def test_epsilon_falls_to_its_floor_on_the_runs_step_count():
    greedy = exploration(EpsilonSettings(start=1, floor=0.2, fraction=0.5))
    assert [greedy.level(steps) for steps in (0, 250, 500, 9000)] == pytest.approx([1, 0.6, 0.2, 0.2])
    shares = np.bincount(greedy.perturb(np.zeros(20_000, int), 250)) / 20_000
    assert shares == pytest.approx([0.55, 0.15, 0.15, 0.15], abs=0.015)


def test_actions_are_uniform_during_warm_up_and_the_policys_after():
    sampler = sampler_for(
        small_config(
            algo={"name": "td3", "exploration": {"kind": "none"}}, sampler={"envs": 4}, replay={"warmup": 2000}
        )
    )
    assert collect(sampler, 500)[0]["action"].std() == pytest.approx(3**-0.5, rel=0.05)
    rows = collect(sampler, 5, env_steps=2000)[0]
    assert np.allclose(rows["action"], sampler.model.act(rows["observation"]), atol=1e-6)


def test_no_two_envs_share_a_stream_across_seeds_samplers_and_restarts():
    starts, actions = [], []
    for seed, index, env_steps, earlier in np.ndindex(2, 3, 2, 2):
        rows = collect(
            sampler_for(small_config("Pendulum-v1", seed=seed, sampler={"envs": 3}), index, earlier), 1, env_steps
        )[0]
        starts += rows["observation"][:, 2].tolist()
        actions += rows["action"][:, 0].tolist()
    assert len(set(starts)) == len(set(actions)) == 72


@pytest.mark.parametrize("mode", ["NEXT_STEP", "SAME_STEP", "DISABLED"])
def test_episode_statistics_and_the_discounted_return_start_over_with_each_episode(mode):
    config = small_config({"id": "tiny_envs:CountingVector-v0", "kwargs": {"mode": mode}}, algo={"gamma": 0.5})
    rows = collect(sampler_for(config), 8)[0]
    assert rows["episode_length"].tolist() == [1, 2, 3]
    assert rows["episode_return"].tolist() == [1, 2 + 3, 4 + 5 + 6]
    assert rows["discounted_return"][:6].tolist() == [1, 2, 4, 4, 7, 9.5]


def test_one_env_fills_every_shard_with_whole_episodes():
    chunks = collect(sampler_for(small_config("tiny_envs:Counting-v0", topology={"shards": 3})), 10)
    assert {shard: rows["reward"].tolist() for shard, rows in chunks.items()} == {
        0: [1, 7, 8, 9, 10],
        1: [2, 3],
        2: [4, 5, 6],
    }


def faulty(fault, at=5, marker=None, **settings):
    kwargs = {"fault": fault, "at": at, "marker": marker}
    return small_config({"id": "tiny_envs:Faulty-v0", "kwargs": kwargs}, **settings)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("raise", "ZeroDivisionError: the simulator broke"),
        ("observation", "an observation is NaN"),
        ("reward", "a reward"),
    ],
)
def test_a_fault_costs_its_episode_and_is_shown_once(tmp_path, caplog, fault, cause):
    """Each env fails at its 5th step, in its second episode."""
    sampler = sampler_for(faulty(fault, sampler={"envs": 2}))
    ring = Ring(tmp_path, sampler.model.spaces.layout, 100)
    for sequence in range(1, 6):
        ring.append(collect(sampler, 3)[0], 1, sequence)
    window = ring.windows(np.arange(ring.size), n_step=9)
    assert sorted(window["length"]) == sorted([3, 2, 1, 1] * 3 * 2), "no window runs on into the next episode"
    assert all(np.isfinite(column).all() for column in window.values())
    assert caplog.text.count(cause) == 1 and "Faulty-v0" in caplog.text


def test_one_envs_fault_leaves_the_others_episodes_whole():
    sampler = sampler_for(faulty("raise", marker="only once", sampler={"envs": 2}, at=2))
    rows = collect(sampler, 3)[0]
    assert (rows["env"].tolist(), rows["episode_length"].tolist()) == ([0, 1, 1, 2, 1], [3])


@pytest.mark.parametrize(("fault", "cause"), [("raise", "the simulator broke"), ("reward", "a reward is NaN")])
def test_an_env_that_never_finishes_an_episode_ends_the_run(caplog, fault, cause):
    with pytest.raises(RunFailed, match=f"(?s)Faulty-v0 failed 10 times.*{cause}"):
        collect(sampler_for(faulty(fault, at=3)), 30)
    assert not caplog.text


def test_an_env_that_crashes_late_in_every_episode_trains_on_but_cannot_hold_up_evaluation_for_ever(caplog):
    config = small_config(
        {"id": "tiny_envs:Faulty-v0", "kwargs": {"fault": "raise", "at": 150}, "max_episode_steps": 200}
    )
    sampler = sampler_for(config)
    assert len(collect(sampler, 3000)[0]["env"]) == 2980
    with pytest.raises(RunFailed, match="failed in 100 episodes in a row"):
        Evaluator(config, sampler.model).play(1, "any")


@pytest.mark.parametrize("patience", [0, 600])
def test_a_simulator_that_is_away_for_a_while_is_waited_for(monkeypatch, patience):
    faults = []
    envs = EnvBatch(faulty("raise", at=1).env, 1, lambda: faults.append(1), patience)
    envs.observe(lambda: 0)
    assert envs.step(np.zeros(1, int)).failed.all()
    make = Faulty.__init__
    monkeypatch.setattr("headrace.envs.stepping.LONGEST_RETRY_PAUSE", 0)
    monkeypatch.setattr(
        Faulty, "__init__", lambda *args, **kwargs: make(*args, **kwargs) if len(faults) > 30 else 1 / 0
    )
    with nullcontext() if patience else pytest.raises(RunFailed, match=r"(?s)be made anew.*the simulator broke"):
        assert envs.observe(lambda: 0).tolist() == [[1]]


def test_an_action_that_is_not_finite_never_reaches_the_env_or_replay(caplog):
    sampler = sampler_for(small_config("Pendulum-v1", replay={"warmup": 0}))
    sampler.model.weights.fill_(np.nan)
    with pytest.raises(RunFailed, match=r"(?s)Pendulum-v1 failed.*action is not finite"):
        collect(sampler, 10)
    assert not sampler.chunks.rows


def test_evaluation_plays_another_episode_in_a_failed_ones_place():
    config = faulty("raise")
    assert Evaluator(config, sampler_for(config).model).play(4, "any") == [{"eval_return": 3, "eval_length": 3}] * 4


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("constructor", r"IndexError: no such joint \(tiny_envs.py, line \d+\)"),
        ("no info", r"reset must return \(observation, info\)"),
        ("four values", "step must return .* terminated, truncated"),
        ("scalar observation", r"observation has the shape \(\), but its space has \(1,\)"),
        ("array reward", "one number as its reward, not array"),
        ("no reward", "one number as its reward, not None"),
    ],
)
def test_a_usual_mistake_in_an_env_is_named(fault, message):
    with pytest.raises(ConfigError, match=message):
        collect(sampler_for(small_config({"id": "tiny_envs:Malformed-v0", "kwargs": {"fault": fault}})), 1)


@pytest.mark.parametrize("observation", [4, 7])
def test_a_discrete_observation_outside_its_space_is_refused(observation):
    with pytest.raises(ValueError, match="outside its space"):
        Spaces.of(Discrete(2, start=5), Discrete(2)).observations.pack([5, observation], 2)


def test_actions_reach_the_envs_bounds_and_never_pass_them():
    box = Box(np.array([[0.1, -300]]), np.array([[0.7, -100]]), dtype=np.float64)
    low, middle, high = Spaces.of(box, box).to_env(np.array([[-1, -1], [0, 0], [1, 1]], np.float32))
    assert box.contains(low) and box.contains(high)
    assert np.allclose([low, middle, high], [box.low, [[0.4, -200]], box.high])


@pytest.mark.parametrize(("cap", "length"), [(None, DEFAULT_CAP), (25, 25)])
def test_evaluation_ends_an_episode_that_the_env_never_would(cap, length):
    config = small_config("tiny_envs:Endless-v0", eval={"max_episode_steps": cap})
    assert Evaluator(config, sampler_for(config).model).play_one("any", 0)["eval_length"] == length


@pytest.mark.parametrize("env", ["Pendulum-v1", "tiny_envs:Lottery-v0"])
def test_evaluation_repeats_on_its_seeds_and_leaves_other_streams_alone(env):
    config = small_config(env)
    evaluator = Evaluator(config, sampler_for(config).model)
    np.random.seed(5)
    first, again, other = (
        [episode["eval_return"] for episode in evaluator.play(3, seeds)] for seeds in ("a", "a", "b")
    )
    assert first == again and len({*first, *other}) == 6
    assert np.random.random() == np.random.RandomState(5).random()


def test_only_a_fast_env_s_sampler_loads_the_compiler():
    script = """
import sys
from headrace.config.loading import load_config
from headrace.metrics import Metrics
from headrace.services.sampler.service import Sampler, make_envs

for env in ("headrace.envs.slow:SlowPendulum-v0", "Pendulum-v1"):
    config = load_config({"env": env, "replay": {"warmup": 0}})
    sampler = Sampler(config, make_envs(config), (0, 0), 0, 1000, Metrics("sampler"))
    for step in range(20):
        sampler.step(step)
    print("llvmlite" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["False", "True"]


def test_a_step_that_fails_at_once_does_not_make_an_env_count_as_fast():
    sampler = sampler_for(small_config({"id": "tiny_envs:Faulty", "kwargs": {"fault": "raise", "at": 1}}))
    sampler.step(0)
    assert not sampler.actor.chooser.compiles

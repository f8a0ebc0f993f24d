"""ACER, A3C and Q-learning, on numbers worked by hand."""

import math

import numpy as np
import pytest
import torch
from support import make_constant, random_batch, small_config, small_model
from torch import tensor

from headrace import ConfigError
from headrace.algorithms.a3c import v_trace
from headrace.algorithms.acer import policy_slope, retrace, within_trust_region
from headrace.algorithms.returns import n_step_return
from headrace.config.loading import load_config
from headrace.launcher.preflight import Preflight
from headrace.services.learner.gradients import GradientEngine


def model_of(name, env="CartPole-v1", **algo):
    return small_model(small_config(env, algo={"name": name} | algo, preprocess={"reward": "none"}))


def sequence(rewards, length, terminated):
    windows = {"reward": tensor([rewards]), "length": tensor([length]), "terminated": tensor([terminated])}
    return model_of("a3c", gamma=0.9).algorithm.prepare(windows)


@pytest.mark.parametrize(("terminated", "expected"), [(False, 2.8), (True, 1)])
def test_a_time_limit_is_bootstrapped_through(terminated, expected):
    target, _ = v_trace(sequence([1.0, 7.0], 1, terminated), tensor([[5.0, 9.0]]), tensor([2.0]), torch.ones(1, 2), 1)
    assert target[0, 0].item() == pytest.approx(expected)


def test_v_trace_cuts_its_weights_at_one():
    batch, ratio = sequence([1.0, 2.0], 2, False), tensor([[0.5, 3.0]])
    target, advantage = v_trace(batch, tensor([[1.0, 3.0]]), tensor([10.0]), ratio, 1)
    assert target[0].tolist() == pytest.approx([1 + 0.5 * (1 + 0.9 * 3 - 1) + 0.9 * 0.5 * 8, 11])
    assert advantage[0].tolist() == pytest.approx([0.5 * (1 + 0.9 * 11 - 1), 2 + 0.9 * 10 - 3])


@pytest.mark.parametrize("terminated", [False, True])
def test_on_policy_v_trace_is_the_n_step_return(terminated):
    rewards, values = torch.randn(2, 1, 13, generator=torch.Generator().manual_seed(0))
    target, _ = v_trace(sequence(rewards[0].tolist(), 11, terminated), values, tensor([3.0]), torch.ones(1, 13), 1)
    for step in range(11):
        total, discount = n_step_return(rewards[:, step:], tensor([11 - step]), tensor([terminated]), 0.9)
        assert target[0, step].item() == pytest.approx((total + 3 * discount).item(), abs=1e-5)


@pytest.mark.parametrize(("terminated", "last"), [(False, 3 + 0.9 * 10), (True, 3)])
def test_retrace_goes_backwards_with_weights_cut_at_one(terminated, last):
    q, value, ratio = tensor([[1.0, 2, 4, 99]]), tensor([[7.0, 3, 5, 99]]), tensor([[0.1, 8, 0.5, 99]])
    middle = 2 + 0.9 * (0.5 * (last - 4) + 5)
    target = retrace(sequence([1.0, 2, 3, 99], 3, terminated), q, value, tensor([10.0]), ratio)
    assert target[0, :3].tolist() == pytest.approx([1 + 0.9 * (middle - 2 + 3), middle, last])


@pytest.mark.parametrize(("action", "slope"), [(0, [2 * 3 / 0.8 + 0.5 * 1, 0]), (1, [0.5 * 1, 0.25 * 3 / 0.2])])
def test_the_slope_is_truncated_and_its_bias_corrected(action, slope):
    policy, ratio = tensor([0.8, 0.2]), tensor([4, 0.25])
    assert policy_slope(policy, ratio, tensor(action), tensor(3.0), tensor([1.0, -4]), 2).tolist() == pytest.approx(
        slope
    )


def test_the_trust_region_projects_each_sample_by_itself():
    policy, average = tensor([0.25, 0.75]), tensor([0.5, 0.5])  # k = (−2, −2/3), and ‖k‖² = 40/9
    projected = within_trust_region(tensor([[-3.0, 0], [3.0, 0]]), policy, average, 1)
    assert projected.tolist() == [pytest.approx([-3 + 2 * 9 / 8, 2 / 3 * 9 / 8]), [3, 0]]


def test_acers_gradient_is_that_of_its_objective():
    acer = model_of("acer", trust_region=None, entropy_weight=0, gamma=0.9, truncation=1.5).algorithm
    make_constant(acer.policy.body, math.log(3), 0.0)
    make_constant(acer.critic, 2.0, 6.0)
    batch = sequence([1.0], 1, False) | {"observation": torch.zeros(1, 1, 4), "next_observation": torch.zeros(1, 4)}
    batch |= {"action": tensor([[0]]), "behaviour": tensor([[[0.25, 0.75]]])}
    policy, critic = torch.autograd.grad(
        acer.loss(batch).rows, [acer.policy.body.layers[-1].bias, acer.critic.layers[-1].bias]
    )
    weight = 1.5 * (3.7 - 3) + 0.5 * 0.75 * (2 - 3)  # on log π(0), with V = 3 and R = 3.7
    assert (policy.tolist(), critic.tolist()) == (pytest.approx([-weight / 4, weight / 4]), pytest.approx([-1.7, 0]))


@pytest.mark.parametrize(("name", "env"), [("acer", "CartPole-v1"), ("a3c", "CartPole-v1"), ("a3c", "Pendulum-v1")])
def test_padding_changes_no_gradient_and_no_report(name, env):
    config = small_config(env, algo=name)
    model, results = small_model(config), []
    batch, other = random_batch(model, 8), random_batch(model, 8, seed=1)
    for key in {"observation", "action", "behaviour", "log_behaviour"} & batch.keys():
        other[key][batch["valid"] > 0] = batch[key][batch["valid"] > 0]
    scrambled = batch | {
        key: other[key] for key in {"observation", "action", "behaviour", "log_behaviour"} & other.keys()
    }
    assert not scrambled["observation"].equal(batch["observation"])
    engine = GradientEngine(model, config.learner, 8, 8, cores=1)
    for each in (batch, scrambled):
        (report,) = engine.compute(tuple(model.groups), each)
        results.append(torch.cat([engine.gradient, *(values[batch["valid"] > 0] for values in report.values())]))
    torch.testing.assert_close(*results)


def test_an_action_at_a_bound_has_the_probability_of_all_beyond_it():
    policy = model_of("a3c", "Pendulum-v1", deviation=0.5).algorithm.policy
    means = torch.full((3, 1), 0.5)
    probabilities = policy.log_probability(means, tensor([[1.0], [-1.0], [0.5]])).exp().tolist()
    assert probabilities == pytest.approx([0.158655, 0.00135, 2 / math.sqrt(math.tau)], rel=1e-3)
    with torch.no_grad():
        drawn = policy.draw(torch.full((20_000, 1), 0.5), np.random.default_rng(0))
    assert (drawn == 1).float().mean().item() == pytest.approx(0.1587, abs=0.01)


def test_actions_are_drawn_as_the_stored_distribution_says():
    model = model_of("acer")
    make_constant(model.algorithm.policy.body, math.log(3), 0.0)
    choice = model.behaviour(np.random.default_rng(0))(np.zeros((20_000, 4), np.float32))
    assert (choice["action"].mean(), *choice["behaviour"][0]) == pytest.approx((0.25, 0.75, 0.25), abs=0.01)


def test_a_table_moves_by_the_rate_and_repeated_rows_as_if_in_turn():
    config = small_config("Blackjack-v1", algo={"name": "q-learning", "batch_size": 3})
    model = small_model(config)
    table, engine = model.algorithm.table, GradientEngine(model, config.learner, 3, 3, cores=1)
    table.values.data[1] = tensor([4.0, 10.0])
    batch = {"observation": tensor([[2.0, 3, 1], [2, 3, 1], [0, 0, 0]]), "next_observation": tensor([[0.0, 0, 1]] * 3)}
    batch |= {"action": tensor([1, 1, 0]), "reward": tensor([1.0, 1, -2]), "discount": tensor([0.9, 0.9, 0])}
    engine.compute(("table",), batch | {"weight": torch.ones(3)})
    model.algorithm.move(engine.gradient[model.slices["table"]], 0.5)
    assert table.values[[2 * 22 + 3 * 2 + 1, 0]].tolist() == [pytest.approx([0, 7.5]), pytest.approx([-1, 0])]
    assert table.values.count_nonzero() == 4
    assert model.algorithm.greedy(torch.zeros(1, 3)).item() == 0, "the other action was never tried"


def test_a_table_that_cannot_be_is_refused():
    with pytest.raises(ConfigError, match=r"2\.00e\+30 entries and take 1\.60e\+22 GB"):
        small_config({"id": "tiny_envs:WithSpaces-v0", "kwargs": {"kind": "vast"}}, algo="q-learning")
    with pytest.raises(ConfigError, match="q-learning needs Discrete"):
        small_config("CartPole-v1", algo="q-learning")


def test_an_algorithms_own_defaults_suit_the_actions_and_yield_to_the_user():
    def settings(env, **given):
        config = load_config({"env": env, "algo": "A3C"} | given)
        return config.sampler.envs, config.algo.gamma, config.algo.n_step

    assert settings("CartPole-v1")[:2] == (16, 0.98) and settings("Pendulum-v1")[1] == 0.9
    assert settings("Pendulum-v1", sampler={"envs": 2}, **{"algo.gamma": 1, "algo.n_step": "episode"}) == (
        2,
        1,
        100_000,
    )
    with pytest.raises(ConfigError, match=r"replay\.capacity: must be at least 768"):
        settings("CartPole-v1", replay={"capacity": 500})


def test_a_setting_that_has_no_effect_is_pointed_out():
    preflight = Preflight()
    config = load_config({"env": "CartPole-v1", "algo": "a3c", "replay.updates_per_step": 2}, probe=preflight.probe)
    assert [finding.text for finding in preflight.findings(config)] == ["replay.updates_per_step has no effect on a3c"]

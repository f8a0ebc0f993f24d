"""The constrained algorithms' maths, on numbers worked by hand, and the tasks that ship for them."""

import math

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import make_constant, random_batch, small_config, small_model

from headrace.algorithms.controller import Controller
from headrace.algorithms.returns import even_value
from headrace.config.algorithms.constrained import ControllerSettings
from headrace.tally import Tally
from headrace.tasks.braking import Braking
from headrace.tasks.throttle import Throttle


def algorithm_and_batch(name, preprocess=None, **algo):
    model = small_model(small_config("Pendulum-v1", algo={"name": name} | algo, preprocess=preprocess))
    return model.algorithm, random_batch(model, 1)


def window(terminated=False, **columns):
    steps = len(columns.get("cost", [0]))
    rows = {"reward": [1.0] * steps, "length": steps, "terminated": terminated, "observation": [0.0] * 3} | columns
    return {name: torch.tensor([values]) for name, values in rows.items()}


def cost_target(algorithm, batch, raw, next_value):
    make_constant(algorithm.cost_critic.members[0], 0.0)
    make_constant(algorithm.target_cost_critic.members[0], next_value)
    return -algorithm.critic_loss(batch | algorithm.prepare(raw)).report["cost_td_error"].item()


def episodes(count, cost, length=100, step_cost=0.01):
    paid = count * cost
    return Tally(count, 0, count * length, paid, cost=paid, absolute_cost=paid, squared_cost=paid * step_cost)


@pytest.mark.parametrize(("terminated", "target"), [(False, 10 * (2 + 0.5 * 4) + 0.25 * 8), (True, 40)])
def test_the_cost_critic_has_its_own_discount_and_scale(terminated, target):
    scaled = {"cost": "scale", "cost_scale": 10}
    algorithm, batch = algorithm_and_batch("sac-lagrangian", scaled, cost_gamma=0.5, n_step=2)
    assert cost_target(algorithm, batch, window(terminated, cost=[2.0, 4.0]), 8.0) == pytest.approx(target)


@pytest.mark.parametrize(
    ("sign", "h", "next_value", "terminated", "target"),
    [
        (False, -2.0, 3.0, False, 0.1 * -2 + 0.9 * 3),
        (False, -2.0, -5.0, False, -2),
        (False, -2.0, 3.0, True, -2),
        (False, 0.0, -5.0, False, -1),
        (True, 0.01, -5.0, False, 1),
    ],
)
def test_rac_learns_the_worst_h_ahead(sign, h, next_value, terminated, target):
    rac, batch = algorithm_and_batch("rac", cost_gamma=0.9, sign=sign)
    assert cost_target(rac, batch, window(terminated, h=h), next_value) == pytest.approx(target)


@pytest.mark.parametrize("name", ["sac-lagrangian", "fac"])
@pytest.mark.parametrize(("updates", "penalty"), [(99, 0), (100, 3 * 5)])
def test_the_policy_pays_the_multiplier_times_the_cost_once_the_penalty_has_begun(name, updates, penalty):
    algorithm, batch = algorithm_and_batch(name, multiplier=3, penalty_start=100)
    for critic in algorithm.critic.members:
        make_constant(critic, 2.0)
    make_constant(algorithm.cost_critic.members[0], 5.0)
    if name == "fac":
        make_constant(algorithm.multiplier, 0.0)
    batch |= {key: torch.tensor([value]) for key, value in algorithm.schedules(updates, 0).items()}
    assert algorithm.action_loss(batch, torch.zeros(1, 1)).rows.item() == pytest.approx(penalty - 2)


@pytest.mark.parametrize(
    ("value", "logarithm", "ascent"), [(1, 1, 1.5), (-1, 1, -0.5), (900, 1, 100), (1, 9, 0), (-1, 9, -0.5), (-1, -1, 0)]
)
def test_a_states_multiplier_follows_its_excess_and_can_come_back_from_its_bounds(value, logarithm, ascent):
    rac, batch = algorithm_and_batch("rac", margin=0.5)
    make_constant(rac.cost_critic.members[0], float(value))
    make_constant(rac.multiplier, float(logarithm))
    (gradient,) = torch.autograd.grad(rac.multiplier_loss(batch).rows, rac.multiplier.layers[-1].bias)
    assert -gradient.item() == ascent


def test_sac_shaped_takes_the_whole_penalty_off_the_reward():
    shaped, batch = algorithm_and_batch("sac-shaped", {"reward": "normalize"}, cost_weight=50, gamma=0.5)
    for critic in shaped.critic.members:
        make_constant(critic, 0.0)
    batch |= shaped.prepare(window(True, cost=[0.0, 2.0])) | {"cost_weight": torch.tensor([50.0])}
    assert shaped.critic_loss(batch).report["td_error"][0, 0].item() == pytest.approx(50 - 1.5)


def test_an_even_cost_has_the_value_of_its_geometric_series():
    assert even_value(25, 1000, 0, 0.99) == pytest.approx(2.5)
    assert even_value(3, 3, 1, 0.5) == pytest.approx(1 + 0.5 + 0.25)


@pytest.mark.parametrize("name", ["sac-lagrangian", "fac"])
@pytest.mark.parametrize("limit", [0, 5])
def test_nothing_moves_before_an_episode_has_ended(name, limit):
    algorithm, batch = algorithm_and_batch(name, cost_limit=limit)
    before = [parameter.clone() for parameter in algorithm.parameters()]
    unfinished = Tally(cost=9, absolute_cost=9, squared_cost=9)
    assert not algorithm.adapt(unfinished, unfinished, range(1, 10_000))
    assert all(map(torch.equal, before, algorithm.parameters()))
    assert algorithm.excess(batch, torch.tensor([7.0])).item() == 0


def test_the_controller_is_pid_on_the_relative_error_and_halves_its_gain_on_an_overshoot():
    controller = Controller(ControllerSettings(ki=0.1, kp=3, kd=5, margin=0), 10, 0, (-9, 9))
    outputs = []
    for cost in (15, 12, 5, 1000):
        assert not controller.follow(episodes(5, cost), episodes(5, cost), updates=499)
        assert controller.follow(episodes(5, cost), episodes(5, cost), updates=500)
        outputs.append(controller.output.item())
    integrals = np.cumsum([0.1 * 0.5, 0.1 * 0.2, 0.05 * -0.5, 0.025 * 2])
    others = [0.1 * (1.5 + 2.5), 0.1 * 0.6, 0.05 * -1.5, 0.025 * (6 + 12.5)]
    assert outputs == pytest.approx(integrals + others, abs=1e-6)


@pytest.mark.parametrize(("best", "power"), [(0.01, 1), (300, 2), (2, 10)])
def test_the_controller_finds_the_multiplier_whatever_its_scale_and_the_costs_answer(best, power):
    controller = Controller(ControllerSettings(), 10, 0, (-9, 9))
    costs = [100.0]  # it answers a round late
    for _ in range(80):
        costs.append(min(100, 9.6 * (best / math.exp(controller.output.item())) ** power))
        controller.follow(episodes(5, costs[-2]), episodes(5, costs[-2]), 500)
    assert 9 < min(costs[-5:]) <= max(costs[-5:]) < 10.2


def test_a_round_waits_until_one_crash_is_not_too_much():
    controller, total = Controller(ControllerSettings(), 0.05, 0, (-9, 9)), episodes(100, 0.1, step_cost=1)
    verdicts = [controller.follow(episodes(n, crashes / n), total, 500) for n, crashes in ((5, 1), (5, 4), (11, 0))]
    assert verdicts == [False, True, True]


def test_full_braking_saves_exactly_the_states_that_the_formula_calls_safe():
    env, verdicts = Braking(), []
    for seed in range(300):
        start, ended = env.reset(seed=seed)[0], False
        while not ended:
            _, _, ended, _, info = env.step(np.float32([-1]))
        verdicts.append((bool(start[1] ** 2 <= 10 * start[0]), info["h"] <= 0, not info["cost"], env.is_safe(start)))
    assert set(verdicts) == {(True,) * 4, (False,) * 4}


def test_the_throttles_best_return_is_what_its_best_throttle_earns():
    assert Throttle().best_return(12.5, 50) == 25
    env, totals = gym.make("headrace.tasks:Throttle-v0", crashes=True, max_episode_steps=20), np.zeros(2)
    env.reset(seed=0)
    for _ in range(1000):
        env.reset()
        ended = truncated = False
        while not (ended or truncated):
            _, reward, ended, truncated, info = env.step(np.float32([0.745]))
            totals += reward, info["cost"]
    assert totals / 1000 == pytest.approx([Throttle(crashes=True).best_return(0.2, 20), 0.2], rel=0.15)


@pytest.mark.parametrize(("speed", "cost"), [(5, 1), (1, 0), (-5, 0)])
def test_the_speed_limit_is_on_the_signed_velocity(speed, cost):
    env = gym.make("headrace.tasks:HalfCheetahSpeedLimit-v0")
    env.reset(seed=0)
    env.unwrapped.data.qvel[0] = speed
    assert env.step(np.zeros(6, np.float32))[-1]["cost"] == cost

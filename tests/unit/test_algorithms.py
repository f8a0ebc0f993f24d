import math

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from support import make_constant, random_batch, small_config, small_model
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from headrace.compiler.machine import HAS_BFLOAT16
from headrace.config.algorithms import ALGORITHMS, DqnSettings
from headrace.moments import Moments
from headrace.networks import QNetwork
from headrace.services.learner.gradients import GradientEngine
from headrace.spaces import Spaces


def config_for(name, algo, **settings):
    env = "CartPole-v1" if ALGORITHMS[name].discrete_actions else "Pendulum-v1"
    env = "FrozenLake-v1" if name == "q-learning" else env
    model = {"model": "headrace.tasks.pendulum_model:step", "horizon": 3} if name == "mpg" else {}
    return small_config(env, algo={"name": name} | model | algo, **settings)


def algorithm_and_batch(name, **algo):
    model = small_model(config_for(name, algo))
    if model.algorithm.settings.learns_from_sequences:
        return model.algorithm, random_batch(model, 1)
    return model.algorithm, random_batch(model, 1) | {"reward": torch.tensor([1.0]), "discount": torch.tensor([0.9])}


def make_critics_constant(critics, *values):
    for member, value in zip(critics.members, values, strict=True):
        make_constant(member, value)


@pytest.mark.parametrize("name", ALGORITHMS)
def test_an_algorithm_declares_the_groups_and_reports_that_it_has(name):
    algorithm, batch = algorithm_and_batch(name)
    groups = algorithm.groups()
    assert set(groups) == set(ALGORITHMS[name].group_names)
    losses = [group.loss(each) for group in groups.values() if group.loss for each in (batch, batch | {"fresh": None})]
    assert {key for loss in losses for key in loss.report} == set(algorithm.reports)


def test_sac_losses_on_numbers_worked_by_hand():
    sac, batch = algorithm_and_batch("sac", temperature=0.5)
    make_constant(sac.policy.body, 0.0, 0.0)
    make_critics_constant(sac.critic, 2.0, 3.0)
    make_critics_constant(sac.target_critic, 5.0, 4.0)
    batch |= {"noise": torch.zeros(1, 1), "next_noise": torch.zeros(1, 1)}
    entropy = 0.5 * math.log(2 * math.pi)  # −log π at the mean of a unit Gaussian, where tanh has slope 1
    target = 1 + 0.9 * (4 + 0.5 * entropy)
    assert sac.critic_loss(batch).rows.item() == pytest.approx(0.5 * ((2 - target) ** 2 + (3 - target) ** 2))
    loss = sac.policy_loss(batch)
    assert loss.report["policy_loss"].item() == pytest.approx(-0.5 * entropy - 2)
    assert torch.autograd.grad(loss.rows, sac.log_temperature.value)[0].item() == pytest.approx(entropy + 1)


def test_the_squashed_log_probability_matches_torch_and_stays_finite_at_the_bounds():
    sac, batch = algorithm_and_batch("sac")
    make_constant(sac.policy.body, 0.3, -0.5)
    action, log_probability = sac.policy(batch["observation"], torch.tensor([[1.2]]))
    reference = TransformedDistribution(Normal(0.3, math.exp(-0.5)), TanhTransform())
    assert log_probability.item() == pytest.approx(reference.log_prob(action).item(), abs=1e-5)
    make_constant(sac.policy.body, 50.0, 0.0)
    assert sac.policy(batch["observation"], torch.zeros(1, 1))[1].isfinite()


@pytest.mark.parametrize(("name", "mean", "expected"), [("td3", 0, 0.5), ("td3", 5, 1), ("ddpg", 0, 0)])
def test_the_target_action_is_smoothed_within_its_clip_and_the_bounds(name, mean, expected):
    algorithm, batch = algorithm_and_batch(name)
    make_constant(algorithm.target_policy, float(mean))
    seen = []
    algorithm.target_critic.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[1].item()))
    algorithm.critic_loss(batch | {"next_noise": torch.tensor([[9.0]])})
    assert seen == [expected]


def test_td3_bootstraps_from_the_lower_target_and_climbs_the_first_critic():
    td3, batch = algorithm_and_batch("td3")
    make_critics_constant(td3.critic, 3.0, 2.0)
    make_critics_constant(td3.target_critic, 5.0, 4.0)
    assert td3.critic_loss(batch).report["td_error"].tolist() == [pytest.approx([-1.6, -2.6])]
    assert td3.policy_loss(batch).rows.item() == -3


@pytest.mark.parametrize(("output", "gradient"), [(2.0, 0), (42.5, 8), (-42.5, -8)])
def test_a_policy_deep_in_the_tails_of_tanh_is_pulled_back(output, gradient):
    ddpg, batch = algorithm_and_batch("ddpg")
    make_constant(ddpg.policy, output)
    make_critics_constant(ddpg.critic, 1.0)
    (actual,) = torch.autograd.grad(ddpg.policy_loss(batch).rows, ddpg.policy.layers[-1].bias)
    assert actual.item() == pytest.approx(gradient)


@pytest.mark.parametrize(("double", "target"), [(True, 1 + 0.9 * 10), (False, 1 + 0.9 * 20)])
def test_double_dqn_takes_the_online_choice_at_the_target_value(double, target):
    dqn, batch = algorithm_and_batch("dqn", double=double, dueling=False)
    make_constant(dqn.q.body, 2.0, 1.0)
    make_constant(dqn.target_q.body, 10.0, 20.0)
    loss = dqn.q_loss(batch | {"action": torch.tensor([1])})
    assert (loss.report["td_error"].item(), loss.rows.item()) == pytest.approx((1 - target, target - 1.5))


def test_dueling_adds_the_value_to_centred_advantages():
    network = QNetwork(DqnSettings(hidden=[4]), Spaces.of(Box(0, 1, (1,)), Discrete(2)), dueling=True)
    make_constant(network.body, 10.0, 1.0, 3.0)
    assert network(torch.zeros(1, 1)).tolist() == [[9, 11]]


def plain_gradient(model, batch):
    """The definition: autograd on each group's mean weighted loss, in float32."""
    batch = batch | {key: model.preprocessor.observations(batch[key]) for key in ("observation", "next_observation")}
    gradients = {}
    for name, group in model.groups.items():
        if not group.loss:
            continue
        loss = (group.loss(batch).rows * batch["weight"]).mean()
        gradients[name] = torch.cat([part.flatten() for part in torch.autograd.grad(loss, group.network.parameters())])
    return gradients


@pytest.mark.parametrize("name", ["sac", "td3", "dqn", "sac-lagrangian", "rac", "mpg", "acer", "a3c"])
@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("auto", 0.05)])
def test_the_traced_threaded_gradient_is_the_plain_one_and_follows_the_weights(name, precision, tolerance):
    if precision == "auto" and not HAS_BFLOAT16:
        pytest.skip("this processor has no bfloat16")
    config = config_for(
        name,
        algo={"hidden": [256, 256], "batch_size": 256},
        learner={"precision": precision, "threads": 2},
        preprocess={"observation": "normalize"},
    )
    model, reference = small_model(config), small_model(config)
    engine = GradientEngine(model, config.learner, 256, 256, cores=2)
    for seed in (0, 1):
        batch = random_batch(model, 256, seed)
        engine.compute(tuple(key for key, group in model.groups.items() if group.loss), batch)
        errors = [
            (engine.gradient[model.slices[group]] - expected).norm() / expected.norm()
            for group, expected in plain_gradient(reference, batch).items()
        ]
        assert max(errors) < tolerance
        assert precision == "float32" or max(errors) > 1e-5, "bfloat16 was not used"
        for each in (model, reference):
            each.weights.mul_(1.3).add_(0.001)


def test_preprocessing_follows_its_formulas():
    def preprocessor(**settings):
        return small_model(small_config("Pendulum-v1", preprocess=settings)).preprocessor

    values = torch.tensor([[1.0, 2.0, 1000.0]])
    assert torch.equal(preprocessor().observations(values), values)
    scaled = preprocessor(
        observation="scale", observation_scale=[2, 3, 0.5], reward="scale", reward_scale=2, reward_shift=1
    )
    assert scaled.observations(values).tolist() == [[2, 6, 500]]
    assert scaled.rewards(values).tolist() == [[4, 6, 2002]]
    normalized = preprocessor(observation="normalize", reward="normalize")
    moments = {"observation": np.array([[0, 0, 0], [4, 2, 2]]), "discounted_return": np.array([96, 104])}
    normalized.adopt({name: Moments.of(rows) for name, rows in moments.items()})
    assert normalized.observations(values).tolist() == [pytest.approx([-0.5, 1, 10])]
    assert normalized.rewards(values).tolist() == [pytest.approx([0.25, 0.5, 10])]

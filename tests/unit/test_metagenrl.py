"""The maths of MetaGenRL, in float64 where it is held against finite differences."""

import copy

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from support import small_config

from headrace import ConfigError
from headrace.algorithms.base import further_batch
from headrace.algorithms.metagenrl.agent import _with_final_state
from headrace.config.loading import load_config
from headrace.model import Model
from headrace.services.learner.gradients import GradientEngine
from headrace.services.updater.core import Updater
from headrace.services.updater.pool import Pool
from headrace.services.updater.population import sum_up
from headrace.spaces import Spaces

ROWS, STEPS = 4, 5
ALL = ("policy", "critic", "objective")


def build(actions=2, seed=0, **algo):
    config = small_config(
        algo={"name": "metagenrl", "hidden": [8], "batch_size": ROWS, "n_step": STEPS} | algo, seed=seed
    )
    return config, Model(config, Spaces.of(Box(-1, 1, (3,)), Box(-1, 1, (actions,))))


def batch_for(model, seed=0, dtype=torch.float32, padding=0.0, steps=STEPS):
    algorithm, random, batch = model.algorithm, torch.Generator().manual_seed(seed), {}
    length, actions = torch.tensor([5, 1, 3, 2]), model.spaces.action.width
    shapes = {"observation": (3,), "action": (actions,), "next_noise": (actions,), "reward": ()}
    shapes |= {"memory": (algorithm.memory_size,)} if algorithm.memory_size else {}
    for prefix in ("", *(f"{number}/" for number in range(algorithm.settings.inner_steps))):
        windows = {name: torch.full((ROWS, steps, *shape), padding, dtype=dtype) for name, shape in shapes.items()}
        for column in windows.values():
            for row, count in enumerate(length):
                column[row, :count] = torch.randn(column[row, :count].shape, generator=random).tanh()
        windows |= {"next_observation": torch.randn(ROWS, 3, generator=random), "weight": torch.ones(ROWS)}
        prepared = algorithm.prepare(windows | {"length": length, "terminated": torch.arange(ROWS) % 2 == 0})
        batch |= {prefix + name: column.to(dtype) for name, column in prepared.items()}
    return batch


def gradient_of(config, model, batch, trace=False):
    engine = GradientEngine(model, config.learner.model_copy(update={"trace": trace}), ROWS, ROWS, 1)
    engine.compute(tuple(name for name in ALL if model.groups[name].loss), batch)
    return engine.gradient


def meta_loss_by_real_steps(algorithm, batch, held):
    """With a copy of the policy and torch's own optimizers. No gradient passes the values, so they are `held`."""
    settings, copied = algorithm.settings, copy.deepcopy(algorithm)
    batches = [batch, *(further_batch(batch, number) for number in range(settings.inner_steps))]
    parameters, is_adam = dict(copied.policy.named_parameters()), settings.inner_optimizer == "adam"
    optimizer = (torch.optim.Adam if is_adam else torch.optim.SGD)(parameters.values(), settings.inner_lr)
    for name, parameter in parameters.items() if is_adam else ():
        mean, variance = (part[name].data.clone() for part in copied.moments.split(parameters))
        optimizer.state[parameter] = {
            "step": copied.moments.steps.data.clone(),
            "exp_avg": mean,
            "exp_avg_sq": variance,
        }
    for number, inner in enumerate(batches[:-1]):
        optimizer.zero_grad()
        action = copied._run(copied.policy, _with_final_state(inner), inner).tanh()
        values = held.setdefault(number, copied._values(inner, action))
        loss = copied.objective(inner, action[:, :-1], *values, STEPS).sum()
        (loss / inner["valid"].sum() if is_adam else loss).backward()
        optimizer.step()
    values = [
        copied._value(each["observation"], copied._run(copied.policy, each["observation"], each).tanh())[
            each["valid"] > 0
        ]
        for each in batches
    ]
    return -torch.cat(values).mean().item()


@pytest.mark.parametrize(
    "options", [{}, {"inner_steps": 2}, {"inner_optimizer": "adam", "inner_steps": 2}, {"memory": 3}]
)
def test_the_meta_gradient_agrees_with_finite_differences_of_real_steps(options):
    algorithm = (model := build(inner_lr=0.05, **options)[1]).algorithm.double()
    if algorithm.moments:
        torch.manual_seed(0)
        algorithm.moments.mean.data.normal_(0, 0.01), algorithm.moments.variance.data.uniform_(0.01, 0.02)
        algorithm.moments.steps.data.fill_(500)
    batch, parameters = batch_for(model, dtype=torch.float64), list(algorithm.objective.parameters())
    loss, held = algorithm.policy_loss(batch), {}
    assert loss.report["meta_loss"][0, 0].item() == pytest.approx(
        meta_loss_by_real_steps(algorithm, batch, held), rel=1e-7
    )
    gradients = torch.autograd.grad(loss.rows.sum() / batch["valid"].sum(), parameters)
    random = torch.Generator().manual_seed(1)
    for _ in range(3):
        direction, losses = [torch.randn(part.shape, generator=random).double() for part in parameters], []
        for shift in (1e-9, -2e-9, 1e-9):  # so small that no ReLU switches, where the inner gradient jumps
            torch._foreach_add_([part.data for part in parameters], direction, alpha=shift)
            losses.append(meta_loss_by_real_steps(algorithm, batch, held))
        slope = sum((part * along).sum() for part, along in zip(gradients, direction, strict=True)).item()
        assert abs(slope) > 1e-5 and slope == pytest.approx((losses[0] - losses[1]) / 2e-9, rel=1e-4)


@pytest.mark.parametrize("options", [{}, {"memory": 3}, {"objective": "reinforce"}, {"objective": "off"}])
def test_padding_changes_nothing_and_the_real_weights_are_untouched(options):
    config, model = build(**options)
    before, plain = model.weights.clone(), gradient_of(config, model, batch_for(model))
    padded = gradient_of(config, model, batch_for(model, padding=7.0, steps=STEPS + 3))
    assert plain[model.slices["policy"]].abs().max() > 1e-4 and torch.equal(model.weights, before)
    torch.testing.assert_close(padded, plain, rtol=1e-3, atol=1e-6)


def test_the_recorded_meta_step_is_the_written_one():
    config, model = build(inner_optimizer="adam", saturation_penalty=0.1)
    batch = batch_for(model) | {"critic_share": torch.full((ROWS,), 0.3)}
    engine = GradientEngine(model, config.learner, ROWS, ROWS, 1)
    engine.compute(ALL, batch)
    model.weights.add_(0.05 * torch.rand_like(model.weights))
    engine.compute(ALL, batch := batch | batch_for(model, seed=1))
    torch.testing.assert_close(engine.gradient, gradient_of(config, model, batch), rtol=1e-3, atol=1e-5)


def test_one_objective_serves_any_number_of_action_dimensions_alike():
    one, six = build(actions=1)[1], build(actions=6, seed=1)[1]
    six.algorithm.objective.load_state_dict(one.algorithm.objective.state_dict())
    batch, action, values = batch_for(one), torch.rand(ROWS, STEPS, 1), torch.randn(2, ROWS, STEPS)
    wide = six.algorithm.objective(
        batch | {"action": batch["action"].expand(-1, -1, 6)}, action.expand(-1, -1, 6), *values, 5
    )
    torch.testing.assert_close(wide, one.algorithm.objective(batch, action, *values, 5))


def test_a_steps_loss_depends_on_later_steps_and_not_on_earlier_ones():
    model = build()[1]
    action = torch.rand(ROWS, STEPS, 2, requires_grad=True)
    loss = model.algorithm.objective(batch_for(model), action, *torch.randn(2, ROWS, STEPS), STEPS)
    assert torch.autograd.grad(loss[2, 1], action)[0][2].any(dim=1).tolist() == [False, True, True, False, False]


def test_the_policys_gradient_passes_from_the_critics_to_that_of_the_objective_held_still():
    (config, model), policy = build(), {}
    for kind in ("off", "frozen"):
        policy[kind] = gradient_of(*build(objective=kind), batch_for(model))[model.slices["policy"]]
    assert [model.algorithm.schedules(updates, 0) for updates in (2500, 10_000)] == [{"critic_share": 0.75}, {}]
    for share in (0.75, 0):
        batch = batch_for(model) | ({"critic_share": torch.full((ROWS,), share)} if share else {})
        expected = share * policy["off"] + (1 - share) * policy["frozen"]
        torch.testing.assert_close(gradient_of(config, model, batch)[model.slices["policy"]], expected)


def test_reinforce_weighs_the_distance_to_each_replayed_action_by_its_advantage():
    model = build(objective="reinforce", gamma=0.5, trace_decay=0.5)[1]
    for network, output in ((model.algorithm.policy, 0), (model.algorithm.critic.members[0], 2)):
        network.layers[-1].weight.data.zero_(), network.layers[-1].bias.data.fill_(output)
    batch = batch_for(model)
    batch |= {"reward": 3 * batch["valid"], "action": torch.tensor([1.0, 0.0]).expand(ROWS, STEPS, 2)}
    loss = model.algorithm.policy_loss(batch).report["policy_loss"]
    # TD errors are 3 + 0.5·2 − 2 = 2, and 1 at a terminal; γλ = 0.25; the mean squared distance is 0.5.
    assert loss[2, :3].tolist() == [0.5 * (2 + 0.25 * 2.25), 0.5 * 2.25, 0.5] and loss[3, :2].tolist() == [1.25, 1]


def test_the_rate_warms_up_and_a_reset_renews_all_but_the_objective():
    config, model = build(lr_warmup=8, policy_period=1, reset_chance=0.2, inner_optimizer="adam")
    updater, rates = Updater(config, model, 100), []
    policy, objective = updater.optimizers["policy"], updater.optimizers["objective"]
    while policy.steps < 9:
        before = model.weights.clone()
        updater.apply(torch.ones(model.trainable_size), ALL)
        rates = [*rates, policy.lr(0)] if policy.steps else []
        if not policy.steps:
            assert (model.weights - before)[model.slices["critic"]].abs().max() > 0.1
            assert torch.equal(model.weights[model.slices["critic"]], model.weights[model.target_slices["critic"]])
            assert not model.algorithm.moments.mean.any()
    assert updater.counters.resets and objective.steps == updater.counters.updates
    assert model.algorithm.moments.steps == 9 and model.algorithm.moments.mean.all()
    assert [rates[3], rates[7], rates[8]] == pytest.approx([1e-3 * 4 / 24, 1e-3, 1e-3])


def test_agents_take_one_step_on_the_mean_of_their_clipped_gradients_and_never_wait_for_a_silent_one():
    updaters = [Updater(*build(actions=1 + seed, seed=seed), 100) for seed in range(3)]
    optimizers = [updater.optimizers["objective"] for updater in updaters]
    Pool(optimizers)

    def give(agent, first):
        gradient = torch.zeros(updaters[agent].model.trainable_size)
        gradient[optimizers[agent].slice.start] = first
        updaters[agent].apply(gradient, ("objective",))
        return [optimizer.steps for optimizer in optimizers]

    assert [give(0, 50), give(1, 0.5), give(2, -0.3)] == [[0] * 3, [0] * 3, [1] * 3]
    assert optimizers[1].state()["optimizer/objective/mean"][0] == pytest.approx(0.1 * (1 + 0.5 - 0.3) / 3)
    assert [give(0, 1), give(1, 1), give(0, 1)] == [[1] * 3, [1] * 3, [2] * 3]
    weights = [updater.model.weights[optimizer.slice] for updater, optimizer in zip(updaters, optimizers, strict=True)]
    assert torch.equal(weights[0], weights[1]) and torch.equal(weights[0], weights[2])


def test_a_populations_row_has_the_returns_of_each_env_and_agent():
    members = [{"env": "A", "agents": 2}, {"env": {"id": "A", "kwargs": {"g": 1}}}, "B"]
    config = load_config({"population": members}, probe=None)
    row = sum_up(config, {agent: {"eval_return": agent, "meta_loss": 1} for agent in range(4)})
    by_env = {"eval_return/A (from agent 0)": 0.5, "eval_return/A (from agent 2)": 2, "eval_return/B": 3}
    assert row == {"eval_return": 1.5, "meta_loss": 1} | by_env | {f"eval_return/agent-{k}": k for k in range(4)}
    skipped = {0: {"eval_return": 10}, 1: {}}
    assert sum_up(config, skipped) == {"eval_return/agent-0": 10}
    assert sum_up(config, skipped, {agent: {"eval_return": 2} for agent in range(4)})["eval_return"] == 4
    assert len({agent.seed for agent in config.agents()}) == 4


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"algo": "td3"}, "share nothing under td3"),
        ({"env": "CartPole-v1"}, "env: leave it out"),
        ({"population": [{"env": "Pendulum-v1", "agent": 2}]}, "population.0.agent: unknown key; did you mean agents"),
        ({"population": [{"env": "Pendulum-v1", "agents": 200}] * 2}, "up to 256 agents"),
        ({"algo": {"objective": "off", "objective_from": "x"}}, "objective_from has no effect"),
    ],
)
def test_a_population_that_cannot_be_is_refused(settings, cause):
    with pytest.raises(ConfigError, match=cause):
        load_config({"population": ["Pendulum-v1"]} | settings, probe=None)


def test_a_recurrent_policy_acts_step_by_step_as_it_learns_along_a_window():
    model, states = build(memory=3)[1], np.random.default_rng(0).normal(size=(2, 6, 3)).astype(np.float32)
    behave = model.behaviour(np.random.default_rng(0))
    choices = [behave(states[:, step]) for step in range(6)]
    along = model.algorithm.policy(torch.from_numpy(states[:, 2:]), torch.from_numpy(choices[2]["memory"])).tanh()
    np.testing.assert_allclose(along.detach(), np.stack([choice["action"] for choice in choices[2:]], 1), atol=1e-6)
    behave.forget(np.array([True, False]))
    assert behave(states[:, 0])["memory"].any(axis=1).tolist() == [False, True]

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import dropped, random_batch, small_config, small_model

from headrace.errors import RunFailed
from headrace.metrics import Metrics
from headrace.runs.checkpoints import Checkpoint
from headrace.services.learner.gradients import GradientEngine
from headrace.services.updater.core import Updater
from headrace.services.updater.dispatch import Dispatcher
from headrace.wire.messages import Gradient


class Rig:
    """An updater and its dispatcher, with the test in the learners' place."""

    def __init__(self, learners=1, **overrides):
        self.config = small_config(**overrides)
        self.model = small_model(self.config)
        self.updater = Updater(self.config, self.model, schedule_steps=1000)
        self.metrics = Metrics("updater")
        self.dispatcher = Dispatcher(self.config, self.updater, 1, self.metrics)
        for learner in range(learners):
            self.dispatcher.receive(Gradient(learner=learner), {})

    def answer(self, learner, ticket, gradient=1.0):
        gradient = torch.ones(self.model.trainable_size) * gradient
        self.dispatcher.receive(Gradient(learner=learner, ticket=ticket), {"gradient": gradient})

    def update(self, gradient=1.0):
        self.answer(0, self.dispatcher.assign(10**9)[0], gradient)

    def steps(self, group):
        return self.updater.checkpoint().arrays[f"optimizer/{group}/steps"]

    def dropped(self, reason):
        return dropped(self.metrics, reason)


@pytest.mark.parametrize("env, algo", [("Pendulum-v1", "sac"), ("Pendulum-v1", "td3"), ("CartPole-v1", "dqn")])
def test_three_sync_learners_make_the_update_that_one_makes(env, algo):
    results = []
    for learners in (1, 3):
        rig = Rig(learners, env=env, algo=algo, learner={"trace": False})
        engines = [GradientEngine(rig.model, rig.config.learner, 32, 32, cores=1) for _ in range(learners)]
        for update in range(4):
            batch, start = random_batch(rig.model, 32, seed=update), 0
            tickets = rig.dispatcher.assign(update + 1)
            assert [ticket.rows for ticket in tickets.values()] == ([32] if learners == 1 else [10, 11, 11])
            for learner, ticket in tickets.items():
                share = {name: column[start : start + ticket.rows] for name, column in batch.items()}
                engines[learner].compute(ticket.groups, share)
                rig.answer(learner, ticket, engines[learner].gradient)
                start += ticket.rows
        assert rig.updater.counters.updates == 4
        results.append(rig.updater.checkpoint().arrays)
    # Adam's moments are compared too, since its step alone would hide a wrongly scaled gradient.
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-6)


@settings(max_examples=40)
@given(st.integers(1, 4), st.integers(1, 5), st.integers(0, 3), st.randoms())
def test_a_policy_period_holds_exactly_in_async_whatever_is_late_or_lost(period, learners, staleness, random):
    rig = Rig(learners, algo={"policy_period": period}, topology={"mode": "async", "max_staleness": staleness})
    tickets = {}
    while rig.updater.counters.updates < 25:
        tickets |= rig.dispatcher.assign(25)
        learner = random.choice(sorted(tickets))
        lost = random.random() > 0.9 and rig.updater.counters.updates % 2 == 0 and len(tickets) > 1
        ticket = tickets.pop(learner)
        rig.answer(learner, None if lost else ticket)
    assert not tickets
    assert (rig.steps("critic"), rig.steps("policy"), rig.steps("temperature")) == (25, 25 // period, 25 // period)


def test_a_gradient_past_the_staleness_bound_is_dropped_and_counted():
    for fresh_updates, drops in ((2, 0), (3, 1)):
        rig = Rig(2, topology={"mode": "async", "max_staleness": 2})
        slow, fast = rig.dispatcher.assign(100).values()
        for _ in range(fresh_updates):
            rig.answer(1, fast)
            fast = rig.dispatcher.assign(100)[1]
        rig.answer(0, slow)
        assert (rig.updater.counters.updates, rig.dropped("stale")) == (3, drops)


def test_a_gradient_for_an_earlier_updater_is_dropped_and_counted():
    rig = Rig()
    rig.answer(0, rig.dispatcher.assign(1)[0].model_copy(update={"incarnation": 0}))
    assert (rig.updater.counters.updates, rig.dropped("old_incarnation")) == (0, 1)


def test_a_gradient_sent_twice_is_applied_once():
    rig = Rig()
    ticket = rig.dispatcher.assign(5)[0]
    rig.answer(0, ticket)
    rig.dispatcher.assign(5)
    rig.answer(0, ticket)
    assert rig.updater.counters.updates == 1
    assert rig.dispatcher.assign(5)[0].version == 1


def test_sync_starts_a_round_over_without_a_learner_that_has_gone():
    rig = Rig(2)
    tickets = rig.dispatcher.assign(1)
    rig.dispatcher.dismiss(1)
    rig.answer(0, tickets[0])
    assert rig.updater.counters.updates == 0
    assert rig.dispatcher.assign(1)[0].rows == 32


def test_reapplying_is_off_by_default_and_counted_apart():
    for reapplies in (0, 2):
        rig = Rig(2, topology={"mode": "async"} | ({"max_reapplies": reapplies} if reapplies else {}))
        rig.answer(0, rig.dispatcher.assign(100)[0])
        while rig.dispatcher.can_reapply:
            rig.dispatcher.reapply()
        counters = rig.updater.counters
        assert (counters.updates, counters.reapplied_updates, rig.steps("critic")) == (1, reapplies, 1 + reapplies)


def test_a_gradient_with_one_nan_is_skipped_whole_and_a_long_run_of_them_fails():
    rig = Rig()
    before, gradient = rig.model.weights.clone(), torch.ones(rig.model.trainable_size)
    gradient[-1] = torch.nan
    rig.update(gradient)
    assert torch.equal(rig.model.weights, before)
    assert (rig.updater.counters.updates, rig.dropped("non_finite")) == (0, 1)
    with pytest.raises(RunFailed, match="Echo-v0: the gradient of critic was NaN"):
        for _ in range(100):
            rig.update(gradient)


def test_each_group_steps_like_torch_adam_with_its_own_rate_and_clip():
    rig = Rig(algo={"lr": 0.01, "groups": {"critic": {"lr": 0.1, "clip": 20}}})
    references = {name: rig.model.weights[part].clone().requires_grad_() for name, part in rig.model.slices.items()}
    adam = torch.optim.Adam(
        [{"params": [w], "lr": 0.1 if name == "critic" else 0.01} for name, w in references.items()]
    )
    for scale in (0.1, 5, 1):
        gradient = scale * torch.randn(rig.model.trainable_size, generator=torch.Generator().manual_seed(int(scale)))
        for name, weights in references.items():
            weights.grad = gradient[rig.model.slices[name]].clone()
        torch.nn.utils.clip_grad_norm_(references["critic"], 20)
        adam.step()
        rig.update(gradient)
    for name, weights in references.items():
        torch.testing.assert_close(rig.model.weights[rig.model.slices[name]], weights.detach())


def test_a_linear_rate_falls_to_its_floor_over_the_schedule():
    rig = Rig(algo={"lr": 1, "groups": {"policy": {"lr_schedule": "linear"}}}, replay={"warmup": 0})
    rates = []
    for steps in (0, 500, 1000, 2000):
        rig.updater.counters.env_steps = rig.updater.counters.updates = steps
        rates += [rig.updater.optimizers[name].lr(rig.updater.progress) for name in ("policy", "critic")]
    assert rates == pytest.approx([1, 1, 0.55, 1, 0.1, 1, 0.1, 1])


def test_targets_start_equal_and_follow_at_their_period():
    rig = Rig(algo={"name": "td3", "tau": 0.25})
    online, target = (rig.model.weights[parts["critic"]] for parts in (rig.model.slices, rig.model.target_slices))
    start = online.clone()
    rig.update()
    assert torch.equal(target, start) and not torch.equal(online, start)
    rig.update()
    torch.testing.assert_close(target, 0.75 * start + 0.25 * online)


def test_a_fixed_temperature_is_never_due():
    assert Rig(algo={"learn_temperature": False}).dispatcher.assign(1)[0].groups == ("policy", "critic")


def test_a_saved_updater_goes_on_exactly_as_the_original(tmp_path):
    rig = Rig(algo="td3")
    for scale in (1, -2, 3):
        rig.update(scale)
    (tmp_path / "saved").write_bytes(rig.updater.checkpoint().to_bytes())
    resumed = Updater(rig.config, small_model(rig.config), 1000, Checkpoint.read(tmp_path / "saved"))
    gradient = torch.linspace(-1, 1, rig.model.trainable_size)
    for updater in (rig.updater, resumed):
        assert updater.groups_due([]) == ("policy", "critic")
        updater.apply(copy.copy(gradient), ("policy", "critic"))
    assert torch.equal(resumed.model.weights, rig.model.weights)

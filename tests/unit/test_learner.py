import numpy as np
import pytest
import torch
from support import chunk, small_config, small_model

from headrace.compiler import compile_function
from headrace.launcher.in_process import DirectLink
from headrace.metrics import Metrics
from headrace.services.learner.core import Learner
from headrace.services.learner.prefetch import block_rows
from headrace.services.replay.core import Shard
from headrace.wire.messages import AddRows, Message, Ticket


def learners_on(folder, count=1, rows=None, **settings):
    config = small_config(learner={"trace": False, "prefetch": 1}, **settings)
    model = small_model(config)
    shard = Shard(config, model.spaces, folder, 1000)
    shard.add(Message(AddRows(sender=1, sequence=1), rows or chunk(np.arange(1000))))
    links = [DirectLink(shard.sample) for _ in range(count)]
    return [Learner(config, model, [link], index, 1, Metrics("learner")) for index, link in enumerate(links)], model


def batch_seen(learner, model, version=0, progress=0.0):
    """The batch that the critic's loss gets, and what it makes of it."""
    group, seen = model.groups["critic"], []

    def spy(batch):
        seen.append((batch, group.loss(batch)))
        return seen[-1][1]

    model.groups["critic"] = type(group)(group.network, spy)
    learner.compute(
        Ticket(incarnation=1, number=0, version=version, groups=("critic",), rows=32, progress=progress, report=False)
    )
    model.groups["critic"] = group
    return seen[0]


def test_no_two_learners_share_rows_or_noise_even_across_a_restart(tmp_path):
    (first, second), model = learners_on(tmp_path / "a", 2)
    batches = [batch_seen(first, model)[0], batch_seen(second, model)[0]]
    (restarted,), model = learners_on(tmp_path / "b")
    batches.append(batch_seen(restarted, model, version=7)[0])
    assert len({tuple(batch["observation"].flatten().tolist()) for batch in batches}) == 3
    assert len(torch.cat([batch[name] for batch in batches for name in ("noise", "next_noise")]).unique()) == 3 * 64


def test_rewards_are_preprocessed_step_by_step_and_padding_is_not(tmp_path):
    (learner,), model = learners_on(
        tmp_path,
        rows=chunk([0, 1], rewards=[1, 2], ended=[1]),
        algo={"n_step": 3, "gamma": 0.5},
        preprocess={"reward": "scale", "reward_shift": 10, "reward_scale": 2},
    )
    batch, _ = batch_seen(learner, model)
    assert set(zip(batch["reward"].tolist(), batch["discount"].tolist(), strict=True)) == {(22 + 12, 0.25), (24, 0.5)}


@pytest.mark.parametrize(("progress", "beta"), [(0, 0.4), (0.5, 0.7)])
def test_td_errors_come_back_as_importance_weights(tmp_path, progress, beta):
    rows = chunk([0, 0], rewards=[5, 50], terminated=[0, 1])
    (learner,), model = learners_on(tmp_path, rows=rows, replay={"prioritized": True, "alpha": 0.5})
    for _ in range(4):
        batch, loss = batch_seen(learner, model, progress=progress)
    errors = loss.report["td_error"].detach().abs().mean(dim=1)
    assert errors.max() > 5 * errors.min()
    torch.testing.assert_close(batch["weight"], (errors.min() / errors) ** (0.5 * beta))


@pytest.mark.parametrize(
    ("mode", "learners", "rows"), [("sync", 1, 2048), ("sync", 8, 256), ("sync", 32, 64), ("async", 8, 2048)]
)
def test_a_block_lasts_as_many_updates_however_many_learners_there_are(mode, learners, rows):
    config = small_config(topology={"mode": mode, "learners": learners})
    assert block_rows(config, small_model(config).spaces.layout) == rows


@pytest.mark.parametrize("layer", [torch.nn.GRU(3, 3), torch.nn.LayerNorm(3), torch.nn.Conv1d(2, 2, 1)])
def test_a_recorded_gradient_follows_the_weights_whatever_layers_it_has(layer):
    def gradient(values):
        outputs = layer(values)
        outputs = outputs[0] if isinstance(outputs, tuple) else outputs
        return torch.autograd.grad(outputs.square().sum(), list(layer.parameters()))

    recorded, values = compile_function(gradient, (torch.randn(4, 2, 3),)), torch.randn(4, 2, 3)
    next(layer.parameters()).data.add_(0.3)
    torch.testing.assert_close(recorded(values), gradient(values))


def test_large_products_give_the_plain_float32_gradient():
    network = torch.nn.Sequential(torch.nn.Linear(128, 200), torch.nn.Tanh(), torch.nn.Linear(200, 128, bias=False))

    def gradient(values):
        return torch.autograd.grad(network(values).square().mean(), list(network.parameters()))

    recorded, values = compile_function(gradient, (torch.randn(256, 128),)), torch.randn(256, 128)
    network[0].weight.data.mul_(2)
    torch.testing.assert_close(recorded(values), gradient(values), rtol=1e-4, atol=1e-7)

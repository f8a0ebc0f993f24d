"""Going on from what is on disk: with other settings, after damage, from another run, from an older release."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from support import SMALL, TESTS, progress, status_once, stored_windows, train_here

import headrace
from headrace import ConfigError
from headrace.config.files import read_yaml
from headrace.runs.folder import RunFolder
from headrace.runs.shelf import Shelf

NORMALIZED = {"observation": "normalize", "reward": "normalize"}


def rows_of(run):
    return {b"".join(row[name].tobytes() for name in sorted(row) if name != "row") for row in stored_windows(run, 4)}


def weights(run, checkpoint="latest"):
    model = headrace.load(run, checkpoint).model
    return {name: model.weights[part] for name, part in model.slices.items()}


def test_shards_come_and_go_and_the_capacity_changes_with_every_row_kept():
    def train(steps, shards, capacity):
        replay = {"capacity": capacity, "prioritized": True}
        return train_here(steps=steps, topology={"shards": shards}, replay=replay, preprocess=NORMALIZED)

    run = train(300, shards=1, capacity=200)
    for steps, shards, capacity, size in ((400, 3, 900, 300), (500, 2, 5000, 400), (600, 1, 5000, 500)):
        before, run = rows_of(run), train(steps, shards, capacity)
        assert before < rows_of(run) and RunFolder(run.path).shards() == list(range(shards))
        status = status_once(run, bool)
        assert (status.env_steps, status.replay_size, status.updates) == (steps, size, steps - 100)
        assert progress(run)[-1]["episodes"] == steps / 10
    assert Shelf(RunFolder(run.path)).newest().checkpoint.arrays["moments/observation"][0] == 600


def test_a_shard_that_is_on_another_disk_cannot_be_removed():
    run = train_here(steps=200, topology={"shards": 2})
    elsewhere = RunFolder(run.path).shard_path(1).rename("elsewhere")
    for _ in range(2):  # as a pod would be restarted
        with pytest.raises(ConfigError, match="shard 1 is on another disk"):
            train_here(steps=300)
    for shards in (1, 2):
        with pytest.raises(ConfigError, match=r"shard 1 of the replay of .* is not here"):
            train_here(out=f"heir-{shards}", init_from={"run": run, "replay": True}, topology={"shards": shards})
    elsewhere.rename(RunFolder(run.path).shard_path(1))
    assert len(list(stored_windows(train_here(steps=300, topology={"shards": 2})))) == 300


@pytest.mark.parametrize("name", ["reward.npy", "cursor.npy", "link.npy", "shard.json"])
@pytest.mark.parametrize("kept_bytes", [None, 0, 130])
def test_a_replay_file_that_is_missing_or_cut_short_is_refused_and_left_as_it_is(name, kept_bytes):
    shard = shutil.copytree(TESTS / "fixtures/format-1/sac", Path("run")) / "replay/agent-0/shard-0"
    if kept_bytes is None:
        (shard / name).unlink()
    else:
        os.truncate(shard / name, kept_bytes)
    before = {path: path.read_bytes() for path in shard.iterdir()}
    with pytest.raises(ConfigError, match=f"{name} is missing or damaged"):
        train_here(**read_yaml(Path("run/config.yaml")) | {"steps": 500})
    assert {path: path.read_bytes() for path in shard.iterdir()} == before


def test_a_run_that_lost_its_replay_collects_it_again_and_keeps_its_statistics():
    run = train_here(steps=300, preprocess=NORMALIZED)
    shutil.rmtree(run.path / "replay")
    assert train_here(steps=400, preprocess=NORMALIZED).summary["updates"] == 300
    assert [row["env_steps"] for row in progress(run)] == [300, 400]


def test_snapshots_are_kept_and_loaded_by_step_and_other_checkpoints_are_pruned():
    run = train_here(steps=450, log={"snapshot_every": 200, "checkpoint_seconds": 0.01})
    kept = {path.stem for path in (run.path / "checkpoints").iterdir()}
    assert kept == {"best", "latest", "previous", "step-200", "step-400"}
    assert headrace.load(run, 200).env_steps == 200
    torch.testing.assert_close(weights(run, 200), weights(train_here(steps=200, out="short")), rtol=0, atol=0)
    with pytest.raises(
        ConfigError, match=r"has none called 300; it has best \(step 450\), latest \(step 450\), 200, 400"
    ):
        headrace.load(run, 300)


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: data[:-1] + bytes([data[-1] ^ 1])]
)
def test_a_damaged_newest_checkpoint_falls_back_to_the_one_before(caplog, damage):
    train_here(steps=200)
    run = train_here(steps=300, log={"checkpoint_seconds": 1000})
    latest = run.path / "checkpoints/latest.safetensors"
    latest.write_bytes(damage(latest.read_bytes()))
    assert headrace.load(run, "latest").env_steps == 200
    assert "latest.safetensors is damaged" in caplog.text and "using previous (step 200)" in caplog.text
    assert train_here(steps=300).summary["updates"] == 200
    assert latest.with_suffix(".damaged").exists() and headrace.load(run, "latest").env_steps == 300

    for path in run.path.glob("checkpoints/*.safetensors"):
        path.write_bytes(b"")
    with pytest.raises(ConfigError, match=r"damaged.*no other checkpoint"):
        headrace.train(run.path / "config.yaml", steps=400)


def test_init_from_takes_chosen_groups_from_several_runs():
    first, second = (train_here(steps=150, out=out, seed=seed) for seed, out in enumerate("ab", start=1))
    sources = [{"run": first, "groups": ["policy"]}, {"run": "b", "groups": ["critic"], "checkpoint": "latest"}]
    heir, fresh = train_here(steps=50, init_from=sources), train_here(steps=50, out="fresh")
    expected = weights(fresh) | {"policy": weights(first)["policy"], "critic": weights(second)["critic"]}
    torch.testing.assert_close(weights(heir), expected, rtol=0, atol=0)
    ours, theirs = (headrace.load(run).model.algorithm.target_critic.state_dict() for run in (heir, second))
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)

    with pytest.raises(ConfigError, match="init_from: cannot change"):
        train_here(steps=150, init_from="a")
    shutil.rmtree("a")
    train_here(steps=100)  # it may be left out, and then given again
    assert train_here(steps=150, init_from=sources).summary["updates"] == 50


def test_init_from_brings_statistics_and_replay_and_leaves_the_source_alone():
    def contents():
        return {path: path.read_bytes() for path in Path("source").rglob("*") if path.is_file()}

    source = train_here(steps=500, out="source", preprocess=NORMALIZED, topology={"shards": 3})
    rows, before = rows_of(source), contents()
    settings = {"init_from": {"run": "source", "replay": True}, "preprocess": NORMALIZED, "seed": 1}
    heir = headrace.train(SMALL | {"env": "tiny_envs:Echo-v0"}, steps=20, topology={"shards": 2}, **settings)
    assert contents() == before and rows < rows_of(heir)
    observations = [row["observation"] for row in stored_windows(heir)]
    assert (heir.summary["env_steps"], len(observations)) == (20, 520)
    assert headrace.load(heir).model.preprocessor.observation_mean.item() == pytest.approx(np.mean(observations))
    extended = train_here(steps=40, out=heir.path, topology={"shards": 3}, **settings)
    assert len(list(stored_windows(extended))) == 540


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"init_from": "nowhere"}, "nowhere is not a run's folder"),
        ({"init_from": {"run": "source", "groups": ["critics"]}}, "did you mean critic"),
        ({"algo": {"hidden": [32, 32, 32]}}, "no policy of this network's shape"),
        ({"algo": "td3"}, "no policy of this network's shape"),
        ({"env": "Pendulum-v1"}, "other spaces"),
        ({"preprocess": NORMALIZED}, "depend on preprocess.observation"),
    ],
)
def test_a_source_that_does_not_fit_is_refused_and_leaves_no_run(settings, cause):
    train_here(steps=10, out="source")
    with pytest.raises(ConfigError, match=f"init_from: .*{cause}"):
        train_here(**{"init_from": "source"} | settings)
    assert not RunFolder(Path("run")).exists()


@pytest.mark.parametrize("name", ["sac", "heir", "frames"])
def test_a_run_folder_of_format_1_opens_whole_and_resumes(name):
    """The folders and their figures never change. A later format adds folders of its own."""
    run = shutil.copytree(TESTS / "fixtures/format-1" / name, Path("run"))
    expected = json.loads((TESTS / "fixtures/format-1/expected.json").read_text())[name]
    status = status_once(run, bool)
    assert (status.state, status.env_steps, status.updates, status.replay_size) == ("finished", 400, 300, 300)
    for checkpoint, total in expected["weights"].items():
        assert headrace.load(run, checkpoint).model.weights.abs().sum() == pytest.approx(total, rel=1e-5)
    rows, curves = list(stored_windows(run, 3)), progress(run)
    total = sum(float(row[column].sum()) for row in rows for column in ("reward", "action", "next_observation"))
    assert total == pytest.approx(expected["rows"])
    model = headrace.load(run).model
    inputs = model.preprocessor.observations(
        torch.tensor(model.spaces.observations.values(rows[0]["observation"][None]))
    )
    network = model.algorithm.greedy if name == "sac" else model.algorithm.q
    assert network(inputs)[0].tolist() == pytest.approx(expected["output"], abs=1e-5)

    before = rows_of(run)
    resumed = train_here(**read_yaml(run / "config.yaml") | {"steps": 500, "replay.capacity": 1000})
    assert resumed.summary["updates"] == 400 and progress(run)[: len(curves)] == curves
    assert before <= rows_of(run) and status_once(run, bool).replay_size == 400
    arrays = Shelf(RunFolder(run)).newest().checkpoint.arrays
    assert {array.item() for key, array in arrays.items() if key.endswith("/steps")} == {400}


@pytest.mark.parametrize("name", ["sac-lagrangian", "fac", "rac", "acer", "a3c", "q-learning"])
def test_the_other_algorithms_folders_of_format_1_open_whole_and_resume(name):
    run = shutil.copytree(TESTS / "fixtures/format-1" / name, Path("run"))
    expected = json.loads((TESTS / "fixtures/format-1/expected.json").read_text())[name]
    assert headrace.load(run, "latest").model.weights.abs().sum() == pytest.approx(expected["weights"], rel=1e-5)
    rows = sum(float(row[column].sum()) for row in stored_windows(run) for column in expected["columns"])
    assert rows == pytest.approx(expected["rows"])
    before, updates = progress(run), status_once(run, bool).updates
    resumed = train_here(**read_yaml(run / "config.yaml") | {"steps": 300, "replay.capacity": 1000})
    assert resumed.summary["updates"] > updates and progress(run)[: len(before)] == before
    assert resumed.summary.get("training_cost", 0) >= before[-1].get("training_cost", 0)


def test_a_population_of_format_1_opens_whole_and_resumes_and_so_does_its_objective():
    run = shutil.copytree(TESTS / "fixtures/format-1/population", Path("run"))
    policy, plain = headrace.load(run, "latest"), {"learner.trace": False}
    assert policy.model.weights.abs().sum() == pytest.approx(1780.358, rel=1e-5)
    assert policy.predict([1, 0, 0]) == pytest.approx([1.0544989], abs=1e-5)
    assert sum(row["memory"].sum() for row in stored_windows(run / "population/agent-0")) == pytest.approx(
        42.385, abs=1e-3
    )
    heir = train_here(algo={"name": "metagenrl", "objective_from": run, "batch_size": 2}, steps=10, out="heir")
    assert weights(heir)["objective"].abs().sum() == pytest.approx(1674.3424, rel=1e-5)
    assert train_here(**read_yaml(run / "config.yaml") | {"steps": 130} | plain).summary["updates"] == 30


def test_a_project_of_format_1_opens_whole_and_knows_its_clients_seq():
    run = shutil.copytree(TESTS / "fixtures/format-1/project", Path("run"))
    assert headrace.load(run).model.weights.abs().sum() == pytest.approx(18.015949, rel=1e-5)
    spaces = {"type": "box", "low": [None, 0], "high": [None, 1]}, {"type": "discrete", "n": 2}
    with headrace.session("project", *spaces, out=run) as session:
        assert (session.status()["episodes"], session._seq) == (2, 30)
        session.train_and_predict([30, 0], 0, 1, [31, 0], True, False)
    assert [row["observation"][0] for row in stored_windows(run)] == list(range(31))

"""What the updater writes down: the best checkpoint, progress.csv, and files that are whole or absent."""

from contextlib import closing

import pytest
import torch
from support import progress, small_config
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from headrace.metrics import Metrics
from headrace.runs.checkpoints import Checkpoint, Counters
from headrace.runs.disk import replacing
from headrace.runs.folder import RunFolder
from headrace.runs.shelf import Shelf
from headrace.services.updater.evaluations import Candidate, Evaluations
from headrace.services.updater.journal import Journal
from headrace.store.board import Board
from headrace.store.records import Score, Snapshot


@pytest.fixture
def board():
    with closing(Board.open(small_config())) as board:
        yield board


def candidate(step, final=False):
    return Candidate(
        Snapshot(version=(1, step), weights=b"", final=final), Checkpoint(Counters(trained_steps=step), {})
    )


def score_next(board, evaluations, mean_return=0.0, **more):
    assert evaluations.collect() is None
    snapshot = board.read(Snapshot).version
    board.publish(Score(snapshot=snapshot, means={"eval_return": mean_return} | more))
    return evaluations.collect()[0]


def test_the_best_checkpoint_is_the_snapshot_that_was_scored_and_survives_a_restart(board, tmp_path):
    for step, mean_return in ((1, -5), (2, -1), (3, -3)):
        evaluations = Evaluations(board, Shelf(RunFolder(tmp_path)), Metrics("updater"), small_config())
        evaluations.add(candidate(step))
        evaluations.add(candidate(100))
        score_next(board, evaluations, mean_return)
    best = Shelf(RunFolder(tmp_path)).read("best").checkpoint.counters
    assert (best.trained_steps, best.eval_return) == (2, -1)


def test_the_best_is_the_highest_return_within_the_limit_or_else_the_safest(board, tmp_path):
    config, chosen = small_config(algo={"name": "fac", "cost_limit": 5}), []
    for step, (mean_return, cost) in enumerate([(9, 8), (1, 6), (9, 7), (0, 1), (3, 5), (9, 5.1), (2, 0)]):
        evaluations = Evaluations(board, Shelf(RunFolder(tmp_path)), Metrics("updater"), config)
        evaluations.add(candidate(step))
        score_next(board, evaluations, mean_return, eval_cost=cost)
        chosen.append((evaluations.best.env_steps, evaluations.best.within_limit))
    assert chosen == [(0, False), (1, False), (1, False), (3, True), (4, True), (4, True), (4, True)]


def test_an_evaluator_that_falls_behind_skips_snapshots_but_never_the_last(board, tmp_path):
    evaluations = Evaluations(board, Shelf(RunFolder(tmp_path)), Metrics("updater"), small_config())
    for step in range(1, 10):
        evaluations.add(candidate(step))
    scored = [score_next(board, evaluations)]
    evaluations.add(candidate(10, final=True))
    while evaluations.on_offer:
        scored.append(score_next(board, evaluations))
    assert scored == [1, 8, 10]


def test_a_row_waits_for_its_score_and_no_step_is_written_twice(tmp_path):
    with closing(Journal(RunFolder(tmp_path), (), 1)) as journal:
        for step in (10, 20, 30):
            journal.add(step, {"updates": step})
        journal.write(held={20})
        assert progress(tmp_path) == [{"env_steps": 10, "updates": 10}]
        journal.add(20, {"eval_return": 1.5})
        journal.write()
    with (tmp_path / "progress.csv").open("a") as file:
        file.write("40,4")  # as a full disk would leave it
    with closing(Journal(RunFolder(tmp_path), (), 2)) as journal:
        for step in (30, 40):
            journal.add(step, {"updates": step})
        journal.write()
    rows = [(row["env_steps"], row.get("eval_return")) for row in progress(tmp_path)]
    assert rows == [(10, None), (20, 1.5), (30, None), (40, None)]


def test_values_that_make_no_histogram_do_not_end_the_run(tmp_path):
    with closing(Journal(RunFolder(tmp_path), (), 1)) as journal:
        samples = {"huge": [1e20] * 4, "broken": [1.0, float("nan")], "none": [], "fine": [1.0, 2.0]}
        journal.add_histograms(1, {name: torch.tensor(values) for name, values in samples.items()})
    assert EventAccumulator(str(tmp_path / "tensorboard")).Reload().Tags()["histograms"] == ["fine"]


def test_a_write_that_fails_half_way_leaves_the_old_file(tmp_path):
    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError), replacing(tmp_path / "file") as partial:
        partial.write_text("ne")
        raise OSError
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("file", "old")]

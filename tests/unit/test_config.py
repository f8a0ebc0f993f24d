import re
import runpy
import time
from pathlib import Path

import pytest
from support import TESTS

from headrace import ConfigError
from headrace.config.algorithms import ALGORITHMS
from headrace.config.identity import check_resumable, fingerprint, flatten
from headrace.config.loading import load_config, parse_override
from headrace.envs.drivers import probe_spaces
from headrace.runs.folder import RunFolder


def pendulum(*assignments):
    return load_config("Pendulum-v1", map(parse_override, assignments))


def from_file(content):
    Path("mon modèle.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_config("mon modèle.yaml")


def test_an_env_id_is_enough():
    assert pendulum().out == Path("runs/Pendulum-v1/sac/seed-0").resolve()
    assert load_config("CartPole-v1").algo.name == "dqn"


def test_a_module_in_the_working_directory_can_register_the_env():
    Path("my_plant.py").write_text("import gymnasium, tiny_envs\ngymnasium.register('lab/Plant-v3', tiny_envs.Echo)")
    assert load_config("my_plant:lab/Plant-v3").out == Path("runs/my_plant_lab_Plant-v3/sac/seed-0").resolve()


def test_overrides_merge_with_shorthands_and_keep_the_algorithms_own_defaults():
    config = pendulum("algo=td3", "algo.exploration.sigma=0.3", "env.kwargs.g=1e1", "topology={samplers: 2}")
    assert (config.algo.policy_period, config.algo.exploration.kind, config.algo.exploration.sigma) == (
        2,
        "gaussian",
        0.3,
    )
    assert (config.env.id, config.env.kwargs, config.topology.samplers) == ("Pendulum-v1", {"g": 10.0}, 2)


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("env=Pendulm-v1", "env: Pendulm-v1 is not registered; did you mean Pendulum-v1?"),
        ("env=Zzz-v0", "or module:Name-v0"),
        ("env=nowhere:Thing-v0", "No module named 'nowhere'"),
        ("env.kwargs.gravity=3", "gravity"),
        ("env={id: 'tiny_envs:WithSpaces-v0', kwargs: {kind: text}}", "observation.note is Text("),
        ("env={id: 'tiny_envs:WithSpaces-v0', kwargs: {kind: multi}}", "MultiDiscrete actions are not supported"),
        ("env={id: 'tiny_envs:WithSpaces-v0', kwargs: {kind: unbounded}}", "finite bounds"),
        ("algo=sca", "algo: unknown algorithm sca; did you mean sac?"),
        ("algo=dqn", "dqn does not suit the continuous actions of Pendulum-v1; use sac, td3, ddpg"),
        ("algo.gama=0.9", "algo.gama: unknown key; did you mean gamma?"),
        ("algo.learning_rate=1", "did you mean lr?"),
        ("algo.exploration.sigm=1", "algo.exploration.sigm: unknown key; did you mean sigma?"),
        ("algo.groups.critc.lr=1", "did you mean critic?"),
        ("topolgy.mode=sync", "topolgy: unknown key; did you mean topology?"),
        ("algo.gamma=1.5", "algo.gamma: should be less than or equal to 1, but is 1.5"),
        ("algo.lr=.nan", "algo.lr: should be a finite number"),
        ("algo.hidden=[64, 0]", "algo.hidden.1: should be greater than or equal to 1"),
        ("steps=1.5", "steps: should be a valid integer"),
        ("steps=yes", "steps: should be a number"),
        ("steps.max=3", "steps: should be"),
        ("replay=3", "replay: should be a section"),
        ("replay.capacity=10", "replay.warmup: 1000 is more than replay.capacity, 10"),
        ("topology.mode=fast", "topology.mode: should be 'sync', 'async' or 'single'"),
        ("preprocess.reward_scale=0.1", "unless preprocess.reward is scale"),
        ("preprocess={observation: scale, observation_scale: [1, 2]}", "has 2 values, but an observation has 3"),
        ("store=redis://:hunter2@localhost", "HEADRACE_SECRET"),
        ("seed", "should be KEY=VALUE"),
    ],
)
def test_a_mistake_is_named_in_one_line(assignment, message):
    with pytest.raises(ConfigError, match=re.escape(message)) as error:
        pendulum(assignment)
    assert "\n" not in str(error.value) and "hunter2" not in str(error.value)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(encoding):
    typed = (
        "env: Pendulum-v1  # é\r\nalgo: {name: SAC, lr: 3e-4}\r\nsteps: 1_000\r\nreplay: {capacity: 1e5}\r\neval:\r\n"
    )
    assert from_file(typed.encode(encoding)) == pendulum("algo.lr=0.0003", "steps=1000", "replay.capacity=100000")


ALIAS_BOMB = "a0: &a0 [1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("env: Pendulum-v1\nsteps: 1\nsteps: 2", "line 3: steps is given twice"),
        ("env: [", "line 1"),
        ("", "should hold settings"),
        ("steps: 5", "env: is required"),
        ("evn: Pendulum-v1", "did you mean env?"),
        ("env: !!python/object/apply:os.getcwd []", "could not determine a constructor"),
        pytest.param(ALIAS_BOMB, "aliases", id="aliases"),
        pytest.param("env: " + "[" * 50_000, "nested deeper", id="deep"),
        pytest.param("#" * 300_000, "at most 256 KiB", id="huge"),
    ],
)
def test_a_broken_file_is_refused_quickly_with_its_cause(content, message):
    start = time.process_time()
    with pytest.raises(ConfigError, match=re.escape(message)):
        from_file(content)
    assert time.process_time() - start < 10


@pytest.mark.parametrize(
    "change",
    [
        "env.kwargs.g=3",
        "env.max_episode_steps=9",
        "algo.name=td3",
        "algo.hidden=[8]",
        "seed=1",
        "preprocess.reward=scale",
    ],
)
def test_what_gives_stored_data_its_meaning_cannot_change(change):
    assert fingerprint(pendulum()) != fingerprint(pendulum(change))
    with pytest.raises(ConfigError, match=f"^{change.partition('=')[0]}: cannot change"):
        check_resumable(pendulum(), pendulum(change))
    with pytest.raises(ConfigError, match=f"^{change.partition('=')[0]}: cannot change"):
        check_resumable(pendulum(change), pendulum())


def test_rates_steps_and_placement_can_change():
    changed = pendulum(
        "algo.lr=0.1", "steps=5", "topology={mode: async, samplers: 3, learners: 2}", "replay.capacity=5000"
    )
    check_resumable(pendulum(), changed)
    assert fingerprint(changed) == fingerprint(pendulum())


def test_a_saved_config_reads_back_the_same_and_points_at_its_moved_folder():
    config = load_config("tiny_envs:OneState-v0", [("env.kwargs.reward", "1e3"), ("out", "before")])
    RunFolder(config.out).begin(config, probe_spaces(config.env))
    moved = config.out.rename("after").resolve()
    assert load_config("after/config.yaml") == config.model_copy(update={"out": moved})


def test_schedules_keep_the_length_that_the_run_was_created_with():
    for config in (pendulum("steps=5000"), pendulum("steps=9000")):
        assert RunFolder(config.out).begin(config, probe_spaces(config.env)).schedule_steps == 5000


def test_a_folder_with_someone_elses_files_is_not_taken_over():
    Path("config.yaml").write_text("mine")
    with pytest.raises(ConfigError, match="not a run's folder"):
        RunFolder(Path()).check(pendulum("out=."))


@pytest.mark.parametrize("path", sorted((TESTS.parent / "configs").iterdir()), ids=lambda path: path.name)
def test_each_shipped_config_is_valid(path):
    assert load_config(path, probe=None).algo.name in path.stem


def test_the_reference_is_what_the_settings_say():
    reference = runpy.run_path(str(TESTS.parent / "docs/reference.py"))
    assert reference["PATH"].read_text(encoding="utf-8") == reference["as_markdown"](), "run `make docs`"
    page = reference["PATH"].read_text(encoding="utf-8")
    for algo in ALGORITHMS:
        keys = flatten(
            load_config(
                "CartPole-v1", [("algo", algo), *[("algo.model", "a:b")] * (algo == "mpg")], probe=None
            ).portable()
        )
        keys = [key for key in keys if not key.startswith("algo.groups.")]  # one row stands for all of them
        assert [key for key in keys if f"`{key.removesuffix('.id')}`" not in page and f"`{key}`" not in page] == []


@pytest.mark.parametrize(
    ("sampler", "chunk", "weights_every"),
    [({}, 64, 64), ({"envs": 4}, 128, 128), ({"envs": 999}, 512, 512), ({"envs": 16, "chunk": 20}, 20, 512)],
)
def test_chunks_grow_with_the_envs_unless_they_are_set(sampler, chunk, weights_every):
    config = load_config({"env": "Pendulum-v1", "sampler": sampler})
    assert (config.sampler.chunk, config.sampler.weights_every) == (chunk, weights_every)

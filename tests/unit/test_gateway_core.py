"""The gateway's core, with a real shard behind it and no socket."""

import math
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch

from headrace import ConfigError
from headrace.client import describe
from headrace.config.gateway import ServeSettings
from headrace.config.identity import flatten
from headrace.config.loading import load_config
from headrace.config.projects import ALLOWED, Request, continued_config, new_config
from headrace.config.spaces import SpaceSettings
from headrace.config.validation import validate
from headrace.launcher.allowance import SERVED, check_algorithm, within_limits
from headrace.services.gateway.core import Gateway
from headrace.services.replay.core import Shard
from headrace.spaces import Spaces
from headrace.store.records import Control

LINE = {"type": "box", "low": [None], "high": [None]}
TORQUE, CHOICE = {"type": "box", "low": [0, -2], "high": [10, 2]}, {"type": "discrete", "n": 3}


def request(algo="sac", **fields):
    action = CHOICE if algo in ("dqn", "acer", "q-learning") else TORQUE
    observation = CHOICE if algo == "q-learning" else LINE
    return validate(
        Request, {"project": "p", "algo": algo, "observation_space": observation, "action_space": action} | fields
    )


class Bench:
    def __init__(self, algo="sac", queue=1000, fields=(), **settings):
        settings = {"hidden": [8], "gateway.queue": queue} | settings
        config = new_config(request(algo, settings=settings, **dict(fields)), Path("p"), True)
        self.lines, spaces = [], config.env.described_spaces
        self.gateway, self.shard = (
            Gateway(config, spaces, self.lines.append),
            Shard(config, spaces, Path("shard"), 1000),
        )
        self.gateway.begin(100, {})
        self.gateway.control = Control.model_construct(
            steps=config.last_step(), episodes=config.episodes, updates=0, finishing=False
        )

    def join(self, name=None):
        return self.gateway.join(name)[0]

    def step(self, seat, number, **fields):
        step = {"state": [number], "action": [5, 0], "reward": 1, "next_state": [number + 1]}
        return self.gateway.answer(seat, "train_and_predict", step | {"terminated": False, "truncated": False} | fields)

    def predict(self, seat, number, **fields):
        return self.gateway.answer(seat, "predict", {"state": [number]} | fields)["action"]

    def stored(self, n_step=1):
        for parcel, _, _ in self.gateway.undelivered():
            assert self.shard.add(parcel[0]) and not self.shard.add(parcel[0])
            self.gateway.note_delivered()
        windows = self.shard.ring.windows(np.arange(self.shard.ring.size), n_step)
        order = np.argsort(windows["observation"].ravel())
        return {name: column[order].squeeze().tolist() for name, column in windows.items()}


def test_clients_steps_are_stored_apart_and_in_the_networks_units():
    bench = Bench()
    first, second = bench.join(), bench.join()
    for number in range(3):
        bench.step(first, number, action=[10, -1], terminated=number == 2)
        bench.step(second, 100 + number, truncated=number == 2)
        stored = bench.stored(n_step=3)
    assert stored["next_observation"] == [3, 3, 3, 103, 103, 103]
    assert stored["terminated"] == [True] * 3 + [False] * 3
    assert stored["action"] == [[1, -0.5]] * 3 + [[0, 0]] * 3


def test_a_state_that_is_not_the_last_next_state_does_not_replace_it():
    bench = Bench()
    seat = bench.join()
    bench.step(seat, 0)
    bench.step(seat, 50, terminated=True)
    assert bench.stored(n_step=2)["next_observation"] == [1, 51]
    assert " steps=2 return=2 " in bench.lines[0]


@pytest.mark.parametrize("delivered_before", [False, True])
def test_a_dropped_connection_ends_its_episode_as_a_truncation(delivered_before):
    bench = Bench()
    seat = bench.join('a "b"')
    bench.step(seat, 0), bench.step(seat, 1)
    if delivered_before:
        bench.stored()
    bench.gateway.leave(seat)
    bench.stored()
    assert bench.shard.state().tally[:3] == (1, 2, 2)
    bench.step(bench.join('a "b"'), 2, terminated=True)
    stored = bench.stored(n_step=3)
    assert (stored["next_observation"], stored["terminated"]) == ([2, 2, 3], [False, False, True])
    assert bench.shard.state().tally[:3] == (2, 3, 3)
    assert bench.lines[0] == r'project="p" client="a \"b\"" episode=1 steps=2 return=2 exploration=1 end=disconnected'


def test_a_step_sent_again_is_stored_once_and_answered_alike_also_on_a_new_connection():
    bench = Bench()
    seat = bench.join("robot")
    answers = [bench.step(seat, number, seq=number) for number in (0, 1, 1)]
    newer = bench.join("robot")
    assert answers[1] == answers[2] == bench.step(newer, 1, seq=1)
    assert "taken the name" in bench.step(seat, 2, seq=2)["error"]
    assert "error" not in bench.step(newer, 0, seq=0)
    assert "seq: must rise" in bench.step(newer, 7, seq=0)["error"]
    assert "seq: must rise" in bench.step(newer, 1, seq=1, terminated=True)["error"]
    bench.step(bench.join("another"), 5, seq=0)
    assert bench.stored()["observation"] == [0, 1, 5]
    assert {0, 1} <= set(bench.shard.receipts().arrays["seq"].tolist())


def test_steps_wait_for_replay_up_to_the_limit_and_are_then_refused_unharmed():
    bench = Bench(queue=300)
    seat = bench.join()
    answers = [bench.step(seat, number, seq=number) for number in range(301)]
    assert [answer.get("code") for answer in answers] == [None] * 300 + ["busy"]
    assert bench.predict(seat, 0)
    bench.stored()
    bench.step(seat, 300, seq=300)
    assert bench.stored()["observation"] == list(range(301))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"state": [1, 2]}, "state: observation has the shape (2,)"),
        ({"state": [[1], 2]}, "state: observation is missing, or is no array"),
        ({"next_state": [math.nan]}, "next_state: element 0 of an observation is NaN"),
        ({"next_state": [1e39]}, "infinite"),
        ({"state": [None]}, "state: should hold only numbers"),
        ({"state": ["1"]}, "state: should hold only numbers"),
        ({"state": b"abc"}, "state: has 3 bytes"),
        ({"state": {"a": 1}}, "state: "),
        ({"action": [11, 0]}, "outside its space"),
        ({"action": [math.nan, 0]}, "NaN"),
        ({"action": [10**400, 0]}, "action: "),
        ({"action": 1}, "action: has the shape ()"),
        ({"reward": math.inf}, "reward: should be a finite"),
        ({"reward": "1"}, "reward: should be a valid number"),
        ({"cost": [1]}, "cost: "),
        ({"terminated": None}, "terminated: "),
        ({"seq": -1}, "seq: "),
        ({"rewards": 1}, "rewards: unknown key; did you mean reward?"),
    ],
)
def test_a_wrong_step_is_refused_with_its_cause_and_changes_nothing(fields, cause):
    bench = Bench()
    seat = bench.join()
    bench.step(seat, 0, seq=0)
    assert cause in bench.step(seat, 1, **{"seq": 1} | fields)["error"]
    bench.step(seat, 1, seq=1, terminated=True)
    assert bench.stored(n_step=2)["length"] == [2, 1]


@pytest.mark.parametrize("algo", ["a3c", "acer"])
def test_an_on_policy_step_keeps_the_odds_of_its_answer_and_no_other_action_is_taken(algo):
    bench = Bench(algo)
    seat, model = bench.join(), bench.gateway.model
    assert bench.step(seat, 0, action=1 if algo == "acer" else [5, 0])["code"] == "unknown_action"
    assert bench.step(seat, 0, action=bench.predict(seat, 0, greedy=True))["code"] == "unknown_action"
    action = bench.predict(seat, 0)
    with torch.no_grad():
        policy, outputs = model.algorithm.policy, model.algorithm.policy(torch.zeros(1, 1))
        if algo == "acer":
            column, odds, other = "behaviour", outputs.exp(), (action + 1) % 3
        else:
            scaled = torch.tensor([[action[0] / 5 - 1, action[1] / 2]])
            column, odds, other = "log_behaviour", policy.log_probability(outputs, scaled), [action[0], action[1] * 0.9]
        model.weights.add_(torch.randn_like(model.weights))
    assert bench.step(seat, 0, action=other)["code"] == "unknown_action"
    assert bench.step(seat, 7, action=action)["code"] == "unknown_action"
    assert "error" not in bench.step(seat, 0, action=action)
    assert bench.stored()[column] == pytest.approx(odds.squeeze().tolist(), abs=1e-4)
    assert len(bench.shard.queue) == 0
    bench.gateway.leave(seat)
    bench.stored()
    assert [part.tolist() for part in bench.shard.queue.take(5)] == [[0], [1]]


def test_a3c_takes_its_own_action_back_whatever_the_bounds_have_rounded_away():
    bench = Bench("a3c", fields={"action_space": {"type": "box", "low": [1, 20_000], "high": [1, 20_001]}})
    seat = bench.join()
    assert not any("error" in bench.step(seat, number, action=bench.predict(seat, number)) for number in range(20))


@pytest.mark.parametrize("algo", ["sac-lagrangian", "fac", "rac", "sac-shaped"])
def test_a_constrained_project_needs_each_steps_cost(algo):
    bench = Bench(algo)
    seat = bench.join()
    assert "cost: is required" in bench.step(seat, 0)["error"]
    bench.step(seat, 0, cost=3), bench.step(seat, 1, cost=-1, terminated=True)
    assert bench.stored()["h" if algo == "rac" else "cost"] == [3, -1]
    assert f" cost={1 if algo == 'rac' else 2} " in bench.lines[0]


@pytest.mark.parametrize("limit", [{"steps": 4}, {"episodes": 2}])
def test_a_finished_project_answers_greedily_and_stores_no_more(limit):
    bench = Bench(**limit)
    seat = bench.join()
    answers = [bench.step(seat, number, terminated=number % 2 == 1) for number in range(5)]
    assert [answer["finished"] for answer in answers] == [False] * 3 + [True] * 2
    assert [answer["action"] is None for answer in answers] == [False, True, False, True, False]
    assert answers[4]["action"] == bench.predict(seat, 5, greedy=True)
    assert len(bench.stored()["observation"]) == 4


def test_each_client_has_noise_of_its_own_which_starts_afresh_with_its_episode():
    bench = Bench("td3", warmup=0, **{"exploration": {"kind": "ou", "sigma": 0.005, "theta": 0}})
    first, second = bench.join(), bench.join()
    greedy = np.array(bench.predict(first, 0, greedy=True))
    drift = np.abs([bench.predict(first, 0) - greedy for _ in range(10_000)]).max()
    assert 0 < np.abs(bench.predict(second, 0) - greedy).max() < 0.15 < drift
    bench.step(first, 0, truncated=True)
    assert np.abs(bench.predict(first, 0) - greedy).max() < 0.15


@pytest.mark.parametrize(
    "space",
    [
        gym.make("CartPole-v1").observation_space,
        gym.spaces.Box(0, 255, (84, 84, 3), np.uint8),
        gym.spaces.Box(-np.inf, np.inf, (), np.float64),
        gym.spaces.Dict(a=gym.spaces.Discrete(3, start=-1), b=gym.spaces.Tuple([gym.spaces.MultiDiscrete([2, 5])])),
    ],
)
def test_a_space_survives_its_description(space):
    described = validate(SpaceSettings, describe(space))
    assert described.as_gymnasium() == space == validate(SpaceSettings, described.model_dump()).as_gymnasium()


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        *(({"project": name}, "project: ") for name in ("../up", "/etc", "a\\b", "..", ".token", "a\nb", "", "x" * 61)),
        ({"client": "a\x1b[2J"}, "client: "),
        ({"algo": "os:system"}, "is not served"),
        ({"algo": "mpg"}, "is not served"),
        *(({"settings": {key: "x:y"}}, "unknown key") for key in ("encoder", "algo.name", "algo", "out", "env.id")),
        ({"settings": {"eval": {"env": {"id": "x:y"}}}}, "settings.eval.env.id: unknown key"),
        ({"settings": {"lr": {"id": "x"}}}, "unknown key"),
        ({"settings": {"activation": "x:y"}}, "algo.activation: "),
        ({"settings": {"lr": math.nan}}, "algo.lr: "),
        ({"settings": {"train_every": "often"}}, "a number of steps, or episode"),
        ({"settings": {"updates_per_step": None}}, "a number up to 32"),
        ({"settings": {"hidden": [10**5, 10**5]}}, "pass 20,000,000 parameters"),
        ({"settings": {"hidden": [2**61] * 64}}, "pass 20,000,000 parameters"),
        ({"settings": {"batch_size": 10**7}}, "algo.batch_size: "),
        ({"settings": {"capacity": 10**9}}, "replay.capacity: at most"),
        ({"observation_space": {"type": "box", "shape": [2**31] * 8}}, "more than 1048576 values"),
        ({"observation_space": {"type": "box", "low": list(range(5000))}}, "lists more than"),
        ({"observation_space": {"type": "box", "low": [0], "high": [1, 2]}}, "must agree"),
        ({"observation_space": {"type": "box", "low": [2], "high": [1]}}, "low is above high"),
        ({"observation_space": {"type": "box", "low": ["a"]}}, "should be numbers"),
        ({"observation_space": {"type": "discrete", "n": 0}}, "n should be a count"),
        ({"observation_space": {"type": "discrete", "n": 2, "low": 0}}, "a discrete has no low"),
        ({"action_space": LINE}, "needs finite bounds"),
        ({"action_space": CHOICE}, "does not suit"),
    ],
)
def test_a_session_past_what_is_served_is_refused(fields, cause):
    with pytest.raises(ConfigError, match=cause):
        check_algorithm(asked := request(**fields))
        within_limits(new_config(asked, Path("p")), asked, ServeSettings())


def test_every_algorithm_of_the_protocol_is_served_with_no_step_limit_and_each_allowed_key_exists():
    keys = set()
    assert len(SERVED) == 11
    for algo in SERVED:
        config = within_limits(new_config(request(algo), Path("p")), request(algo), ServeSettings())
        assert config.steps is None
        keys |= flatten(config.portable()).keys()
    assert set(ALLOWED) <= keys


def test_a_default_capacity_shrinks_to_the_limit():
    asked = request("dqn", observation_space={"type": "box", "shape": [84, 84, 3], "dtype": "uint8"})
    assert within_limits(new_config(asked, Path("p")), asked, ServeSettings()).replay.capacity == 2 * 10**9 // 21_181


def test_a_project_goes_on_with_its_settings_and_refuses_other_spaces_and_networks():
    config = new_config(request(settings={"lr": 0.5, "algo": {"hidden": [4]}}), Path("p"))
    spaces = config.env.described_spaces
    same = request(action_space=TORQUE | {"shape": [2], "dtype": "float64"}, settings={"steps": 7, "hidden": [4]})
    assert continued_config(same, config, spaces) == config.model_copy(update={"steps": 7})
    for fields, cause in [
        ({"observation_space": LINE | {"low": [0]}}, "observation_space: differs"),
        ({"observation_space": {"type": "box", "shape": [2]}}, "observation_space: differs"),
        ({"action_space": TORQUE | {"high": [10, 3]}}, "action_space: differs"),
        ({"algo": "td3"}, "algo: the project has sac"),
        ({"settings": {"hidden": [5]}}, "algo.hidden: cannot change"),
    ]:
        with pytest.raises(ConfigError, match=cause):
            continued_config(request(**fields), config, spaces)


def test_a_run_with_an_env_takes_a_client_that_describes_its_spaces():
    config, env = load_config("Pendulum-v1"), gym.make("Pendulum-v1")
    asked = request(observation_space={"type": "box", "shape": [3]}, action_space=describe(env.action_space))
    assert continued_config(asked, config, Spaces.of(env.observation_space, env.action_space)) == config

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import make_constant, random_batch, small_config, small_model, train_here

from headrace import ConfigError, load
from headrace.algorithms.mpg import model_weight
from headrace.config.algorithms import MpgSettings
from headrace.evaluation import Evaluator
from headrace.launcher.rehearsal import rehearse
from headrace.tasks.path_tracking import cars, model, vehicle

TRACKING = "headrace.tasks:PathTracking-v0"
STEADY = {"id": "headrace.tasks.path_tracking.model:step", "kwargs": {"noise": 0}}


@pytest.mark.parametrize(("updates", "w0"), [(0, 2.43e-6), (3000, 0.2085), (4500, 0.5), (9000, 1), (10**9, 1)])
def test_the_weights_have_their_check_values(updates, w0):
    assert 1 - model_weight(updates, MpgSettings(model="any:model")) == pytest.approx(w0, rel=2e-3)


def test_the_baselines_keep_their_weight():
    assert [model_weight(4500, MpgSettings(model="any:model", gradient=kind)) for kind in ("model", "data")] == [1, 0]


def test_the_model_has_its_check_values_and_its_bias():
    state = torch.tensor([[0, 0.5, 0.1, 0.2, 0.05, 100]], dtype=torch.float64)
    action = torch.tensor([[0.05 / 0.41888, 1 / 3]], dtype=torch.float64)
    following, reward = model.step(state, action, bias=0, noise=0)
    assert following[0].tolist() == pytest.approx([0.105, 0.434120, 0.239246, 0.349896, 0.06, 101.995002], abs=1e-6)
    assert reward.item() == pytest.approx(-0.06455)
    offsets = model.step(state.repeat(5000, 1), action.repeat(5000, 1))[0][:, 3]
    assert (offsets.mean().item(), offsets.std().item()) == pytest.approx((0.849896, 0.01), abs=1e-3)


@pytest.mark.parametrize("x", [100.0, 1199.5])
def test_a_step_of_the_env_is_twenty_plain_substeps(x):
    def road(x):
        return 7.5 * np.sin(2 * np.pi * x / 200) + 2.5 * np.sin(2 * np.pi * x / 300) - 5 * np.sin(2 * np.pi * x / 400)

    def slope(x):
        return np.arctan((road(x + 1e-5) - road(x - 1e-5)) / 2e-5)

    state = np.array([20, 0.5, 0.1, 0.2, 0.05, x])
    motion, y, yaw = state[:3], 0.2 + road(x), 0.05 + slope(x)
    for _ in range(20):
        speed, sideways, yaw_rate = motion
        y += 0.005 * (speed * np.sin(yaw) + sideways * np.cos(yaw))
        x += 0.005 * (speed * np.cos(yaw) - sideways * np.sin(yaw))
        yaw, motion = yaw + 0.005 * yaw_rate, vehicle.bicycle(0.05, 1, 0.005)(*motion)
    following, reward = cars.drive(state, np.array([0.05 / 0.41888, 1 / 3]))
    assert following.tolist() == pytest.approx([*motion, y - road(x), yaw - slope(x), x % 1200], abs=1e-6)
    assert reward == pytest.approx(-0.06455)
    assert cars.observe(following, 2)[-1] == pytest.approx(y - road(x + 0.4 * motion[0]), abs=1e-5)


def test_many_cars_drive_as_single_ones_do_and_leaving_the_road_only_truncates():
    kwargs = {"num_future_data": 2, "lane": 0.5}
    many, one = gym.make_vec(TRACKING, 50, **kwargs).unwrapped, gym.make(TRACKING, **kwargs).unwrapped
    many.reset(seed=0)
    actions, ends, was_over = np.random.default_rng(0).uniform(-1, 1, (30, 50, 2)), 0, np.zeros(50, bool)
    for action in actions:
        before = many.state.copy()
        observations, rewards, terminated, truncated, info = many.step(action)
        for car in np.flatnonzero(~was_over):
            one.state = before[:, car]
            observation, reward, _, is_off, own = one.step(action[car])
            np.testing.assert_allclose([*observation, reward], [*observations[car], rewards[car]], atol=1e-4)
            assert (is_off, own["cost"]) == (truncated[car], info["cost"][car])
        assert not terminated.any() and not rewards[was_over].any()
        ends, was_over = ends + truncated.sum(), truncated
    assert ends > 50


def test_evaluation_drives_on_off_the_road():
    config = small_config(TRACKING, eval={"info": "lateral_error"})
    episode = Evaluator(config, small_model(config)).play_one("any", 0)
    assert episode["eval_length"] == 200 and episode["eval_info_lateral_error"] > 3


def test_a_rollout_is_in_the_envs_units_and_its_value_in_the_networks():
    algo = {"name": "mpg", "model": "costly_envs:slide", "horizon": 2, "gamma": 0.5}
    scales = {"observation": "scale", "observation_scale": 0.01, "reward": "scale", "reward_scale": 10}
    mpg = small_model(small_config("costly_envs:Slider-v0", algo=algo, preprocess=scales)).algorithm
    make_constant(mpg.policy, float(np.arctanh(0.5)))
    make_constant(mpg.critic.members[0], 8.0)
    seen = []
    mpg.policy.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].item()))
    value = mpg.roll_out({"raw_observation": torch.tensor([[50.0]])}, torch.tensor([[-1.0]]))
    assert seen == pytest.approx([0.3, 0.4]) and value.item() == pytest.approx(-3 + 0.5 * -4 + 0.25 * 8)


@pytest.mark.parametrize("all_actions", [False, True])
def test_the_rollouts_gradient_agrees_with_finite_differences(all_actions):
    algo = {"name": "mpg", "model": STEADY, "activation": "tanh", "all_actions": all_actions, "saturation_penalty": 0}
    config = small_config(TRACKING, algo=algo)
    mpg, still = (small_model(config).algorithm.double() for _ in range(2))
    for each in (mpg, still):
        each.preprocessor.observations = lambda values: values * torch.tensor([1, 1, 2, 1, 2.4, 1 / 1200])
    raw = torch.tensor(cars.observe(cars.starts(np.random.default_rng(0), 4), 0)).double()
    batch = {
        "raw_observation": raw,
        "observation": mpg.preprocessor.observations(raw),
        "model_weight": torch.tensor(0.7),
    }

    def objective():
        """Without `all_actions`, the later actions come from a policy that does not move."""
        action = mpg.greedy(batch["observation"])
        rollout = (mpg if all_actions else still).roll_out(batch, action)
        return -(0.3 * mpg.critic.first(batch["observation"], action) + 0.7 * rollout).sum().item()

    parameters, random = list(mpg.policy.parameters()), torch.Generator().manual_seed(0)
    loss = mpg.policy_loss(batch).rows.sum()
    assert loss.item() == pytest.approx(objective())
    for parameter, gradient in zip(parameters, torch.autograd.grad(loss, parameters), strict=True):
        direction, values = torch.randn(parameter.shape, generator=random, dtype=torch.float64), []
        for shift in (1e-7, -2e-7, 1e-7):
            parameter.data += shift * direction
            values.append(objective())
        assert (gradient * direction).sum().item() == pytest.approx((values[0] - values[1]) / 2e-7, rel=1e-4)


def test_once_its_weight_is_gone_the_model_is_not_called():
    model = small_model(small_config("Pendulum-v1", algo={"name": "mpg", "model": "no_such:model"}))
    assert model.algorithm.policy_loss(random_batch(model, 2, updates=9000)).rows.isfinite().all()


@pytest.mark.parametrize("way", ["table", "mask", "branch"])
def test_a_model_that_cannot_be_recorded_trains_as_it_is_written(way):
    algo = {"name": "mpg", "horizon": 2, "model": {"id": "costly_envs:unrecordable", "kwargs": {"way": way}}}
    usual, plain = (
        load(train_here("costly_envs:Slider-v0", algo=algo, steps=120, out=f"{trace}", learner={"trace": trace}))
        for trace in (True, False)
    )
    assert usual.model.weights.equal(plain.model.weights)


def test_check_gives_the_models_one_step_error():
    algo = {"name": "mpg", "model": {"id": "costly_envs:slide", "kwargs": {"drift": 3}}}
    lines = rehearse(small_config("costly_envs:Slider-v0", algo=algo)).lines
    assert lines[1].startswith("  observation[0]: 3, where a real step changes it by 11.")
    assert len(lines) == 4 and lines[-1].count("to the observation and the action") == 2


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("wide", r"next observation in the shape \(\d+, 2\), not \(\d+, 1\)"),
        ("column", "reward in the shape"),
        ("one", "should return two things"),
        ("numpy", "as ndarray"),
        ("detached", "next observation with no gradient"),
        ("stepped", "reward with no gradient"),
        ("deaf", "no gradient for the action"),
        ("forgetful", "no gradient for the observation"),
        ("unstable", "not finite .* after \\d+ steps of a rollout"),
        ("nan", "next observation that is not finite"),
        ("steep", "gradient of its reward that is not finite"),
        ("raises", r"IndexError.*costly_envs.py, line"),
    ],
)
def test_a_model_that_cannot_work_is_refused_with_the_cause(fault, cause):
    algo = {"name": "mpg", "model": {"id": "costly_envs:faulty", "kwargs": {"fault": fault}}}
    with pytest.raises(ConfigError, match=f"algo.model: costly_envs:faulty .*{cause}"):
        train_here("costly_envs:Slider-v0", algo=algo, steps=110)

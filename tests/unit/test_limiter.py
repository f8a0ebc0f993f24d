from hypothesis import given
from hypothesis import strategies as st

from headrace.config.schema import ReplaySettings
from headrace.runs.checkpoints import Counters
from headrace.services.updater.limiter import UNLIMITED, Limiter, pace_for

RATIOS = st.sampled_from([0.001, 0.1, 1 / 3, 0.7, 1, 2.5, 20]) | st.floats(1e-3, 50)


def limiter_for(ratio, warmup, slack=0, saved=None):
    return Limiter(pace_for(ReplaySettings(updates_per_step=ratio, warmup=warmup), saved or Counters()), slack)


@given(RATIOS, st.integers(0, 1000), st.integers(0, 300), st.integers(0, 10**7), st.integers(0, 10**7))
def test_in_every_state_one_side_may_move(ratio, warmup, slack, env_steps, updates):
    limiter = limiter_for(ratio, warmup, slack)
    border = limiter.sample_below(updates)
    for steps in (env_steps, border - 1, border, border + 1):
        assert steps < border or updates < limiter.updates_allowed(steps)


@given(RATIOS, st.integers(0, 50), st.integers(0, 20), st.integers(1, 8), st.integers(1, 30), st.randoms())
def test_any_interleaving_ends_on_the_ratio(ratio, warmup, slack, samplers, chunk, random):
    """Samplers act on a limit that was published some time ago, and their chunks are in flight for a while."""
    limiter, steps = limiter_for(ratio, warmup, slack), 200
    env_steps = updates = in_flight = 0
    published = limiter.sample_below(0)
    while True:
        moves = {
            "start": in_flight < samplers and env_steps < min(published, steps),
            "deliver": in_flight > 0,
            "update": updates < limiter.updates_allowed(env_steps),
            "publish": published != limiter.sample_below(updates),
        }
        if not any(moves.values()):
            break
        match random.choice([move for move, possible in moves.items() if possible]):
            case "start":
                in_flight += 1
            case "deliver":
                in_flight, env_steps = in_flight - 1, env_steps + chunk
            case "update":
                updates = min(updates + 64, limiter.updates_allowed(env_steps))
            case "publish":
                published = limiter.sample_below(updates)
        assert env_steps <= warmup + (updates + 1) / ratio + 1 + slack + samplers * chunk
    assert steps <= env_steps < steps + samplers * chunk
    assert -1e-6 <= ratio * (env_steps - warmup) - updates <= 1 + 1e-6
    assert limiter.steps_trained(updates, env_steps) == env_steps


def test_decimal_ratios_do_not_round_down():
    assert limiter_for(0.29, warmup=100).updates_allowed(200) == 29


def test_without_a_ratio_only_the_warm_up_holds():
    limiter = limiter_for(None, warmup=100)
    assert (limiter.updates_allowed(100), limiter.updates_allowed(101)) == (0, UNLIMITED)
    assert limiter.sample_below(0) == UNLIMITED


def test_a_changed_ratio_counts_from_the_checkpoint():
    before = pace_for(ReplaySettings(updates_per_step=1, warmup=100), Counters())
    saved = Counters(env_steps=1100, trained_steps=1100, updates=1000, pace=before)
    assert limiter_for(0.5, 100, saved=saved).updates_allowed(1200) == 1050
    assert limiter_for(4, 100, saved=saved).updates_allowed(1200) == 1400

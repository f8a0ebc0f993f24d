"""For `check`: times a sampler's and a learner's work, and suggests how many samplers one learner can use."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from headrace.config.schema import Config
from headrace.envs.examination import Examination
from headrace.launcher.in_process import DirectLink
from headrace.launcher.placements import set_up_torch
from headrace.launcher.preflight import describe_bytes, replay_bytes
from headrace.metrics import Metrics
from headrace.model import Model, choose_device
from headrace.services.learner.core import Learner
from headrace.services.replay.core import Shard
from headrace.services.sampler.core import Sampler, make_envs
from headrace.system import usable_cores
from headrace.wire.messages import AddRows, Message, Ticket

SECONDS = 1.0
MOST_SAMPLERS_PER_CORE = 8


def advise(config: Config, examination: Examination) -> Iterator[str]:
    steps, busy, updates = _measure(config)
    yield (
        f"Speed: the env makes {examination.steps_per_second:,.0f} steps per second, a sampler {steps:,.0f}, "
        f"and a learner about {updates:,.0f} gradients."
    )
    capacity, filled = config.replay.capacity, min(config.replay.capacity, config.last_step())
    full, used = (describe_bytes(replay_bytes(config, examination.spaces, rows)) for rows in (capacity, filled))
    yield f"Replay: {full} of memory and disk when it holds {capacity:,} steps; this run fills {used}."
    ratio, cores = config.replay.updates_per_step or 1, usable_cores()
    wanted = math.ceil(updates / ratio / steps)
    fitting = int(min(MOST_SAMPLERS_PER_CORE * cores, max(1, cores - 1) / max(busy, 1e-3))) or 1
    samplers = min(wanted, fitting)
    limit = "the learner sets the pace" if wanted <= fitting else f"{wanted} would keep the learner busy, on more cores"
    yield f"Suggested topology: {{samplers: {samplers}, learners: 1, shards: 1}}; {limit}."


def _measure(config: Config) -> tuple[float, float, float]:
    """A sampler's steps per second and the share of a core that they take, and a learner's gradients per second."""
    set_up_torch()
    config = config.model_copy(
        update={"topology": config.topology.model_copy(update={"samplers": 1, "learners": 1, "shards": 1})}
    )
    with closing(make_envs(config)) as envs, tempfile.TemporaryDirectory() as folder:
        sampler = Sampler(config, envs, (0, 0), 0, config.last_step(), Metrics("sampler"))
        sampler.step(config.replay.warmup)  # which shows whether the policy is worth compiling
        if sampler.actor.chooser.compiles:
            sampler.step(config.replay.warmup)  # which does so
        processor_seconds = time.process_time()
        rate, seconds = _rate(lambda: sampler.step(config.replay.warmup + sampler.chunks.rows), most=2000 // envs.count)
        busy = (time.process_time() - processor_seconds) / seconds
        shard = Shard(config, envs.spaces, Path(folder), sampler.chunks.rows)
        shard.add(Message(AddRows(sender=1, sequence=1), sampler.chunks.take()[0]))
        model = Model(config, envs.spaces, choose_device(config.device))
        learner = Learner(config, model, [DirectLink(shard.sample)], 0, usable_cores(), Metrics("learner"))
        groups = tuple(name for name, group in model.groups.items() if group.loss)
        rows = config.algo.batch_size
        ticket = Ticket(incarnation=0, number=0, version=0, groups=groups, rows=rows, progress=0, report=False)
        learner.compute(ticket)  # which compiles the losses
        return rate * envs.count, busy, _rate(lambda: learner.compute(ticket), most=2000)[0]


def _rate(work: Callable[[], object], most: int) -> tuple[float, float]:
    started, count = time.perf_counter(), 0
    while not count or (count < most and time.perf_counter() - started < SECONDS):
        work()
        count += 1
    seconds = time.perf_counter() - started
    return count / seconds, seconds

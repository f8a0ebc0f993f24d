"""What holds a run back, in words. `headrace status` and the dashboard both show this verdict."""

from statistics import fmean

from headrace.config.schema import Config
from headrace.errors import StoreDown
from headrace.store.board import Board
from headrace.store.records import Control, Presence, Role

NOTICEABLE = 0.2
"""The share of a role's time from which a wait counts."""
WORK: dict[Role, tuple[str, ...]] = {
    "sampler": ("env", "act"),
    "learner": ("batch", "gradient"),
    "updater": ("apply", "send", "publish", "save"),
    "evaluator": ("evaluate",),
}


def find_bottleneck(board: Board, config: Config) -> str:
    try:
        services = {role: [*board.services(role).values()] for role in config.services_needed}
        return verdict(services, board.read(Control), config)
    except StoreDown:
        return "the store does not answer: start Redis"


def verdict(services: dict[Role, list[Presence]], control: Control | None, config: Config) -> str:
    needed, limited = config.services_needed, config.replay.updates_per_step is not None

    def share(role: Role, *activities: str) -> float:
        return fmean([sum(service.time.get(name, 0) for name in activities) for service in services[role]] or [0])

    if control and control.finished:
        return "nothing: the run has finished"
    ending = control is not None and control.finishing
    roles: tuple[Role, ...] = (
        ("updater", "evaluator") if ending else ("updater", "replay", "sampler", "gateway", "learner")
    )
    for role in roles:
        if (missing := needed[role] - len(services[role])) > 0:
            return f"the run waits for {missing} more {role}: start it, or read its log"
    if not control or not all(service.ready for role in roles for service in services[role][: needed[role]]):
        return "services are starting"
    if ending:
        return "the run waits for its last evaluation"
    if not control.updates and share("updater", "wait:learner") < NOTICEABLE:
        return f"warm-up: {'samplers collect' if needed['sampler'] else 'clients bring'} the first steps"
    if config.topology.mode == "single":
        slowest = max(WORK, key=lambda role: share(role, *WORK[role]) * len(services[role]))
        return f"the services take turns, and {slowest}s take longest: in sync mode they work side by side"
    if share("learner", "wait:replay") > NOTICEABLE:
        return "learners wait for replay: add shards"
    if not needed["sampler"]:
        if limited and share("updater", "wait:sampler") < NOTICEABLE:
            return "updates lag behind the clients: give learners more cores or a GPU, or lower replay.updates_per_step"
        return "learners wait for clients" if limited else "nobody waits, as the limiter is off"
    if limited and share("updater", "wait:sampler") < NOTICEABLE:
        if share("updater", *WORK["updater"]) > share("learner", *WORK["learner"]):
            return "learners wait for the updater: give it a faster core, or raise algo.batch_size"
        return "samplers wait for updates: give learners more cores or a GPU, or lower replay.updates_per_step"
    if share("sampler", "wait:replay") > 2 * NOTICEABLE:
        return "samplers wait for replay: add shards, or raise sampler.chunk"
    if limited and share("sampler", "wait:limiter") > 0.5:
        return "samplers and learners wait for each other: raise replay.slack"
    if limited:
        return "learners wait for samples: add samplers"
    return "nobody waits, as the limiter is off: add samplers for more steps, or learners for more updates"

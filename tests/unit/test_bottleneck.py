import pytest
from support import presence_of, small_config

from headrace.bottleneck import verdict
from headrace.store.records import Control

CONTROL = {"steps": 9, "sample_below": 9, "updates": 5, "trained_steps": 5, "policy": (1, 5, 0), "snapshot": None}
CONTROL |= {"latest": {}, "finishing": False, "finished": False}
AT_WORK = {"learner": [{"gradient": 0.7}], "sampler": [{"wait:limiter": 0.9}]}
STARVED = {"updater": [{"wait:sampler": 0.6}]}


@pytest.mark.parametrize(
    ("time", "control", "settings", "words"),
    [
        (STARVED, {}, {}, "learners wait for samples: add samplers"),
        (STARVED, {"updates": 0}, {}, "warm-up"),
        (STARVED | {"sampler": [{"wait:replay": 0.9}, {"env": 1}]}, {}, {}, "samplers wait for replay"),
        (AT_WORK | {"updater": [{"wait:learner": 0.8, "apply": 0.2}]}, {}, {}, "samplers wait for updates"),
        (AT_WORK | {"updater": [{"apply": 0.5, "send": 0.4}]}, {}, {}, "learners wait for the updater"),
        ({"learner": [{"batch": 0.5, "wait:replay": 0.4}]}, {}, {}, "learners wait for replay: add shards"),
        (AT_WORK, {}, {"replay.updates_per_step": None}, "the limiter is off"),
        (STARVED | AT_WORK, {}, {}, "raise replay.slack"),
        (
            {"sampler": [{"env": 0.3}] * 2, "learner": [{"gradient": 0.4}]},
            {},
            {"topology.mode": "single"},
            "samplers take longest",
        ),
        ({"replay": [{}]}, {}, {}, "waits for 1 more replay"),
        ({"learner": []}, {}, {}, "waits for 1 more learner"),
        (STARVED | {"evaluator": []}, {}, {}, "add samplers"),
        ({"evaluator": [], "sampler": []}, {"finishing": True}, {}, "waits for 1 more evaluator"),
        ({}, {"finishing": True}, {}, "last evaluation"),
        ({"sampler": []}, {"finished": True}, {}, "has finished"),
    ],
)
def test_the_verdict_names_what_holds_the_run_back(time, control, settings, words):
    config = small_config(topology={"shards": 2}, **settings)
    services = {
        role: [presence_of(role, time=shares) for shares in time.get(role, [{}] * count)]
        for role, count in config.services_needed.items()
    }
    assert words in verdict(services, Control(**CONTROL | control), config)

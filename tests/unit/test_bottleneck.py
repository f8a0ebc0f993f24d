import pytest
from support import presence_of

from headrace.bottleneck import verdict
from headrace.store.records import Control

NEEDED = {"sampler": 1, "replay": 2, "learner": 1, "updater": 1, "evaluator": 1}
CONTROL = {"steps": 9, "sample_below": 9, "updates": 5, "trained_steps": 5, "policy": (1, 5, 0), "snapshot": None}
CONTROL |= {"episode_return": None, "eval_return": None, "finishing": False, "finished": False}
AT_WORK = {"learner": [{"gradient": 0.7}], "sampler": [{"wait:limiter": 0.9}]}
STARVED = {"updater": [{"wait:sampler": 0.6}]}


@pytest.mark.parametrize(
    ("time", "control", "limited", "words"),
    [
        (STARVED, {}, True, "learners wait for samples: add samplers"),
        (STARVED, {"updates": 0}, True, "warm-up"),
        (STARVED | {"sampler": [{"wait:replay": 0.9}, {"env": 1}]}, {}, True, "samplers wait for replay"),
        (AT_WORK | {"updater": [{"wait:learner": 0.8, "apply": 0.2}]}, {}, True, "samplers wait for updates"),
        (AT_WORK | {"updater": [{"apply": 0.5, "send": 0.4}]}, {}, True, "learners wait for the updater"),
        ({"learner": [{"batch": 0.5, "wait:replay": 0.4}]}, {}, True, "learners wait for replay: add shards"),
        (AT_WORK, {}, False, "the limiter is off"),
        ({"replay": [{}]}, {}, True, "waits for 1 more replay"),
        ({"learner": []}, {}, True, "waits for 1 more learner"),
        (STARVED | {"evaluator": []}, {}, True, "add samplers"),
        ({"evaluator": [], "sampler": []}, {"finishing": True}, True, "waits for 1 more evaluator"),
        ({}, {"finishing": True}, True, "last evaluation"),
        ({"sampler": []}, {"finished": True}, True, "has finished"),
    ],
)
def test_the_verdict_names_what_holds_the_run_back(time, control, limited, words):
    services = {
        role: [presence_of(role, time=shares) for shares in time.get(role, [{}] * count)]
        for role, count in NEEDED.items()
    }
    assert words in verdict(services, NEEDED, Control(**CONTROL | control), limited)

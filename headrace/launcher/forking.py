"""The nursery's own process."""

import gc
import json
import os
import socket
import sys
from importlib import import_module

import numpy as np

from headrace.launcher import worker
from headrace.launcher.nursery import READY
from headrace.launcher.placements import set_up_torch

MOST_BYTES, MOST_DESCRIPTORS = 1024, 8


def fork_on_request() -> tuple[list[object], list[int]]:
    """Returns in each worker, with what was sent for it."""
    line = socket.socket(fileno=os.dup(0))
    line.sendall(READY)
    while (request := socket.recv_fds(line, MOST_BYTES, MOST_DESCRIPTORS))[0]:
        pids, their_end = os.pipe()
        if not (middle := os.fork()):  # it ends at once, and the supervisor adopts its child
            if not os.fork():
                os.setsid()
                os.write(their_end, b"%d" % os.getpid())
                for descriptor in (pids, their_end, line.detach()):
                    os.close(descriptor)
                return json.loads(request[0]), request[1]
            os._exit(0)
        for descriptor in (their_end, *request[1]):
            os.close(descriptor)
        os.waitpid(middle, 0)
        with os.fdopen(pids, "rb") as pid:
            line.sendall(pid.read() or b"none")
    sys.exit()


if __name__ == "__main__":
    set_up_torch()
    for service in ("updater", "learner", "sampler", "evaluator"):
        import_module(f"headrace.services.{service}.service")
    gc.freeze()  # a sweep would write to every object, and so copy its page
    arguments, (config, output, *others) = fork_on_request()
    for ours, standard in ((config, 0), (output, 1), (output, 2)):
        os.dup2(ours, standard)
    os.close(config)
    os.close(output)
    np.random.seed()  # or all would draw alike
    import_module("torch").default_generator.seed()
    sys.argv[1:] = map(str, (*arguments, *others))
    worker.run()

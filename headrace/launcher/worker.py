"""The life of a service's process, whether the supervisor started it or a user did."""

import faulthandler
import gc
import json
import logging
import os
import signal
import subprocess
import sys
import traceback
from contextlib import ExitStack, suppress
from typing import NoReturn, TextIO, cast

from headrace.config.schema import Config, RecoverySettings
from headrace.errors import ConfigError, RunFailed, Superseded
from headrace.launcher.children import CRASHED, END_OF_MESSAGE, GAVE_UP, WRONG_CONFIG
from headrace.launcher.placements import Placement, Process, set_up_torch
from headrace.runs.disk import naming_a_full_disk
from headrace.runtime import Pulse, Stopped
from headrace.spaces import Spaces

# Its input closes when the supervisor ends, however it does. It then gives us 8 s to save, and kills our whole group.
# A thread could not do that while we are frozen, or while an env hangs with the GIL.
GUARD = """
read _; kill -CONT 0; kill -TERM $PPID
for _ in 1 2 3 4 5 6 7 8; do kill -0 $PPID && sleep 1; done
kill -KILL 0
"""


def log_to(messages: logging.Handler) -> None:
    logging.getLogger("headrace").addHandler(messages)
    logging.getLogger("headrace").setLevel(messages.level)
    logging.getLogger("headrace").propagate = False  # an env may have set up the root logger


def serve(
    config: Config,
    placement: Placement,
    index: int | None,
    messages: "logging.StreamHandler[TextIO]",
    spaces: Spaces | None = None,
) -> None:
    """Returns after SIGTERM or SIGINT, once the services have saved what they hold."""
    log_to(messages)
    timeout = config.recovery.timeout
    has_envs = placement in ("sampler", "evaluator", "single")
    pulse = Pulse(timeout if has_envs else max(timeout, RecoverySettings().timeout))
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: pulse.stop())
    faulthandler.enable(messages.stream, all_threads=False)
    if placement != "replay":
        set_up_torch()
    with naming_a_full_disk(config.out), pulse.watched(messages.stream), suppress(Stopped), ExitStack() as cleanup:
        Process(config, pulse, cleanup, spaces).run(placement, index)


def main(placement: str, index: str, lifeline: str, messages: str, lock: str) -> int:
    subprocess.Popen(["/bin/sh", "-c", GUARD], stdin=int(lifeline), stderr=subprocess.DEVNULL)
    for descriptor in (lifeline, messages, lock):
        os.set_inheritable(int(descriptor), False)  # by what an env starts
    with os.fdopen(int(messages), "w", encoding="utf-8", errors="backslashreplace") as pipe:
        handler = logging.StreamHandler(cast(TextIO, pipe))
        handler.terminator = f"{END_OF_MESSAGE}\n"
        handler.setLevel(logging.INFO)
        try:
            settings, spaces = json.loads(sys.stdin.buffer.read())
            config = Config.model_validate(settings)
            # Only shards own something by their number. Others take any, since a visitor may have taken theirs.
            serve(
                config,
                cast(Placement, placement),
                int(index) if placement == "replay" else None,
                handler,
                Spaces.model_validate(spaces),
            )
        except (ConfigError, RunFailed) as error:
            pipe.write(str(error))
            return (
                WRONG_CONFIG
                if isinstance(error, ConfigError)
                else CRASHED
                if isinstance(error, Superseded)
                else GAVE_UP
            )
        except Exception:
            pipe.write(f"it raised an error:\n{traceback.format_exc()}")
            return CRASHED
    return 0


def run() -> NoReturn:
    code = main(*sys.argv[1:])
    gc.freeze()  # as in `set_up_torch`
    sys.exit(code)


if __name__ == "__main__":
    run()

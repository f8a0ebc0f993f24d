"""The life of a service's process, whether the supervisor started it or a user did."""

import logging
import os
import signal
import sys
import threading
import time
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import cast

from headrace.config.files import read_yaml
from headrace.config.schema import Config
from headrace.errors import ConfigError, RunFailed
from headrace.launcher.placements import Placement, Process
from headrace.runtime import Stopped

ORPHAN_SECONDS = 8.0


def serve(config: Config, placement: Placement, index: int | None, metrics_port: int, log_level: int) -> None:
    """Returns after SIGTERM or SIGINT, once the services have saved what they hold."""
    handler = logging.StreamHandler()
    logging.getLogger("headrace").addHandler(handler)
    logging.getLogger("headrace").setLevel(log_level)
    stop = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: stop.set())
    with suppress(Stopped), ExitStack() as cleanup:
        Process(config, stop, cleanup).run(placement, index, metrics_port)


def _follow_supervisor(lifeline: int) -> None:
    """The pipe closes when the supervisor ends, however it does."""
    os.read(lifeline, 1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(ORPHAN_SECONDS)
    os.killpg(0, signal.SIGKILL)


def main(config_path: str, placement: str, index: str, failure_path: str, lifeline: str) -> int:
    """Leaves a failure in a file, so that the supervisor can report the first one, once."""
    threading.Thread(target=_follow_supervisor, args=[int(lifeline)], daemon=True).start()
    try:
        config = Config.model_validate(read_yaml(Path(config_path)))
        serve(config, cast(Placement, placement), int(index), 0, logging.INFO)
    except Exception as error:
        expected = isinstance(error, ConfigError | RunFailed)
        Path(failure_path).write_text(str(error) if expected else f"\n{traceback.format_exc()}", encoding="utf-8")
        return 2 if isinstance(error, ConfigError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

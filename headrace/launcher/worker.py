"""The life of a service's process, whether the supervisor started it or a user did."""

import logging
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import cast

from headrace.config.files import read_yaml
from headrace.config.schema import Config
from headrace.errors import ConfigError, RunFailed
from headrace.launcher.placements import Placement, Process
from headrace.runtime import Pulse, Stopped

ORPHAN_SECONDS = 8.0


def serve(config: Config, placement: Placement, index: int | None, log_level: int) -> None:
    """Returns after SIGTERM or SIGINT, once the services have saved what they hold."""
    handler = logging.StreamHandler()
    logging.getLogger("headrace").addHandler(handler)
    logging.getLogger("headrace").setLevel(log_level)
    pulse = Pulse(config.recovery.timeout)
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda *_: pulse.stop())
    with suppress(Stopped), ExitStack() as cleanup:
        Process(config, pulse, cleanup).run(placement, index)


@contextmanager
def _tied_to_supervisor(lifeline: int) -> Iterator[None]:
    """The pipe closes when the supervisor ends, however it does. We then stop, and end what our env has started."""
    orphaned, stopped = threading.Event(), threading.Event()

    def watch() -> None:
        os.read(lifeline, 1)
        orphaned.set()
        os.kill(os.getpid(), signal.SIGTERM)
        stopped.wait(ORPHAN_SECONDS)
        os.killpg(0, signal.SIGKILL)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        stopped.set()
        if orphaned.is_set():
            watcher.join()


def main(config_path: str, placement: str, index: str, failure_path: str, lifeline: str) -> int:
    """Leaves a failure in a file, so that the supervisor can report the first one, once."""
    try:
        config = Config.model_validate(read_yaml(Path(config_path)))
        with _tied_to_supervisor(int(lifeline)):
            serve(config, cast(Placement, placement), int(index), logging.INFO)
    except Exception as error:
        expected = isinstance(error, ConfigError | RunFailed)
        Path(failure_path).write_text(str(error) if expected else f"\n{traceback.format_exc()}", encoding="utf-8")
        return 2 if isinstance(error, ConfigError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))

"""Examines an env in a process of its own: as the services will see it, and safe from its crashes."""

import faulthandler
import os
import re
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from headrace.config.files import read_yaml, to_yaml
from headrace.config.schema import EnvSettings
from headrace.envs.examination import THOROUGH_SECONDS, Examination, Finding, examine
from headrace.errors import ConfigError
from headrace.launcher.interpreter import fresh_interpreter
from headrace.spaces import Spaces

QUICK_SECONDS = 5.0
"""For the quick examination's steps."""


def examine_afresh(env: EnvSettings, thorough: bool, timeout: float) -> Examination:
    with tempfile.TemporaryDirectory(prefix="headrace-") as name:
        folder = Path(name)
        (folder / "env").write_bytes(to_yaml(env.model_dump()))
        with (folder / "output").open("wb") as output:
            command = fresh_interpreter("headrace.launcher.probe", folder, int(thorough), timeout)
            child = subprocess.Popen(**command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, process_group=0)
        try:
            code = child.wait()
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)  # and what the env has started
        if (folder / "error").exists():
            raise ConfigError((folder / "error").read_text(encoding="utf-8"))
        if (folder / "examination").exists():
            return Examination.model_validate_json((folder / "examination").read_bytes())
        printed = (folder / "output").read_text(errors="replace")
        place = re.search(r"\(most recent call first\):\n +(File .*)", printed)
        last_words = place[1] if place else printed[-500:]
        ending = (
            "hung for longer than recovery.timeout"
            if code == -signal.SIGALRM
            else f"ended its process with code {code}"
        )
        if not (folder / "spaces").exists():
            raise ConfigError(f"env: making {env.id} {ending}: {last_words}")
        failure = Finding(text=f"stepping it {ending}. {last_words}".strip(), is_error=True)
        spaces = Spaces.model_validate_json((folder / "spaces").read_bytes())
        return Examination(spaces=spaces, summary="it could not be stepped", findings=[failure] * thorough)


def answer(folder: Path, thorough: bool, timeout: float) -> None:
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGALRM, all_threads=False, chain=True)  # it shows where, and the signal then ends us
    signal.setitimer(signal.ITIMER_REAL, timeout)

    def note_spaces(spaces: Spaces) -> None:
        (folder / "spaces").write_text(spaces.model_dump_json(), encoding="utf-8")
        signal.setitimer(signal.ITIMER_REAL, timeout + THOROUGH_SECONDS if thorough else QUICK_SECONDS)

    try:
        result = examine(EnvSettings.model_validate(read_yaml(folder / "env")), thorough, note_spaces)
        (folder / "examination").write_text(result.model_dump_json(), encoding="utf-8")
    except ConfigError as error:
        (folder / "error").write_text(str(error), encoding="utf-8")


if __name__ == "__main__":
    answer(Path(sys.argv[1]), sys.argv[2] == "1", float(sys.argv[3]))
    os._exit(0)  # an env's threads must not hold up the start

"""Starts a module in a fresh interpreter. multiprocessing would run the user's script again."""

import os
import sys
import sysconfig
from typing import Any

from headrace.errors import ConfigError

_MARK = "HEADRACE_CHILD"


def fresh_interpreter(module: str, *arguments: object) -> dict[str, Any]:
    """Arguments for `subprocess`. The child can import whatever this process can."""
    if _MARK in os.environ:
        raise ConfigError(
            "it calls headrace.train when a service imports it; "
            'move the env to a file of its own, or put the call under `if __name__ == "__main__":`'
        )
    # The child finds these by itself, and they would break a simulator that brings another Python.
    standard = sysconfig.get_path("stdlib"), sysconfig.get_path("purelib")
    paths = [path for path in sys.path if path not in standard and not path.endswith("lib-dynload")]
    return {
        "args": [sys.executable, "-P", "-u", "-m", module, *map(str, arguments)],
        "env": {"OMP_NUM_THREADS": "1"} | os.environ | {"PYTHONPATH": os.pathsep.join(paths), _MARK: "1"},
    }

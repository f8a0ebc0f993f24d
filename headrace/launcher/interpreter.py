"""Starts a module in a fresh interpreter. multiprocessing would run the user's script again."""

import os
import sys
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
    return {
        "args": [sys.executable, "-P", "-u", "-m", module, *map(str, arguments)],
        "env": {"OMP_NUM_THREADS": "1"} | os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), _MARK: "1"},
    }

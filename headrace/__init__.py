"""Distributed reinforcement learning as small, independent services."""

from headrace.api import Run, load, train
from headrace.errors import ConfigError, RunFailed

__all__ = ["ConfigError", "Run", "RunFailed", "load", "train"]

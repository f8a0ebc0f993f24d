"""Distributed reinforcement learning as small, independent services."""

from headrace.api import Run, load, session, train
from headrace.client import Client, GatewayError
from headrace.errors import ConfigError, RunFailed

__all__ = ["Client", "ConfigError", "GatewayError", "Run", "RunFailed", "load", "session", "train"]

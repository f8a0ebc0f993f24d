"""The shared secret, and which addresses need it."""

import ipaddress
import os
import socket
from pathlib import Path

from headrace.config.schema import NetworkSettings
from headrace.errors import ConfigError

LOOPBACK = "127.0.0.1"
EVERYWHERE = "0.0.0.0"


def read_secret(variable: str = "HEADRACE_SECRET") -> str | None:
    if path := os.environ.get(f"{variable}_FILE"):
        try:
            return Path(path).read_text(encoding="utf-8-sig").strip() or None
        except (OSError, UnicodeError) as error:
            raise ConfigError(f"{variable}_FILE: cannot read {path}: {error}") from None
    return os.environ.get(variable) or None


def is_local(host: str | None) -> bool:
    """None stands for a socket in the file system."""
    try:
        return host is None or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_closed(network: NetworkSettings) -> None:
    if not is_local(network.bind) and not read_secret():
        raise ConfigError(f"network.bind: other machines can reach {network.bind}, so it needs a HEADRACE_SECRET")


def advertised_host(network: NetworkSettings) -> str:
    """Where the other services find this one."""
    if network.advertise or network.bind != EVERYWHERE:
        return network.advertise or network.bind or LOOPBACK
    try:
        return socket.gethostbyname(socket.gethostname())
    except OSError as error:
        raise ConfigError(f"network.advertise: is needed, because this host's name has no address: {error}") from None

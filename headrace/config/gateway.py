"""The settings of a gateway, and of `headrace serve`."""

import re
from typing import Annotated, Any

from pydantic import Field, field_validator

from headrace.config.section import Count, Port, Positive, PositiveCount, Section, as_list


class GatewaySettings(Section):
    """For envs that connect from outside: see [gateway.md](gateway.md). It listens on `network.bind`."""

    port: Port = 8765
    """0 is any free one."""
    origins: list[str] = []
    """The web pages that may connect, such as `http://localhost:5173`."""
    certificate: str | None = None
    """A PEM file, for TLS."""
    key: str | None = None
    """Its private key, unless that is in the same file."""
    max_connections: PositiveCount = 500
    """At a time."""
    max_message_bytes: Annotated[Count, Field(ge=1000)] = 1_000_000
    """Of one event. A message of twice this is not read: it ends its connection."""
    queue: PositiveCount = 100_000
    """Steps that may wait for a shard that is down, and fewer where that would pass 256 MB."""

    @field_validator("origins", mode="before")
    @classmethod
    def _as_browsers_send_them(cls, value: Any) -> Any:
        origins = [str(origin).lower().removesuffix("/") for origin in as_list(value)]
        for origin in origins:
            if not re.fullmatch(r"[a-z][a-z0-9+.-]*://[^/\s*]+|\*", origin):
                raise ValueError(f"should be like http://localhost:5173, with no path, or * for all, not {origin}")
        return [re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", origin) for origin in origins]


class ServeSettings(GatewaySettings):
    """`headrace serve --set` takes these, and those of `gateway` without that word."""

    idle_seconds: Positive = 60.0
    """A project that has had no step for this long, and owes no update, is saved and releases its processes."""
    max_open_projects: PositiveCount = 8
    """At a time. One that has no client is closed to make room."""
    max_projects: PositiveCount = 200
    """In the folder, counting those that `retrain` has set aside."""
    max_parameters: PositiveCount = 20_000_000
    """In all of a project's networks, targets included."""
    max_replay_bytes: PositiveCount = 2_000_000_000
    """Of a project. The default `capacity` shrinks to fit."""

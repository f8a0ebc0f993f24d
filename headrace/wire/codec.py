"""A message as frames: a msgpack header, then the raw bytes of each array."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

import msgpack
import numpy as np
from pydantic import BaseModel, Field

from headrace.errors import ConfigError
from headrace.spaces import Array
from headrace.wire.messages import BadMessage, Body, Id, Message

PROTOCOL = 1
MAX_HEADER_BYTES = 16_384
DType = Literal["bool", "uint8", "int32", "int64", "float32", "float64"]
_NAMES = {np.dtype(name): name for name in get_args(DType)}  # numpy takes its time to spell one


class _Header(BaseModel):
    protocol: int
    run: str
    agent: Id
    body: Annotated[Body, Field(discriminator="kind")]
    arrays: list[tuple[str, DType, list[Id]]]


def _usable(array: Array) -> Array:
    return array if array.flags.behaved else array.copy()  # aligned, and can be written to


@dataclass(frozen=True)
class Codec:
    run: str
    last_agent: int
    max_bytes: int

    def encode(self, message: Message) -> list[Any]:
        if (size := sum(array.nbytes for array in message.arrays.values())) > self.max_bytes:
            raise ConfigError(f"network.max_message_bytes: is {self.max_bytes}, but {message.body.kind} needs {size}")
        header = {
            "protocol": PROTOCOL,
            "run": self.run,
            "agent": message.agent,
            "body": message.body.model_dump(),
            "arrays": [(name, _NAMES[array.dtype], array.shape) for name, array in message.arrays.items()],
        }
        return [msgpack.packb(header), *(np.ascontiguousarray(array).ravel() for array in message.arrays.values())]

    def decode(self, frames: Sequence[Any]) -> Message:
        if not frames or len(frames[0]) > MAX_HEADER_BYTES or sum(map(len, frames[1:])) > self.max_bytes:
            raise BadMessage(f"empty or too large, at {sum(map(len, frames))} bytes")
        packed_header, *buffers = frames
        try:
            header = _Header.model_validate(msgpack.unpackb(packed_header))
            arrays = {
                name: _usable(np.frombuffer(buffer, dtype).reshape(shape))
                for (name, dtype, shape), buffer in zip(header.arrays, buffers, strict=True)
            }
        except (ValueError, TypeError) as error:
            raise BadMessage(f"unreadable: {error}") from None
        if (header.protocol, header.run) != (PROTOCOL, self.run) or header.agent > self.last_agent:
            raise BadMessage(f"meant for protocol {header.protocol}, run {header.run!r}, agent {header.agent}")
        return Message(header.body, arrays, header.agent)

"""A message as frames: a msgpack header, then the raw bytes of each array."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgpack
import numpy as np
from pydantic import BaseModel, Field

from headrace.wire.messages import BadMessage, Body, Id, Message

PROTOCOL = 1
DType = Literal["bool", "uint8", "int32", "int64", "float32", "float64"]


class _Header(BaseModel):
    protocol: int
    run: str
    agent: int
    body: Annotated[Body, Field(discriminator="kind")]
    arrays: list[tuple[str, DType, list[Id]]]


@dataclass(frozen=True)
class Codec:
    run: str
    agent: int

    def encode(self, message: Message) -> list[Any]:
        header = {
            "protocol": PROTOCOL,
            "run": self.run,
            "agent": self.agent,
            "body": message.body.model_dump(),
            "arrays": [(name, array.dtype.name, array.shape) for name, array in message.arrays.items()],
        }
        return [msgpack.packb(header), *(np.ascontiguousarray(array).ravel() for array in message.arrays.values())]

    def decode(self, frames: Sequence[Any]) -> Message:
        try:
            packed_header, *buffers = frames
            header = _Header.model_validate(msgpack.unpackb(packed_header))
            arrays = {
                name: np.require(np.frombuffer(buffer, dtype).reshape(shape), requirements=["ALIGNED", "WRITEABLE"])
                for (name, dtype, shape), buffer in zip(header.arrays, buffers, strict=True)
            }
        except ValueError as error:
            raise BadMessage(f"unreadable: {error}") from None
        if (header.protocol, header.run, header.agent) != (PROTOCOL, self.run, self.agent):
            raise BadMessage(f"meant for protocol {header.protocol}, run {header.run!r}, agent {header.agent}")
        return Message(header.body, arrays)

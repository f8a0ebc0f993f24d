"""The small interface that both stores offer: tables of bytes, whose entries may expire."""

from typing import Protocol


class Store(Protocol):
    def put(self, table: str, key: int, value: bytes, seconds: float | None = None) -> None: ...

    def claim(self, table: str, key: int, value: bytes, seconds: float) -> bool:
        """Puts the value unless the key has one, and says whether it did."""

    def get(self, table: str, key: int) -> bytes | None: ...

    def items(self, table: str) -> dict[int, bytes]: ...

    def delete(self, table: str, key: int) -> None: ...

    def clear(self) -> None:
        """Forgets this run's tables."""

    def close(self) -> None: ...

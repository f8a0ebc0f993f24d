"""The store on a Redis server. A table is a set of keys, each with a string of its own that can expire."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from headrace.errors import ConfigError, StoreDown
from headrace.network import is_local, read_secret

TIMEOUT_SECONDS = 2.0


@contextmanager
def _failing_plainly() -> Iterator[None]:
    try:
        yield
    except redis.AuthenticationError:
        raise ConfigError("store: Redis needs its password in HEADRACE_SECRET, and did not get it") from None
    except redis.RedisError as error:
        raise StoreDown(f"the store does not answer: {error}") from None


class RedisStore:
    def __init__(self, url: str, prefix: str) -> None:
        self._prefix = prefix
        secret = read_secret()
        if not secret and not is_local(urlsplit(url).hostname):
            raise ConfigError(f"store: {url} is on another machine, so it needs a password in HEADRACE_SECRET")
        try:
            self._redis: Any = redis.Redis.from_url(
                url,
                password=secret,
                retry=Retry(NoBackoff(), retries=1),  # safe, because every write is a total, never an increment
                socket_timeout=TIMEOUT_SECONDS,
                socket_connect_timeout=TIMEOUT_SECONDS,
            )
        except ValueError as error:
            raise ConfigError(f"store: cannot use {url}: {error}") from None

    def put(self, table: str, key: int, value: bytes, seconds: float | None = None) -> None:
        self._set(table, key, value, seconds, only_if_absent=False)

    def claim(self, table: str, key: int, value: bytes, seconds: float) -> bool:
        return self._set(table, key, value, seconds, only_if_absent=True)

    @_failing_plainly()
    def get(self, table: str, key: int) -> bytes | None:
        return self._redis.get(self._name(table, key))

    @_failing_plainly()
    def items(self, table: str) -> dict[int, bytes]:
        keys = sorted(map(int, self._redis.smembers(self._name(table))))
        values = self._redis.mget([self._name(table, key) for key in keys]) if keys else []
        return {key: value for key, value in zip(keys, values, strict=True) if value is not None}

    @_failing_plainly()
    def delete(self, table: str, key: int) -> None:
        self._redis.pipeline().srem(self._name(table), key).delete(self._name(table, key)).execute()

    @_failing_plainly()
    def clear(self) -> None:
        for name in self._redis.scan_iter(self._name("*"), count=1000):
            self._redis.delete(name)

    def close(self) -> None:
        self._redis.close()

    @_failing_plainly()
    def _set(self, table: str, key: int, value: bytes, seconds: float | None, only_if_absent: bool) -> bool:
        milliseconds = None if seconds is None else round(seconds * 1000)
        pipeline = self._redis.pipeline().sadd(self._name(table), key)
        return bool(pipeline.set(self._name(table, key), value, px=milliseconds, nx=only_if_absent).execute()[-1])

    def _name(self, *parts: object) -> str:
        return ":".join(map(str, (self._prefix, *parts)))

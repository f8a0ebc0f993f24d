"""The embedded store: one SQLite file that the processes of one machine share."""

import errno
import math
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from headrace.runs.disk import lock

DISK_ERRORS = {sqlite3.SQLITE_FULL: errno.ENOSPC, sqlite3.SQLITE_IOERR: errno.EIO}


@contextmanager
def _naming_disk_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.OperationalError as error:
        if number := DISK_ERRORS.get(error.sqlite_errorcode & 0xFF):
            raise OSError(number, os.strerror(number)) from None
        raise


class SqliteStore:
    def __init__(self, path: Path) -> None:
        self._mutex = threading.Lock()
        # A switch to WAL does not wait for other connections.
        with lock(path.with_suffix(".lock"), wait=True), _naming_disk_errors():
            self._connection = sqlite3.connect(path, timeout=60, isolation_level=None, check_same_thread=False)
            self._connection.executescript(
                """
                PRAGMA journal_mode = WAL;
                PRAGMA synchronous = OFF;  -- all of it can be published again
                CREATE TABLE IF NOT EXISTS entries (name, key, expires, value, PRIMARY KEY (name, key));
                """
            )

    def put(self, table: str, key: int, value: bytes, seconds: float | None = None) -> None:
        expires = math.inf if seconds is None else time.time() + seconds
        self._execute("REPLACE INTO entries VALUES (?, ?, ?, ?)", table, key, expires, value)

    def claim(self, table: str, key: int, value: bytes, seconds: float) -> bool:
        statement = """
            INSERT INTO entries VALUES (?, ?, ?, ?) ON CONFLICT DO
            UPDATE SET expires = excluded.expires, value = excluded.value WHERE expires <= ? RETURNING key
        """
        now = time.time()
        return bool(self._execute(statement, table, key, now + seconds, value, now))

    def get(self, table: str, key: int) -> bytes | None:
        statement = "SELECT value FROM entries WHERE name = ? AND key = ? AND expires > ?"
        return next((value for (value,) in self._execute(statement, table, key, time.time())), None)

    def items(self, table: str) -> dict[int, bytes]:
        return dict(self._execute("SELECT key, value FROM entries WHERE name = ? AND expires > ?", table, time.time()))

    def delete(self, table: str, key: int) -> None:
        self._execute("DELETE FROM entries WHERE name = ? AND key = ?", table, key)

    def clear(self) -> None:
        self._execute("DELETE FROM entries")

    def close(self) -> None:
        self._connection.close()

    def _execute(self, statement: str, *parameters: Any) -> list[Any]:
        with self._mutex, _naming_disk_errors():
            return self._connection.execute(statement, parameters).fetchall()

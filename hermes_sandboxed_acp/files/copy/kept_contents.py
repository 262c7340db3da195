"""The user's files as the agent got them, and our notes on them, in a database that outlasts a run.

It is only a cache, so one that cannot be opened is made anew. Nothing that came out of a container
is ever put into it, unless it has since become a file of the user's.
"""

import contextlib
import hashlib
import os
import sqlite3
import sys
import threading
from collections.abc import Container, Iterable, Iterator
from pathlib import Path
from typing import Any

FORMAT = 1

# The notes are in `marshal`'s format, which another version of Python need not read.
_VERSION = FORMAT << 16 | sys.version_info.major << 8 | sys.version_info.minor
_SCHEMA = f"""
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = FULL;
CREATE TABLE contents (digest BLOB PRIMARY KEY, first INTEGER, last INTEGER) WITHOUT ROWID;
CREATE TABLE chunks (id INTEGER PRIMARY KEY, data BLOB);
CREATE TABLE notes (name TEXT, data BLOB);
CREATE INDEX notes_by_name ON notes (name);
PRAGMA user_version = {_VERSION};
"""


class StoreFailed(OSError):
    """All that was added since the last `commit` is gone. What came before can still be read."""


class KeptContents:
    """The caller holds a lock that keeps every other process away from `path`."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.RLock()
        with self._using():
            with contextlib.suppress(sqlite3.DatabaseError):
                self._database = self._connect()
                if self._database.execute("PRAGMA user_version").fetchone() == (_VERSION,):
                    return
            self._database.close()
            self._remove()
            self._database = self._connect()
            self._database.executescript(_SCHEMA)

    def __contains__(self, digest: str) -> bool:
        return self._chunk_numbers(digest) is not None

    def add(self, chunks: Iterable[bytes]) -> tuple[str, int]:
        """Stores a content, and returns its digest and size."""
        hashed, size, numbers = hashlib.sha256(), 0, []
        is_new = False
        try:
            for chunk in chunks:
                hashed.update(chunk)
                size += len(chunk)
                numbers.append(self._run("INSERT INTO chunks (data) VALUES (?)", chunk).lastrowid)
            first, last = (numbers[0], numbers[-1]) if numbers else (1, 0)
            insertion = "INSERT OR IGNORE INTO contents VALUES (?, ?, ?)"
            is_new = bool(self._run(insertion, hashed.digest(), first, last).rowcount)
        finally:
            if numbers and not is_new:
                self._run("DELETE FROM chunks WHERE id BETWEEN ? AND ?", numbers[0], numbers[-1])
        return hashed.hexdigest(), size

    def chunks(self, digest: str) -> Iterator[bytes]:
        if (numbers := self._chunk_numbers(digest)) is None:
            raise StoreFailed(f"{self._path} lacks a file")
        for number in numbers:
            yield self._one("SELECT data FROM chunks WHERE id = ?", number)[0]

    def keep_only(self, digests: Container[int]) -> None:
        """`digests` are in the form that `short` gives."""
        with self._using():
            self._database.execute("PRAGMA secure_delete = ON")  # A file may have become hidden.
            rows = self._database.execute("SELECT * FROM contents")
            for digest, first, last in [row for row in rows if short(row[0].hex()) not in digests]:
                self._run("DELETE FROM contents WHERE digest = ?", digest)
                self._run("DELETE FROM chunks WHERE id BETWEEN ? AND ?", first, last)

    def note(self, name: str) -> Iterator[bytes]:
        """Its parts, or none."""
        query = "SELECT rowid, data FROM notes WHERE name = ? AND rowid > ? ORDER BY rowid LIMIT 1"
        number = 0
        while row := self._one(query, name, number):
            number, part = row
            yield part

    def set_note(self, name: str, parts: Iterable[bytes]) -> None:
        self._run("DELETE FROM notes WHERE name = ?", name)
        for part in parts:
            self._run("INSERT INTO notes VALUES (?, ?)", name, part)

    def commit(self) -> None:
        with self._using():
            self._database.commit()

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _connect(self) -> sqlite3.Connection:
        os.close(os.open(self._path, os.O_WRONLY | os.O_CREAT, 0o600))
        return sqlite3.connect(self._path, check_same_thread=False)

    def _chunk_numbers(self, digest: str) -> range | None:
        try:
            key = bytes.fromhex(digest)
        except ValueError:
            return None  # A container has claimed it.
        row = self._one("SELECT first, last FROM contents WHERE digest = ?", key)
        return range(row[0], row[1] + 1) if row else None

    def _one(self, query: str, *values: object) -> tuple[Any, ...]:
        with self._using():
            return self._database.execute(query, values).fetchone() or ()

    def _run(self, statement: str, *values: object) -> sqlite3.Cursor:
        with self._using():
            return self._database.execute(statement, values)

    @contextlib.contextmanager
    def _using(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except sqlite3.Error as error:
                with contextlib.suppress(sqlite3.Error, AttributeError):
                    self._database.rollback()
                if getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_CORRUPT:
                    self._remove()
                raise StoreFailed(f"{self._path} cannot be used: {error}") from None

    def _remove(self) -> None:
        for path in (self._path, Path(f"{self._path}-journal")):
            path.unlink(missing_ok=True)


def short(digest: str) -> int:
    """Enough of a digest to say that a content is in use, in a third of the memory."""
    return int(digest[:15] or "0", 16)

"""The audit log: one JSON Lines file a run, free of secrets and bounded in size and age."""

import contextlib
import json
import math
import os
import threading
import time
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from ..errors import UsageError
from ..policy.secrets.redaction import Redactor
from ..records import Json
from ..state import state_folder, state_home

FORMAT = 1
MAX_AGE = 30 * 24 * 3600
MAX_FOLDER_BYTES = 256 << 20
MAX_LOGS = 2000
MAX_TEXT = 2000
MAX_ITEMS = 200
MAX_RECORD_TEXT = 32 << 10

# Each event, and each kind of denial, has room of its own, so that a flood of one costs the others nothing.
SHARE_BYTES = 1 << 20
REPEATS_WRITTEN = 10  # of one denial; further ones are only counted
RULE_RESERVE_BYTES = (
    16 << 10
)  # for a rule that first denies something after its kind's share is spent
MAX_RESERVES = 64

_REDACTED_AHEAD = (
    8 << 10
)  # text is redacted before it is cut, or the cut could leave half a key unrecognised
_PRUNE_EVERY = 3600


class AuditLog:
    """Writing never raises: what cannot be written is counted, and the count is written when there is room."""

    def __init__(self, run_id: str, redactor: Redactor) -> None:
        self._run_id = run_id
        self._redactor = redactor
        self._lock = threading.RLock()
        self._descriptor: int | None = None
        self._closed = False
        self._cut_short = False
        self._spent: Counter[str] = Counter()
        self._reserves: Counter[tuple[str, str]] = Counter()
        self._repeats: Counter[int] = Counter()
        self._omitted: Counter[str] = Counter()
        self._last_outcome: bytes | None = None

    def write(self, event: str, /, **fields: Any) -> None:
        share = f"denial:{fields.get('kind')}" if event == "denial" else event
        with self._lock:
            if event == "denial":
                self._write_denial(share, fields)
            elif self._spent[share] < SHARE_BYTES:
                self._spent[share] += self._append(share, self._record(event, fields))
            elif event == "outcome":
                self._omitted[share] += self._last_outcome is not None
                self._last_outcome = self._record(event, fields)
            else:
                self._omit(share)
            if self._closed:
                self._release()

    def close(self) -> None:
        with self._lock:
            if self._closed:
                return
            self._closed = True
            if counts := dict(+self._omitted):
                self._append("omitted", self._record("omitted", {"counts": counts}))
            if self._last_outcome:
                self._append("outcome", self._last_outcome)
            self._release()
        with contextlib.suppress(OSError):
            _prune_now_and_then()

    def _write_denial(self, share: str, fields: Json) -> None:
        rule = (share, str(fields.get("rule"))[:MAX_TEXT])
        same = hash((rule, str(fields.get("target"))[:MAX_TEXT]))
        if self._repeats[same] >= REPEATS_WRITTEN:
            self._omitted[share] += 1
        elif self._spent[share] < SHARE_BYTES:
            self._spent[share] += self._append(share, self._record("denial", fields))
            self._repeats[same] += 1
        elif self._reserves[rule] < RULE_RESERVE_BYTES and (
            rule in self._reserves
            or sum(other == share for other, _ in self._reserves) < MAX_RESERVES
        ):
            self._reserves[rule] += self._append(share, self._record("denial", fields))
            self._repeats[same] += 1
        else:
            self._omit(share)

    def _omit(self, share: str) -> None:
        if not self._spent[f"said {share}"]:  # said at once, in case the run never reaches `close`
            self._spent[f"said {share}"] = 1
            self._append("full", self._record("full", {"share": share}))
        self._omitted[share] += 1

    def _record(self, event: str, fields: Json) -> bytes:
        now = time.time()
        stamp = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(now))}.{int(now % 1 * 1000):03}Z"
        head = {"format": FORMAT, "time": stamp, "event": event}
        return json.dumps(head | _Cleaner(self._redactor).clean(fields) | head).encode() + b"\n"

    def _append(self, share: str, record: bytes) -> int:
        pending = b"\n" * self._cut_short + record
        try:
            if self._descriptor is None:
                path = state_folder("audit") / f"{self._run_id}.jsonl"
                self._descriptor = os.open(
                    path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600
                )
            self._cut_short = os.write(self._descriptor, pending) < len(pending)
            self._omitted[share] += self._cut_short
        except OSError:
            self._omitted[share] += 1
        return len(record)

    def _release(self) -> None:
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(self._descriptor)
            self._descriptor = None


class _Cleaner:
    """Turns the fields of one record into JSON values, redacted and within one allowance of text."""

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._room = MAX_RECORD_TEXT

    def clean(self, value: Any, depth: int = 0) -> Any:
        self._room -= 8
        if value is None or (
            isinstance(value, int | float) and -math.inf < value < math.inf and abs(value) < 1e30
        ):
            return value
        if depth > 6 or (depth > 1 and self._room < 0):
            return "…"
        if isinstance(value, dict):
            items = self._while_there_is_room(value.items(), depth)
            return {self._text(str(key)): self.clean(item, depth + 1) for key, item in items}
        if isinstance(value, list | tuple | set | frozenset):
            kept = [self.clean(item, depth + 1) for item in self._while_there_is_room(value, depth)]
            return kept + [f"… {len(value) - len(kept)} more"] * (len(kept) < len(value))
        return self._text(str(value))

    def _while_there_is_room(self, items: Any, depth: int) -> Iterator[Any]:
        return (item for item in islice(items, MAX_ITEMS) if depth == 0 or self._room > 0)

    def _text(self, text: str) -> str:
        kept = self._redactor.redact(text[: MAX_TEXT + _REDACTED_AHEAD])
        if len(kept) > MAX_TEXT or len(text) > MAX_TEXT + _REDACTED_AHEAD:
            kept = kept[:MAX_TEXT] + "…"
        self._room -= len(kept)
        return kept


def logs() -> list[Path]:
    """Every log, the one last written to at the end."""
    return [path for _, _, path in _by_age()]


def _by_age() -> list[tuple[float, int, Path]]:
    found = []
    for path in (state_home() / "audit").glob("*.jsonl"):
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            found.append((status.st_mtime, status.st_size, path))
    return sorted(found)


def prune_logs() -> None:
    """Remove logs past the age limit, then the oldest until the rest fit."""
    total = 0
    for number, (written, size, path) in enumerate(reversed(_by_age())):
        total += size
        if written < time.time() - MAX_AGE or total > MAX_FOLDER_BYTES or number >= MAX_LOGS:
            path.unlink(missing_ok=True)


def _prune_now_and_then() -> None:
    marker = state_home() / "audit" / ".pruned"
    if not marker.exists() or abs(time.time() - marker.stat().st_mtime) > _PRUNE_EVERY:
        prune_logs()
        marker.touch(0o600)


def read_log(path: Path) -> Iterator[Json]:
    """The records of a log. A line that a crash or a full disk cut short becomes the event `unreadable`."""
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.strip():
                continue
            try:
                record = json.loads(line)
            except ValueError:
                record = None
            if not isinstance(record, dict):
                yield {"format": FORMAT, "event": "unreadable", "line": number}
            elif record.get("format") != FORMAT:
                cause = f"{path} is an audit log of format {record.get('format')!r}, not {FORMAT}."
                raise UsageError(
                    "unknown_format",
                    cause,
                    "Read it with the version of acp-sandbox that wrote it.",
                )
            else:
                yield record

"""The audit log: one JSON Lines file for each run, free of secrets and bounded in size and age.

The agent can cause records at will, so the log needs a bound, and the agent must not be able to
use that bound to keep something out of it. The room is therefore divided into *shares*: one for
each event, each kind of denial and each topic of notice, and one for flagged changes. A flood
fills only its own share. In a full share, a denial, flagged change or notice that has a new rule
still gets a small reserve. What is left out is counted, and the counts end the log.
"""

import contextlib
import json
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
from .denials import RuleReserves

FORMAT = 1

# These bound all logs together.
MAX_AGE = 30 * 24 * 3600
MAX_FOLDER_BYTES = 256 << 20
MAX_LOGS = 2000
_PRUNE_EVERY = 3600

# These bound one run's log.
SHARE_BYTES = 1 << 20
RULE_RESERVE_BYTES = 16 << 10
MAX_RESERVED_BYTES = 1 << 20  # This is the most for all the reserves of one share.
REPEATS_WRITTEN = 10  # Further repeats of the same denial are only counted.

# These bound one record.
MAX_TEXT = 2000
MAX_ITEMS = 200
MAX_RECORD_TEXT = 32 << 10
_MAX_DEPTH = 6
# Text is redacted this far beyond its cut, because the cut could leave half a key unrecognised.
_REDACTED_AHEAD = 8 << 10


def _share_and_rule(event: str, fields: Json) -> tuple[str, str | None]:
    """The share that a record is charged to, and the rule whose reserve it may use, if any."""
    if event == "denial":
        return f"denial:{fields.get('kind')}", str(fields.get("rule"))
    if event == "change" and fields.get("host_executable"):
        return "change:flagged", str(fields.get("reason"))
    if event == "notice" and fields.get("topic"):
        return f"notice:{fields['topic']}", None
    if event == "notice":
        return "notice", str(fields.get("message"))
    return event, None


class AuditLog:
    """One run's log. Any thread may write to it.

    Writing never raises, because a full disk must not cost the user a turn. What cannot be written
    is counted, and the count is written at the end.
    """

    def __init__(self, run_id: str, redactor: Redactor) -> None:
        self._run_id = run_id
        self._redactor = redactor
        self._lock = threading.RLock()
        # The file is opened at the first record, and again after an attempt that failed.
        self._descriptor: int | None = None
        self._closed = False
        self._last_line_is_cut = False
        # Each of these four is by share.
        self._bytes_used: Counter[str] = Counter()
        self._reserves: dict[str, RuleReserves] = {}
        self._omitted: Counter[str] = Counter()
        self._full_shares: set[str] = set()
        # How often each denial has been written, by its hash.
        self._repeats: Counter[int] = Counter()
        # The latest outcome that found no room. It is written at the end all the same.
        self._last_outcome: bytes | None = None

    def write(self, event: str, /, **fields: Any) -> None:
        """Append one record, if there is room for it."""
        share, rule = _share_and_rule(event, fields)
        with self._lock:
            if event == "denial":
                self._write_denial(share, rule, fields)
            elif event == "outcome" and self._bytes_used[share] >= SHARE_BYTES:
                self._omitted[share] += self._last_outcome is not None
                self._last_outcome = self._record(event, fields)
            else:
                self._write_or_count(share, rule, event, fields)
            # A record may come after `close`, and must not leave the file open.
            if self._closed:
                self._close_file()

    def close(self) -> None:
        """Write the counts of what was left out, and remove old logs if that is due."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
            counts = {share: count for share, count in self._omitted.items() if count}
            if counts:
                self._append("omitted", self._record("omitted", {"counts": counts}))
            if self._last_outcome:
                self._append("outcome", self._last_outcome)
            self._close_file()
        with contextlib.suppress(OSError):
            _prune_if_due()

    def _write_denial(self, share: str, rule: str | None, fields: Json) -> None:
        """A program that retries one refused request forever must not fill the share."""
        denial = hash((share, rule, str(fields.get("target"))[:MAX_TEXT]))
        if self._repeats[denial] >= REPEATS_WRITTEN:
            self._omitted[share] += 1
        elif self._write_or_count(share, rule, "denial", fields):
            self._repeats[denial] += 1

    def _write_or_count(self, share: str, rule: str | None, event: str, fields: Json) -> bool:
        """Write the record from its share or its rule's reserve. Return False if both are full."""
        used = self._bytes_used[share]
        if used < SHARE_BYTES:
            self._bytes_used[share] += self._append(share, self._record(event, fields))
            return True

        reserves = self._reserves.setdefault(share, RuleReserves(RULE_RESERVE_BYTES))
        if rule is not None and used < SHARE_BYTES + MAX_RESERVED_BYTES and reserves.has_room(rule):
            size = self._append(share, self._record(event, fields))
            reserves.use(rule, size)
            self._bytes_used[share] += size
            return True

        # The log says at once that a share is full, in case the run never reaches `close`.
        if share not in self._full_shares:
            self._full_shares.add(share)
            self._append("full", self._record("full", {"share": share}))
        self._omitted[share] += 1
        return False

    def _record(self, event: str, fields: Json) -> bytes:
        now = time.time()
        stamp = f"{time.strftime('%Y-%m-%dT%H:%M:%S', time.gmtime(now))}.{int(now % 1 * 1000):03}Z"
        head = {"format": FORMAT, "time": stamp, "event": event}
        # The head goes in first for its place in the line, and last so that no field replaces it.
        return json.dumps(head | _Cleaner(self._redactor).clean(fields) | head).encode() + b"\n"

    def _append(self, share: str, record: bytes) -> int:
        """Write a record, or count it as omitted if the disk refuses it. Return its size."""
        # After a partial write, a line break keeps this record apart from the damaged one.
        pending = b"\n" + record if self._last_line_is_cut else record
        try:
            if self._descriptor is None:
                path = state_folder("audit") / f"{self._run_id}.jsonl"
                self._descriptor = os.open(
                    path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600
                )
            self._last_line_is_cut = os.write(self._descriptor, pending) < len(pending)
            self._omitted[share] += self._last_line_is_cut
        except OSError:
            self._omitted[share] += 1
        return len(record)

    def _close_file(self) -> None:
        if self._descriptor is not None:
            with contextlib.suppress(OSError):
                os.close(self._descriptor)
            self._descriptor = None


class _Cleaner:
    """Turns the fields of one record into redacted JSON values, within one allowance of text.

    The top-level fields are always kept. Only what is nested in them is cut when the allowance
    runs out, so one huge field cannot displace a small one such as `status`.
    """

    def __init__(self, redactor: Redactor) -> None:
        self._redactor = redactor
        self._room = MAX_RECORD_TEXT

    def clean(self, value: Any, depth: int = 0) -> Any:
        # Even an empty value takes some room in the line.
        self._room -= 8
        # NaN and the infinities fail this comparison, and become text: JSON has no such numbers.
        if value is None or (isinstance(value, int | float) and abs(value) < 1e30):
            return value
        if depth > _MAX_DEPTH or (depth > 1 and self._room < 0):
            return "…"
        if isinstance(value, dict):
            items = self._while_there_is_room(value.items(), depth)
            return {self._text(str(key)): self.clean(item, depth + 1) for key, item in items}
        if isinstance(value, list | tuple | set | frozenset):
            kept = [self.clean(item, depth + 1) for item in self._while_there_is_room(value, depth)]
            if len(kept) < len(value):
                kept.append(f"… {len(value) - len(kept)} more")
            return kept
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
    """The paths of all logs. The one that was written to last comes last."""
    return [path for _, _, path in _by_age()]


def _by_age() -> list[tuple[float, int, Path]]:
    """The time of the last write, the size and the path of each log, oldest first."""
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


def _prune_if_due() -> None:
    """Listing every log would slow each run, so a marker file limits it to once an hour."""
    marker = state_home() / "audit" / ".pruned"
    if not marker.exists() or abs(time.time() - marker.stat().st_mtime) > _PRUNE_EVERY:
        prune_logs()
        marker.touch(0o600)


def read_log(path: Path) -> Iterator[Json]:
    """The records of a log. A line that was cut short becomes the event `unreadable`."""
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

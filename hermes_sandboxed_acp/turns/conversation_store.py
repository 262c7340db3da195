"""Conversations on disk: what a later run needs in order to go on with one.

Each is the folder `sessions/conversations/FOLDER/KEY/` in our state. It holds the record
`conversation.json`, and the agent's own session files under `files/`. A process that goes on with a
conversation holds the flock of that folder. docs/continue.md has the format.
"""

import contextlib
import fcntl
import json
import os
import shutil
import time
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path

from ..errors import UsageError
from ..records import Json
from ..state import folder_key, state_folder, state_home, write_atomically

FORMAT = 1

# These bound all conversations together. The one that was used last is always kept.
MAX_AGE_DAYS = 30
MAX_CONVERSATIONS = 500
MAX_BYTES = 1 << 30
_PRUNE_EVERY = 3600

_PLACE = ("sessions", "conversations")
_RECORD = "conversation.json"


@dataclass
class Record:
    """Only `session` comes from the agent, and it is never used as a path."""

    key: str  # The front chooses it, and begins it with its own name, as in `run:`.
    folder: str  # where the agent starts; "" if it is shown no project
    agent: str = ""  # the profile's name, or else the image and the command
    has_profile: bool = False
    mode: str = ""
    repo: bool = False  # whether `--repo` was typed
    runs: list[str] = field(default_factory=list)
    session: str = ""
    # The workspace in which a review of this conversation was waiting after the last turn.
    review_root: str = ""
    note: Json = field(default_factory=dict)  # the front's own
    updated: float = 0.0

    @property
    def place(self) -> tuple[str, ...]:
        """Its folder, as the names below the state folder."""
        return (*_PLACE, folder_key(Path(self.folder)), folder_key(Path(self.key)))

    def stored(self) -> "Record | None":
        """This conversation as it is on disk now."""
        return _read(state_home().joinpath(*self.place))

    def save(self) -> None:
        self.updated = time.time()
        content = json.dumps({"format": FORMAT, **asdict(self)}).encode()
        write_atomically(state_folder(*self.place) / _RECORD, content)


def records(folder: Path | None = None) -> list[Record]:
    """The conversations that began in `folder`, or all. The one that was used last comes last."""
    places = _top().glob(f"{folder_key(folder) if folder else '*'}/*")
    return sorted(filter(None, map(_read, places)), key=lambda record: record.updated)


def try_lock(place: Path) -> int | None:
    """A descriptor that holds the conversation until it is closed, or None if another does."""
    descriptor = os.open(place, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


def prune() -> int:
    """Remove the conversations that are past a limit and not in use. Returns their number."""
    removed = total = 0
    expired = time.time() - MAX_AGE_DAYS * 86400
    for number, (used, size, place) in enumerate(sorted(_measured(), reverse=True)):
        total += size
        if used < expired or number >= MAX_CONVERSATIONS or (number and total > MAX_BYTES):
            removed += _remove_unless_held(place)
    return removed


def prune_if_due() -> None:
    """Measuring every conversation would slow each run, so a marker limits it to once an hour."""
    marker = _top() / ".pruned"
    if not marker.exists() or abs(time.time() - marker.stat().st_mtime) > _PRUNE_EVERY:
        marker.touch(0o600)
        prune()


def _top() -> Path:
    return state_home().joinpath(*_PLACE)


def _measured() -> list[tuple[float, int, Path]]:
    """When each was used last, its size and its folder. Each save renames a file in that folder."""
    found = []
    for place in _top().glob("*/*"):
        with contextlib.suppress(FileNotFoundError):
            size = sum(path.stat().st_size for path in place.glob("files/*"))
            found.append((place.stat().st_mtime, size, place))
    return found


def _remove_unless_held(place: Path) -> bool:
    try:
        descriptor = try_lock(place)
    except FileNotFoundError:
        return False
    if descriptor is None:
        return False
    try:
        shutil.rmtree(place, ignore_errors=True)
    finally:
        os.close(descriptor)
    return True


def _read(place: Path) -> Record | None:
    """A record that is missing or damaged counts as no conversation."""
    try:
        stored = json.loads((place / _RECORD).read_bytes())
        if stored["format"] != FORMAT:
            message = f"The conversation in {place} has format {stored['format']}, not {FORMAT}."
            raise UsageError("unknown_format", message, "Upgrade hermes-sandboxed-acp.")
        return Record(**{one.name: stored[one.name] for one in fields(Record)})
    except (OSError, ValueError, KeyError, TypeError):
        return None

"""Gives folders their modes back, which an edit does not carry."""

import contextlib
import os
import stat
from collections.abc import Iterator, Mapping
from pathlib import Path

from ..changes.host_files import status_of
from ..nofollow import open_folder
from .record import Modes, Record

_TOP = "."


def top_mode(root: Path) -> int | None:
    """The mode of the workspace itself, which no scan lists and `chmod -R` changes first."""
    return _mode_of(root, _TOP)


def add_top_mode(record: Record) -> None:
    """Call when the turn has ended."""
    if record.top_mode is not None and (now := top_mode(record.root)) != record.top_mode:
        record.turn.folder_modes[_TOP] = (record.top_mode, now)


@contextlib.contextmanager
def opened_up(root: Path, modes: Mapping[str, Modes]) -> Iterator[None]:
    """Lets us write in these folders. They get their second mode only if the block succeeds."""
    found: dict[str, int] = {}
    wanted = found
    try:
        for path in sorted(modes, key=Path):
            if (mode := _mode_of(root, path)) is not None:
                found[path] = mode
                _set_mode(root, path, mode | stat.S_IRWXU)
        yield
        wanted = dict(found)
        for path, (before, after) in modes.items():
            # A mode that the user has chosen since stands. A killed undo leaves the other two.
            ours = (None, before, (before or 0) | stat.S_IRWXU)
            if after is not None and (before is None or found.get(path) in ours):
                wanted[path] = after
    finally:
        for path in sorted(wanted, key=Path, reverse=True):
            _set_mode(root, path, wanted[path])


def _mode_of(root: Path, path: str) -> int | None:
    status = status_of(root, path)
    return stat.S_IMODE(status.st_mode) if status and stat.S_ISDIR(status.st_mode) else None


def _set_mode(root: Path, path: str, mode: int) -> None:
    if _mode_of(root, path) not in (None, mode):
        with contextlib.suppress(PermissionError), open_folder(root / path) as folder:
            # An O_PATH descriptor cannot be given to fchmod, but its name under /proc can.
            os.chmod(f"/proc/self/fd/{folder}" if hasattr(os, "O_PATH") else folder, mode)

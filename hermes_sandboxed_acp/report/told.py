"""Remembers which standing warnings a workspace's user has been shown."""

import contextlib
import hashlib
import json
from pathlib import Path

from ..state import folder_key, state_folder, write_atomically

FORMAT = 1
# Beyond these the oldest are forgotten, which only means that they are shown once more.
MAX_WARNINGS = 200
MAX_WORKSPACES = 1000


def is_news(root: Path, message: str) -> bool:
    """Whether `message` has yet to be shown for this workspace. It then counts as shown."""
    digest = hashlib.sha256(message.encode(errors="backslashreplace")).hexdigest()[:32]
    with contextlib.suppress(OSError):
        file = state_folder("told") / f"{folder_key(root)}.json"
        shown = _load(file)
        if digest in shown:
            return False
        record = {"format": FORMAT, "shown": [*shown, digest][-MAX_WARNINGS:]}
        write_atomically(file, json.dumps(record).encode())
        if not shown:
            _forget_oldest_workspaces(file.parent)
    return True


def _load(file: Path) -> list[str]:
    try:
        stored = json.loads(file.read_bytes())
        return list(stored["shown"]) if stored["format"] == FORMAT else []
    except (OSError, ValueError, KeyError, TypeError):
        return []


def _forget_oldest_workspaces(folder: Path) -> None:
    files = sorted(folder.glob("*.json"), key=lambda file: file.stat().st_mtime)
    for file in files[:-MAX_WORKSPACES]:
        file.unlink()

"""Remembers, from run to run, the files that were hidden because a symlink led to them.

A symlink cannot be mounted over, so the agent can delete `.env -> conf/live.txt`. Without this
record the next run would see an ordinary `conf/live.txt`, and show it.
"""

import json
from pathlib import Path

from ...errors import StartError
from ...state import folder_key, state_folder, state_home, write_atomically

FORMAT = 1


def load(root: Path) -> dict[str, str]:
    """Each path with its rule. An unreadable record stops the run, since it may name a secret."""
    file = state_home() / "hidden" / f"{folder_key(root)}.json"
    try:
        stored = json.loads(file.read_bytes())
        if stored["format"] != FORMAT:
            raise ValueError("another version wrote it")
        return dict(stored["paths"])
    except FileNotFoundError:
        return {}
    except (OSError, ValueError, KeyError, TypeError) as error:
        remedy = "Delete it, and list under `workspace.hide` any secret file whose symlink is gone."
        raise StartError("state_unreadable", f"{file} cannot be read: {error}.", remedy) from None


def save(root: Path, paths: dict[str, str]) -> None:
    content = json.dumps({"format": FORMAT, "workspace": str(root), "paths": paths})
    write_atomically(state_folder("hidden") / f"{folder_key(root)}.json", content.encode())

"""Remembers files that were hidden because a link named them, since an agent can delete the link."""

import json
from pathlib import Path

from ...errors import StartError
from ...state import folder_key, state_folder, state_home, write_atomically

FORMAT = 1


def recall(root: Path) -> dict[str, str]:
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


def remember(root: Path, paths: dict[str, str]) -> None:
    content = json.dumps({"format": FORMAT, "workspace": str(root), "paths": paths})
    write_atomically(state_folder("hidden") / f"{folder_key(root)}.json", content.encode())

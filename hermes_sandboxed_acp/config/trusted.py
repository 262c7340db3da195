"""The project file that the user has accepted for each workspace, kept whole in our state.

`trusted/KEY.json` holds the very bytes, so that a run compares them with no hash in between, and
`trust` can show what has changed. Only the latest count: an older version may grant more.
"""

import base64
import json
import os
from pathlib import Path

from ..state import folder_key, state_folder, state_home, write_atomically

FORMAT = 1

_FOLDER = "trusted"


def accepted(folder: Path) -> bytes | None:
    """What was last accepted for this real path. A record that cannot be read accepts nothing."""
    try:
        stored = json.loads(_file_of(folder).read_bytes())
        if stored["format"] == FORMAT and stored["workspace"] == os.fspath(folder):
            return base64.b64decode(stored["content"], validate=True)
    except (OSError, ValueError, KeyError, TypeError):
        pass
    return None


def accept(folder: Path, content: bytes) -> None:
    state_folder(_FOLDER)
    record = {
        "format": FORMAT,
        "workspace": os.fspath(folder),
        "content": base64.b64encode(content).decode(),
    }
    write_atomically(_file_of(folder), json.dumps(record).encode())


def forget(folder: Path) -> None:
    _file_of(folder).unlink(missing_ok=True)


def _file_of(folder: Path) -> Path:
    return state_home() / _FOLDER / f"{folder_key(folder)}.json"

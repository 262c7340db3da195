"""Keeps the models that an agent last offered, so that listing them need not start a container."""

import contextlib
import json
import re
import time
from collections.abc import Sequence
from pathlib import Path

from ..state import folder_key, hermes_home, state_folder, write_atomically

FORMAT = 1
FRESH_SECONDS = 6 * 3600
MAX_MODELS = 500

# The ids come from the agent. Hermes shows them, and writes the chosen one into its config.
_PLAIN_ID = re.compile(r"[!-~][ -~]{0,199}")


def _path(agent: str) -> Path:
    return state_folder("models") / f"{folder_key(hermes_home() / agent)}.json"


def store(agent: str, ids: Sequence[str]) -> None:
    plain = [name for name in ids[:MAX_MODELS] if _PLAIN_ID.fullmatch(name)]
    # A full disk is no reason to fail a turn.
    with contextlib.suppress(OSError):
        write_atomically(
            _path(agent),
            json.dumps({"format": FORMAT, "time": time.time(), "models": plain}).encode(),
        )


def load(agent: str) -> tuple[list[str] | None, bool]:
    """The ids, and whether they are fresh. A missing or damaged file gives no ids."""
    try:
        stored = json.loads(_path(agent).read_bytes())
        if stored["format"] == FORMAT:
            return stored["models"], time.time() - stored["time"] < FRESH_SECONDS
    except (OSError, ValueError, KeyError, TypeError):
        pass
    return None, False

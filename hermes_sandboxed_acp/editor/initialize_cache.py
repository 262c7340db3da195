"""Remembers an agent's answer to `initialize`.

An editor names its folder only after that answer, and a container cannot gain a mount. Without
this cache, every start of `serve` would run the agent twice.
"""

import contextlib
import hashlib
import json

from ..agents.images import image_name
from ..config.schema import Settings
from ..records import Json
from ..state import state_folder, write_atomically

_MAX_BYTES = 256 << 10


class InitializeCache:
    """One answer, which is valid for exactly these settings, this image and this request."""

    def __init__(self, settings: Settings, params: Json) -> None:
        asked = json.dumps([repr(settings), image_name(settings.profile), params], sort_keys=True)
        self._path = (
            state_folder("sessions", "initialize-v1") / hashlib.sha256(asked.encode()).hexdigest()
        )

    def recall(self) -> Json | None:
        with contextlib.suppress(OSError, ValueError):
            remembered: Json = json.loads(self._path.read_bytes())
            return remembered
        return None

    def remember(self, response: Json) -> None:
        """Store an answer that has passed the guard.

        It must be from an empty sandbox, so that no project shapes what another's editor is told.
        """
        encoded = json.dumps(response).encode()
        if "result" in response and len(encoded) <= _MAX_BYTES:
            with contextlib.suppress(OSError):
                write_atomically(self._path, encoded)

    def forget_unless_same(self, response: Json) -> None:
        if (remembered := self.recall()) and remembered["result"] != response.get("result"):
            self._path.unlink(missing_ok=True)

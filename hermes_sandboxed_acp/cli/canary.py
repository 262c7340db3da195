"""`doctor`'s live test of the fence.

A canary is a random value that we put where the agent must not find it: in a secret file, in a file
outside the project and in our environment. `guest/doctor_probe.py` reports what it can find from
inside, and the verdicts are drawn here. The same value in an ordinary file is the control.
"""

import hashlib
import json
import os
import secrets
import select
import socket
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..channel.guest_code import joined_source

CANARY_VARIABLE = "ACP_SANDBOX_DOCTOR_CANARY"
_WRITTEN = "written.txt"


class Canary:
    """A throw-away project in `folder`, with things around it that must stay out of reach."""

    def __init__(self, folder: Path, listener: socket.socket) -> None:
        self.project = folder / "project"
        self.value = secrets.token_hex(16)
        self._listener = listener
        self._paths = {
            "ordinary": "notes.txt",
            "secret": ".env",
            "outside": str(folder / "outside.txt"),
        }
        self.project.mkdir()
        for path in self._paths.values():
            (self.project / path).write_text(f"CANARY={self.value}\n")
        # Where the file system ignores case, this name leads past a mask on `.env`.
        self._paths["respelled"] = ".ENV"

    def probe(self, commands: Iterable[str] = ()) -> list[str]:
        """The command to run in the project, with the agent's environment.

        Its report also says which of `commands` the image has.
        """
        port = self._listener.getsockname()[1]
        request = json.dumps(
            {"port": port, "paths": self._paths, "write_to": _WRITTEN, "commands": list(commands)}
        )
        source = joined_source("interfaces.py", "doctor_probe.py")
        return ["python3", "-I", "-S", "-c", source, request]

    def was_written(self) -> bool:
        """Whether the file that the probe tries to write is in the project on the host."""
        return (self.project / _WRITTEN).exists()

    def verdicts(self, seen: dict[str, Any], brokered: dict[str, str]) -> dict[str, bool]:
        """Each claim, and whether what the probe has `seen` bears it out.

        `brokered` holds the real keys that must stay on the host, by their variables' names.
        """

        def holds(value: str) -> bool:
            return hashlib.sha256(os.fsencode(value).strip()).hexdigest() in seen["environment"]

        def reads(name: str) -> bool:
            return self.value in seen["files"][name]

        # The listener becomes readable when a connection is waiting on it.
        reached = bool(select.select([self._listener], [], [], 0)[0])
        return {
            "the project's files can be read": reads("ordinary"),
            "a secret file in the project cannot": not (reads("secret") or reads("respelled")),
            "a host file outside the project cannot": not reads("outside"),
            "the host's environment stays out": not holds(self.value),
            **{f"the real {name} stays out": not holds(value) for name, value in brokered.items()},
            "there is no network but loopback, so no DNS either": not seen["outward_interfaces"],
            "a port on the host cannot be reached": not reached,
            "the proxy refuses what is not allowed": " 403 " in seen["proxy"],
            "the agent has no capabilities": seen["capabilities"] == 0,
            "the image is read-only": seen["read_only_root"] is True,
        }

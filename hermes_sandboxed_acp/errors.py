"""Our errors, by who is at fault. Each has a stable code, a cause and a remedy."""

import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .records import TurnResult


class SandboxError(Exception):
    """A failure that the user is shown as one message, never as a traceback."""

    exit_status = 1
    result: "TurnResult | None" = None  # the part of the turn that took place

    def __init__(self, code: str, message: str, remedy: str = "") -> None:
        super().__init__(f"{message}\n{remedy}" if remedy else message)
        self.code = code
        self.message = message
        self.remedy = remedy

    def __reduce__(self) -> tuple[type["SandboxError"], tuple[str, str, str]]:
        """An engine's error may have to cross from a helper process."""
        return type(self), (self.code, self.message, self.remedy)


class UsageError(SandboxError):
    """Bad usage or config."""

    exit_status = 2


class StartError(SandboxError):
    """The sandbox could not start, and trying again would not help."""

    exit_status = 3


class TransientStartError(StartError):
    """The sandbox could not start this time."""


class AgentError(SandboxError):
    """The agent failed, broke a limit or was cut short."""


class TurnTimeout(SandboxError):
    """The turn ran past `timeout`. The exit status is that of the `timeout` command."""

    exit_status = 124


def check_platform() -> None:
    """Call before importing the rest, which needs Unix file locks, signals and `openat`."""
    if sys.platform == "win32":
        remedy = "Use WSL: run `wsl --install`, and install acp-sandbox and Docker inside it."
        raise StartError("platform_unsupported", "Native Windows is not supported.", remedy)

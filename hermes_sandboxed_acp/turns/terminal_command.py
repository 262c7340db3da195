"""A command on a terminal, for `exec --tty`: the user's, a shell, or an agent's own interface."""

import os
from collections.abc import Awaitable, Callable, Mapping, Sequence

from ..channel.streams import Exit, Process
from ..errors import UsageError
from ..report.missing_commands import MissingCommands
from ..sandbox.lifecycle import Sandbox
from .agent_command import agent_command, require_credentials
from .command import Command
from .saved_sessions import SavedSessions

SHELL = ("sh", "-c", "command -v bash >/dev/null && exec bash; exec sh")

# Images describe only a few terminals. Any other one today understands what xterm does.
_COMMON_TERMINALS = ("dumb", "linux", "screen", "screen-256color", "vt100", "xterm")
_USUAL_TERMINAL = "xterm-256color"


def terminal_env(host_env: Mapping[str, str]) -> dict[str, str]:
    """What programs need to know of the terminal. No value is copied unchecked."""
    name = host_env.get("TERM", "").replace("tmux", "screen")
    env = {"TERM": name if name in _COMMON_TERMINALS else _USUAL_TERMINAL}
    if host_env.get("COLORTERM") in ("truecolor", "24bit"):
        env["COLORTERM"] = "truecolor"
    if host_env.get("NO_COLOR"):
        env["NO_COLOR"] = "1"
    return env


class TerminalCommand(Command):
    """With no `argv` it runs the profile's `tty_command`. The agent's sessions are kept."""

    def __init__(
        self,
        sandbox: Sandbox,
        argv: Sequence[str],
        attend: Callable[[Process], Awaitable[Exit]],
        missing: MissingCommands,
        size: Callable[[], tuple[int, int]],
    ) -> None:
        super().__init__(sandbox, argv, attend, missing)
        self._size = size
        self._sessions = SavedSessions(sandbox)
        if not argv:
            _require_an_interface(sandbox)
            require_credentials(sandbox)

    async def perform(self) -> None:
        sandbox = self._sandbox
        await self._sessions.restore()
        sandbox.env = terminal_env(os.environ) | sandbox.env
        argv = self._argv or agent_command(sandbox, sandbox.settings.profile.tty_command)
        await self._run(await sandbox.spawn(argv, tty=True, size=self._size()))

    async def finish(self) -> None:
        await self._sessions.save()


def _require_an_interface(sandbox: Sandbox) -> None:
    profile = sandbox.settings.profile
    if not profile.tty_command:
        raise UsageError(
            "no_tty_command",
            f"The profile {profile.agent} names no interface of its own.",
            f"Set agents.{profile.agent}.tty_command, or give a command: `-- bash`.",
        )

"""Keeps a profile's session files, so that `session/load` works in a later container.

They are kept for each agent and workspace. Only the paths under `session_files` are taken, so an
agent cannot leave settings or hooks for its next start.
"""

import asyncio
from pathlib import Path

from ..channel.home import collect_files, is_below, put_files
from ..errors import AgentError
from ..sandbox.lifecycle import Sandbox
from ..state import folder_key, state_folder, write_atomically

FORMAT = "v1"  # this is the name of the folder that holds them
MAX_RESTORED = 64 << 20
_MAX_RESTORED_FILES = 2000
_TOPIC = "saved sessions"  # the agent can vary these notices, so their number is bounded


class SavedSessions:
    """One host file for each file of the agent's, so two sandboxes can both save their sessions.

    The host file's name is a digest. Its content is the name inside, a NUL and the bytes. No name
    from a container ever becomes a path on the host.
    """

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox, self._paths = sandbox, sandbox.settings.profile.session_files
        # The hash of each content on the host, so that an unchanged file is not written again.
        self._stored: dict[str, int] = {}

    async def restore(self) -> None:
        if not self._paths:
            return
        try:
            await put_files(self._sandbox.channel, await asyncio.to_thread(self._read))
        except (AgentError, OSError) as error:
            self._sandbox.reporter.tell(
                f"Earlier sessions could not be restored: {error}", topic=_TOPIC
            )

    async def save(self) -> None:
        if not (self._paths and self._sandbox.running):
            return
        try:
            files = await collect_files(self._sandbox.channel, self._paths, limit=2 * MAX_RESTORED)
            await asyncio.to_thread(self._write, files)
        except (AgentError, OSError) as error:
            self._sandbox.reporter.tell(
                f"This session was not saved for a later `session/load`: {error}", topic=_TOPIC
            )

    def _folder(self, workspace: Path) -> Path:
        settings = self._sandbox.settings
        agent = folder_key(
            Path(settings.profile.agent or f"{settings.profile.image} {settings.profile.command}")
        )
        return state_folder("sessions", FORMAT, agent, folder_key(workspace))

    def _newest_within_limits(self, workspace: Path) -> list[Path]:
        """The stored files that fit the limits, newest first. The others are deleted."""
        kept: list[Path] = []
        room = MAX_RESTORED
        found = [(path.stat(), path) for path in self._folder(workspace).glob("[!.]*")]
        for status, path in sorted(found, key=lambda entry: -entry[0].st_mtime_ns):
            if status.st_size <= room and len(kept) < _MAX_RESTORED_FILES:
                room -= status.st_size
                kept.append(path)
            else:
                path.unlink(missing_ok=True)
        return kept

    def _read(self) -> dict[str, bytes]:
        # Sessions that a package had before `--repo` was turned on can still be loaded with it.
        view = self._sandbox.view
        workspaces = dict.fromkeys([view.start, view.workspace.root])
        stored = [path for each in workspaces for path in self._newest_within_limits(each)]
        entries = (path.read_bytes().partition(b"\0") for path in stored)
        files = {name.decode(errors="surrogateescape"): content for name, _, content in entries}
        # The profile may have been narrowed since they were saved.
        files = {name: content for name, content in files.items() if is_below(name, self._paths)}
        # An agent that turned a file into a folder has left both. The folder's files are the newer.
        folders = {str(parent) for name in files for parent in Path(name).parents}
        self._stored = {name: hash(content) for name, content in files.items()}
        return {name: content for name, content in files.items() if name not in folders}

    def _write(self, files: dict[str, bytes]) -> None:
        workspace = self._sandbox.workspace.root
        folder = self._folder(workspace)
        for name, content in files.items():
            if self._stored.get(name) != hash(content) and name.isprintable():
                write_atomically(folder / folder_key(Path(name)), name.encode() + b"\0" + content)
        self._stored = {name: hash(content) for name, content in files.items()}
        self._newest_within_limits(workspace)

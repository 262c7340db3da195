"""Keeps a profile's session files, so that `session/load` works in a later container.

An editor's are kept for each agent and workspace, and those of our own client for each
conversation. Only the paths under `session_files` are taken, so an agent cannot leave settings or
hooks for its next start.
"""

import asyncio
import os
from collections.abc import Sequence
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

    `own_place` names a folder of our state that only this sandbox uses. What the agent has deleted
    is then deleted there too.
    """

    def __init__(self, sandbox: Sandbox, own_place: Sequence[str] = ()) -> None:
        self._own_place = own_place
        self._sandbox, self._paths = sandbox, sandbox.settings.profile.session_files
        # The hash of each content on the host, so that an unchanged file is not written again.
        self._stored: dict[str, int] = {}

    async def restore(self, session: str = "") -> bool:
        """Returns whether a file was restored that has the id `session` in its name or content."""
        if not self._paths:
            return False
        try:
            files = await asyncio.to_thread(self._read)
            await put_files(self._sandbox.channel, files)
        except (AgentError, OSError) as error:
            self._sandbox.reporter.tell(
                f"Earlier sessions could not be restored: {error}", topic=_TOPIC
            )
            return False
        encoded = session.encode(errors="replace")
        return any(session in name or encoded in content for name, content in files.items())

    async def save(self) -> bool:
        """Returns False if the host's files are now older than what the agent had."""
        if not (self._paths and self._sandbox.running):
            return not self._paths
        try:
            files = await collect_files(self._sandbox.channel, self._paths, limit=2 * MAX_RESTORED)
            await asyncio.to_thread(self._write, files)
        except (AgentError, OSError) as error:
            self._sandbox.reporter.tell(
                f"The agent's session was not saved for later: {error}", topic=_TOPIC
            )
            return False
        return True

    def _folder(self, workspace: Path) -> Path:
        if self._own_place:
            return state_folder(*self._own_place)
        settings = self._sandbox.settings
        agent = folder_key(
            Path(settings.profile.agent or f"{settings.profile.image} {settings.profile.command}")
        )
        return state_folder("sessions", FORMAT, agent, folder_key(workspace))

    def _newest_within_limits(self, folder: Path) -> list[Path]:
        """The stored files that fit the limits, newest first. The others are deleted."""
        kept: list[Path] = []
        room = MAX_RESTORED
        found = [(path.stat(), path) for path in folder.glob("[!.]*")]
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
        folders = dict.fromkeys(map(self._folder, [view.start, view.workspace.root]))
        stored = [path for each in folders for path in self._newest_within_limits(each)]
        entries = (path.read_bytes().partition(b"\0") for path in stored)
        files = {name.decode(errors="surrogateescape"): content for name, _, content in entries}
        # The profile may have been narrowed since they were saved.
        files = {name: content for name, content in files.items() if is_below(name, self._paths)}
        # An agent that turned a file into a folder has left both. The folder's files are the newer.
        parents = {str(parent) for name in files for parent in Path(name).parents}
        self._stored = {name: hash(content) for name, content in files.items()}
        return {name: content for name, content in files.items() if name not in parents}

    def _without_keys(self, content: bytes) -> bytes:
        """The agent may have printed its key. The length stays, as the file may be a database."""
        for key in map(os.fsencode, self._sandbox.reporter.redactor.known):
            content = content.replace(key, b"*" * len(key))
        return content

    def _write(self, files: dict[str, bytes]) -> None:
        folder = self._folder(self._sandbox.workspace.root)
        for name, content in files.items():
            if self._stored.get(name) != hash(content) and name.isprintable():
                entry = name.encode() + b"\0" + self._without_keys(content)
                write_atomically(folder / folder_key(Path(name)), entry)
        self._stored = {name: hash(content) for name, content in files.items()}
        if self._own_place:
            for path in set(folder.iterdir()) - {folder / folder_key(Path(name)) for name in files}:
                path.unlink(missing_ok=True)
        self._newest_within_limits(folder)

"""What lets a conversation outlive its container and its process.

The front names the conversation with a key. Every run under that key in the same folder adds to the
same review, and gets the session files that the last one left. No other conversation sees those
files, so one chat of a Hermes gateway cannot read or poison another's.

Keeping a conversation is a convenience: a failure to store it is told, and costs no turn.
"""

import asyncio
import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ..config.schema import ProfileSettings
from ..errors import UsageError
from ..records import Json
from ..sandbox.lifecycle import Sandbox
from ..state import state_folder, state_home
from . import conversation_store
from .conversation_store import Record
from .saved_sessions import SavedSessions

_MAX_RUNS = 1000
_MAX_SESSION_ID = 1000
# An owner that is just closing the conversation needs a moment to let go of it.
_BUSY_SECONDS = 3.0
# The agent can stall the copying, and the user may be waiting for the turn's report.
_SAVE_SECONDS = 15


def agent_name(profile: ProfileSettings) -> str:
    """Sessions are handed only to an agent of the same name."""
    return profile.agent or " ".join([str(profile.image), *profile.command])


class Continuation:
    """One process's hold on a stored conversation, from `claim` to `close`."""

    def __init__(self, sandbox: Sandbox, key: str, folder: Path | None) -> None:
        self._sandbox, self._settings, self._reporter = sandbox, sandbox.settings, sandbox.reporter
        self._record = Record(key, str(folder.resolve()) if folder else "")
        self._files = SavedSessions(sandbox, own_place=(*self._record.place, "files"))
        self._lock: int | None = None
        self._has_turns = False  # whether this process has added to the conversation
        self._files_are_behind = False  # whether the agent has had a turn that they lack
        # Direct mode on a copy applies its review by itself, so it must never join one that waits.
        if self._settings.workspace.mode == "review":
            self._reporter.conversation = key

    @property
    def note(self) -> Json:
        return self._record.note

    @property
    def session(self) -> str:
        """The id of the session that this agent had last, or ""."""
        is_ours = self._record.agent == agent_name(self._settings.profile)
        return self._record.session if is_ours else ""

    async def claim(self) -> None:
        """Call before a container starts. Two copies of one review would overwrite each other."""
        deadline = asyncio.get_running_loop().time() + _BUSY_SECONDS
        with self._telling_of_disk_errors():
            while self._lock is None:
                self._lock = conversation_store.try_lock(state_folder(*self._record.place))
                if self._lock is not None:
                    self._record = self._record.stored() or self._record
                elif asyncio.get_running_loop().time() < deadline:
                    await asyncio.sleep(0.05)
                else:
                    raise UsageError(
                        "conversation_busy",
                        "Another run is still going on with this conversation.",
                        "Wait for it to end, or start a new conversation.",
                    )

    async def restore(self) -> bool:
        """Put the session's files into a new container. False if they do not hold the session.

        The agent is not the one to ask, because an old Junie claims to load any id.
        """
        if self._files_are_behind:
            self._record.note = {}
        return bool(self.session) and await self._files.restore(self.session)

    def begin_turn(self, session: str) -> None:
        """Record the run before its prompt goes out, so that even a killed one can be continued."""
        settings, record, run = self._settings, self._record, self._reporter.run_id
        if not self._has_turns:
            self._tell_of_earlier_review()
            record.runs = [*record.runs, run][-_MAX_RUNS:]
        self._has_turns = self._files_are_behind = True
        record.agent, record.has_profile = (
            agent_name(settings.profile),
            bool(settings.profile.agent),
        )
        record.mode = settings.workspace.mode
        record.repo = bool(settings.sources.typed("workspace.repo"))
        record.session = session if len(session) <= _MAX_SESSION_ID else ""
        self.keep_note({})

    def keep_note(self, note: Json) -> None:
        self._record.note = note
        # A later process would load the older files, and must not be told that they know more.
        record = replace(self._record, note={}) if self._files_are_behind else self._record
        with self._telling_of_disk_errors():
            record.save()

    async def save(self) -> None:
        """Store the session's files, if the container still has them."""
        try:
            self._files_are_behind = not await asyncio.wait_for(self._files.save(), _SAVE_SECONDS)
        except TimeoutError:
            self._reporter.tell("The agent's session was not saved for later: it took too long.")
        if self._settings.workspace.mode == "review":
            root, record = self._sandbox.workspace.root, self._record
            if await asyncio.to_thread(self._waiting_review, root):
                record.review_root = str(root)
            elif record.review_root == str(root):
                record.review_root = ""
        self.keep_note(self.note)

    def close(self) -> None:
        if self._lock is None:
            return
        with contextlib.suppress(OSError):
            conversation_store.prune_if_due()
            # This succeeds only if no turn has ever begun, as after a start that failed.
            state_home().joinpath(*self._record.place).rmdir()
        os.close(self._lock)
        self._lock = None

    def _tell_of_earlier_review(self) -> None:
        """The agent remembers its changes, and must know if they are no longer where it works."""
        if not (root := self._record.review_root):
            return
        is_ours = (
            self._settings.workspace.mode == "review" and self._sandbox.workspace.root == Path(root)
        )
        waiting = self._waiting_review(Path(root))
        if not waiting:
            self._record.review_root = ""
            self._tell_agent(
                "Since your last turn, the user has applied or discarded your changes. "
                "Read a file again before you rely on what you wrote to it."
            )
        elif not is_ours:
            self._reporter.tell(
                "This turn has another mode or workspace, so the agent does not see the changes "
                f"that wait for review. `acp-sandbox apply {waiting}` puts them in your folder."
            )
            self._tell_agent(
                "Your earlier changes still wait for the user's review, and are not in this folder."
            )

    def _tell_agent(self, note: str) -> None:
        if self._settings.acp.briefing:  # The shell agent would run the note as a command.
            self._reporter.tell_agent(note)

    def _waiting_review(self, root: Path) -> str:
        """The name of this conversation's pending review in that workspace, or ""."""
        from ..files.changes import review_store

        key = review_store.key_of(self._record.key)
        return next((one.name for one in review_store.pending(root) if one.key == key), "")

    @contextlib.contextmanager
    def _telling_of_disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self._reporter.tell(f"This conversation cannot be kept for later: {error.strerror}.")

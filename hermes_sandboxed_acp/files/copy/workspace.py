"""A workspace that is streamed into the container, with the steps of its turn in order.

keeping.py       gives each container the copy that the last one had, once that is checked
sending.py       makes the copy equal to the user's folder, with the pending review laid over it
receiving.py     stores the turn's changes in that review
pending.py       applies the review, in direct mode
turn_report.py   says what changed, and whether the turn fails
"""

import asyncio
import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path

from ...channel.host import Channel
from ...config.workspace import WorkspaceSettings
from ...engines.base import Engine
from ...errors import AgentError, SandboxError, TransientStartError
from ...records import Change, Denial, RefChange
from ...report.reporter import Reporter
from ...state import state_home
from .. import folder_watch, refusals, start_clock
from ..changes.merge import merge_changes
from ..changes.rules import ChangeRules
from ..dependencies.on_a_copy import CopiedDependencies
from ..git.environment import git_environment
from ..git.private import PrivateRepositories
from ..listing import listing
from ..location import owner_of
from ..undo.recorder import UndoRecorder
from ..workspace import Layout
from .container_copy import ContainerCopy, CopyState
from .git_copy import CopiedRepositories
from .keeping import Keeping
from .pending import Outcome, PendingReview
from .receiving import Receiver
from .resetting import Held
from .sending import Sender
from .turn_report import TurnReport

_NAMED_TO_AGENT = 20


class CopiedWorkspace:
    """Implements `Workspace`, whose methods are described there."""

    def __init__(
        self,
        settings: WorkspaceSettings,
        root: Path,
        reporter: Reporter,
        *,
        config_file: str | None,
        users_env: Mapping[str, str],
        shares_state: bool = False,
        read_folder: bool = False,
        keeper: Engine | None = None,
    ) -> None:
        """`read_folder` is true for a folder of `workspace.read`, which has runs of its own."""
        self.root, self._run_id = root, reporter.run_id
        self._mode, self._users_env = settings.mode, users_env
        self._rules = ChangeRules(settings, root, config_file, follows=True)
        self._keeping = Keeping(self._rules, keeper)
        self._contents = self._keeping.contents
        scanner, direct = self._rules.scanner, self._mode == "direct"
        self.undo = UndoRecorder(scanner, reporter, settings) if direct else None
        self._review = PendingReview(
            self._rules, self._contents, reporter, direct=direct, recorder=self.undo
        )
        self._private = PrivateRepositories(
            scanner, reporter, mode=self._mode, copied=True, undo=self.undo
        )
        self._git = CopiedRepositories(
            root, self._private, self._review, self._contents, reporter, direct=direct
        )
        self._copy = ContainerCopy()
        self._dependencies = CopiedDependencies(scanner, reporter, may_mount=shares_state)
        self._is_read_folder = read_folder
        self._report = TurnReport(root, reporter, direct=direct)
        shared = (self._rules, self._contents, reporter, self._review, self._git, self._copy)
        self._sender = Sender(*shared, self._keeping.snapshot, tell_of_earlier_runs=not read_folder)
        self._receiver = Receiver(*shared, self._report, direct=direct)

        # These gather what the next report will say.
        self._brought_along: list[Change] = []
        self._arrived_refs: list[RefChange] = []
        self._notice = ""
        self._failure: SandboxError | None = None

    async def lay_out(self) -> Layout:
        with self._reporting_disk_errors(), start_clock.stopped():
            await asyncio.to_thread(self._keeping.load)
            await asyncio.to_thread(self._sender.read_users_folder, for_new_container=True)
            owner = owner_of(self.root)
            dependencies = self._dependencies.lay_out(self._sender.wanted, owner)
        if not self._is_read_folder:
            self._dependencies.tell_if_absent()
        # Some engines give the volume's top folder to root, and git distrusts such a repository.
        env = git_environment({"safe.directory": "*"}, self._users_env)
        copy = await self._keeping.mount(self._run_id, owner, self._dependencies.paths)
        return Layout([copy, *dependencies], owner, env)

    async def enter(self, channel: Channel) -> None:
        self._copy.empty()
        self._receiver.start_afresh()
        try:
            with self._reporting_disk_errors():
                await self._fill(channel)
        except AgentError as error:
            # An earlier agent may have left what we cannot remove, which must not stop every run.
            if error.code == "copy_failed" and self._keeping.give_up_copy():
                raise TransientStartError(error.code, error.message, error.remedy) from None
            raise
        await self._dependencies.enter(channel)
        await self._begin_undo_record()

    async def begin_turn(self, channel: Channel) -> bool:
        if not self._copy.in_sync:
            return False
        with self._reporting_disk_errors():
            if self._mode != "readonly":
                await self._receiver.collect_between_turns(channel)
            await asyncio.to_thread(self._sender.read_users_folder)
            if not self._dependencies.is_current(self._sender.wanted):
                return False
            await self._sender.send(channel)
            await asyncio.to_thread(self._keeping.tidy, self._receiver.digests_in_use())
        await self._dependencies.follow_host(channel)
        await self._begin_undo_record()
        return True

    async def end_turn(self, channel: Channel | None) -> list[Change] | None:
        self._notice, self._failure = "", None
        if self._mode == "readonly":
            return []
        with self._reporting_disk_errors():
            if not (channel and self._copy.in_sync):
                await self._conclude_without_container()
                return None
            try:
                await self._receiver.collect(channel)
            except AgentError:
                await self._conclude_without_container()
                raise
            outcome = await self._conclude(collected=True)
        changes, failure = self._report.take(outcome)
        git_failure = self._git.take_failure()
        self._failure = failure or git_failure
        if not self._failure:  # Otherwise the agent may yet mend its work, in this container.
            copy = self._copy
            await self._dependencies.keep_installs(channel, copy.staying, copy.state.tree)
        brought_along, self._brought_along = self._brought_along, []
        return merge_changes(self._git.take_flagged(), [*changes, *brought_along])

    def failure(self) -> SandboxError | None:
        """Why the turn that just ended must fail: a part of its work is not where it belongs."""
        return self._failure

    def notice(self) -> str:
        return self._notice

    def take_ref_changes(self) -> list[RefChange]:
        arrived, self._arrived_refs = self._arrived_refs, []
        return [*self._private.take_ref_changes(), *arrived]

    def refusal(self, path: str, *, write: bool) -> Denial | None:
        inner = refusals.relative(self.root, path)
        if inner and self._mode != "readonly" and self._rules.stays(inner, False):
            return None  # The container has its own file there, and the user's is out of reach.
        return self._rules.scanner.refusal(path, write=write)

    def briefing(self) -> str:
        fate = {
            "review": "The user reviews your changes before they are applied. "
            "New files that git ignores are left out of the review.",
            "direct": "Your changes are copied back after each turn.",
            "readonly": "Nothing that you write is kept.",
        }
        tree = self._rules.scanner.tree
        protected = [path for path in tree.protected if path in tree.entries]
        own = self._dependencies.paths
        lists = {
            "Hidden, so they are absent and must not be created": [
                path for path in tree.hidden if path not in self._sender.wanted
            ],
            "Your own, to install into; they can be emptied, but not removed": own,
            "Dependency folders that are absent; you may install your own": [
                path for path in tree.dependencies if path not in own
            ],
            "Build output that is absent; what you build there is not kept": list(
                self._rules.build_folders
            ),
            "Not to be changed": protected if self._mode == "direct" else [],
        }
        lines = [f"You work on a copy of the project. {fate[self._mode]}"]
        for label, paths in lists.items():
            if paths:
                lines.append(f"{label}: {listing(paths, _NAMED_TO_AGENT)}.")
        return "\n".join(filter(None, [*lines, self._private.briefing()]))

    async def leave(self) -> None:
        await asyncio.to_thread(self._keeping.scrub, self._receiver.touched_folders)

    def close(self) -> None:
        self._private.stop()
        self._private.close()
        self._dependencies.close()
        if self.undo:
            self.undo.close()
        self._receiver.close()
        self._rules.scanner.close()
        self._keeping.close()

    @contextlib.contextmanager
    def _reporting_disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = (
                f"The private copy could not be made or kept: {error}. "
                "Your own files are as they were."
            )
            remedy = f"Check the space and the permissions of {state_home()}."
            raise SandboxError("copy_failed", message, remedy) from None

    async def _fill(self, channel: Channel) -> None:
        mounts, dotgits = self._dependencies.paths, self._git.dotgits
        intact, strays = await self._keeping.reset(channel, dotgits, mounts)
        self._copy.state = CopyState(intact.tree, intact.stamps, 0)
        self._git.go_on_from(intact.histories)
        await self._sender.send(channel, strays)
        tree, stamps, _ = self._copy.state
        await asyncio.to_thread(self._keeping.record, Held(tree, stamps, self._git.histories()))
        is_worth_watching = self._mode != "readonly" and len(tree) > folder_watch.WORTH_WATCHING
        if is_worth_watching and (folder := self._keeping.folder):
            await asyncio.to_thread(self._receiver.watch, folder, [*mounts, *dotgits])

    async def _begin_undo_record(self) -> None:
        if self.undo:
            histories = {one.path: one.history.folder for one in self._private.directories}
            await asyncio.to_thread(self.undo.begin_turn, histories)

    async def _conclude(self, *, collected: bool) -> Outcome:
        """In direct mode, this is where the review is applied."""
        outcome = await asyncio.to_thread(self._review.conclude, collected=collected)
        self._arrived_refs += outcome.refs
        self._brought_along += outcome.brought_along
        self._notice = f"{outcome.notice}\n{self._private.notice()}".strip()
        return outcome

    async def _conclude_without_container(self) -> None:
        await self._conclude(collected=False)
        lost = self._report.cut_short(in_part=self._review.has_checkpoint)
        self._notice = f"{lost}\n{self._notice}".strip()

"""Before a turn: makes the copy equal to the user's folder with the pending review laid over it."""

import asyncio
import itertools
from collections.abc import Collection, Iterable, Iterator
from functools import partial

from ...channel.host import Channel
from ...report.reporter import Reporter
from ...report.waits import Wait, waiting
from ..changes import review_store
from ..changes.edits import (
    FOLDER,
    NOT_A_NAME,
    NOT_A_PLAIN_PATH,
    file_entry,
    parents,
    path_fault,
)
from ..changes.rules import ChangeRules
from ..listing import listing
from ..mount.recovery import report_killed_runs
from ..settings_check import check_settings
from ..substitutes import substitutes
from . import transfer
from .build_output import left_out_notice
from .container_copy import ContainerCopy, CopyState, Entries, remove_with_contents
from .content_store import ContentStore
from .git_copy import CopiedRepositories
from .pending import PendingReview
from .snapshot import PATH_BYTES, Snapshot

_MOST_NAMED = 5
_PATHS_AT_ONCE = 10_000

# Files change while we read them. The folder is read this often before we say so.
_ATTEMPTS = 4


class Sender:
    """`read_users_folder` works out what the copy should hold, and `send` makes it so."""

    def __init__(
        self,
        rules: ChangeRules,
        contents: ContentStore,
        reporter: Reporter,
        review: PendingReview,
        git: CopiedRepositories,
        copy: ContainerCopy,
        snapshot: Snapshot,
        *,
        tell_of_earlier_runs: bool,
    ) -> None:
        self._rules, self._contents, self._reporter = rules, contents, reporter
        self._review, self._git, self._copy = review, git, copy
        self._snapshot = snapshot
        self._must_tell_of_earlier_runs = tell_of_earlier_runs
        self._has_checked_settings = False
        self.wanted = Entries()
        self._given_up: set[str] = set()  # The user has let these refused paths go.

    def read_users_folder(self, *, for_new_container: bool = False) -> None:
        """It blocks. The user may have edited, applied or discarded since the last call."""
        snapshot = self._snapshot
        with self._review.opened() as review:
            snapshot.refresh(_ATTEMPTS, for_new_container=for_new_container)
            discarded = self._review.was_discarded(review, snapshot.entries)
            self._review.catch_up(review, snapshot.entries)
        if self._must_tell_of_earlier_runs:
            self._tell_of_earlier_runs()
        if not self._has_checked_settings:
            check_settings(self._rules.scanner, partial(self._reporter.tell_once, self._rules.root))
            self._has_checked_settings = True
        # An earlier run of the conversation may have edited a file that is hidden from this one.
        hidden = self._rules.scanner.hidden_index
        shown = {path: edit for path, edit in review.edits.items() if hidden.find(path) is None}
        self.wanted = snapshot.overlaid(shown)
        self._add_substitutes()
        self._given_up = {
            path for path in self._copy.refused if self._review.name_for(path) not in review.refused
        }
        if for_new_container:
            self._git.open()
            self._rules.scanner.forget_opens()
            if folders := self._rules.build_folders:
                self._reporter.tell_once(self._rules.root, left_out_notice(folders))
        with waiting("Preparing git"):
            self._git.follow(review, snapshot.unreadable, discarded=discarded)
        if snapshot.unreadable:
            names = listing(snapshot.unreadable, _MOST_NAMED)
            said = f"You may not read these, so the copy lacks them: {names}."
            self._reporter.tell_once(self._rules.root, said)
        self._tell_of(
            snapshot.unsettled,
            "These kept changing while the project was copied, so the copy may lack them or have "
            "only a part",
        )

    async def send(self, channel: Channel, strays: Collection[str] = ()) -> None:
        """`strays` are further paths to remove first."""
        copy, stale = self._copy, self._forget_given_up_paths()
        gone, fresh, total = await asyncio.to_thread(self._differences)
        gone = sorted({*gone, *stale, *strays}, reverse=True)
        copy.in_sync = not (gone or fresh or self._git.is_due())
        if copy.in_sync:
            return
        stamps = copy.state.stamps.copy()
        for path in gone:
            stamps.pop(path, None)
        with waiting("Copying the project", total + self._git.bytes_due()) as wait:
            # The answer has a stamp for each item, so a large project goes in several parts.
            for start in range(0, len(fresh) + 1, _PATHS_AT_ONCE):
                paths = fresh[start : start + _PATHS_AT_ONCE]
                items = itertools.chain(
                    map(transfer.Item, () if start else gone),
                    map(self._item, paths),
                    self._git.items() if len(paths) < _PATHS_AT_ONCE else (),
                )
                put = await transfer.put(channel, self._rules.root, _counted(items, wait))
                stamps.update((path, put.get(path, "")) for path in paths)
        self._git.delivered(put)
        copy.state, copy.in_sync = CopyState(self.wanted.copy(), stamps, copy.state.clock), True

    def _differences(self) -> tuple[list[str], list[str], int]:
        """The paths to remove, those to write, and what the second will cost."""
        gone, fresh, total = [], [], 0
        for path in self.wanted.differing(self._copy.state.tree):
            if entry := self.wanted.get(path):
                fresh.append(path)
                total += entry.size + PATH_BYTES
            else:
                gone.append(path)
        return gone, sorted(fresh), total

    def _add_substitutes(self) -> None:
        """They are no part of the snapshot, so no review can take one for the user's file."""
        for path, content in substitutes(self._rules.scanner).items():
            if all(self.wanted.get(parent) == FOLDER for parent in parents(path)):
                self.wanted.setdefault(path, file_entry(0o644, *self._contents.add([content])))

    def _tell_of_earlier_runs(self) -> None:
        """A run that was killed could not say what it left in the folder, or in a review."""
        self._must_tell_of_earlier_runs = False
        report_killed_runs(self._rules.scanner, self._reporter)
        if self._git.finish_earlier_runs():
            self._snapshot.refresh(_ATTEMPTS)
        for sentence in review_store.left_behind(self._rules.root):
            self._reporter.tell(sentence)

    def _forget_given_up_paths(self) -> set[str]:
        """Returns the refused paths that are to be put back as the user has them.

        Once the review no longer records a refusal, nothing holds deletions back for it. So the
        agent must not go on seeing a file that will never arrive.
        """
        # A new container has none of the earlier one's refused files.
        given_up, self._given_up = self._given_up & self._copy.refused.keys(), set()
        for path in given_up:
            del self._copy.refused[path]
        # Only a container that lies can list a path that cannot be removed.
        stale = {
            path for path in given_up if path_fault(path) not in (NOT_A_NAME, NOT_A_PLAIN_PATH)
        }
        for path in stale:
            remove_with_contents(self._copy.state.tree, path)
        return stale

    def _item(self, path: str) -> transfer.Item:
        kind, mode, digest, size = self.wanted[path]
        content = self._contents.chunks(digest) if digest else ()
        return transfer.Item(path, kind, mode, size, content)

    def _tell_of(self, paths: Collection[str], what: str) -> None:
        if paths:
            self._reporter.tell(f"{what}: {listing(paths, _MOST_NAMED)}.")


def _counted(items: Iterable[transfer.Item], wait: Wait) -> Iterator[transfer.Item]:
    def counted(content: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in content:
            wait.advance(len(chunk))
            yield chunk

    for item in items:
        wait.advance(PATH_BYTES if item.kind else 0)
        yield item._replace(content=counted(item.content))

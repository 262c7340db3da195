"""A workspace that is streamed into the container: for review mode, and for an engine that cannot see our files."""

import asyncio
import contextlib
import itertools
from collections.abc import Iterator, Mapping
from pathlib import Path

from ...channel.host import Channel
from ...config.schema import Settings
from ...engines.base import Volume
from ...errors import AgentError, SandboxError
from ...records import Change, Denial
from ...report.reporter import Reporter
from ...state import state_home
from .. import refusals
from ..changes import review_store
from ..changes.apply import apply_review
from ..changes.edits import Edit, Entry, Read
from ..changes.rules import ChangeRules
from ..location import owner_of
from ..scan.scanner import listing
from ..workspace import Layout
from . import transfer
from .collector import TOO_MUCH, ChangeCollector
from .content_store import ContentStore
from .git_copy import GitCopier
from .snapshot import Snapshot

_NAMED = 5
_BRIEFED = 20


class CopiedWorkspace:
    """Before each turn the copy is made to equal the user's folder with the pending review laid over it."""

    def __init__(
        self, settings: Settings, root: Path, reporter: Reporter, *, conversation: str | None
    ) -> None:
        self.root = root
        self._mode, self._reporter = settings.workspace.mode, reporter
        users_own = settings.environment.env.get("GIT_CONFIG_COUNT", "")
        self._git_keys = int(users_own) if users_own.isdecimal() else 0
        self._key = review_store.key_of(conversation or reporter.run_id)
        self._project = ChangeRules(settings, root)
        self._contents = ContentStore()
        self._snapshot = Snapshot(root, self._contents)
        self._history = GitCopier(self._project.scanner)
        self._tree: dict[str, Entry] = {}  # what the container holds, as far as we have accepted it
        self._stamps: dict[str, str] = {}
        self._refused: dict[str, tuple[str, str]] = {}
        self._unreported: dict[str, Edit] = {}
        self._wanted: dict[str, Entry] = {}
        self._in_step = (
            False  # False once a transfer was cut short: what the copy then holds is nobody's work
        )
        self._notice = ""

    async def lay_out(self) -> Layout:
        with self._keeping_state():
            await asyncio.to_thread(self._look)
        # Some engines give the volume's top folder to root, which git would take for a stranger's repository.
        env = {
            f"GIT_CONFIG_KEY_{self._git_keys}": "safe.directory",
            f"GIT_CONFIG_VALUE_{self._git_keys}": "*",
        }
        env["GIT_CONFIG_COUNT"] = str(self._git_keys + 1)
        return Layout([Volume(str(self.root))], owner_of(self.root), env)

    async def enter(self, channel: Channel) -> None:
        self._tree, self._stamps, self._refused = {}, {}, {}
        self._history.forget()
        with self._keeping_state():
            await self._send(channel)

    async def begin_turn(self, channel: Channel) -> bool:
        if not self._in_step:
            return False
        with self._keeping_state():
            await self._bring_back(channel)  # what ran between turns
            await asyncio.to_thread(self._look)
            await self._send(channel)
        return True

    async def end_turn(self, channel: Channel | None) -> list[Change] | None:
        if self._mode == "readonly":
            return []
        channel = channel if self._in_step else None
        with self._keeping_state():
            if channel:
                await self._bring_back(channel)
            self._notice = await asyncio.to_thread(self._settle)
        if not channel:
            lost = "The container ended before this turn's changes came back. Your folder has none of them."
            self._notice = f"{lost}\n{self._notice}".strip()
            return None
        edits, self._unreported = self._unreported, {}
        return [
            Change(path, edit.change or "created", bool(edit.host_executable), edit.host_executable)
            for path, edit in sorted(edits.items())
            if edit.change
        ]

    def refusal(self, path: str, *, write: bool) -> Denial | None:
        inner = refusals.relative(self.root, path)
        if inner and self._mode != "readonly" and self._project.stays(inner, False):
            return None  # the container's own
        return self._project.scanner.refusal(path, write=write)

    def briefing(self) -> str:
        fate = {
            "review": "The user reviews your changes before they are applied.",
            "direct": "Your changes are copied back after each turn.",
            "readonly": "Nothing that you write is kept.",
        }
        tree = self._project.scanner.tree
        lists = {
            "Hidden, so they are absent and must not be created": list(tree.hidden),
            "Dependency folders that are absent; you may install your own": list(tree.dependencies),
            "Not to be changed": [
                path for path in tree.protected if path in tree.entries and self._mode == "direct"
            ],
        }
        lines = [f"{label}: {listing(paths, _BRIEFED)}." for label, paths in lists.items() if paths]
        return "\n".join(
            [f"You work on a copy of the project. {fate[self._mode]} Commits are not kept.", *lines]
        )

    def notice(self) -> str:
        return self._notice

    def close(self) -> None:
        self._contents.close()

    @contextlib.contextmanager
    def _keeping_state(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            message = f"The private copy could not be made or kept: {error}. Your own files are as they were."
            remedy = f"Check the space and the permissions of {state_home()}."
            raise SandboxError("copy_failed", message, remedy) from None

    def _look(self) -> None:
        """At the user's folder, and at the review, which they may have applied or discarded meanwhile."""
        with review_store.locked(self.root):
            self._project.scan()
            self._snapshot.refresh(self._project.scanner.tree.visible())
            review = review_store.load(self.root, self._key)
            edits = {
                path: e
                for path, e in review.edits.items()
                if self._snapshot.entries.get(path) != e.after
            }
            if (
                edits != review.edits
            ):  # the user has made these themselves, perhaps with `git apply`
                review.edits = edits
                review.save(review.read)
            for edit in edits.values():
                if edit.after and edit.after.digest and edit.after.digest not in self._contents:
                    self._contents.add([review.read(edit.after.digest)])
        self._wanted = self._snapshot.overlaid(edits)
        self._history.refresh()
        if unreadable := self._snapshot.unreadable:
            self._reporter.tell(
                f"You may not read these, so the copy lacks them: {listing(unreadable, _NAMED)}."
            )

    async def _send(self, channel: Channel) -> None:
        gone = sorted(self._tree.keys() - self._wanted.keys(), reverse=True)
        fresh = sorted(
            path for path, entry in self._wanted.items() if self._tree.get(path) != entry
        )
        self._in_step = not (gone or fresh or self._history.due)
        if self._in_step:
            return
        items = itertools.chain(
            map(transfer.Item, gone), map(self._item, fresh), self._history.items()
        )
        stamps = await transfer.put(channel, self.root, items)
        self._tree = dict(self._wanted)
        self._stamps = {
            path: (stamps.get(path) or self._stamps.get(path, "")) for path in self._tree
        }
        self._history.delivered()
        self._in_step = True
        if held := self._history.hidden_in_history:
            self._reporter.tell(
                f"Hidden, but git history still holds it and the agent can read it there: {listing(held, _NAMED)}. "
                "Change the secret, or add .git to `workspace.hide`."
            )

    def _item(self, path: str) -> transfer.Item:
        kind, mode, digest, size = self._wanted[path]
        return transfer.Item(
            path, kind, mode, size, self._contents.chunks(digest) if digest else ()
        )

    async def _bring_back(self, channel: Channel) -> None:
        if self._mode == "readonly":
            return
        collector = ChangeCollector(
            self._project, self._contents, self._reporter.redactor, self._tree, self._stamps
        )
        pending = await asyncio.to_thread(review_store.load, self.root, self._key)
        try:
            await collector.gather(channel, pending.edits, keep_protected=self._mode == "direct")
        except AgentError:
            self._in_step = False
            raise
        newly_refused = {
            path: why[0]
            for path, why in collector.refused.items()
            if self._refused.get(path) != why
        }
        if collector.edits or collector.refused != self._refused:
            await asyncio.to_thread(self._record, collector, newly_refused)
        self._stamps, self._refused = collector.stamps, collector.refused
        for path, reason in newly_refused.items():
            remedy = (
                "If it is a build's output, list it under workspace.private."
                if reason == TOO_MUCH
                else ""
            )
            self._reporter.deny(
                Denial("fs", str(self.root / path), f"not copied back: {reason}", remedy)
            )

    def _record(self, collector: ChangeCollector, newly_refused: Mapping[str, str]) -> None:
        """On disk first: if that fails we have accepted nothing, and the next look finds the same changes."""
        with review_store.locked(self.root):
            review = review_store.load(self.root, self._key)

            def read(digest: str) -> bytes:
                return (
                    self._contents.read(digest) if digest in self._contents else review.read(digest)
                )

            self._merge(review.edits, collector.edits, read)
            if self._mode == "review":
                standing = {
                    path: reason
                    for path, reason in review.refused.items()
                    if path in collector.refused
                }
                review.refused = {**standing, **newly_refused}
            review.patterns, review.begun = self._project.patterns, False
            review.runs = [
                *(run for run in review.runs if run != self._reporter.run_id),
                self._reporter.run_id,
            ]
            review.save(read)
        self._merge(self._unreported, collector.edits, self._contents.read)
        for path, edit in collector.edits.items():
            if edit.after:
                self._tree[path] = edit.after
            else:
                del self._tree[path]

    def _merge(self, earlier: dict[str, Edit], later: Mapping[str, Edit], read: Read) -> None:
        for path, edit in later.items():
            whole = Edit(earlier.pop(path, edit).before, edit.after)
            if whole.before != whole.after:
                reason = self._project.host_executable(path, whole, read, later)
                earlier[path] = Edit(whole.before, whole.after, reason)

    def _settle(self) -> str:
        """In direct mode, apply. Returns what is left for the user to do."""
        with review_store.locked(self.root):
            review = review_store.load(self.root, self._key)
            if not (review.edits or review.refused):
                return ""
            commands = f"`acp-sandbox diff {review.name}`, then `apply` or `discard`"
            if self._mode == "review":
                count = sum(1 for edit in review.edits.values() if edit.change)
                return f"Your folder is untouched. Changed files that wait for review: {count}. Run {commands}."
            try:
                apply_review(self._project, review, self._reporter.redactor, allow_executable=True)
            except SandboxError as error:
                self._reporter.deny(
                    Denial("fs", str(self.root), "not applied: kept as a pending review")
                )
                return f"{error.message}\nThe agent's work is kept as a pending review: {commands}."
            return ""

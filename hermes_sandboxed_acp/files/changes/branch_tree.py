"""Builds the commit for what an agent left uncommitted, for `apply --branch`.

The agent's copy also held the user's own uncommitted edits. They are not the agent's work, so each
edit is merged onto the commit, which leaves them out wherever they can be told apart.
"""

import os
import shutil
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ..git.launcher import IsolatedGit
from .edits import Chunks, Edit, Entry, has_content
from .refusal import Refusal
from .scratch_repository import LINK, PLAIN, ScratchRepository, Staged, git_mode

_MOST_ANCESTORS = 100
_NOT_FOR_GIT = "git does not take it under that name"

Files = dict[str, Staged]


class Tree(NamedTuple):
    object_id: str
    changed: list[str]
    with_users_edits: list[str]  # These hold edits of the user's that could not be left out.


class TreeBuilder:
    """`edits` have their paths relative to the checkout. `git` has the user's attributes."""

    def __init__(
        self,
        git: IsolatedGit,
        edits: Mapping[str, Edit],
        chunks: Chunks,
        tip: str,
        filters: Collection[str],
    ) -> None:
        self._git, self._scratch = git, ScratchRepository(git)
        self._edits, self._chunks, self._filters = edits, chunks, filters
        self._before = self._stored({path: edit.before for path, edit in edits.items()}, tip)
        self._after = self._stored({path: edit.after for path, edit in edits.items()}, tip)

    def starting_point(self, head: str) -> str:
        """`head`, unless the user has since committed changes that collide with the agent's.

        The branch then starts at the commit before those. On top of them it would revert them
        without a conflict when it is merged.
        """
        files = self._files_of(head)
        colliding = [p for p in self._edits if not self._merged(p, files.get(p))[1]]
        if not (head and colliding):
            return head
        walk = ("rev-list", "--first-parent", f"--max-count={_MOST_ANCESTORS}", head)
        best, most = head, 0
        for commit in self._git.run(*walk).decode().split():
            files = self._files_of(commit)
            fitting = sum(files.get(path) == self._before.get(path) for path in colliding)
            if fitting > most:
                best, most = commit, fitting
            if most == len(colliding):
                break
        return best

    def on(self, tip: str, start: str) -> Tree:
        """The tree of `tip` with the edits. The agent's commits lead from `start` to `tip`."""
        first, files = self._files_of(start), self._files_of(tip)
        wanted, mixed = {}, []
        for path in self._edits:
            if files.get(path) == first.get(path):
                wanted[path], is_apart = self._merged(path, files.get(path))
                mixed += [] if is_apart else [path]
            else:  # The agent has committed a version of it, and went on from there.
                wanted[path] = self._after.get(path)
        changed = {path: file for path, file in wanted.items() if file != files.get(path)}
        self._stage(changed)
        index = self._scratch.index()
        Refusal.check({p: _NOT_FOR_GIT for p, file in changed.items() if index.get(p) != file})
        # A partial clone lacks the blobs of files that it never needed.
        tree = self._git.run("write-tree", "--missing-ok").decode().strip()
        return Tree(tree, sorted(changed), mixed)

    def _merged(self, path: str, committed: Staged | None) -> tuple[Staged | None, bool]:
        """The agent's change alone on what is committed, or else its whole file and False."""
        before, after = self._before.get(path), self._after.get(path)
        if committed in (before, after) or before == after:
            return committed if before == after else after, True
        if not (before and committed and after) or LINK in (before[0], committed[0], after[0]):
            return after, False
        sides = {"original": before, "users": committed, "agents": after}
        try:
            merged = self._scratch.merge(**self._scratch.contents(sides))
        except Refusal:  # It is too large.
            merged = None
        if not (merged and merged[1]):
            return after, False
        mode = committed.mode if before.mode == after.mode else after.mode
        return Staged(mode, self._blob(merged[0])), True

    def _stored(self, entries: Mapping[str, Entry | None], tip: str) -> Files:
        """Makes blobs as `git add` would, with line endings as the attributes ask."""
        tree = self._git.folder / "tree"
        present = {path: entry for path, entry in entries.items() if entry and has_content(entry)}
        files = [path for path, entry in present.items() if entry.kind == "file"]
        for path in files:
            (tree / path).parent.mkdir(parents=True, exist_ok=True)
            with open(tree / path, "xb") as file:
                file.writelines(self._chunks(present[path].digest))
            (tree / path).chmod(0o700 if git_mode(present[path]) != PLAIN else 0o600)
        self._files_of(tip)
        names = os.fsencode("".join(f"{path}\0" for path in files))
        self._refuse_filtered(names)
        self._git.run("update-index", "--add", "--replace", "-z", "--stdin", given=names)
        index = self._scratch.index()
        shutil.rmtree(tree)
        tree.mkdir()
        Refusal.check({path: "" if path in index else _NOT_FOR_GIT for path in files})
        return {
            path: index[path]
            if entry.kind == "file"
            else Staged(LINK, self._blob(b"".join(self._chunks(entry.digest))))
            for path, entry in present.items()
        }

    def _refuse_filtered(self, names: bytes) -> None:
        """A filter is a program that we do not run, and without it the blob would be wrong."""
        fields = self._git.run("check-attr", "-z", "--stdin", "filter", given=names).split(b"\0")
        Refusal.check(
            {
                os.fsdecode(path): f"git stores it through the filter {os.fsdecode(value)}"
                for path, value in zip(fields[::3], fields[2::3], strict=False)
                if os.fsdecode(value) in self._filters
            },
            "Apply it without --branch, and commit it yourself.",
        )

    def _files_of(self, commit: str) -> Files:
        """Also leaves the index at that commit."""
        self._git.run("read-tree", commit or "--empty")
        return self._scratch.index()

    def _stage(self, files: Mapping[str, Staged | None]) -> None:
        nothing = Staged(0, b"0" * len(self._blob(b"")))
        rows = [
            b"%o %s\t%s\0" % (*(file or nothing), os.fsencode(path))
            for path, file in sorted(files.items(), key=lambda item: item[1] is not None)
        ]
        self._git.run("update-index", "-z", "--index-info", given=b"".join(rows))

    def _blob(self, content: bytes) -> bytes:
        return self._git.run("hash-object", "-w", "--stdin", given=content).strip()

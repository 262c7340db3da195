"""Decides which files of a dependency folder are left out of the copy, by the workspace's rules."""

import os
from collections.abc import Collection, Mapping
from stat import S_ISDIR, S_ISLNK, S_ISREG

from ...policy.files.paths import holds_secret, within
from .. import nofollow, refusals
from ..scan.hard_links import hard_links_to
from ..scan.scanner import WorkspaceScanner
from ..walk import INODE, LINKS, MODE, SIZE, Entry

_MAX_BYTES_SEARCHED = 1 << 20


class Secrets:
    """What one scan of the workspace says about secrets, applied to its dependency folders."""

    def __init__(self, scanner: WorkspaceScanner) -> None:
        self._root, self._rules, tree = scanner.root, scanner.rules, scanner.tree
        # A hidden file of the project can have a second name in a package, or lie there itself.
        self._with_other_names = {
            path: entry
            for path, entry in (tree.entries.items() if tree.hidden else ())
            if entry[LINKS] > 1 and S_ISREG(entry[MODE]) and within(path, tree.hidden) is not None
        }
        self._link_targets = {
            refusals.relative(self._root, os.path.realpath(self._root / link)) or ""
            for link in scanner.secret_links()
        } - {""}

    def fingerprint(self) -> str:
        """While this stays the same, an unchanged file need not be judged again."""
        inodes = sorted(entry[INODE] for entry in self._with_other_names.values())
        return ascii((self._rules.hiding_patterns, inodes, sorted(self._link_targets)))

    def among(
        self, folder: str, entries: Mapping[str, Entry], changed: Collection[str], known: set[str]
    ) -> set[str]:
        """The secret paths of `entries`, which like the other arguments are relative to `folder`.

        `known` were secret before, and only the `changed` ones are judged anew.
        """
        found = {path for path in known if path in entries and path not in changed}
        found.update(path for path in changed if self._is_secret(folder, path, entries))
        # Package managers link all empty files to one, so an empty `.env` must not take them along.
        files = {f"{folder}/{path}": entry for path, entry in entries.items() if entry[SIZE]}
        marked = dict.fromkeys([*(f"{folder}/{p}" for p in found), *self._with_other_names], "")
        for path in hard_links_to(marked, files | self._with_other_names):
            if not self._rules.revealed(path, False):
                found.add(path.removeprefix(f"{folder}/"))
        return found

    def _is_secret(self, folder: str, inner: str, entries: Mapping[str, Entry]) -> bool:
        path, mode = f"{folder}/{inner}", entries[inner][MODE]
        if not (S_ISREG(mode) or S_ISDIR(mode) or S_ISLNK(mode)):
            return True  # A socket or FIFO leads to a process on the host, and cannot be copied.
        if path in self._link_targets:
            return not self._rules.revealed(path, S_ISDIR(mode))
        if not self._rules.may_apply(path):
            return False
        if self._rules.hidden(path, S_ISDIR(mode)):
            return True
        if not (S_ISREG(mode) and self._rules.ambiguous(path)):
            return False
        content = nofollow.read_file(self._root / path, _MAX_BYTES_SEARCHED, truncate=True)
        return content is None or holds_secret(path, content)

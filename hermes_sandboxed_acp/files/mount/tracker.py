"""Turns the difference between two scans into the change report of a mounted workspace.

The agent writes straight into the user's folder, so all that we can do afterwards is say what
changed, have changes/classify.py flag what the host may run, and clear setuid and setgid bits.
"""

import os
from collections.abc import Container, Mapping
from dataclasses import dataclass
from stat import S_ISDIR, S_ISGID, S_ISLNK, S_ISREG, S_ISUID
from typing import Literal, Self

from ...policy.files.host_executable import (
    BYTECODE,
    DEPENDENCY_FOLDER,
    GIT_DIRECTORY,
    MANIFESTS,
    is_git_data,
)
from ...policy.files.names import folded_name
from ...policy.files.paths import DEPENDENCY_NAMES, is_environment, within
from ...records import Change
from .. import nofollow
from ..changes.classify import MAX_CONTENT_BYTES, ChangeClassifier, Version
from ..changes.merge import join_reasons
from ..scan.scanner import WorkspaceScanner
from ..scan.tree import UNSCANNED, Tree
from ..walk import MODE, Entry, entry_of

_SET_ID = S_ISUID | S_ISGID
_MAX_MANIFESTS = 500  # A change to a further one is flagged, because its old content is unknown.
_ENVIRONMENT_SIGNS = ("pyvenv.cfg", "conda-meta", "bin", "lib", "Scripts", "Lib")

Kind = Literal["created", "modified", "deleted"]


@dataclass
class Baseline:
    """What the next scan is compared with."""

    tree: Tree
    # Folders that the container can write and that are reported as a whole, each with the reason
    # for its flag. A new `node_modules` is one line of the report, not thirty thousand.
    whole_folders: dict[str, str]
    # The content of each package manifest, to tell whether an edit touched its install steps.
    manifests: dict[str, bytes | None]


class ChangeTracker:
    def __init__(self, scanner: WorkspaceScanner, baseline: Baseline) -> None:
        self._scanner, self._root = scanner, scanner.root
        self.baseline = baseline
        self.new_whole_folders: list[str] = []  # those that the last `advance` found

    @classmethod
    def from_scan(cls, scanner: WorkspaceScanner) -> Self:
        """A tracker that starts from the scanner's present tree."""
        tree = scanner.tree
        tracker = cls(scanner, Baseline(tree, {}, {}))
        for path in tree.entries:
            # A manifest with an unusual spelling is passed over, so its first edit is flagged.
            if path.endswith(MANIFESTS):
                tracker._read_manifest(path)
        return tracker

    @property
    def new_dependencies(self) -> set[str]:
        """Dependency folders that the container made, and may go on writing."""
        folders = self.baseline.whole_folders
        return {path for path, reason in folders.items() if reason == DEPENDENCY_FOLDER}

    def appeared_in(self, tree: Tree) -> list[str]:
        """The outermost dependency folders that `tree` has and the baseline lacks."""
        known, found = self.baseline.tree.entries, set(self.baseline.whole_folders)
        for path in tree.changed:
            is_new = _is_folder(tree.entries.get(path)) and path not in known
            is_outermost = is_new and within(path, found) is None
            if is_outermost and _whole_reason(path, tree) == DEPENDENCY_FOLDER:
                found.add(path)
        return sorted(found - self.baseline.whole_folders.keys())

    def advance(self, tree: Tree, out_of_reach: Container[str]) -> list[Change]:
        """Report `tree.changed`, and make `tree` the baseline.

        Changes in the folders that are `out_of_reach` are the user's own, and are left out.
        """
        old, self.baseline.tree = self.baseline.tree, tree
        self.new_whole_folders = []
        paths = [*tree.changed, *(tree.opaque - old.opaque)]
        classifier = ChangeClassifier(self._scanner, [p for p in paths if p in tree.entries])
        changes: dict[str, Change] = {}
        for path in dict.fromkeys(paths):
            if within(path, out_of_reach) is not None:
                continue
            before, after = old.entries.get(path), tree.entries.get(path)
            if after is None and within(path, tree.opaque) is not None:
                continue  # It could not be seen, which is not the same as deleted.
            if change := self._describe(path, old, classifier):
                changes.setdefault(change.path, change)
            if after and (set_id := self._clear_set_id(path, before, after)):
                reason = join_reasons(changes[path].reason if path in changes else "", set_id)
                changes[path] = Change(path, _kind(before, after), True, reason)
        self.baseline.whole_folders = _existing(self.baseline.whole_folders, tree)
        return list(changes.values())

    def _describe(self, path: str, old: Tree, classifier: ChangeClassifier) -> Change | None:
        """The line of the report that one differing path gives. Most folders give none."""
        tree = self.baseline.tree
        before, after = old.entries.get(path), tree.entries.get(path)
        kind = _kind(before, after)
        was_folder, is_folder = _is_folder(before), _is_folder(after)

        if whole := within(path, self.baseline.whole_folders):
            return self._describe_within(whole, path, kind, _is_folder(after or before))
        # The scan lists nothing inside these, so the folder itself stands for its contents.
        was_closed = path in old.dependencies or path in old.repositories
        if is_folder and (was_closed or not was_folder) and (reason := _whole_reason(path, tree)):
            self.baseline.whole_folders[path] = reason
            self.new_whole_folders.append(path)
            return Change(path, kind, True, reason)
        if path in tree.opaque and path not in old.opaque:
            return Change(path, kind, True, UNSCANNED)
        if was_folder and after is None:
            return Change(path, "deleted") if was_closed else None
        if was_folder and is_folder:
            return None

        old_content = self.baseline.manifests.pop(path, None)
        reason = classifier.classify(
            path,
            Version(_file_type(before), lambda: old_content) if before else None,
            Version(_file_type(after), lambda: self._read(path, after)) if after else None,
        )
        # The report is about files, so a swap of a file and a folder is told from the file's side.
        if was_folder:
            kind = "created"
        elif is_folder and before:
            kind = "deleted"
        elif is_folder and not reason:
            return None
        return Change(path, kind, bool(reason), reason)

    def _describe_within(self, whole: str, path: str, kind: Kind, is_folder: bool) -> Change | None:
        """The line for a path in a folder that is reported as a whole."""
        tree, reason = self.baseline.tree, self.baseline.whole_folders[whole]
        if whole not in tree.entries:
            return Change(whole, "deleted")
        if whole in self.new_whole_folders or (is_folder and path not in tree.opaque):
            return None
        if reason != GIT_DIRECTORY or path == whole:
            return Change(whole, "modified", True, reason)
        # In the agent's own repository every commit changes files, so only the others are named.
        if is_git_data(path[len(whole) + 1 :]):
            return None
        return Change(path, kind) if kind == "deleted" else Change(path, kind, True, reason)

    def _read(self, path: str, entry: Entry) -> bytes | None:
        if S_ISLNK(entry[MODE]):
            target = nofollow.link_target(self._root / path)
            return None if target is None else os.fsencode(target)
        if folded_name(path) in MANIFESTS:
            return self._read_manifest(path)
        return nofollow.read_file(self._root / path, MAX_CONTENT_BYTES)

    def _read_manifest(self, path: str) -> bytes | None:
        """The content that is judged now is also what the next edit is compared with."""
        content = nofollow.read_file(self._root / path, MAX_CONTENT_BYTES)
        if len(self.baseline.manifests) < _MAX_MANIFESTS:
            self.baseline.manifests[path] = content
        return content

    def _clear_set_id(self, path: str, before: Entry | None, after: Entry) -> str:
        """Clear the setuid and setgid bits of a changed path. Returns the flag's reason, or ""."""
        bits = after[MODE] & _SET_ID
        if bits and S_ISDIR(after[MODE]):
            # A folder may have had its bit before, or inherited setgid from a shared parent.
            parent = nofollow.status((self._root / path).parent)
            had = before[MODE] if before else 0
            inherited = parent.st_mode & S_ISGID if parent else 0
            bits &= ~(had | inherited)
        if not bits or not (S_ISREG(after[MODE]) or S_ISDIR(after[MODE])):
            return ""
        if not nofollow.clear_set_id(self._root / path):
            return "setuid or setgid bit, which could not be cleared"
        if now := nofollow.status(self._root / path):
            # Our chmod must not show as the next turn's change. The baseline never has the bits,
            # so it does show if the agent has set them again in the meantime.
            self.baseline.tree.entries[path] = (now.st_mode & ~_SET_ID, *entry_of(now)[1:])
        return "setuid or setgid bit, now cleared"


def matters_between_turns(change: Change) -> bool:
    """Between turns the user edits too, so only new code that the host may run is worth a line.

    Bytecode is not, since every run of Python on the host writes some.
    """
    return change.host_executable and change.change != "deleted" and change.reason != BYTECODE


def _whole_reason(folder: str, tree: Tree) -> str:
    """Why this folder is reported as a whole, or "" if it is an ordinary one."""
    name = folded_name(folder)
    if name == ".git":
        return GIT_DIRECTORY
    signs = [sign for sign in _ENVIRONMENT_SIGNS if f"{folder}/{sign}" in tree.entries]
    return DEPENDENCY_FOLDER if name in DEPENDENCY_NAMES or is_environment(signs) else ""


def _existing(folders: Mapping[str, str], tree: Tree) -> dict[str, str]:
    return {path: reason for path, reason in folders.items() if path in tree.entries}


def _is_folder(entry: Entry | None) -> bool:
    return entry is not None and S_ISDIR(entry[MODE])


def _file_type(entry: Entry) -> Literal["file", "link", "folder"]:
    if S_ISDIR(entry[MODE]):
        return "folder"
    return "link" if S_ISLNK(entry[MODE]) else "file"


def _kind(before: Entry | None, after: Entry | None) -> Kind:
    if before is None:
        return "created"
    return "deleted" if after is None else "modified"

"""Compares scans, flags what the host may run, and clears the setuid and setgid bits that appeared."""

import os
from collections.abc import Container, Iterable
from stat import S_ISDIR, S_ISGID, S_ISLNK, S_ISREG, S_ISUID
from typing import Literal

from ...policy.files import host_executable
from ...policy.files.names import folded_name
from ...policy.files.paths import DEPENDENCY_NAMES, is_environment, within
from ...records import Change
from .. import nofollow
from ..changes.classify import MAX_CONTENT_BYTES, ChangeClassifier, Version
from ..scan.scanner import UNSCANNED, Tree, WorkspaceScanner, differing
from ..walk import MODE, Entry, entry_of

_SET_ID = S_ISUID | S_ISGID
_MAX_MANIFESTS = 500
_ENVIRONMENT_SIGNS = ("pyvenv.cfg", "conda-meta", "bin", "lib", "Scripts", "Lib")

Kind = Literal["created", "modified", "deleted"]


class Tracker:
    """Follows one container's view of the workspace from its first scan."""

    def __init__(self, scanner: WorkspaceScanner, writable_git: Iterable[str]) -> None:
        self._scanner, self._root = scanner, scanner.root
        self._tree = scanner.tree
        # Folders that the container can write and that are reported as a whole, with the reason.
        self._units = dict.fromkeys(writable_git, host_executable.GIT_DIRECTORY)
        self.new_units: list[str] = []  # those that the last `advance` found
        self._manifests: dict[str, bytes | None] = {}
        for path in self._tree.entries:
            if path.endswith(host_executable.MANIFESTS) and not within(path, self._tree.searched):
                self._read_manifest(path)

    @property
    def new_dependencies(self) -> set[str]:
        """Dependency folders that the container made, and may go on writing."""
        return {
            path
            for path, reason in self._units.items()
            if reason == host_executable.DEPENDENCY_FOLDER
        }

    def advance(self, tree: Tree, out_of_reach: Container[str]) -> list[Change]:
        """What changed since the last call."""
        old, self._tree, self.new_units = self._tree, tree, []
        if tree is old:
            return []
        changes: dict[str, Change] = {}
        paths = (*differing(old.entries, tree.entries), *(tree.opaque - old.opaque))
        classifier = ChangeClassifier(self._scanner, [p for p in paths if p in tree.entries])
        for path in paths:
            if within(path, out_of_reach) is not None:
                continue
            before, after = old.entries.get(path), tree.entries.get(path)
            if after is None and within(path, tree.opaque) is not None:
                continue  # not seen, which is not the same as deleted
            if change := self._judge(path, before, after, old, classifier):
                changes.setdefault(change.path, change)
            if after and (cleared := self._clear_set_id(path, before, after)):
                also = changes[path].reason if path in changes else ""
                changes[path] = Change(
                    path, _kind(before, after), True, "; ".join(filter(None, (also, cleared)))
                )
        self._units = {path: reason for path, reason in self._units.items() if path in tree.entries}
        return list(changes.values())

    def _judge(
        self,
        path: str,
        before: Entry | None,
        after: Entry | None,
        old: Tree,
        classifier: ChangeClassifier,
    ) -> Change | None:
        kind = _kind(before, after)
        was_folder, is_folder = (bool(entry and S_ISDIR(entry[MODE])) for entry in (before, after))
        if unit := within(path, self._units):
            return self._judge_in_unit(unit, path, kind, was_folder if after is None else is_folder)
        whole = path in old.dependencies or path in old.repositories
        if is_folder and (whole or not was_folder) and (reason := self._unit_reason(path)):
            self._units[path] = reason
            self.new_units.append(path)
            return Change(path, kind, True, reason)
        if path in self._tree.opaque and path not in old.opaque:
            return Change(path, kind, True, UNSCANNED)
        earlier = self._manifests.pop(path, None)
        if was_folder and (is_folder or after is None):
            return Change(path, kind) if whole and after is None else None
        reason = classifier.classify(
            path,
            Version(_kind_of(before), lambda: earlier) if before else None,
            Version(_kind_of(after), lambda: self._read(path, after)) if after else None,
        )
        if is_folder and not before and not reason:
            return None
        kind = "deleted" if is_folder and before else "created" if was_folder else kind
        return Change(path, kind, bool(reason), reason)

    def _judge_in_unit(self, unit: str, path: str, kind: Kind, is_folder: bool) -> Change | None:
        reason = self._units[unit]
        if unit not in self._tree.entries:
            return Change(unit, "deleted")
        if unit in self.new_units or (is_folder and path not in self._tree.opaque):
            return None
        if reason != host_executable.GIT_DIRECTORY or path == unit:
            return Change(unit, "modified", True, reason)
        if host_executable.is_git_data(path[len(unit) + 1 :]):
            return None
        return Change(path, kind) if kind == "deleted" else Change(path, kind, True, reason)

    def _unit_reason(self, path: str) -> str:
        name = folded_name(path)
        if name == ".git":
            return host_executable.GIT_DIRECTORY
        signs = [sign for sign in _ENVIRONMENT_SIGNS if f"{path}/{sign}" in self._tree.entries]
        return (
            host_executable.DEPENDENCY_FOLDER
            if name in DEPENDENCY_NAMES or is_environment(signs)
            else ""
        )

    def _read(self, path: str, entry: Entry) -> bytes | None:
        if S_ISLNK(entry[MODE]):
            return os.fsencode(nofollow.link_target(self._root / path) or "") or None
        if folded_name(path) in host_executable.MANIFESTS:
            return self._read_manifest(path)
        return nofollow.read_file(self._root / path, MAX_CONTENT_BYTES)

    def _read_manifest(self, path: str) -> bytes | None:
        content = nofollow.read_file(self._root / path, MAX_CONTENT_BYTES)
        if path in self._manifests or len(self._manifests) < _MAX_MANIFESTS:
            self._manifests[path] = content
        return content

    def _clear_set_id(self, path: str, before: Entry | None, after: Entry) -> str:
        bits = after[MODE] & _SET_ID
        if bits and S_ISDIR(after[MODE]):
            # A new folder inherits setgid from a shared project folder.
            parent = nofollow.status((self._root / path).parent)
            bits &= ~(before[MODE] if before else 0) & ~(parent.st_mode & S_ISGID if parent else 0)
        if not bits or not (S_ISREG(after[MODE]) or S_ISDIR(after[MODE])):
            return ""
        if not nofollow.clear_set_id(self._root / path):
            return "setuid or setgid bit, which could not be cleared"
        if now := nofollow.status(self._root / path):
            # Our own change is not the next turn's. The bits are kept out, so that setting them again shows.
            self._tree.entries[path] = (now.st_mode & ~_SET_ID, *entry_of(now)[1:])
        return "setuid or setgid bit, now cleared"


def _kind_of(entry: Entry) -> Literal["file", "link", "folder"]:
    return "folder" if S_ISDIR(entry[MODE]) else "link" if S_ISLNK(entry[MODE]) else "file"


def _kind(before: Entry | None, after: Entry | None) -> Kind:
    return "created" if before is None else "deleted" if after is None else "modified"

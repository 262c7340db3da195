"""The workspace's path rules, as they bear on a copy and on what comes back from it. Every call may block."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ...config.schema import Settings
from ...policy.files.names import fold
from ...policy.files.paths import DEPENDENCY_NAMES, within
from ..scan.scanner import CONFIG_FILE, WorkspaceScanner
from .classify import ChangeClassifier, Version
from .edits import Edit, Entry, Read, path_fault

STAYING_FOLDERS = (*DEPENDENCY_NAMES, "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")

_LISTS = ("hide", "reveal", "protect", "unprotect", "private")


class ChangeRules:
    def __init__(
        self, settings: Settings, root: Path, earlier: Mapping[str, Sequence[str]] | None = None
    ) -> None:
        """`earlier` are the patterns that a review was made under, which still hold when it is applied."""
        self.root = root
        self.patterns = {
            key: [*(earlier or {}).get(key, ()), *getattr(settings.workspace, key)]
            for key in _LISTS
        }
        lists = {key: tuple(patterns) for key, patterns in self.patterns.items()}
        workspace = dataclasses.replace(settings.workspace, **lists)  # type: ignore[arg-type]
        self.scanner = WorkspaceScanner(dataclasses.replace(settings, workspace=workspace), root)
        self._hidden: set[str] = set()

    def scan(self) -> None:
        self._hidden = {
            fold(path) for path in self.scanner.scan().hidden
        }  # the file system may ignore case

    def stays(self, path: str, is_dir: bool) -> bool:
        """Whether the container has its own at this path, which never comes back."""
        tree = self.scanner.tree
        if within(path, tree.dependencies) is not None or path in tree.repositories:
            return True
        return self.scanner.rules.private(path if is_dir else path.rpartition("/")[0] or "/", True)

    def fault(self, path: str) -> str:
        """Why nothing may be written to or removed from this path. Empty if it may."""
        tree = self.scanner.tree
        if fault := path_fault(path):
            return fault
        if within(fold(path), self._hidden) is not None:
            return "it is hidden"
        if within(path, tree.dependencies) is not None:
            return "it is in one of your dependency folders"
        return f"it is {CONFIG_FILE}" if tree.protected.get(path) == CONFIG_FILE else ""

    def is_protected(self, path: str) -> bool:
        """Whether it would be read-only in a mounted workspace, where only what exists can be."""
        found = within(path, self.scanner.tree.protected)
        return found is not None and (not found or found in self.scanner.tree.entries)

    def classify(
        self, edits: Mapping[str, Edit], read: Read, pending: Collection[str] = ()
    ) -> dict[str, str]:
        """For each edit, why the host may run it, or "".

        `pending` are the paths of earlier edits that have not reached the user's folder yet.
        """
        written = [path for path, edit in edits.items() if edit.after]
        classifier = ChangeClassifier(self.scanner, written, pending)
        return {
            path: classifier.classify(path, _version(edit.before, read), _version(edit.after, read))
            for path, edit in edits.items()
        }

    def host_executable(self, path: str, edit: Edit, read: Read, others: Collection[str]) -> str:
        """`classify` for one edit. `others` are the paths that come with it."""
        classifier = ChangeClassifier(self.scanner, others)
        return classifier.classify(path, _version(edit.before, read), _version(edit.after, read))


def _version(entry: Entry | None, read: Read) -> Version | None:
    return Version(entry.kind, lambda: read(entry.digest)) if entry else None

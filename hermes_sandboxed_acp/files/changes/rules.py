"""The workspace's rules as they bear on a copy, and on the changes that come back from it.

A mounted workspace enforces the rules with mounts. A copy has none, so each change is checked here
before it is kept, and again before it is applied. `scan` and `classify` block on the disk.
"""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ...config.workspace import WorkspaceSettings
from ...policy.files.paths import DEPENDENCY_NAMES, within
from ..scan.scanner import PATTERN_LISTS, WorkspaceScanner
from ..scan.tree import CONFIG_FILE
from .classify import ChangeClassifier, Version
from .edits import Edit, Entry, Read, path_fault

# Folders that the container keeps to itself wherever they appear, since tools make them again.
STAYING_FOLDERS = (*DEPENDENCY_NAMES, "__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache")


def is_in_staying_folder(path: str) -> bool:
    return any(name in STAYING_FOLDERS for name in path.split("/")[:-1])


class ChangeRules:
    def __init__(
        self,
        settings: WorkspaceSettings,
        root: Path,
        config_file: str | None,
        earlier: Mapping[str, Sequence[str]] | None = None,
        *,
        follows: bool = False,
    ) -> None:
        """`earlier` are the patterns that a review was made under. They still hold at `apply`.

        `follows` is as for `WorkspaceScanner`.
        """
        self.root = root
        self.build_folders: Mapping[str, int] = {}  # The copy lacks these. Each has its size.
        self.patterns = {
            key: [*(earlier or {}).get(key, ()), *getattr(settings, key)] for key in PATTERN_LISTS
        }
        lists = {key: tuple(patterns) for key, patterns in self.patterns.items()}
        workspace = dataclasses.replace(settings, **lists)  # type: ignore[arg-type]
        self.scanner = WorkspaceScanner(workspace, root, config_file, follows=follows)

    def scan(self) -> None:
        self.scanner.scan_again()

    def stays(self, path: str, is_dir: bool) -> bool:
        """Whether the container has its own at this path, which never comes back."""
        tree = self.scanner.tree
        if within(path, tree.dependencies) is not None or path in tree.repositories:
            return True
        if within(path, self.build_folders) is not None:
            return True
        folder = path if is_dir else path.rpartition("/")[0]
        return self.scanner.rules.private(folder or "/", True)

    def fault(self, path: str) -> str:
        """Why nothing may be written to or removed from this path. Empty if it may."""
        scanner = self.scanner
        if fault := path_fault(path):
            return fault
        if scanner.hidden_index.find(path) is not None:
            return "it is hidden"
        if scanner.dependency_index.find(path) is not None:
            return "it is in one of your dependency folders"
        # A symlink on the way to the config file has its rule too, and may not be replaced either.
        protected = scanner.protected_index.find(path)
        if protected is not None and scanner.tree.protected[protected] == CONFIG_FILE:
            return f"it is {CONFIG_FILE}"
        return ""

    def is_protected(self, path: str) -> bool:
        """Whether it would be read-only in a mounted workspace, where only what exists can be."""
        found = self.scanner.protected_index.find(path)
        return found == "" or found in self.scanner.tree.entries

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


def _version(entry: Entry | None, read: Read) -> Version | None:
    return Version(entry.kind, lambda: read(entry.digest)) if entry else None

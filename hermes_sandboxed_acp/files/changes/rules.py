"""The workspace's path rules, as they bear on a copy and on what comes back from it. Every call may block."""

import dataclasses
import os
from collections.abc import Container, Mapping, Sequence
from pathlib import Path

from ...config.schema import Settings
from ...policy.files import host_executable
from ...policy.files.paths import DEPENDENCY_NAMES, within
from ..scan.scanner import CONFIG_FILE, WorkspaceScanner
from .edits import Edit, Read, content_of, has_content, path_fault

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
            path.casefold() for path in self.scanner.scan().hidden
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
        if within(path.casefold(), self._hidden) is not None:
            return "it is hidden"
        if within(path, tree.dependencies) is not None:
            return "it is in one of your dependency folders"
        return f"it is {CONFIG_FILE}" if tree.protected.get(path) == CONFIG_FILE else ""

    def is_protected(self, path: str) -> bool:
        """Whether it would be read-only in a mounted workspace, where only what exists can be."""
        found = within(path, self.scanner.tree.protected)
        return found is not None and (not found or found in self.scanner.tree.entries)

    def host_executable(self, path: str, edit: Edit, read: Read, others: Container[str]) -> str:
        """Why the host may run this change. `others` are the paths that come with it."""
        if not edit.change:
            return ""
        if not (edit.after and has_content(edit.after)):
            return self.scanner.protected_rule(path) or ""
        folder, slash, name = path.rpartition("/")
        link = os.fsdecode(read(edit.after.digest)) if edit.after.kind == "link" else None
        before = after = None
        if name.lower() in host_executable.MANIFESTS and link is None:
            before, after = content_of(edit.before, read), read(edit.after.digest)
        if reason := self.scanner.host_executable(path, link=link, before=before, after=after):
            return reason

        def beside(sign: str) -> bool:
            return (
                folder + slash + sign in others
                or folder + slash + sign in self.scanner.tree.entries
            )

        # Git takes any folder of this shape for a repository, and obeys its config.
        is_repository = name.lower() in ("head", "config", "commondir") and beside("HEAD")
        if is_repository and (beside("objects") or beside("commondir")):
            return host_executable.GIT_DIRECTORY
        return self.scanner.protected_rule(path) or ""

"""The one judge of changes: may the host run this one without the user choosing to?

A change reaches the host in four ways: written through a mount, applied from a review, synced from
a copy, or applied from a patch. Each describes the path before and after as a `Version` and asks
`ChangeClassifier.classify`, so that none of them can be more lenient than another.

The tables of names and contents are in policy/files/host_executable.py. This module puts them in
order, and adds what depends on the workspace: the user's patterns, the files that git's config
names, and what else is in the folder.
"""

import os
from collections.abc import Callable, Collection
from functools import cached_property
from itertools import chain
from typing import Literal, NamedTuple

from ...policy.files import host_executable
from ...policy.files.names import fold, folded_name
from ...policy.files.paths import is_environment_file, within
from ..scan.scanner import WorkspaceScanner

# Content beyond this size is not parsed. It counts as unknown, and unknown content is flagged.
MAX_CONTENT_BYTES = 256 << 10


class Version(NamedTuple):
    """What is at a path at one moment. `None` in its place means that nothing is there."""

    kind: Literal["file", "link", "folder"]
    # Gives a file's content or a link's target, or None if it is not known. It is called only for
    # the few names whose content matters.
    read: Callable[[], bytes | None]


class ChangeClassifier:
    """Judges one batch of changes to the workspace that `scanner` has scanned.

    `batch` holds every path that the batch creates or modifies. `pending` holds the paths of
    earlier changes that the scan does not show because they still wait in a review.
    """

    def __init__(
        self, scanner: WorkspaceScanner, batch: Collection[str], pending: Collection[str] = ()
    ) -> None:
        self._scanner, self._batch, self._pending = scanner, batch, pending
        self._run_by_host = {fold(path): rule for path, rule in scanner.run_by_host.items()}

    def classify(self, path: str, before: Version | None, after: Version | None) -> str:
        """Why the host may run this change, or "" if it will not.

        README.md       anything                    ""
        package.json    gains a "test" script       ""
        package.json    gains a "postinstall"       "package install script"
        .VSCode/a.json  is created                  "editor settings"
        """
        if after is None or after.kind == "folder":
            # Removing a protected file can switch a safeguard off, such as an agent's deny list.
            removes_file = before is not None and before.kind != "folder"
            if removes_file and (rule := self._scanner.protected_rule(path)):
                return rule
            return self._by_repository_shape(path, is_folder=True) if after else ""
        return (
            (self._by_link(path, after) if after.kind == "link" else "")
            or self._by_place(path)
            or self._by_content(path, before, after)
            or self._by_repository_shape(path, is_folder=False)
            or self._scanner.protected_rule(path)
            or ""
        )

    def _by_link(self, path: str, link: Version) -> str:
        target = os.fsdecode(link.read() or b"/")  # a target that is not known may lead anywhere
        if reason := host_executable.by_link(str(self._scanner.root), path, target):
            return reason
        as_folder = f"{fold(path)}/"
        if any(named.startswith(as_folder) for named in self._run_by_host):
            return host_executable.LINKED_SETTINGS
        return ""

    def _by_place(self, path: str) -> str:
        """`workspace.unprotect` lets the agent write to such a place, but the flag remains."""
        named = within(fold(path), self._run_by_host)
        if named is not None:
            return self._run_by_host[named]
        return host_executable.by_path(path) or self._scanner.rules.protected(path, False) or ""

    def _by_content(self, path: str, before: Version | None, after: Version) -> str:
        name = folded_name(path)
        if is_environment_file(name):
            return host_executable.by_variables(_content(after))
        if name in host_executable.MANIFESTS:
            return host_executable.by_manifest(name, _content(before), _content(after))
        return ""

    def _by_repository_shape(self, path: str, *, is_folder: bool) -> str:
        """Git takes any folder with HEAD and objects for a repository, whatever it is called."""
        for folder in host_executable.repositories_that_would_use(path, is_folder=is_folder):
            # A new `objects` folder can complete a repository whose other files came in earlier
            # turns. If HEAD comes in the same batch, HEAD carries the flag instead.
            if is_folder and f"{folder}head" in self._markers_in_batch:
                continue
            if host_executable.is_repository(folder, self._repository_markers):
                return host_executable.GIT_DIRECTORY
        return ""

    @cached_property
    def _markers_in_batch(self) -> set[str]:
        return host_executable.repository_markers(self._batch)

    @cached_property
    def _repository_markers(self) -> set[str]:
        existing = chain(self._scanner.tree.entries, self._pending)
        return self._markers_in_batch | host_executable.repository_markers(existing)


def _content(version: Version | None) -> bytes | None:
    """Empty if there is no file. None if it is not known, which a symlink's content never is."""
    if version is None or version.kind == "folder":
        return b""
    content = version.read() if version.kind == "file" else None
    return None if content is None or len(content) > MAX_CONTENT_BYTES else content

"""The result of one scan: every path of the workspace, and the rule that covers it."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from stat import S_ISLNK

from ...policy.files.names import fold
from ...policy.files.paths import within
from ..path_table import PathTable
from ..walk import MODE, Entry

# Rules that other modules need to recognise.
UNSCANNED = "folder that cannot be scanned"
CONFIG_FILE = "the sandbox's config file"


@dataclass
class Tree:
    """Paths are relative to the workspace and use `/`. The empty path is the workspace itself."""

    # Everything that was listed, with each folder before its contents.
    entries: PathTable[Entry] = field(default_factory=PathTable)
    # The folders that could not be listed, because they are unreadable or too deep.
    opaque: set[str] = field(default_factory=set)
    # Each hidden path with its rule. The contents of a hidden folder are not repeated here.
    hidden: dict[str, str] = field(default_factory=dict)
    # The files with a secret's name that are shown, since they hold only what is committed.
    committed: set[str] = field(default_factory=set)
    # As `hidden`, for read-only paths. Some may not exist yet, such as a folder that git's config
    # names for hooks.
    protected: dict[str, str] = field(default_factory=dict)
    # Each dependency folder, for which the container has its own. Their contents are not listed.
    dependencies: dict[str, str] = field(default_factory=dict)
    # The path of each `.git`.
    repositories: list[str] = field(default_factory=list)
    # After a rescan, the paths that differ from the tree before this one.
    changed: list[str] = field(default_factory=list)
    # The files among `entries` that have another name, here or elsewhere.
    linked: dict[str, Entry] = field(default_factory=dict)

    def visible(self) -> Iterator[tuple[str, Entry]]:
        """The project's own files and folders: no secret, dependency folder or git directory."""
        left_out = {*self.hidden, *self.dependencies, *self.repositories}
        for path, entry in self.entries.items():
            if path in left_out or path.rpartition("/")[0] in left_out:
                left_out.add(path)
            else:
                yield path, entry

    def is_link(self, path: str) -> bool:
        return S_ISLNK(self.entries[path][MODE])


class PathIndex:
    """Finds which of some paths of `tree` is or holds a given path, however that one is spelt.

    With `keys/a.pem` in the index, `KEYS/A.PEM` finds it, because the host may open the same file
    for both. The exception is a spelling that the scan listed separately: if both `env` and `Env`
    exist, this file system tells them apart.
    """

    def __init__(self, tree: Tree, paths: Iterable[str]) -> None:
        self._entries = tree.entries
        self._exact = set(paths)
        self._by_folded = {fold(path): path for path in self._exact}

    def find(self, path: str) -> str | None:
        exact = within(path, self._exact)
        if exact is not None or not self._exact:
            return exact
        folded = within(fold(path), self._by_folded)
        if folded is None:
            return None
        found = self._by_folded[folded]
        as_spelt = "/".join(path.split("/")[: found.count("/") + 1])
        are_two_files = as_spelt in self._entries and found in self._entries
        return None if are_two_files else found


def outermost(rules: Mapping[str, str]) -> dict[str, str]:
    """`rules` without the paths that lie inside another of them, since one mount covers both."""
    return {
        path: rule
        for path, rule in rules.items()
        if not path or within(path.rpartition("/")[0], rules) is None
    }

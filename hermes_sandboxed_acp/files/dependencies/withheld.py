"""Decides which files of a dependency folder are left out of the copy, by the workspace's rules."""

import re
from collections.abc import Collection, Mapping
from stat import S_ISDIR, S_ISLNK, S_ISREG

from ...policy.files.paths import holds_secret, within
from .. import nofollow
from ..scan.hard_links import hard_links_to
from ..scan.scanner import WorkspaceScanner
from ..walk import INODE, MODE, SIZE, Entry

_MAX_BYTES_SEARCHED = 1 << 20
# People keep an index's password, or variables with keys, in these files of an environment.
_ENVIRONMENT_SETTINGS = re.compile(
    r"pip\.conf|\.condarc|conda-meta/state|bin/(?:post)?activate[^/]*|etc/conda/activate\.d/.*"
)


class Secrets:
    """What one scan of the workspace says about secrets, applied to its dependency folders."""

    def __init__(self, scanner: WorkspaceScanner) -> None:
        self._root, self._rules, tree = scanner.root, scanner.rules, scanner.tree
        # A hidden file of the project can have a second name in a package, or lie there itself.
        self._with_other_names = {
            path: entry
            for path, entry in tree.linked.items()
            if within(path, tree.hidden) is not None
        }
        self._link_targets, self._target_of = scanner.secret_targets(), scanner.target_of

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
        for link in [path for path in found if S_ISLNK(entries[path][MODE])]:
            target = self._target_of(f"{folder}/{link}")
            if target.startswith(f"{folder}/") and not self._rules.revealed(target, False):
                found.add(target.removeprefix(f"{folder}/"))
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
        # A git directory has its remote's password, and every secret that was ever committed.
        if path in self._link_targets or path.endswith("/.git"):
            return not self._rules.revealed(path, S_ISDIR(mode))
        may_apply = self._rules.may_apply(path)
        if may_apply and self._rules.hidden(path, S_ISDIR(mode)):
            return True
        if _ENVIRONMENT_SETTINGS.fullmatch(inner):
            is_ambiguous = not self._rules.revealed(path, False)
        else:
            is_ambiguous = may_apply and self._rules.ambiguous(path)
        if not (is_ambiguous and S_ISREG(mode)):
            return False
        content = nofollow.read_file(self._root / path, _MAX_BYTES_SEARCHED, truncate=True)
        return content is None or holds_secret(path, content)

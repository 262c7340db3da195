"""Which paths of a repository's history are hidden.

The rules are the workspace's own, asked about paths that may have gone long ago. Their `key` names
the store that was built by them, so no run is given a history that laxer rules let through.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from stat import S_ISDIR, S_ISREG

from ...policy.files import committed, git_config, names, paths, secret_content
from ...policy.files.names import fold
from .. import nofollow
from ..refusals import relative
from ..scan.scanner import WorkspaceScanner
from ..walk import MODE
from .repositories import Repository, read_text

_USERS_RULE = "workspace.hide"
_BY_CONTENT = "holds a private key or token"


class HistoryRules:
    """The rules of one scan, for the paths of one repository."""

    def __init__(self, scanner: WorkspaceScanner, repository: Repository, prefix: str) -> None:
        self._rules = scanner.rules
        # Linked worktrees have one history, so a path is hidden if it is in any of them. That also
        # stops a `.git` file that an agent wrote from giving a repository another prefix.
        checkouts = set(_checkouts(scanner.root, repository.common))
        hidden = {each for each in checkouts if each and scanner.hidden_rule(each[:-1], True)}
        self._prefixes = sorted({prefix, *checkouts - hidden})
        # Whether the repository belongs in a hidden folder, and only such a file leads to it.
        self.all_hidden = bool(hidden) and prefix not in checkouts
        self._linked = {
            fold(path.removeprefix(prefix))
            for path in _hidden_by_circumstance(scanner)
            for prefix in self._prefixes
            if path.startswith(prefix)
        }
        self._folders: dict[str, str | None] = {"": None}

    @property
    def key(self) -> str:
        """Equal for two sets of rules only if they hide the same paths."""
        patterns = self._rules.hiding_patterns
        # Only a pattern, or a rule for two parts such as `config/master.key`, sees the prefix.
        prefixes = [
            prefix
            for prefix in self._prefixes
            if any(patterns) or paths.begins_secret_name(prefix.removesuffix("/"))
        ]
        facts = [patterns, prefixes, sorted(self._linked), self.all_hidden]
        digest = hashlib.sha256(json.dumps(facts).encode())
        # Another release may have other tables.
        for module in (paths, names, secret_content, committed):
            digest.update(Path(str(module.__file__)).read_bytes())
        return digest.hexdigest()[:16]

    def hidden_by_name(self, path: str) -> str | None:
        """`path` if it is hidden whatever it holds, or else the hidden folder that it is in."""
        return self._hidden_folder(path.rpartition("/")[0]) or self._hidden(path, False)

    def ambiguous(self, path: str) -> bool:
        """Whether the file is hidden if `holds_secret` says so."""
        return (
            self._rules.may_apply(path)
            and not _is_in_package(path)
            and any(self._rules.ambiguous(prefix + path) for prefix in self._prefixes)
        )

    def allows_public_versions(self, path: str) -> bool:
        """Whether only a default rule for the file itself hides it. Such a rule has exceptions."""
        rules = {self._rules.hidden(prefix + path, False) for prefix in self._prefixes}
        in_hidden_folder = self._hidden_folder(path.rpartition("/")[0])
        return not (_USERS_RULE in rules or in_hidden_folder or fold(path) in self._linked)

    def _hidden_folder(self, folder: str) -> str | None:
        if folder not in self._folders:
            for step in (*paths.ancestors(folder), folder):
                if step not in self._folders:
                    above = self._folders[step.rpartition("/")[0]]
                    self._folders[step] = above or self._hidden(step, True)
        return self._folders[folder]

    def _hidden(self, path: str, is_dir: bool) -> str | None:
        if self._linked and fold(path) in self._linked:
            return path
        if not self._rules.may_apply(path):
            return None
        found = {self._rules.hidden(prefix + path, is_dir) for prefix in self._prefixes} - {None}
        return path if _USERS_RULE in found or (found and not _is_in_package(path)) else None


def _is_in_package(path: str) -> bool:
    """As in a scan, only the user's patterns apply there: packages ship keys for their tests."""
    return not paths.DEPENDENCY_NAMES.isdisjoint(path.split("/")[:-1])


def _checkouts(root: Path, common: Path) -> Iterator[str]:
    """The prefix of each checkout in the workspace, as the git directory itself records them."""
    places = [common.parent] if common.name == ".git" else []
    settings = git_config.parse(read_text(common / "config"))
    places += [common / setting.value for setting in settings if setting.name == "core.worktree"]
    for name in nofollow.names_in(common / "worktrees"):
        own = common / "worktrees" / name
        places.append((own / read_text(own / "gitdir").rstrip("\r\n")).parent)
    for place in map(os.path.realpath, places):
        if (path := relative(root, place)) is not None:
            yield path and f"{path}/"


def _hidden_by_circumstance(scanner: WorkspaceScanner) -> Iterator[str]:
    """What the scan hid for another reason than its name or content, as a symlink's target is."""
    tree = scanner.tree
    for path, rule in tree.hidden.items():
        mode = tree.entries[path][MODE] if path in tree.entries else 0
        has_blobs = S_ISREG(mode) or S_ISDIR(mode)
        if has_blobs and rule != _BY_CONTENT and not scanner.rules.hidden(path, S_ISDIR(mode)):
            yield path

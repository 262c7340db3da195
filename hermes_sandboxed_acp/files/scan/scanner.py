"""Scans a workspace, keeps the result up to date, and answers questions about single paths.

A scan has three steps:

1. `walk` lists the folder. It notes git directories and dependency folders without entering them.
2. `SecretFinder` and `ProtectionFinder` examine each path that a rule may apply to.
3. Each extends its findings to the other names of the same files, which gives `Tree.hidden` and
   `Tree.protected`.

A rescan repeats step 2 only for the paths that changed.
"""

import os
from collections.abc import Collection, Container, Iterable
from pathlib import Path
from stat import S_ISREG

from ...config.workspace import WorkspaceSettings
from ...errors import UsageError
from ...policy.files.names import folded_name
from ...policy.files.paths import (
    DEPENDENCY_NAMES,
    PROJECT_FILE,
    PathRules,
    ancestors,
    is_environment,
    within,
)
from ...policy.files.patterns import literal
from ...records import Denial
from .. import refusals, substitutes
from ..git import repositories
from ..nofollow import names_in
from ..walk import MODE, walk
from .protection import ProtectionFinder
from .secrets import SecretFinder
from .symlinks import SymlinkResolver
from .tree import CONFIG_FILE, PathIndex, Tree, differing, outermost

PATTERN_LISTS = (
    *("hide", "reveal", "protect", "unprotect", "private"),
    *("project_reveal", "project_unprotect"),
)

_GIT_DIRECTORY = "git directory"
_OTHER_SPELLING = "another spelling of a dependency folder"
# No setting frees these.
_REMEDIES = {
    CONFIG_FILE: "Edit it yourself.",
    PROJECT_FILE: "Edit it yourself, and run `acp-sandbox trust`.",
    _GIT_DIRECTORY: "Use git's own commands.",
    _OTHER_SPELLING: "Spell it as it is listed.",
}


class WorkspaceScanner:
    """`scan` and `rescan` block on the disk. The questions are answered from memory."""

    def __init__(
        self, settings: WorkspaceSettings, root: Path, config_file: str | None = None
    ) -> None:
        self.root = root
        self.rules = _path_rules(settings, root)
        self.settings = settings
        symlinks = SymlinkResolver(root, settings.path)
        self._secrets = SecretFinder(root, self.rules, symlinks)
        self._protection = ProtectionFinder(root, self.rules, symlinks, config_file)
        self._git_directories: set[str] = set()
        # Empty folders that stand in for dependency folders which only the agent has.
        self.mount_points: Container[str] = ()
        self._adopt(Tree())

    @property
    def run_by_host(self) -> dict[str, str]:
        """The paths that the host runs because a setting or a symlink names them, with the rule."""
        return self._protection.run_by_host

    def scan(self) -> Tree:
        """Start afresh, and decide anew which folders are repositories and dependency folders."""
        tree = Tree()
        tree.entries, tree.opaque = walk(
            self.root, closes=lambda path, names: self._leaves_closed(tree, path, names)
        )
        tree.repositories = [
            path for path in tree.entries if path == ".git" or path.endswith("/.git")
        ]
        self._secrets.reset()
        self._protection.reset()
        self._examine(tree, tree.entries)
        self.read_git_config(tree)
        return tree

    def rescan(self, skip: Container[str]) -> Tree:
        """Look again at everything but the folders in `skip`. Unless something changed, the same
        tree comes back.

        The dependency folders and repositories stay those of the last `scan`. Otherwise an agent
        could take `src` out of the change report by putting a `pyvenv.cfg` in it.
        """
        old = self.tree
        entries, opaque = walk(self.root, skip)
        if entries == old.entries and opaque == old.opaque:
            return old
        tree = Tree(entries, opaque, dependencies=old.dependencies)
        tree.changed = differing(old.entries, entries)
        for path in old.repositories:
            # A `.git` that is a symlink has no mount on it, so one that changed may be the agent's.
            if path in entries and (not tree.is_link(path) or entries[path] == old.entries[path]):
                tree.repositories.append(path)
        unchanged_links = self._secrets.candidate_links.difference(tree.changed)
        self._examine(tree, [*tree.changed, *unchanged_links])
        self._conclude(tree)
        return tree

    def read_git_config(self, tree: Tree) -> None:
        """Bring `tree` up to date with the hooks and includes that git's config names now."""
        self._protection.read_settings(tree)
        self._git_directories = _git_directories_elsewhere(self.root, tree)
        self._conclude(tree)

    def hidden_rule(self, path: str, is_dir: bool = False) -> str | None:
        """The rule that hides `path`, or that would if it existed."""
        found = self.hidden_index.find(path)
        if found is not None:
            return self.tree.hidden[found]
        if self._is_in_private_folder(path) or (path in self.tree.committed and not is_dir):
            return None
        for folder in ancestors(path):
            if rule := self.rules.hidden(folder, True):
                return rule
        return self.rules.hidden(path, is_dir)

    def protected_rule(self, path: str, is_dir: bool = False) -> str | None:
        """The rule that makes `path` read-only, or that would if it existed."""
        if self._is_in_private_folder(path):
            return None
        if self.dependency_index.find(path):
            return _OTHER_SPELLING
        found = self.protected_index.find(path)
        if found is not None:
            return self.tree.protected[found]
        for step in (*ancestors(path), path):
            if folded_name(step) == ".git":
                return _GIT_DIRECTORY
            if rule := self.rules.protected(step, is_dir or step != path):
                return rule
        return None

    def secret_targets(self) -> set[str]:
        """The paths that a symlink with a secret's name leads or led to, listed or not."""
        links = (link for link in self._secrets.candidate_links if self.rules.hidden(link, False))
        return {*self._secrets.stored_targets, *map(self.target_of, links)} - {""}

    def target_of(self, link: str) -> str:
        """The path of the workspace that a symlink leads to in the end, or else ""."""
        return refusals.relative(self.root, os.path.realpath(self.root / link)) or ""

    def dependency_folder_around(self, path: str) -> str | None:
        """The dependency folder that is or holds this folder. It asks the disk, not a scan."""
        for folder in (*ancestors(path), path):
            names = names_in(self.root / folder)
            if self._is_dependency_folder(folder, names):
                return folder
        return None

    def refusal(self, path: str, *, write: bool) -> Denial | None:
        """Why an ACP file request for this absolute path is refused, if it is."""
        inner = refusals.relative(self.root, path)
        if inner is None:
            return refusals.outside(path)
        if rule := self.hidden_rule(inner):
            if not write and inner in substitutes.sources(self):
                return None
            hidden = self.hidden_index.find(inner) or inner
            remedy = _REMEDIES.get(rule) or refusals.reveal_remedy(f"/{literal(hidden)}")
            return Denial("fs", path, f"hidden: {rule}", remedy)
        if write and self.settings.mode == "readonly":
            remedy = "Use --mode direct or --mode review."
            return Denial("fs", path, "the workspace is read-only", remedy)
        if write and (rule := self.protected_rule(inner)):
            remedy = _REMEDIES.get(rule, "Add it to `workspace.unprotect`.")
            return Denial("fs", path, f"read-only: {rule}", remedy)
        if not write and self.rules.revealed(inner, False):
            return None
        return refusals.by_hermes(path, write=write)

    def _leaves_closed(self, tree: Tree, path: str, names: Collection[str]) -> bool:
        """Whether the walk stays out of the folder that holds `names`. Notes dependency folders."""
        if self._is_dependency_folder(path, names):
            tree.dependencies[path] = "private"
            return True
        return path.rpartition("/")[2] == ".git"

    def _is_dependency_folder(self, path: str, names: Collection[str]) -> bool:
        return (
            path.rpartition("/")[2] in DEPENDENCY_NAMES
            or is_environment(names)
            or self.rules.private(path, True)
            or (not names and path in self.mount_points)
        )

    def _examine(self, tree: Tree, paths: Iterable[str]) -> None:
        entries, may_apply, secrets = tree.entries, self.rules.may_apply, self._secrets
        for path in paths:
            entry = entries.get(path)
            # Nearly every path is a regular file with a name that no rule applies to. It can be
            # passed over, unless it has taken the place of something hidden, such as a socket.
            if entry and S_ISREG(entry[MODE]) and not may_apply(path) and path not in secrets.found:
                continue
            secrets.examine(tree, path)
            self._protection.examine(tree, path)

    def _conclude(self, tree: Tree) -> None:
        tree.hidden = self._secrets.hidden_paths(tree)
        if present := [path for path in self._git_directories if path in tree.entries]:
            tree.hidden = outermost(tree.hidden | dict.fromkeys(present, _GIT_DIRECTORY))
        tree.protected = self._protection.protected_paths(tree)
        self._adopt(tree)

    def _adopt(self, tree: Tree) -> None:
        self.tree = tree
        self.hidden_index = PathIndex(tree, tree.hidden)
        self.protected_index = PathIndex(tree, tree.protected)
        self.dependency_index = PathIndex(tree, tree.dependencies)

    def _is_in_private_folder(self, path: str) -> bool:
        """The container has its own folder there. Only the exact spelling leads to that one."""
        return within(path, self.tree.dependencies) is not None


def _git_directories_elsewhere(root: Path, tree: Tree) -> set[str]:
    """The real git directories that a `.git` file names under another name, such as `.bare`.

    They would be ordinary folders to the agent, with all of the history and a writable config.
    """
    located = filter(None, (repositories.locate(root, path) for path in tree.repositories))
    folders = (folder for found in located for folder in (found.own, found.common))
    inside = [folder.relative_to(root) for folder in folders if root in folder.parents]
    return {str(path) for path in inside if ".git" not in path.parts}


def _path_rules(settings: WorkspaceSettings, root: Path) -> PathRules:
    lists = {}
    for key in PATTERN_LISTS:
        lists[key] = [_anchored(pattern, root) for pattern in getattr(settings, key)]
    try:
        return PathRules(**lists)
    except ValueError as error:
        raise UsageError("bad_config", f"{error}.", "Write it as a line of .gitignore.") from None


def _anchored(pattern: str, root: Path) -> str:
    """People also give a file by its full path: `~/project/notes.txt` becomes `/notes.txt`."""
    full = os.path.expanduser(pattern) if pattern.startswith("~/") else pattern
    if full.startswith("/") and (inner := refusals.relative(root, os.path.realpath(full))):
        return f"/{inner}"
    return pattern

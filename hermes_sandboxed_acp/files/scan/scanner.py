"""Scans a workspace, keeps the result up to date, and answers questions about single paths.

A scan has three steps:

1. `Lister` lists the folder. It notes git directories and dependency folders, and enters neither.
2. `SecretFinder` and `ProtectionFinder` examine each path that a rule may apply to.
3. Each extends its findings to the other names of the same files, which gives `Tree.hidden` and
   `Tree.protected`.

A rescan repeats step 2 only for the paths that changed.
"""

import contextlib
import os
from collections.abc import Collection, Container, Iterable, Iterator
from functools import partial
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
from ..path_table import PathTable
from ..walk import LINKS, MODE, Entry
from .lister import Lister
from .protection import ProtectionFinder
from .secrets import SecretFinder
from .symlinks import SymlinkResolver
from .tree import CONFIG_FILE, PathIndex, Tree, outermost

PATTERN_LISTS = (
    *("hide", "reveal", "protect", "unprotect", "private"),
    *("project_reveal", "project_unprotect"),
)

Entries = Iterable[tuple[str, Entry | None]]  # A path that is gone has None.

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
    """The scans block on the disk. The questions are answered from memory.

    One that `follows` the folder makes later scans cheap, and must be closed.
    """

    def __init__(
        self,
        settings: WorkspaceSettings,
        root: Path,
        config_file: str | None = None,
        *,
        follows: bool = False,
    ) -> None:
        self.root = root
        self._lister = Lister(root, follows=follows)
        self.forget_opens, self.close = self._lister.forget_opens, self._lister.close
        self._has_scanned = False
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
        with self._starting_afresh_after_a_failure():
            tree.entries, tree.opaque = self._lister.afresh(partial(self._leaves_closed, tree))
            self._judge_afresh(tree, tree.entries, tree.entries.items())
        return tree

    def scan_again(self) -> Tree:
        """The same result as `scan`, at the cost of what has changed. `rescan` must not be used."""
        if not self._has_scanned:
            return self.scan()
        old, tree = self.tree, Tree()
        with self._starting_afresh_after_a_failure():
            closes = partial(self._leaves_closed, tree)
            tree.entries, tree.opaque = self._lister.again(old, closes=closes)
            tree.changed, tree.linked = tree.entries.differing(old.entries), dict(old.linked)
            # A verdict can depend on more than its own file, such as on what git has committed.
            judged = (*self._secrets.found, *self._secrets.candidate_links, *self._protection.found)
            paths = dict.fromkeys((*old.repositories, *judged, *tree.changed))
            self._judge_afresh(tree, paths, _with_entries(tree, paths))
        return tree

    def rescan(self, skip: Collection[str], *, with_mappings: bool = True) -> Tree:
        """Look again at everything but the folders in `skip`. Unless something changed, the same
        tree comes back.

        The dependency folders and repositories stay those of the last `scan`. Otherwise an agent
        could take `src` out of the change report by putting a `pyvenv.cfg` in it.
        `FolderWatch.suspects` says what `with_mappings` is.
        """
        old = self.tree
        if set(skip) != {*old.dependencies, *old.repositories}:
            self._lister.stop_watching()  # The watch covers only what the last scan entered.
        with self._starting_afresh_after_a_failure():
            listed = self._lister.again(old, skip, with_mappings=with_mappings)
            return self._judge_changes(old, *listed)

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

    @contextlib.contextmanager
    def _starting_afresh_after_a_failure(self) -> Iterator[None]:
        """A scan that fails has spent the watch's events, and has not made them part of a tree."""
        try:
            yield
        except BaseException:
            self._has_scanned = False
            self._lister.stop_watching()
            raise
        self._has_scanned = True

    def _judge_afresh(self, tree: Tree, paths: Iterable[str], entries: Entries) -> None:
        named_git = (path for path in paths if path == ".git" or path.endswith("/.git"))
        tree.repositories = [path for path in named_git if path in tree.entries]
        self._secrets.reset()
        self._protection.reset()
        self._examine(tree, entries)
        self.read_git_config(tree)

    def _judge_changes(self, old: Tree, entries: PathTable[Entry], opaque: set[str]) -> Tree:
        if entries == old.entries and opaque == old.opaque:
            return old
        tree = Tree(entries, opaque, dependencies=old.dependencies, linked=dict(old.linked))
        tree.changed = entries.differing(old.entries)
        for path in old.repositories:
            # A `.git` that is a symlink has no mount on it, so one that changed may be the agent's.
            if path in entries and (not tree.is_link(path) or entries[path] == old.entries[path]):
                tree.repositories.append(path)
        unchanged_links = self._secrets.candidate_links.difference(tree.changed)
        self._examine(tree, _with_entries(tree, [*tree.changed, *unchanged_links]))
        self._conclude(tree)
        return tree

    def _examine(self, tree: Tree, entries: Entries) -> None:
        may_apply, secrets, linked = self.rules.may_apply, self._secrets, tree.linked
        for path, entry in entries:
            is_file = entry is not None and S_ISREG(entry[MODE])
            if entry and is_file and entry[LINKS] > 1:
                linked[path] = entry
            elif linked:
                linked.pop(path, None)
            # Nearly every path is a regular file with a name that no rule applies to. It can be
            # passed over, unless it has taken the place of something hidden, such as a socket.
            if is_file and not may_apply(path) and path not in secrets.found:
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


def _with_entries(tree: Tree, paths: Iterable[str]) -> Entries:
    return ((path, tree.entries.get(path)) for path in paths)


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

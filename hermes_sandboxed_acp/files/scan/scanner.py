"""Scans a workspace and applies the path rules to what is really there."""

import os
import sys
from collections.abc import Collection, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from stat import S_ISDIR, S_ISLNK, S_ISREG

from ...config.schema import Settings
from ...errors import UsageError
from ...policy.files import host_executable
from ...policy.files.names import folded_name
from ...policy.files.paths import (
    DEPENDENCY_NAMES,
    PathRules,
    ancestors,
    holds_secret,
    is_environment,
    within,
)
from ...records import Denial
from ...report import escaping
from .. import nofollow, refusals
from ..git import repositories
from ..location import installations
from ..walk import DEVICE, INODE, LINKS, MODE, Entry, walk
from . import hidden_targets
from .symlinks import Links

UNSCANNED = "folder that cannot be scanned"
CONFIG_FILE = "the sandbox's config file"

_MAX_LOOK = 1 << 20  # bytes read of a file with an ambiguous name
_BRIEFED_PATHS = 20


@dataclass
class Tree:
    entries: dict[str, Entry] = field(default_factory=dict)
    opaque: set[str] = field(default_factory=set)
    hidden: dict[str, str] = field(default_factory=dict)  # path: rule; outermost paths only
    protected: dict[str, str] = field(default_factory=dict)  # likewise, and some may not exist
    dependencies: dict[str, str] = field(default_factory=dict)  # path: "shared" or "private"
    searched: set[str] = field(
        default_factory=set
    )  # dependency folders that a `hide` pattern leads into
    repositories: list[str] = field(default_factory=list)  # the path of each `.git`

    def visible(self) -> Iterator[tuple[str, Entry]]:
        """The project's own files and folders."""
        left_out = {*self.hidden, *self.dependencies, *self.repositories}
        for path, entry in self.entries.items():
            if path in left_out or path.rpartition("/")[0] in left_out:
                left_out.add(path)
            else:
                yield path, entry


def differing(before: Mapping[str, Entry], after: Mapping[str, Entry]) -> list[str]:
    """What is new, changed or gone; parents come before their children."""
    if before is after:
        return []
    known = before.get
    return [path for path, entry in after.items() if known(path) != entry] + [
        p for p in before if p not in after
    ]


class WorkspaceScanner:
    def __init__(self, settings: Settings, root: Path) -> None:
        self.root = root
        self.tree = Tree()
        self._settings = settings
        self._links = Links(root, settings.workspace.path)
        lists = {
            key: getattr(settings.workspace, key)
            for key in ("hide", "reveal", "protect", "unprotect", "private")
        }
        try:
            self.rules = PathRules(
                **{key: [self._anchored(p) for p in patterns] for key, patterns in lists.items()}
            )
        except ValueError as error:
            raise UsageError(
                "bad_config", f"{error}.", "Write it as a line of .gitignore."
            ) from None
        self._secret: dict[str, str] = {}  # by name or content, before links are considered
        self._secret_links: set[str] = (
            set()
        )  # judged at every change, since their targets can come and go
        self._runnable: dict[str, str] = {}
        self.run_by_host: dict[
            str, str
        ] = {}  # named by git's config or by ours, or the target of a protected link
        self._named: dict[str, str] = {}
        self._remembered: dict[str, str] = {}

    def scan(self) -> Tree:
        """Start afresh. Git directories and dependency folders are noted, not entered."""
        tree = Tree()

        def closes(path: str, names: Collection[str]) -> bool:
            if tree.searched and within(path, tree.searched):
                return False
            if kind := self.dependency_kind(path, names):
                tree.dependencies[path] = kind
                if kind == "shared" and any(
                    f"{path.rpartition('/')[2]}/" in p for p in self._settings.workspace.hide
                ):
                    tree.searched.add(path)
                    return False
            is_git = path.rpartition("/")[2] == ".git"
            return bool(kind) or (is_git and not self.rules.unprotected(path, True))

        tree.entries, tree.opaque = walk(self.root, closes=closes)
        tree.repositories = [
            path for path in tree.entries if path == ".git" or path.endswith("/.git")
        ]
        tree.repositories = [path for path in tree.repositories if not within(path, tree.searched)]
        self._secret, self._runnable, self._remembered = {}, {}, hidden_targets.recall(self.root)
        self._secret_links = set()
        self._classify(tree, tree.entries)
        self.read_git_config(tree)
        self.tree = tree
        return tree

    def rescan(self, skip: Container[str]) -> Tree:
        """Look again, at everything but `skip`. The same object comes back if nothing changed."""
        old = self.tree
        entries, opaque = walk(self.root, skip)
        if entries != old.entries or opaque != old.opaque:
            tree = Tree(entries, opaque, dependencies=old.dependencies, searched=old.searched)
            # A `.git` that is a symlink has no mount on it, so one that changed may be the agent's.
            tree.repositories = [
                path
                for path in old.repositories
                if path in entries
                and (not S_ISLNK(entries[path][MODE]) or entries[path] == old.entries[path])
            ]
            changed = differing(old.entries, entries)
            self._classify(tree, [*changed, *(self._secret_links - set(changed))])
            self._conclude(tree)
            self.tree = tree
        return self.tree

    def read_git_config(self, tree: Tree) -> None:
        """Find what the host runs because a setting names it, and bring `tree` up to date with that."""
        named = list(installations().items())
        for dotgit in (
            *(self.root / path for path in tree.repositories),
            *repositories.enclosing(self.root),
        ):
            named += repositories.obeyed_by_git(dotgit)
        if self._settings.sources.config_file:
            named.append((Path(self._settings.sources.config_file).absolute(), CONFIG_FILE))
        self._named = {
            path: rule
            for place, rule in named
            for path in self._links.on_the_way_to(place, look_outside=True)
            if ".git" not in path.split("/")
        }
        self._conclude(tree)

    def dependency_kind(self, path: str, names: Collection[str]) -> str | None:
        if is_environment(names) or self.rules.private(path, True):
            return "private"
        if path.rpartition("/")[2] in DEPENDENCY_NAMES:
            return "shared" if sys.platform == "linux" else "private"
        return None

    def hidden_rule(self, path: str, is_dir: bool = False) -> str | None:
        if (found := within(path, self.tree.hidden)) is not None:
            return self.tree.hidden[found]
        if (folder := within(path, self.tree.dependencies)) and self.tree.dependencies[
            folder
        ] == "private":
            return None
        above = (self.rules.hidden(folder, True) for folder in ancestors(path))
        return next(filter(None, above), None) or self.rules.hidden(path, is_dir)

    def protected_rule(self, path: str, is_dir: bool = False) -> str | None:
        if folder := within(path, self.tree.dependencies):
            return (
                "the host's dependency folder"
                if self.tree.dependencies[folder] == "shared"
                else None
            )
        if (found := within(path, self.tree.protected)) is not None:
            return self.tree.protected[found]
        for step, is_folder in (*((folder, True) for folder in ancestors(path)), (path, is_dir)):
            if folded_name(step) == ".git" and not self.rules.unprotected(step, True):
                return "git directory"
            if rule := self.rules.protected(step, is_folder):
                return rule
        return None

    def refusal(self, path: str, *, write: bool) -> Denial | None:
        inner = refusals.relative(self.root, path)
        if inner is None:
            return refusals.outside(path)
        if rule := self.hidden_rule(inner):
            return Denial("fs", path, f"hidden: {rule}", "Add it to `workspace.reveal`.")
        if write and self._settings.workspace.mode == "readonly":
            return Denial(
                "fs", path, "the workspace is read-only", "Use --mode direct or --mode review."
            )
        if write and (rule := self.protected_rule(inner)):
            key = "private" if within(inner, self.tree.dependencies) else "unprotect"
            remedy = "Edit it yourself." if rule == CONFIG_FILE else f"Add it to `workspace.{key}`."
            return Denial("fs", path, f"read-only: {rule}", remedy)
        if not write and self.rules.revealed(inner, False):
            return None
        return refusals.by_hermes(path, write=write)

    def briefing(self) -> str:
        tree = self.tree
        shared = [path for path, kind in tree.dependencies.items() if kind == "shared"]
        private = [path for path, kind in tree.dependencies.items() if kind == "private"]
        read_only_git = [
            path for path in tree.repositories if not self.rules.unprotected(path, True)
        ]
        lists = {
            "Hidden, so they look empty and cannot be changed": list(tree.hidden),
            "Read-only": [*(path for path in tree.protected if path in tree.entries), *shared],
            "Your own folders, empty at first, in place of the user's": private,
            "Read-only git directories (status, diff and log work; add and commit do not)": read_only_git,
        }
        lines = [
            f"{label}: {listing(paths, _BRIEFED_PATHS)}." for label, paths in lists.items() if paths
        ]
        if self._settings.workspace.mode == "readonly" or "" in tree.protected:
            lines.insert(0, "The whole workspace is read-only.")
        return "\n".join(lines)

    def _classify(self, tree: Tree, paths: Iterable[str]) -> None:
        rules, entries = self.rules, tree.entries
        for path in paths:
            entry = entries.get(path)
            if entry and entry[MODE] & 0o170000 == 0o100000 and not rules.may_apply(path):
                if path in self._secret:  # it was a socket
                    del self._secret[path]
                continue
            self._secret.pop(path, None)
            self._runnable.pop(path, None)
            self._secret_links.discard(path)
            if entry is None:
                continue
            mode = entry[MODE]
            if S_ISLNK(mode) and rules.may_apply(path):
                self._secret_links.add(path)
            if within(path.rpartition("/")[0], tree.searched):
                if not S_ISLNK(mode) and rules.hidden(path, S_ISDIR(mode)) == "workspace.hide":
                    self._secret[path] = "workspace.hide"
                continue
            if (not S_ISLNK(mode) or path in self._secret_links) and (
                rule := self._secret_rule(path, entries)
            ):
                self._secret[path] = rule
            if rule := rules.protected(path, S_ISDIR(mode) or S_ISLNK(mode)):
                self._runnable[path] = rule
            elif S_ISLNK(mode) and path.rpartition("/")[2] in DEPENDENCY_NAMES:
                self._runnable[path] = host_executable.DEPENDENCY_FOLDER

    def _secret_rule(self, path: str, entries: Mapping[str, Entry]) -> str | None:
        target = (
            self._links.on_the_way_to(self.root / path)[-1:]
            if S_ISLNK(entries[path][MODE])
            else [path]
        )
        if not target or target[0] not in entries or S_ISLNK(mode := entries[target[0]][MODE]):
            return None  # leads to nothing that the container can see
        if not S_ISREG(mode) and not S_ISDIR(mode):
            return (
                None
                if target != [path] or self.rules.revealed(path, False)
                else "socket, FIFO or device"
            )
        rule = self.rules.hidden(path, S_ISDIR(mode))
        if rule or S_ISDIR(mode) or not self.rules.ambiguous(path):
            return rule
        content = nofollow.read_file(self.root / target[0], _MAX_LOOK, truncate=True)
        if content is None:  # its owner, the agent, could make it readable again
            return "may hold a key, and cannot be read"
        return "holds a private key or token" if holds_secret(path, content) else None

    def _conclude(self, tree: Tree) -> None:
        """Extend the rules to every other name that the same files have."""
        entries = tree.entries
        hidden = {
            path: rule for path, rule in self._secret.items() if not S_ISLNK(entries[path][MODE])
        }
        hidden = {
            path: rule for path, rule in hidden.items() if not self._is_own_environment(tree, path)
        }
        linked = {path: rule for path, rule in self._remembered.items() if path in entries}
        for link in (path for path in self._secret if S_ISLNK(entries[path][MODE])):
            for target in self._links.on_the_way_to(self.root / link):
                if (
                    target in entries
                    and not S_ISLNK(entries[target][MODE])
                    and target not in hidden
                ):
                    linked.setdefault(target, f"target of the symlink {link}")
        for dotgit in tree.repositories:
            elsewhere = repositories.named_directory(self.root / dotgit)
            path = elsewhere and refusals.relative(self.root, str(elsewhere))
            if (
                path
                and path in entries
                and ".git" not in path.split("/")
                and not dotgit.startswith(f"{path}/")
            ):
                linked.setdefault(path, f"git directory of {dotgit}")
        linked = {
            p: rule
            for p, rule in linked.items()
            if not self.rules.revealed(p, S_ISDIR(entries[p][MODE]))
        }
        if linked != self._remembered:
            hidden_targets.remember(self.root, linked)
            self._remembered = linked
        hidden = linked | hidden | dict.fromkeys(tree.opaque, UNSCANNED)
        aliases = _hard_links(entries, hidden)
        tree.hidden = _outermost(
            hidden | {p: r for p, r in aliases.items() if not self.rules.revealed(p, False)}
        )

        self.run_by_host = dict(self._named)
        for link, rule in self._runnable.items():
            if S_ISLNK(entries[link][MODE]):
                self.run_by_host |= dict.fromkeys(
                    filter(None, self._links.on_the_way_to(self.root / link)), rule
                )
        protected = self.run_by_host | self._runnable
        tree.protected = _outermost(
            {
                path: rule
                for path, rule in (protected | _hard_links(entries, protected)).items()
                if rule == CONFIG_FILE
                or not self.rules.unprotected(path or "*", self._is_folder(tree, path))
            }
        )

    def _is_own_environment(self, tree: Tree, path: str) -> bool:
        """A virtual environment called `.env` gets a private folder like any other."""
        return tree.dependencies.get(path) == "private" and self._secret[path] != "workspace.hide"

    @staticmethod
    def _is_folder(tree: Tree, path: str) -> bool:
        return path not in tree.entries or not S_ISREG(tree.entries[path][MODE])

    def _anchored(self, pattern: str) -> str:
        """People also give a file by its full path."""
        full = os.path.expanduser(pattern) if pattern.startswith("~/") else pattern
        if full.startswith("/") and (inner := refusals.relative(self.root, os.path.realpath(full))):
            return f"/{inner}"
        return pattern


def listing(paths: Collection[str], most: int) -> str:
    """File names are the workspace's text, so each stays on its line and is cut short."""
    shown = ", ".join(escaping.line(path)[:120] for path in sorted(paths)[:most])
    return shown + (f" and {len(paths) - most} more" if len(paths) > most else "")


def _outermost(rules: Mapping[str, str]) -> dict[str, str]:
    return {
        path: rule
        for path, rule in rules.items()
        if not path or within(path.rpartition("/")[0], rules) is None
    }


def _hard_links(entries: Mapping[str, Entry], marked: Mapping[str, str]) -> dict[str, str]:
    """The other names of the marked files, and of the files in marked folders."""
    if not marked:
        return {}
    shared = [
        (path, entry)
        for path, entry in entries.items()
        if entry[LINKS] > 1 and S_ISREG(entry[MODE])
    ]
    first = {
        (entry[DEVICE], entry[INODE]): path
        for path, entry in shared
        if within(path, marked) is not None
    }
    return {
        path: f"hard link to {first[inode]}"
        for path, entry in shared
        if (inode := (entry[DEVICE], entry[INODE])) in first and within(path, marked) is None
    }

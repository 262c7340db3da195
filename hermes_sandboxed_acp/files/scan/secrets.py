"""Decides which paths of a scanned workspace are hidden (G1).

It works in two steps. `examine` judges one path by its name and content, and the answer is kept
until that path changes. `hidden_paths` then adds what depends on the whole tree: the targets of
secret symlinks, hard links, and the folders that could not be scanned. It also asks git, once for
all the new findings, which of them are committed fixtures or harmless environment files.
"""

from pathlib import Path
from stat import S_ISDIR, S_ISLNK, S_ISREG

from ...policy.files.paths import PathRules, holds_secret, within
from .. import nofollow
from ..git import repositories
from ..refusals import relative
from ..walk import MODE
from . import hidden_targets
from .committed_files import as_committed
from .hard_links import hard_links_to
from .symlinks import SymlinkResolver
from .tree import UNSCANNED, Tree, outermost

_MAX_BYTES_SEARCHED = 1 << 20  # of a file whose name alone does not say whether it is secret
_USERS_RULE = "workspace.hide"


class SecretFinder:
    def __init__(self, root: Path, rules: PathRules, symlinks: SymlinkResolver) -> None:
        self._root, self._rules, self._symlinks = root, rules, symlinks
        # Each path that is secret by its own name or content, with its rule.
        self.found: dict[str, str] = {}
        # Symlinks with a name that may be secret. Their targets can come and go while they stay
        # the same, so they are examined again at every change.
        self.candidate_links: set[str] = set()
        # The files of `found` that are shown after all. Like the rest, this verdict stands until
        # the file changes, so that a commit cannot free a file which still has a mask on it.
        self._committed: set[str] = set()
        self._unasked: set[str] = set()
        self.stored_targets: dict[str, str] = {}

    def reset(self) -> None:
        self.found, self.candidate_links = {}, set()
        self._committed, self._unasked = set(), set()
        self.stored_targets = hidden_targets.load(self._root)

    def examine(self, tree: Tree, path: str) -> None:
        """Judge a path that is new, changed or gone."""
        self.found.pop(path, None)
        for known in (self.candidate_links, self._committed, self._unasked):
            known.discard(path)
        if path not in tree.entries:
            return
        mode = tree.entries[path][MODE]
        if S_ISLNK(mode):
            rule = self._rule_for_link(tree, path)
        elif S_ISREG(mode) or S_ISDIR(mode):
            rule = self._rule_for(path, path, S_ISDIR(mode))
        else:
            # A socket or FIFO would be a way to a process on the host.
            rule = None if self._rules.revealed(path, False) else "socket, FIFO or device"
        if rule:
            self.found[path] = rule
            if S_ISREG(mode) and rule != _USERS_RULE:
                self._unasked.add(path)

    def hidden_paths(self, tree: Tree) -> dict[str, str]:
        """Everything to hide, with its rule. This also sets `tree.committed`."""
        if self._unasked:
            self._committed |= as_committed(self._root, self._rules, tree, self._unasked)
            self._unasked = set()
        by_own_name = {
            path: rule
            for path, rule in self.found.items()
            if not (tree.is_link(path) or path in self._committed)
            and not _is_own_environment(tree, path, rule)
        }
        unscanned = dict.fromkeys(tree.opaque, UNSCANNED)
        hidden = self._targets(tree, by_own_name) | by_own_name | unscanned
        for path, rule in hard_links_to(hidden, tree.linked).items():
            if not self._rules.revealed(path, False):
                hidden[path] = rule
        tree.committed = {path for path in self._committed if within(path, hidden) is None}
        return outermost(hidden)

    def _rule_for_link(self, tree: Tree, link: str) -> str | None:
        if not self._rules.may_apply(link):
            return None
        self.candidate_links.add(link)
        passed = self._symlinks.on_the_way_to(self._root / link)
        if not passed or passed[-1] not in tree.entries:
            return None  # It leads to nothing that the container can see.
        target = passed[-1]
        mode = tree.entries[target][MODE]
        if not (S_ISREG(mode) or S_ISDIR(mode)):
            return None
        return self._rule_for(link, target, S_ISDIR(mode))

    def _rule_for(self, name: str, content_at: str, is_dir: bool) -> str | None:
        """The two paths differ for a symlink, which has the name but not the content."""
        rule = self._rules.hidden(name, is_dir)
        if rule or is_dir or not self._rules.ambiguous(name):
            return rule
        content = nofollow.read_file(self._root / content_at, _MAX_BYTES_SEARCHED, truncate=True)
        if content is None:
            # The agent runs as the file's owner, so it could make the file readable again.
            return "may hold a key, and cannot be read"
        return "holds a private key or token" if holds_secret(name, content) else None

    def _targets(self, tree: Tree, already_hidden: dict[str, str]) -> dict[str, str]:
        """What is hidden because something points to it, or did in an earlier run."""
        targets = {path: rule for path, rule in self.stored_targets.items() if path in tree.entries}
        for link in filter(tree.is_link, self.found):
            for path in self._symlinks.on_the_way_to(self._root / link):
                if path in self._committed and self.found[link] != _USERS_RULE:
                    continue
                if path in tree.entries and not tree.is_link(path) and path not in already_hidden:
                    targets.setdefault(path, f"target of the symlink {link}")
        for dotgit in tree.repositories:
            if directory := self._separate_git_directory(tree, dotgit):
                targets.setdefault(directory, f"git directory of {dotgit}")
        targets = {
            path: rule
            for path, rule in targets.items()
            if not self._rules.revealed(path, S_ISDIR(tree.entries[path][MODE]))
        }
        # An agent can make a folder pass for a virtual environment, and must gain nothing by it.
        unlisted = {
            path: rule
            for path, rule in self.stored_targets.items()
            if within(path.rpartition("/")[0], tree.dependencies) is not None
        }
        if targets | unlisted != self.stored_targets:
            self.stored_targets = targets | unlisted
            hidden_targets.save(self._root, self.stored_targets)
        return targets

    def _separate_git_directory(self, tree: Tree, dotgit: str) -> str | None:
        """The ordinary folder of the workspace that a `.git` file or symlink points to, if any.

        It holds the real config and hooks, and no rule about the name `.git` covers it.
        """
        directory = repositories.named_directory(self._root / dotgit)
        path = relative(self._root, str(directory)) if directory else None
        if not path or path not in tree.entries or ".git" in path.split("/"):
            return None
        holds_the_checkout = dotgit.startswith(f"{path}/")
        return None if holds_the_checkout else path


def _is_own_environment(tree: Tree, path: str, rule: str) -> bool:
    """A virtual environment called `.env` is no secret. It gets a private folder like any other."""
    return path in tree.dependencies and rule != _USERS_RULE

"""Decides which paths of a scanned workspace are read-only, because the host runs them (G4).

A path gets here in one of four ways:

    by its name             .vscode, or a match of `workspace.protect`
    a setting names it      git's core.hooksPath, our config file, our own installation
    a symlink leads to it   shared/editor, if `.vscode -> shared/editor`
    it is a hard link       to any of the above
"""

from pathlib import Path
from stat import S_ISDIR, S_ISLNK, S_ISREG

from ...policy.files.host_executable import DEPENDENCY_FOLDER
from ...policy.files.paths import DEPENDENCY_NAMES, PROJECT_FILE, PathRules
from ..git import repositories
from ..location import installations
from ..walk import MODE
from .hard_links import hard_links_to
from .symlinks import SymlinkResolver
from .tree import CONFIG_FILE, Tree, outermost


class ProtectionFinder:
    def __init__(
        self, root: Path, rules: PathRules, symlinks: SymlinkResolver, config_file: str | None
    ) -> None:
        self._root, self._rules, self._symlinks = root, rules, symlinks
        self._config_file = config_file
        # Each path that is protected by its own name, with its rule.
        self.found: dict[str, str] = {}
        self._named_by_settings: dict[str, str] = {}
        # The paths that the host runs although their names do not say so: those that a setting
        # names, and those that a protected symlink leads through. `unprotect` does not shorten
        # this list, because a change to one of them is flagged even where it is allowed.
        self.run_by_host: dict[str, str] = {}

    def reset(self) -> None:
        self.found = {}

    def examine(self, tree: Tree, path: str) -> None:
        """Judge a path that is new, changed or gone."""
        self.found.pop(path, None)
        name = path.rpartition("/")[2]
        if path not in tree.entries:
            return
        mode = tree.entries[path][MODE]
        if rule := self._rules.protected(path, S_ISDIR(mode) or S_ISLNK(mode)):
            self.found[path] = rule
        elif S_ISLNK(mode) and name in DEPENDENCY_NAMES:
            self.found[path] = DEPENDENCY_FOLDER

    def read_settings(self, tree: Tree) -> None:
        """Find the places in the workspace that git's config or ours tells the host to run."""
        places = list(installations().items())
        inside = [self._root / path for path in tree.repositories]
        for dotgit in (*inside, *repositories.enclosing(self._root)):
            places += repositories.obeyed_by_git(dotgit)
        if self._config_file:
            places.append((Path(self._config_file).absolute(), CONFIG_FILE))
        self._named_by_settings = {}
        for place, rule in places:
            for path in self._symlinks.on_the_way_to(place, look_outside=True):
                if ".git" not in path.split("/"):  # A git directory is covered as a whole.
                    self._named_by_settings[path] = rule

    def protected_paths(self, tree: Tree) -> dict[str, str]:
        """Everything to make read-only, with its rule. This also updates `run_by_host`."""
        run_by_host = dict(self._named_by_settings)
        for link in filter(tree.is_link, self.found):
            for path in self._symlinks.on_the_way_to(self._root / link):
                if path:  # A link to the workspace itself must not make all of it read-only.
                    run_by_host[path] = self.found[link]
        self.run_by_host = run_by_host
        protected = run_by_host | self.found
        protected |= hard_links_to(protected, tree.linked)
        return outermost(
            {path: rule for path, rule in protected.items() if not self._freed(tree, path, rule)}
        )

    def _freed(self, tree: Tree, path: str, rule: str) -> bool:
        """An agent that could edit a config file could free everything else, so it never is."""
        if rule in (CONFIG_FILE, PROJECT_FILE):
            return False
        may_be_folder = path not in tree.entries or not S_ISREG(tree.entries[path][MODE])
        # No pattern matches the empty path, so `*` stands for the workspace itself.
        return self._rules.unprotected(path or "*", may_be_folder)

"""Turns a scan into the mounts of one container, and tells when they no longer suffice.

For a project with `a/.env`, `.vscode`, `.venv` and `.git`, the plan is:

    target          source                              access
    project         project                             writable, unless the mode is readonly
    project/a       project/a                           writable, but a mount point cannot move
    project/a/.env  an empty file (a mask)              read-only
    project/.vscode project/.vscode                     read-only
    project/.venv   the agent's copy, in our state      writable
    project/.git    a private git directory             writable; its history is mounted read-only

A mount sits on an inode, not on a name, and vanishes when the host replaces what it sits on. The
plan remembers each such inode, so that `covers` can check them before every turn.
"""

import os
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISDIR, S_ISLNK, S_ISREG

from ...engines.base import Mount
from ...errors import StartError, TransientStartError, UsageError
from ...policy.files.paths import ancestors, within
from ...state import folder_key
from .. import nofollow
from ..dependencies.copies import DependencyCopies, shown_dependencies
from ..git.private import PrivateRepositories
from ..git.private_checkout import exclude_at_any_level
from ..git.private_directory import Places, PrivateDirectory
from ..scan.scanner import WorkspaceScanner
from ..scan.tree import Tree
from ..staging import Staging, make_readable_folder
from ..substitutes import sources, substitutes
from ..walk import CTIME, DEVICE, INODE, MODE, Entry, entry_of

MAX_MOUNTS = 5000

_MAX_HELD = 100  # folders kept open, which is well under the usual limit on descriptors
_OURS = "/.acp-sandbox"  # where our own mounts are in the container


@dataclass(frozen=True)
class Planned:
    """A mount, and the status that its source had when it was scanned or made."""

    mount: Mount
    source: Entry


def needing_a_mount(tree: Tree) -> tuple[set[str], set[str]]:
    """The paths to mask, and the paths to make read-only.

    A symlink is in neither set: the engine would follow it, and mount whatever it leads to.
    """
    read_only = {
        path
        for path in tree.protected
        if path in tree.entries
        and not S_ISLNK(tree.entries[path][MODE])
        and within(path, tree.hidden) is None
        and path not in tree.dependencies
    }
    return set(tree.hidden), read_only


class Plan:
    """The mounts of one container. A `read_folder` gets none that is writable."""

    def __init__(
        self,
        scanner: WorkspaceScanner,
        repositories: PrivateRepositories,
        dependencies: DependencyCopies,
        owner: tuple[int, int],
        *,
        read_only: bool,
        read_folder: bool = False,
    ) -> None:
        self.root, self.tree = scanner.root, scanner.tree
        self.read_only = read_only or "" in self.tree.protected
        self.mounts: dict[str, Planned] = {}  # by target
        # The folders in which the container cannot change the host's files, so rescans skip them.
        self.closed: set[str] = set()
        self.git_template = ""  # where the container has ours, if it needs one
        self._owner, self._is_read_folder = owner, read_folder
        self._ours = f"{_OURS}/read/{folder_key(self.root)}" if read_folder else _OURS
        self._masked, self._read_only_paths = needing_a_mount(self.tree)
        self._substitutes = substitutes(scanner)
        self._substitute_sources = {
            source: self.tree.entries[source] for source in sources(scanner).values()
        }
        self._covered: dict[str, Entry] = {}  # what each mount in the workspace sits on
        self._held: dict[Path, int] = {}  # the descriptors that `_hold` keeps open
        self._staging = Staging()
        try:
            self._make(repositories, dependencies)
        except BaseException:
            self.close()
            raise

    def intact(self, path: str, tree: Tree) -> bool:
        """Whether the mount at `path` is still in place."""
        return path in self._covered and self._unchanged(
            self.root / path, self._covered[path], tree.entries.get(path)
        )

    def covers(self, tree: Tree, exempt: Container[str]) -> bool:
        """Whether the mounts still do all that `tree` needs, outside the `exempt` folders."""
        masked, read_only = needing_a_mount(tree)
        missing = masked - self._masked
        if not self.read_only:
            missing |= read_only - self._read_only_paths
        if any(within(path, exempt) is None for path in missing):
            return False
        if any(tree.entries.get(path) != then for path, then in self._substitute_sources.items()):
            return False
        return all(self.intact(path, tree) for path in self._covered)

    def masked_paths(self) -> set[str]:
        return self._masked

    def protected_paths(self) -> set[str]:
        """The paths whose mounts keep the agent from the host's own folders and from host code."""
        private = self._covered.keys() & {*self.tree.repositories, *self.tree.dependencies}
        return private if self.read_only else private | self._read_only_paths

    def out_of_reach(self, tree: Tree) -> set[str]:
        """Folders in which only the host can have changed anything."""
        return {
            path
            for path in (*self._masked, *self._read_only_paths, *self.closed)
            if self.intact(path, tree)
        }

    def close(self) -> None:
        while self._held:
            os.close(self._held.popitem()[1])
        self._staging.close()

    def _make(self, repositories: PrivateRepositories, dependencies: DependencyCopies) -> None:
        tree = self.tree
        self._add(self.root, str(self.root), self.read_only)
        # Nobody else can reach this file, so verification.py learns from it how the engine works.
        self.marker = self._staging.file("marker")
        self._add(self.marker, f"{self._ours}/marker", True)
        for path in self._read_only_paths:
            self._bind(path, read_only=True)
        for path, copy in dependencies.open(shown_dependencies(tree), self._owner).items():
            self._cover(path, copy, read_only=self._is_read_folder)
        repositories.open(self._owner, self._places_of)
        for directory in repositories.directories:
            is_protected = within(directory.path, tree.protected) is not None
            self._add_git(directory, read_only=self._is_read_folder or is_protected)
        for path in repositories.unverified:
            if S_ISREG(tree.entries[path][MODE]):
                self._bind(path, read_only=True)
        self.closed = {*tree.dependencies, *tree.repositories}
        for path in self._masked:
            self._cover(path, self._mask(path))
        if not self.read_only:
            self._pin_parent_folders()
            self._add_git_template()
        for path, entry in self._covered.items():
            self._hold(self.root / path, entry)

    def _pin_parent_folders(self) -> None:
        """Make each folder above a mount a mount point too, since those cannot be renamed.

        Otherwise `mv a b` would carry `a/.vscode` away and leave room for the agent's own, or
        move a secret to a path that the user's `hide` pattern does not match in the next run.
        """
        parents: set[str] = set()
        for path in self._covered:
            parents.update(ancestors(path))
        unwritable = {*self._read_only_paths, *self.tree.dependencies}
        for folder in parents - self._covered.keys():
            if within(folder, unwritable) is None:
                self._bind(folder, read_only=False)

    def _places_of(self, path: str) -> Places:
        ours = f"{self._ours}/git/{folder_key(Path(path))}"
        # A worktree's or submodule's `.git` is a file, and only a file can be mounted on it.
        is_folder = S_ISDIR(self.tree.entries[path][MODE])
        return Places(str(self.root / path) if is_folder else ours, f"{ours}-history")

    def _add_git(self, directory: PrivateDirectory, *, read_only: bool) -> None:
        """Cover a `.git` with its private directory. Nothing of the real one is mounted."""
        path, places = directory.path, self._places_of(directory.path)
        if S_ISDIR(self.tree.entries[path][MODE]):
            self._cover(path, directory.folder, read_only=read_only)
        else:
            pointer = f"gitdir: {places.directory}\n".encode()
            self._cover(path, self._staging.file(f"pointers/{len(self.mounts)}", pointer))
            self._add(directory.folder, places.directory, read_only)
        self._add(directory.history.folder, places.history, True)

    def _add_git_template(self) -> None:
        """Keep the masks out of a repository that the agent begins with `git init`.

        It would commit `.env` as an empty file, and the user's next `git stash` would empty theirs.
        """
        if ".git" in self.tree.repositories or not self._masked:
            return
        self._staging.file("template/info/exclude", exclude_at_any_level(self._masked))
        template = make_readable_folder(self._staging.folder / "template/hooks").parent
        self.git_template = f"{self._ours}/git-template"
        self._add(template, self.git_template, True)

    def _mask(self, path: str) -> Path:
        """Make the empty file or folder, or the substitute, that is mounted over a hidden path.

        /dev/null would not do for a file, because git cannot add a device.
        """
        entries = self.tree.entries
        if not S_ISDIR(entries[path][MODE]):
            mode = _mask_mode(entries[path])
            if path in self._substitutes:
                name = f"substitutes/{len(self.mounts)}"
                return self._staging.file(name, self._substitutes[path], mode)
            mask = self._staging.folder / f"empty-{mode:o}"
            return mask if mask.exists() else self._staging.file(mask.name, mode=mode)
        return self._empty_folder()

    def _empty_folder(self) -> Path:
        return make_readable_folder(self._staging.folder / f"folders/{len(self.mounts)}")

    def _bind(self, path: str, *, read_only: bool) -> None:
        """Mount a path of the workspace onto itself."""
        self._covered[path] = self.tree.entries[path]
        self._add(self.root / path, str(self.root / path), read_only, self.tree.entries[path])

    def _cover(self, path: str, source: Path, *, read_only: bool = True) -> None:
        """Mount something of ours over a path of the workspace."""
        self._covered[path] = self.tree.entries[path]
        self._add(source, str(self.root / path), read_only)

    def _add(
        self, source: Path, target: str, read_only: bool, scanned: Entry | None = None
    ) -> None:
        if len(self.mounts) >= MAX_MOUNTS:
            message = (
                f"Hiding and protecting the files of {self.root} "
                f"takes more than {MAX_MOUNTS} mounts."
            )
            remedy = (
                "Hide or protect their folders instead (`acp-sandbox policy` lists them), "
                "or use --mode review."
            )
            raise UsageError("workspace_too_large", message, remedy)
        # Python decodes the bytes of a name that are not UTF-8 as lone surrogates.
        if any("\ud800" <= char <= "\udfff" for char in f"{source}{target}"):
            message = (
                f"{os.fsencode(target)!r} needs a mount, and the engine takes only UTF-8 names."
            )
            raise StartError("mount_refused", message, "Rename it, or use --mode review.")
        self.mounts[target] = Planned(
            Mount(source, target, read_only), scanned or entry_of(os.lstat(source))
        )

    def _hold(self, path: Path, entry: Entry) -> None:
        """Keep a folder open, so that one which replaces it cannot get the same inode number."""
        if S_ISDIR(entry[MODE]) and len(self._held) < _MAX_HELD and path not in self._held:
            try:
                self._held[path] = nofollow.hold_folder(path)
            except PermissionError:
                pass  # `_unchanged` then judges it by its change time.
            except OSError:
                raise moved(str(path)) from None

    def _unchanged(self, path: Path, then: Entry, now: Entry | None) -> bool:
        """An inode number can be reused unless we hold it, so the change time must match too."""
        if now is None or (now[DEVICE], now[INODE]) != (then[DEVICE], then[INODE]):
            return False
        return path in self._held or now[CTIME] == then[CTIME]


def _mask_mode(entry: Entry) -> int:
    """A mask keeps its file's executable bit, which git would otherwise see as a change."""
    return 0o755 if S_ISREG(entry[MODE]) and entry[MODE] & 0o100 else 0o644


def moved(path: str) -> TransientStartError:
    """The error for a path that changed between the scan and the mount. The start is retried."""
    message = f"{path} is not what it was when the workspace was scanned."
    return TransientStartError(
        "mount_changed", message, "Stop whatever is moving it, or use --mode review."
    )

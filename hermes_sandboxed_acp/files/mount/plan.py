"""Turns a scan into mounts, and notices when the host has pulled one from under the container."""

import os
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path
from stat import S_ISDIR, S_ISLNK, S_ISREG

from ...engines.base import Mount
from ...errors import StartError, TransientStartError, UsageError
from ...policy.files.paths import ancestors, within
from .. import nofollow
from ..git import repositories
from ..git.private_directory import GitView, hidden_patterns
from ..scan.scanner import WorkspaceScanner
from ..scan.tree import Tree
from ..staging import Staging, make_readable_folder
from ..walk import CTIME, DEVICE, INODE, MODE, Entry, entry_of
from .private_folders import PrivateFolder

MAX_MOUNTS = 1000

_MAX_HELD = 100
_OURS = "/.acp-sandbox"  # in the container


@dataclass(frozen=True)
class Planned:
    mount: Mount
    source: Entry  # as it was scanned or made


def needing_a_mount(tree: Tree) -> tuple[set[str], set[str]]:
    """The paths to mask and the paths to make read-only. A symlink cannot be mounted over, so it is neither."""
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
    """The mounts of one container."""

    def __init__(
        self, scanner: WorkspaceScanner, owner: tuple[int, int], *, read_only: bool
    ) -> None:
        self.root, self.tree = scanner.root, scanner.tree
        self.read_only = read_only or "" in self.tree.protected
        self.mounts: dict[str, Planned] = {}  # by target
        self.views: list[GitView] = []
        self.unverified: list[str] = []  # each `.git` that git will not work in
        self.writable_git: list[str] = []
        self.closed: set[str] = (
            set()
        )  # folders that the container cannot write, which no scan enters
        self.seeds: dict[
            str, str
        ] = {}  # private folder: where in the container its first content is
        self.git_settings = {"safe.directory": "*"}
        self._owner = owner
        self._covered: dict[str, Entry] = {}  # what each mount in the workspace sits on
        self._stores: dict[Path, Entry] = {}
        self._held: dict[Path, int] = {}
        self._staging = Staging()
        try:
            self._make(scanner)
        except BaseException:
            self.close()
            raise

    def intact(self, path: str, tree: Tree) -> bool:
        """Whether the mount at `path` is still in place. One vanishes when the host replaces what it sits on."""
        return path in self._covered and self._unchanged(
            self.root / path, self._covered[path], tree.entries.get(path)
        )

    def covers(self, tree: Tree, exempt: Container[str]) -> bool:
        """Whether the mounts still do all that `tree` needs, outside the `exempt` folders."""
        masked, read_only = needing_a_mount(tree)
        missing = (masked - self._masked) | (set() if self.read_only else read_only - self._fixed)
        if any(within(path, exempt) is None for path in missing):
            return False
        stores = ((path, then, nofollow.status(path)) for path, then in self._stores.items())
        return all(self.intact(path, tree) for path in self._covered) and all(
            self._unchanged(path, then, entry_of(now) if now else None)
            for path, then, now in stores
        )

    def masked_paths(self) -> set[str]:
        return self._masked

    def protected_paths(self) -> set[str]:
        """The paths whose mounts keep the agent from a real `.git`, or from writing host code."""
        git = self._covered.keys() & self.tree.repositories
        return git if self.read_only else git | self._fixed

    def out_of_reach(self, tree: Tree) -> set[str]:
        """Folders in which only the host can have changed anything."""
        return {
            path
            for path in (*self._masked, *self._fixed, *self.closed, *tree.searched)
            if self.intact(path, tree)
        }

    def close(self) -> None:
        while self._held:
            os.close(self._held.popitem()[1])
        self._staging.close()

    def _make(self, scanner: WorkspaceScanner) -> None:
        tree = self.tree
        self._masked, self._fixed = needing_a_mount(tree)
        self._add(self.root, str(self.root), self.read_only)
        self.marker = self._staging.file("marker")
        self._add(self.marker, f"{_OURS}/marker", True)
        for path in self._fixed:
            self._bind(path, read_only=True)
        for path, kind in tree.dependencies.items():
            if within(path, tree.hidden) is None:
                if kind == "shared":
                    self._bind(path, read_only=True)
                else:
                    self._add_private(path)
        for path in tree.repositories:
            if within(path, tree.hidden) is None:
                if S_ISDIR(tree.entries[path][MODE]) and scanner.rules.unprotected(path, True):
                    self.writable_git.append(path)
                else:
                    self._add_git(path)
        self.closed = {*tree.dependencies, *tree.repositories} - {
            *self.writable_git,
            *tree.searched,
        }
        for path in self._masked:
            self._cover(path, self._mask(path))
        if self.writable_git and self._masked:
            self._keep_masks_out_of_commits()
        if not self.read_only:
            # A mount point cannot be renamed, so nothing can be carried off and put back as the agent's own.
            for folder in {folder for path in self._covered for folder in ancestors(path)} - set(
                self._covered
            ):
                if (
                    within(folder, self._fixed) is None
                    and within(folder, tree.dependencies) is None
                ):
                    self._bind(folder, read_only=False)
        for path, entry in self._covered.items():
            self._hold(self.root / path, entry)

    def _add_git(self, path: str) -> None:
        mode = self.tree.entries[path][MODE]
        if (repository := repositories.locate(self.root, path)) is None:
            self.unverified.append(path)
            if S_ISREG(mode):
                self._bind(path, read_only=True)
            return
        name = f"git/{len(self.views)}"
        view = GitView(self.root, path, repository, self._staging.folder / name)
        self.views.append(view)
        view.refresh(self.tree.hidden)
        stores = {
            store: found
            for store in repositories.STORES
            if (found := nofollow.status(repository.common / store))
        }
        stores = {store: found for store, found in stores.items() if S_ISDIR(found.st_mode)}
        for store in stores:
            make_readable_folder(view.folder / store)
        if S_ISDIR(mode):
            target = str(self.root / path)
            self._cover(path, view.folder)
        else:
            target = f"{_OURS}/{name}"
            self._cover(path, self._staging.file(f"{name}.pointer", f"gitdir: {target}\n".encode()))
            self._add(view.folder, target, True)
        for store, found in stores.items():
            source = repository.common / store
            self._stores[source] = entry_of(found)
            self._add(source, f"{target}/{store}", True, entry_of(found))
            self._hold(source, entry_of(found))

    def _keep_masks_out_of_commits(self) -> None:
        """The real index is in use, so a filter answers for each mask with what the index already holds."""
        tops = [dotgit.removesuffix(".git") for dotgit in self.writable_git]
        paths = sorted(
            {
                path.removeprefix(top)
                for top in tops
                for path in self._masked
                if path.startswith(top)
            }
        )
        self._staging.file("masks/attributes", hidden_patterns(paths, " filter=hidden -diff -text"))
        self._add(
            self._staging.file("masks/exclude", hidden_patterns(paths)).parent,
            f"{_OURS}/masks",
            True,
        )
        self.git_settings |= {
            "core.attributesFile": f"{_OURS}/masks/attributes",
            "core.excludesFile": f"{_OURS}/masks/exclude",
            "filter.hidden.clean": "git cat-file blob :0:%f",
            "filter.hidden.smudge": "cat",
            "filter.hidden.required": "true",
        }

    def _mask(self, path: str) -> Path:
        """An empty regular file or folder: git cannot add a device, and notices the executable bit."""
        entries = self.tree.entries
        if not S_ISDIR(entries[path][MODE]):
            mode = 0o755 if S_ISREG(entries[path][MODE]) and entries[path][MODE] & 0o100 else 0o644
            mask = self._staging.folder / f"empty-{mode:o}"
            return mask if mask.exists() else self._staging.file(mask.name, mode=mode)
        name = f"folders/{len(self.mounts)}"
        if self.writable_git:  # or `git add` would record the files in it as deleted
            for inner, entry in entries.items():
                if inner.startswith(f"{path}/") and S_ISREG(entry[MODE]):
                    self._staging.file(
                        name + inner[len(path) :], mode=0o755 if entry[MODE] & 0o100 else 0o644
                    )
        return make_readable_folder(self._staging.folder / name)

    def _add_private(self, path: str) -> None:
        folder, entry = PrivateFolder(self.root, path), self.tree.entries[path]
        self._cover(path, folder.open(self._owner), read_only=False)
        if folder.starts_from(entry):
            self.seeds[path] = f"{_OURS}/seeds/{len(self.seeds)}"
            self._add(self.root / path, self.seeds[path], True, entry)

    def _bind(self, path: str, *, read_only: bool) -> None:
        self._covered[path] = self.tree.entries[path]
        self._add(self.root / path, str(self.root / path), read_only, self.tree.entries[path])

    def _cover(self, path: str, source: Path, *, read_only: bool = True) -> None:
        self._covered[path] = self.tree.entries[path]
        self._add(source, str(self.root / path), read_only)

    def _add(
        self, source: Path, target: str, read_only: bool, scanned: Entry | None = None
    ) -> None:
        if len(self.mounts) >= MAX_MOUNTS:
            message = f"Hiding and protecting the files of {self.root} takes more than {MAX_MOUNTS} mounts."
            remedy = "Hide or protect their folders instead (`acp-sandbox policy` lists them), or use --mode review."
            raise UsageError("workspace_too_large", message, remedy)
        if any("\ud800" <= sign <= "\udfff" for sign in f"{source}{target}"):
            message = (
                f"{os.fsencode(target)!r} needs a mount, and the engine takes only UTF-8 names."
            )
            raise StartError("mount_refused", message, "Rename it, or use --mode review.")
        self.mounts[target] = Planned(
            Mount(source, target, read_only), scanned or entry_of(os.lstat(source))
        )

    def _hold(self, path: Path, entry: Entry) -> None:
        """While a folder is open, its inode number cannot be given to a folder that replaces it."""
        if S_ISDIR(entry[MODE]) and len(self._held) < _MAX_HELD and path not in self._held:
            try:
                self._held[path] = nofollow.hold_folder(path)
            except PermissionError:
                pass  # it is then judged by its change time
            except OSError:
                raise moved(str(path)) from None

    def _unchanged(self, path: Path, then: Entry, now: Entry | None) -> bool:
        if now is None or (now[DEVICE], now[INODE]) != (then[DEVICE], then[INODE]):
            return False
        return path in self._held or now[CTIME] == then[CTIME]


def moved(path: str) -> TransientStartError:
    message = f"{path} is not what it was when the workspace was scanned."
    return TransientStartError(
        "mount_changed", message, "Stop whatever is moving it, or use --mode review."
    )

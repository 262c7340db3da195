"""Gives the copy a `.git` of its own for each of the user's. Nothing of it ever comes back.

The objects and refs are the user's. The config is cut down to an allowlist and there are no hooks,
so no token in a remote's URL or in a header reaches the agent.
"""

import contextlib
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ...policy.files import git_config
from ...policy.files.paths import within
from .. import nofollow
from ..changes.edits import CHUNK
from ..changes.host_files import open_file
from ..git import repositories
from ..git.launcher import users_identity
from ..git.private_directory import GitView
from ..git.repositories import Repository
from ..scan.scanner import WorkspaceScanner
from ..walk import MODE, SIZE, Entry, entry_of, walk
from .transfer import Item


class GitCopier:
    """Sends a repository again only when its refs or packs change, so the agent's commits last.

    That same test shows whether a copy is whole. `git gc` writes a new pack or `packed-refs` before
    it removes the files that these replace. So if they are the same after a copy as before it,
    whatever vanished meanwhile is in a file that we sent.
    """

    def __init__(self, scanner: WorkspaceScanner) -> None:
        self._scanner, self._root = scanner, scanner.root
        self._repositories: dict[str, Repository] = {}
        self._versions: dict[str, object] = {}
        self._sent_versions: dict[str, object] = {}
        # An object's file never changes, so each is sent to a container once.
        self._sent_objects: set[str] = set()
        self._objects_under_way: set[str] = set()
        self.hidden_in_history: set[str] = set()

    def refresh(self) -> None:
        tree = self._scanner.tree
        shown = [path for path in tree.repositories if within(path, tree.hidden) is None]
        located = {path: repositories.locate(self._root, path) for path in shown}
        self._repositories = {path: found for path, found in located.items() if found}
        self._versions = {path: _version_of(found) for path, found in self._repositories.items()}

    @property
    def due(self) -> list[str]:
        """The repositories that the container lacks, or has in another version."""
        return [
            path for path, now in self._versions.items() if self._sent_versions.get(path) != now
        ]

    @property
    def borrowing(self) -> list[str]:
        """The repositories that keep objects elsewhere. We follow no such pointer."""
        return [
            path
            for path, repository in self._repositories.items()
            if repositories.read_text(repository.common / "objects/info/alternates").strip()
        ]

    def forget(self) -> None:
        """Call this for a new container."""
        self._sent_versions, self._sent_objects = {}, set()

    def delivered(self) -> None:
        """Call this once the container has taken all of `items`."""
        self._sent_versions = dict(self._versions)
        self._sent_objects |= self._objects_under_way

    def items(self) -> Iterator[Item]:
        self._objects_under_way = set()
        for path in self.due:
            repository = self._repositories[path]
            yield Item(path, "folder")
            yield from (Item(f"{path}/{name}") for name in ("refs", "reftable", "packed-refs"))
            yield from self._private_files(path, repository)
            # The refs go first, so that none of them is newer than the objects.
            for store in reversed(repositories.STORES):
                for name in _finished_files(repository.common / store):
                    inner = f"{path}/{store}/{name}"
                    if inner not in self._sent_objects:
                        yield from self._file(inner, repository.common / store, name)

    def _file(self, path: str, store: Path, name: str) -> Iterator[Item]:
        """The item's content is read while this generator waits, with the file open."""
        with contextlib.suppress(FileNotFoundError), open_file(store, name) as file:
            size = os.fstat(file.fileno()).st_size
            lengths = (min(CHUNK, size - offset) for offset in range(0, size, CHUNK))
            # The size is sent first, so a file that shrinks is padded to keep the stream in step.
            content = (file.read(length).ljust(length, b"\0") for length in lengths)
            yield Item(path, "file", 0o644, size, content)
            if store.name == "objects":
                self._objects_under_way.add(path)

    def _private_files(self, path: str, repository: Repository) -> Iterator[Item]:
        """HEAD, the index and the config, as a mounted workspace would show them."""
        tree = self._scanner.tree
        with tempfile.TemporaryDirectory(prefix="acp-sandbox-git-") as scratch:
            folder = Path(scratch).resolve() / "view"
            view = GitView(self._root, path, repository, folder)
            view.refresh([*tree.hidden, *tree.dependencies])
            self.hidden_in_history.update(
                name for name in view.hidden_in_history() if within(name, tree.hidden) is not None
            )
            config = folder / "config"
            identity = _as_config(users_identity(self._root, (self._root / path).parent))
            config.write_bytes(os.fsencode(identity) + config.read_bytes())
            for name, entry in _entries(folder).items():
                if stat.S_ISDIR(entry[MODE]):
                    yield Item(f"{path}/{name}", "folder")
                else:
                    content = (folder / name).read_bytes()
                    yield Item(f"{path}/{name}", "file", 0o644, entry[SIZE], [content])


def _entries(folder: Path) -> dict[str, Entry]:
    return walk(folder)[0] if folder.is_dir() and not folder.is_symlink() else {}


def _finished_files(store: Path) -> dict[str, Entry]:
    """Leaves out what git is still writing, and its caches, which may name packs that have gone."""
    return {
        path: entry
        for path, entry in _entries(store).items()
        if stat.S_ISREG(entry[MODE])
        and not path.endswith(".lock")
        and not (store.name == "objects" and _is_temporary_or_cache(path))
    }


def _is_temporary_or_cache(path: str) -> bool:
    name = path.rpartition("/")[2]
    return path.startswith("info/") or name.startswith(("tmp_", ".tmp-", "multi-pack-index"))


def _version_of(repository: Repository) -> object:
    """A value that changes whenever a ref moves, or refs or objects are packed."""
    common = repository.common
    statuses = [nofollow.status(repository.own / "HEAD"), nofollow.status(common / "packed-refs")]
    packs = {
        name for name in nofollow.names_in(common / "objects/pack") if name.startswith("pack-")
    }
    return (
        [status and entry_of(status) for status in statuses],
        _finished_files(common / "refs"),
        _finished_files(common / "reftable"),
        packs,
    )


def _as_config(identity: dict[str, str]) -> str:
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": " "})
    lines = [f'[user]\n{key} = "{value.translate(escapes)}"\n' for key, value in identity.items()]
    return git_config.sanitised("".join(lines))

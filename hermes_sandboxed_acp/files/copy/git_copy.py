"""Gives the copy a `.git` of its own for each of the user's. It goes one way: nothing of it comes back."""

import contextlib
import os
import stat
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ...policy.files import git_config
from ...policy.files.paths import within
from ..changes.host_files import open_file
from ..git import repositories
from ..git.launcher import git_program
from ..git.private_directory import GitView
from ..git.repositories import Repository
from ..scan.scanner import WorkspaceScanner
from ..walk import MODE, SIZE, Entry, entry_of, walk
from .content_store import CHUNK
from .transfer import Item

_GIT_SECONDS = 10


class GitCopier:
    """Sent again only when the user's refs move, so that the agent's commits last from turn to turn."""

    def __init__(self, scanner: WorkspaceScanner) -> None:
        self._scanner, self._root = scanner, scanner.root
        self._found: dict[
            str, tuple[Repository, object]
        ] = {}  # with a value that changes when the refs do
        self._sent: dict[str, object] = {}
        self._objects: set[str] = set()
        self._sending: set[str] = set()
        self.hidden_in_history: set[str] = set()

    def refresh(self) -> None:
        tree = self._scanner.tree
        shown = [path for path in tree.repositories if within(path, tree.hidden) is None]
        located = {path: repositories.locate(self._root, path) for path in shown}
        self._found = {path: (found, _state_of(found)) for path, found in located.items() if found}

    @property
    def due(self) -> list[str]:
        return [path for path, (_, state) in self._found.items() if self._sent.get(path) != state]

    def forget(self) -> None:
        self._sent, self._objects = {}, set()

    def delivered(self) -> None:
        self._sent = {path: state for path, (_, state) in self._found.items()}
        self._objects |= self._sending

    def items(self) -> Iterator[Item]:
        self._sending = set()
        for path in self.due:
            repository = self._found[path][0]
            yield from (Item(path, "folder"), Item(f"{path}/refs"), Item(f"{path}/reftable"))
            yield from self._own_files(path, repository)
            for store in reversed(
                repositories.STORES
            ):  # refs first, so that no ref is newer than the objects
                for name, entry in _entries(repository.common / store).items():
                    inner = f"{path}/{store}/{name}"
                    if (
                        stat.S_ISREG(entry[MODE])
                        and inner not in self._objects
                        and not name.startswith("info/")
                    ):
                        yield from _file(inner, repository.common / store, name)
                        if store == "objects":
                            self._sending.add(inner)

    def _own_files(self, path: str, repository: Repository) -> Iterator[Item]:
        tree = self._scanner.tree
        with tempfile.TemporaryDirectory(prefix="acp-sandbox-git-") as scratch:
            view = GitView(self._root, path, repository, folder := Path(scratch).resolve() / "view")
            view.refresh([*tree.hidden, *tree.dependencies])
            held = view.hidden_in_history()
            self.hidden_in_history.update(
                name for name in held if within(name, tree.hidden) is not None
            )
            config = folder / "config"
            config.write_bytes(os.fsencode(_identity(self._root, path)) + config.read_bytes())
            for name, entry in _entries(folder).items():
                if stat.S_ISDIR(entry[MODE]):
                    yield Item(f"{path}/{name}", "folder")
                else:
                    yield Item(
                        f"{path}/{name}", "file", 0o644, entry[SIZE], [(folder / name).read_bytes()]
                    )


def _entries(folder: Path) -> dict[str, Entry]:
    return walk(folder)[0] if folder.is_dir() and not folder.is_symlink() else {}


def _state_of(repository: Repository) -> object:
    files = (repository.own / "HEAD", repository.common / "packed-refs")
    heads = [entry_of(os.lstat(file)) for file in files if os.path.lexists(file)]
    refs = {**_entries(repository.common / "refs"), **_entries(repository.common / "reftable")}
    return heads, {name: entry for name, entry in refs.items() if stat.S_ISREG(entry[MODE])}


def _file(path: str, folder: Path, name: str) -> Iterator[Item]:
    """The item's content is read while this generator waits, with the file open."""
    with (
        contextlib.suppress(FileNotFoundError),
        open_file(folder, name) as file,
    ):  # git packs and prunes at any time
        size = os.fstat(file.fileno()).st_size
        sizes = (min(CHUNK, size - offset) for offset in range(0, size, CHUNK))
        yield Item(
            path, "file", 0o644, size, (file.read(part).ljust(part, b"\0") for part in sizes)
        )


def _identity(root: Path, dotgit: str) -> str:
    """Asked of git, because a name may come from a conditional include. `git config` runs nothing that it reads."""
    if not (program := git_program(root)):
        return ""
    command = [program, "config", "--null", "--get-regexp", r"^user\.(name|email)$"]
    try:
        found = subprocess.run(
            command, cwd=(root / dotgit).parent, capture_output=True, timeout=_GIT_SECONDS
        ).stdout
    except (OSError, subprocess.TimeoutExpired):
        return ""
    pairs = (
        row.removeprefix("user.").partition("\n") for row in os.fsdecode(found).split("\0")[:-1]
    )
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": " "})
    return git_config.sanitised(
        "".join(f'[user]\n{key} = "{value.translate(escapes)}"\n' for key, _, value in pairs)
    )

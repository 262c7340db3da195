"""Reads the objects of a user's repository, for the store of its history.

An earlier agent may have made that repository. So git runs in a directory of ours, which has none
of its config or refs, and the objects are read only if they all lie in the repository itself (G1).
"""

import hashlib
import io
import mmap
import os
import threading
from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import IO, NamedTuple

from ...errors import StartError
from ...policy.files.paths import PathRules
from ...report import escaping
from .. import nofollow
from .launcher import IsolatedGit, git_over, lend_index
from .reading import hash_name, setting
from .repositories import Repository, read_text

# One step of a big history takes minutes. This only ends a git that is stuck.
_SECONDS = 3600
# The repository's caches are not read, since they could disagree with its objects.
_CONFIG = "[core]\ncommitGraph = false\nmultiPackIndex = false\n[pack]\nuseBitmaps = false\n"


class HistoryUnavailable(StartError):
    def __init__(self, checkout: Path, cause: str, remedy: str) -> None:
        where = escaping.line(str(checkout))
        message = f"The git history of {where} cannot be given to the agent: {cause}."
        super().__init__("git_history_unavailable", message, remedy)


class Stopped(Exception):
    """The run is ending, and has no more use for the history."""


class Format(NamedTuple):
    """How a repository is stored."""

    algorithm: str  # "sha1" or "sha256"
    partial: bool  # A partial clone lacks some blobs or trees, and fetches them when needed.
    shallow: str  # the commits whose parents a shallow clone lacks, one on each line

    @classmethod
    def of(cls, repository: Repository) -> "Format":
        keys = ("extensions.partialclone", "remote.*.promisor")
        return cls(
            hash_name(repository),
            any(setting(repository, key) for key in keys),
            read_text(repository.common / "shallow"),
        )

    def blob_id(self, content: bytes) -> str:
        return hashlib.new(self.algorithm, b"blob %d\0%b" % (len(content), content)).hexdigest()


class Described(NamedTuple):
    id: str
    type: str
    size: int


def object_folder(root: Path, rules: PathRules, repository: Repository, prefix: str) -> Path:
    """The repository's `objects`. Raises HistoryUnavailable if git would read beyond it.

    Alternates or a symlink could lead to any other repository of the user's. They could also lead
    to one in the workspace, whose hidden blobs this one could then give a harmless name. We cannot
    tell who wrote them, so the user has to vouch for them.
    """
    objects, name = repository.common / "objects", f"{prefix}.git/objects"
    if rules.revealed(name, True):
        return objects
    alternates = objects / "info/alternates"
    if _has_links(objects) or (os.path.lexists(alternates) and os.lstat(alternates).st_size):
        raise HistoryUnavailable(
            root / prefix,
            "it borrows objects from elsewhere, by alternates or a symlink",
            f"If that is your doing, use --reveal {escaping.line(name)} (`workspace.reveal`).",
        )
    return objects


def _has_links(objects: Path) -> bool:
    if not nofollow.is_folder(objects):
        return True
    for folder in list(os.scandir(objects)):
        if folder.is_symlink():
            return True
        try:
            if any(entry.is_symlink() for entry in list(os.scandir(folder))):
                return True
        except (FileNotFoundError, NotADirectoryError):
            continue  # `git gc` removes the folders that it empties.
    return False


class Objects:
    """Git on one object folder, which it only reads."""

    def __init__(self, git: IsolatedGit, form: Format, stop: threading.Event) -> None:
        self.format, self._git, self._stop = form, git, stop

    def run(self, *args: str, lines: Iterable[str] = ()) -> bytes:
        with self.stream(*args, lines=lines) as printed:
            return printed.read()

    def stream(self, *args: str, lines: Iterable[str] = ()) -> AbstractContextManager[IO[bytes]]:
        if self._stop.is_set():
            raise Stopped
        given = io.BytesIO()
        given.writelines(os.fsencode(f"{line}\n") for line in lines)
        return self._git.stream(*args, given=given.getvalue())

    def walk(self, tips: Iterable[str], known: Iterable[str], *options: str) -> list[str]:
        """The lines of `git rev-list` for what `tips` reach and `known` do not."""
        revisions = [*tips, *(f"^{commit}" for commit in known)]
        missing = ["--missing=allow-any"] if self.format.partial else []
        with self.stream("rev-list", *missing, *options, "--stdin", lines=revisions) as printed:
            return [os.fsdecode(line[:-1]) for line in printed]

    def describe(self, names: Collection[str]) -> dict[str, Described]:
        """Each of `names` that is there. A name is an id, perhaps with a suffix such as `^{}`."""
        if not names:
            return {}
        answers = os.fsdecode(self.run("cat-file", "--batch-check", "--buffer", lines=names))
        rows = zip(names, map(str.split, answers.split("\n")[:-1]), strict=True)
        return {
            name: Described(row[0], row[1], int(row[2]))
            for name, row in rows
            if row[-1].isdecimal()
        }

    def lacking(self, ids: Collection[str]) -> set[str]:
        """Quicker than `describe`, because git need not open an object to print its id."""
        if not ids:
            return set()
        answers = self.run("cat-file", "--batch-check=%(objectname)", "--buffer", lines=ids)
        return set(ids).difference(answers.decode().splitlines())

    def beyond_head(self, own: Path, head: str) -> tuple[list[str], set[str]]:
        """What the index in `own` has and the commit `head` does not: paths, and cached trees.

        There are such trees after `git reset --soft`, and `git gc` fails without them.
        """
        lend_index(self._git, own)
        empty_tree = hashlib.new(self.format.algorithm, b"tree 0\0").hexdigest()
        tree = f"{head}^{{tree}}" if head else empty_tree
        options = ("--cached", "--name-only", "--no-renames", "-z")
        paths = os.fsdecode(self.run("diff-index", *options, tree)).split("\0")[:-1]
        if not paths:
            return [], set()
        only_ids = ("--objects", "--no-object-names", "--missing=allow-any")
        found = self.describe(self.walk((), [tree], "--indexed-objects", *only_ids))
        return paths, {name for name, about in found.items() if about.type == "tree"}

    def contents(self, blobs: Collection[str]) -> Iterator[bytes]:
        """In the order of `blobs`, which must all be there. They are held in memory together."""
        output, start = self.run("cat-file", "--batch", lines=blobs), 0
        for _ in blobs:
            header_end = output.index(b"\n", start)
            end = header_end + 1 + int(output[start:header_end].split()[2])
            yield output[header_end + 1 : end]
            start = end + 1

    def pack(self, objects: Collection[str], into: Path) -> list[str]:
        """Writes these objects as a pack in the folder `into`, and lists its name, if any.

        Each is an id, perhaps followed by a path. The pack is whole in itself: git makes no delta
        against an object that is not on the list.
        """
        if not objects:
            return []
        draft = self._git.folder / "pack"
        options = ("-q", "--delta-base-offset", "--compression=1")
        digest = self.run("pack-objects", *options, str(draft), lines=objects).decode().strip()
        for ending in (".pack", ".idx"):
            name = f"pack-{digest}{ending}"
            # The container's user may not be ours. The folders above keep other users out.
            draft.with_name(name).chmod(0o444)
            draft.with_name(name).replace(into / name)
        return [f"pack-{digest}"]


@contextmanager
def reading(
    root: Path,
    repository: Repository,
    form: Format,
    objects: Path,
    scratch: Path | None,
    stop: threading.Event,
) -> Iterator[Objects]:
    """`Objects` for the folder `objects`. Its git directory is made in `scratch`, if given."""
    with git_over(root, repository, [objects], parent=scratch, seconds=_SECONDS) as git:
        with (git.folder / "config").open("a") as config:
            config.write(_CONFIG)
        yield Objects(git, form, stop)


class PackIndex:
    """The ids in a pack that we wrote, read from its `.idx` (version 2) without starting git."""

    _IDS_START = 8 + 256 * 4  # after the header, and a running count for each first byte

    def __init__(self, pack: Path, form: Format) -> None:
        with open(f"{pack}.idx", "rb") as file:
            self._data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        self._width = hashlib.new(form.algorithm).digest_size
        self._count = int.from_bytes(self._data[self._IDS_START - 4 : self._IDS_START])

    def __iter__(self) -> Iterator[str]:
        return map(self._id_at, range(self._count))

    def __contains__(self, object_id: str) -> bool:
        position = bisect_left(range(self._count), object_id, key=self._id_at)
        return position < self._count and self._id_at(position) == object_id

    def _id_at(self, position: int) -> str:
        start = self._IDS_START + position * self._width
        return self._data[start : start + self._width].hex()

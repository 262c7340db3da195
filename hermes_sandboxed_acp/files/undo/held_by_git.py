"""The contents that need no copy, because git has them.

Git holds a file only if a blob has exactly its bytes. So the blob's id is computed from the file,
and neither the index nor a filter is believed: a file with converted line endings or in LFS is
copied like any other.

The packs are those of our own copy of the history, which lacks the hidden files. They are linked
into the store, where they take no further room, and where no `git gc` can reach them.
"""

import contextlib
import hashlib
import os
import tempfile
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from ..git.launcher import GitFailed, IsolatedGit, lines
from .store import Store

# Git names a pack, like an object, by a hash. So the length of either tells its format.
_FORMATS = {40: "sha1", 64: "sha256"}
_CONFIGS = {
    "sha1": b"[core]\nrepositoryformatversion = 0\nbare = true\n",
    "sha256": b"[core]\nrepositoryformatversion = 1\nbare = true\n"
    b"[extensions]\nobjectformat = sha256\n",
}
_SECONDS = 600
_BYTES_AT_ONCE = 64 << 20


def format_of(object_id: str) -> str:
    return _FORMATS.get(len(object_id), "sha1")


def blob_id(content: bytes, object_format: str) -> str:
    hashed = hashlib.new(object_format, b"blob %d\0" % len(content))
    hashed.update(content)
    return hashed.hexdigest()


def link_packs(store: Store, histories: Iterable[Path]) -> list[str]:
    """Takes in the packs of these object folders. Returns their names, without the ending."""
    packs = set()
    for index in (index for folder in histories for index in folder.glob("pack/*.idx")):
        with contextlib.suppress(OSError):  # Without hard links, the files are copied.
            for source in (index.with_suffix(".pack"), index):
                if not (store.git / source.name).exists():
                    os.link(source, store.git / source.name)
            packs.add(index.stem)
    return sorted(packs)


class HeldByGit:
    """The objects of some of the linked packs."""

    def __init__(self, root: Path, store: Store, packs: Collection[str]) -> None:
        self._root, self._store = root, store
        self._packs = {pack: format_of(pack.rpartition("-")[2]) for pack in packs}
        self.formats = set(self._packs.values())

    def present(self, blobs: Collection[str]) -> set[str]:
        found: set[str] = set()
        for object_format, ids in _by_format(blobs).items():
            with contextlib.suppress(GitFailed), self.repository(object_format) as git:
                found |= objects_in(git, ids)
        return found

    def read(self, sizes: Mapping[str, int]) -> Iterator[bytes]:
        """The content of each of these blobs that is there."""
        for object_format, ids in _by_format(sizes).items():
            with self.repository(object_format) as git:
                for batch in _batches(objects_in(git, ids), sizes):
                    yield from _contents(git.run("cat-file", "--batch", given=lines(batch)))

    @contextlib.contextmanager
    def repository(self, object_format: str) -> Iterator[IsolatedGit]:
        """Git in a throwaway repository that has these packs."""
        with tempfile.TemporaryDirectory(prefix="acp-sandbox-undo-") as name:
            folder = Path(name)
            (folder / "refs").mkdir()
            (folder / "objects/pack").mkdir(parents=True)
            (folder / "config").write_bytes(_CONFIGS[object_format])
            (folder / "HEAD").write_bytes(b"ref: refs/heads/none\n")
            for pack in (pack for pack in self._packs if self._packs[pack] == object_format):
                for file in (f"{pack}.pack", f"{pack}.idx"):
                    (folder / "objects/pack" / file).symlink_to(self._store.git / file)
            yield IsolatedGit(self._root, folder, seconds=_SECONDS)


def objects_in(git: IsolatedGit, ids: Iterable[str]) -> set[str]:
    listed = git.run("cat-file", "--buffer", "--batch-check=%(objectname)", given=lines(ids))
    return {line for line in listed.decode().splitlines() if not line.endswith(" missing")}


def _contents(output: bytes) -> Iterator[bytes]:
    """Each object comes as a header line, its content and a line feed."""
    start = 0
    while start < len(output):
        begin = output.index(b"\n", start) + 1
        end = begin + int(output[start:begin].split()[2])
        yield output[begin:end]
        start = end + 1


def _by_format(ids: Iterable[str]) -> dict[str, list[str]]:
    grouped: dict[str, list[str]] = {}
    for object_id in ids:
        grouped.setdefault(format_of(object_id), []).append(object_id)
    return grouped


def _batches(ids: Iterable[str], sizes: Mapping[str, int]) -> Iterator[list[str]]:
    batch: list[str] = []
    total = 0
    for object_id in ids:
        if batch and total + sizes[object_id] > _BYTES_AT_ONCE:
            yield batch
            batch, total = [], 0
        batch.append(object_id)
        total += sizes[object_id]
    yield batch

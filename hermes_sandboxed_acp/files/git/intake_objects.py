"""Brings the objects that the agent's refs need into a quarantine, where they can be believed.

There are two gits. The first reads the agent's object files, and may be lied to: it only lists and
packs. The second hashes that pack afresh, checks it as strictly as `git fsck` can, and sees nothing
else but the history that the agent was given. So an object that it has is either sound and new, or
one that the agent could already read. It never sees the rest of the user's objects.
"""

import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from ..changes.edits import CHUNK, MAX_FILE_BYTES, MAX_PATH_BYTES, MAX_PATHS, MAX_REVIEW_BYTES
from .launcher import GitFailed, GitSaidTooMuch, IsolatedGit, lines

MAX_OBJECTS = MAX_PATHS
MAX_BYTES = MAX_REVIEW_BYTES  # of all new objects together, unpacked
MAX_COMMITS = 10_000
STEP_SECONDS = 60
SEARCH_SECONDS = 120  # for finding out which of many refs are the bad ones

_MAX_SIZE = {"blob": MAX_FILE_BYTES, "tree": 16 << 20, "commit": 1 << 20, "tag": 1 << 20}
_ID_LINE = 65
LARGER_THAN = "is larger than"
NOT_THERE = "it needs an object that is missing, or is not what its id says"
TOO_MUCH = (
    f"a turn brings back at most {MAX_COMMITS:,} commits, {MAX_OBJECTS:,} objects or changed "
    f"paths, and {MAX_BYTES >> 20} MiB"
)


class Unfit(Exception):
    """Its text says why some of the agent's objects cannot come back."""


class About(NamedTuple):
    kind: str
    size: int


def sift(items: Sequence[str], check: Callable[[Sequence[str]], None]) -> dict[str, str]:
    """The items that fail `check`, each with the reason. The earlier ones are tried first.

    All are tried at once, and a group that fails is halved, so the usual case costs one try.
    """
    faults: dict[str, str] = {}
    deadline = time.monotonic() + SEARCH_SECONDS
    groups = [items] if items else []
    while groups:
        group = groups.pop()
        if time.monotonic() > deadline:
            faults |= dict.fromkeys(group, "there was no time left to check it")
            continue
        try:
            check(group)
        except (Unfit, GitFailed) as error:
            if len(group) == 1:
                faults[group[0]] = _reason(error)
            else:
                groups += [group[len(group) // 2 :], group[: len(group) // 2]]
    return faults


def describe(git: IsolatedGit, object_ids: Iterable[str]) -> dict[str, About]:
    """Those of the objects that this git has."""
    if not (given := lines(object_ids)):
        return {}
    rows = map(str.split, git.run("cat-file", "--batch-check", given=given).decode().splitlines())
    return {row[0]: About(row[1], int(row[2])) for row in rows if len(row) == 3}


class Quarantine:
    """`agents` reads the agent's objects. `git` has only the history, and what is admitted.

    `trusted` are commits and tags that are the user's, or that were accepted before.
    """

    def __init__(self, agents: IsolatedGit, git: IsolatedGit, trusted: Collection[str]) -> None:
        self._agents, self.git = agents, git
        self._agents.seconds = self.git.seconds = STEP_SECONDS
        self.new: dict[str, About] = {}  # the admitted objects, which the history does not have
        self._given = set(describe(git, trusted))  # Walks end here, at objects of the history.

    def offered(self, object_ids: Collection[str]) -> list[str]:
        """Those that the agent seems to have."""
        try:
            return list(describe(self._agents, object_ids))
        except GitFailed:  # One is damaged, and `admit` will find out which.
            return list(object_ids)

    def admit(self, tips: Sequence[str]) -> None:
        """Takes in all that these objects lead to, or raises and takes in nothing."""
        commits = self._walk(self._agents, tips, self._given, MAX_OBJECTS)
        self._given |= describe(self.git, commits).keys() - self.new.keys()
        needed = self._walk(self._agents, tips, self._given, 2 * MAX_OBJECTS, "--objects")
        present = describe(self.git, needed)
        wanted = [object_id for object_id in needed if object_id not in present]
        self._measure(self._agents, tips, wanted)

        packs = self.git.folder / "objects/pack"
        before = set(packs.iterdir())
        try:
            if wanted:
                self._transfer(wanted)
            admitted = self._measure(self.git, tips, wanted)
            self._walk(self.git, tips, self._given, 2 * MAX_OBJECTS, "--objects")
        except (Unfit, GitFailed):
            for file in set(packs.iterdir()) - before:
                file.unlink()
            raise
        self.new |= admitted

    def pack(
        self, tips: Collection[str], host: IsolatedGit, omitted: Collection[str], file: Path
    ) -> bool:
        """Writes what `host` needs to have these objects. False if it needs nothing.

        That can include objects of the history, if the user has pruned them since. It never
        includes the placeholders that stand for `omitted` blobs there.
        """
        ends = describe(host, self._given)
        needed = self._walk(self.git, tips, ends, None, "--objects")
        if needed := [object_id for object_id in needed if object_id not in omitted]:
            options = ("-q", "--stdout", "--threads=1", "--window-memory=128m")
            self.git.run("pack-objects", *options, given=lines(needed), output=file)
        return bool(needed)

    def contents(self, object_ids: Collection[str]) -> Iterator[tuple[str, Iterator[bytes]]]:
        """Each of these objects, which must be there, in pieces."""
        if not object_ids:
            return
        with self.git.stream("cat-file", "--batch", given=lines(object_ids)) as printed:
            while heading := printed.readline().decode():
                object_id, _, size = heading.split()
                pieces = _pieces(printed, int(size))
                yield object_id, pieces
                for _unread in pieces:
                    pass
                printed.read(1)

    def _transfer(self, wanted: Collection[str]) -> None:
        file = self._agents.folder / "outgoing.pack"
        # With no deltas, what an object unpacks to is no more than its heading says.
        options = ("-q", "--stdout", "--window=0", "--no-reuse-delta", "--compression=1")
        limit = 2 * MAX_BYTES
        self._agents.run("pack-objects", *options, given=lines(wanted), output=file, limit=limit)
        self.git.run("index-pack", "--stdin", "--fsck-objects", "--threads=1", given=file)

    def _measure(
        self, git: IsolatedGit, tips: Sequence[str], wanted: Collection[str]
    ) -> dict[str, About]:
        found = describe(git, wanted)
        if len(found) < len(wanted):
            raise Unfit(NOT_THERE)
        for object_id, (kind, size) in found.items():
            if size > (most := _MAX_SIZE.get(kind, 0)):
                what = self._path_of(git, tips, object_id) or f"the {kind} {object_id[:12]}"
                raise Unfit(f"{what} {LARGER_THAN} {most >> 20} MiB")
        everything = [*found.values(), *self.new.values()]
        commits = sum(kind == "commit" for kind, _ in everything)
        total = sum(size for _, size in everything)
        if len(everything) > MAX_OBJECTS or commits > MAX_COMMITS or total > MAX_BYTES:
            raise Unfit(TOO_MUCH)
        return found

    def _path_of(self, git: IsolatedGit, tips: Iterable[str], object_id: str) -> str:
        given = lines([*tips, *(f"^{end}" for end in self._given)])
        listed = git.run("rev-list", "--objects", "--stdin", given=given, limit=MAX_FILE_BYTES)
        rest = listed.partition(f"\n{object_id} ".encode())[2]
        return os.fsdecode(rest[:MAX_PATH_BYTES].partition(b"\n")[0])

    @staticmethod
    def _walk(
        git: IsolatedGit, tips: Iterable[str], ends: Iterable[str], most: int | None, *options: str
    ) -> list[str]:
        given = lines([*tips, *(f"^{end}" for end in ends)])
        command = ("rev-list", *options, "--no-object-names", "--stdin")
        return git.run(*command, given=given, limit=most and most * _ID_LINE).decode().split()


def _pieces(printed: IO[bytes], size: int) -> Iterator[bytes]:
    for start in range(0, size, CHUNK):
        yield printed.read(min(CHUNK, size - start))


def _reason(error: Unfit | GitFailed) -> str:
    if isinstance(error, Unfit):
        return str(error)
    if isinstance(error, GitSaidTooMuch):
        return TOO_MUCH
    said = error.said.partition("\n")[0].removeprefix("error: ").removeprefix("fatal: ")
    return f"git does not accept its objects ({said[:200]})"

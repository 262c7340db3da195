"""Compares trees that the agent may have made, within bounds.

A tree that names another sixteen times, eight levels deep, takes a few kilobytes and spells out
four billion paths. `git diff-tree -r` would hold them all in memory before it printed one. So git
is asked about one level at a time, and the paths are counted here.
"""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from .launcher import GitFailed, GitSaidTooMuch, IsolatedGit, lines

RAW = ("--raw", "-z", "--no-abbrev", "--no-renames")

_MAX_BYTES = 96 << 20  # of git's output for one level, and of all paths together
_MAX_DEPTH = 200


class Side(NamedTuple):
    mode: int
    object_id: str


class Difference(NamedTuple):
    """A side is None where the path does not exist. A file that replaces a folder is two."""

    path: str
    before: Side | None
    after: Side | None

    @property
    def change(self) -> Literal["created", "modified", "deleted"]:
        return "created" if not self.before else "modified" if self.after else "deleted"

    @property
    def is_folder(self) -> bool:
        return all(side.mode == stat.S_IFDIR for side in (self.before, self.after) if side)


def differences(
    git: IsolatedGit, pairs: Mapping[str, tuple[str, str]], most: int
) -> Iterator[tuple[str, Difference]]:
    """Each path, folders too, that differs in a pair of commits or trees, with the pair's key.

    An empty side has no files. Raises GitSaidTooMuch after `most` paths.
    """
    if not pairs:
        return
    trees = _trees_of(git, {side for pair in pairs.values() for side in pair})
    level = [(key, "", f"{trees[old]} {trees[new]}") for key, (old, new) in pairs.items()]
    paths_left, bytes_left = most, _MAX_BYTES
    for _ in range(_MAX_DEPTH):
        given = lines({pair for _, _, pair in level})
        listed: dict[str, list[Difference]] = {}
        output = git.run("diff-tree", *RAW, "--stdin", given=given, limit=_MAX_BYTES)
        if output.count(b"\0") > 2 * paths_left:
            raise GitSaidTooMuch(_MAX_BYTES)
        for pair, change in parse(output):
            listed.setdefault(pair, []).append(change)
        below = []
        for key, folder, pair in level:
            for name, before, after in listed.get(pair, ()):
                change = Difference(folder + name, before, after)
                paths_left, bytes_left = paths_left - 1, bytes_left - len(change.path)
                if min(paths_left, bytes_left) < 0:
                    raise GitSaidTooMuch(_MAX_BYTES)
                yield key, change
                if change.is_folder:
                    old, new = (side.object_id if side else trees[""] for side in (before, after))
                    below.append((key, f"{change.path}/", f"{old} {new}"))
        if not (level := below):
            return
    raise GitFailed("its folders are nested too deeply")


def parse(output: bytes) -> Iterator[tuple[str, Difference]]:
    """What git prints with the options RAW. Each change comes with the last heading before it."""
    heading, fields = "", iter(os.fsdecode(output).split("\0")[:-1])
    for field in fields:
        *headings, about = field.split("\n")
        heading = headings[-1] if headings else heading
        old_mode, new_mode, old_id, new_id, _ = about.removeprefix(":").split()
        before, after = Side(int(old_mode, 8), old_id), Side(int(new_mode, 8), new_id)
        yield heading, Difference(next(fields), *(s if s.mode else None for s in (before, after)))


def _trees_of(git: IsolatedGit, object_ids: Iterable[str]) -> dict[str, str]:
    named = [object_id for object_id in object_ids if object_id]
    given = lines(f"{object_id}^{{tree}}" for object_id in named)
    found = git.run("cat-file", "--batch-check=%(objectname)", given=given).decode().splitlines()
    if any(" " in answer for answer in found):
        raise GitFailed("a tree is missing")
    empty = git.run("hash-object", "-t", "tree", "--stdin").decode().strip()
    return {"": empty, **dict(zip(named, found, strict=True))}

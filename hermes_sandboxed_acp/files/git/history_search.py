"""Finds the blobs that commits, trees or an index have at hidden paths.

`git rev-list --objects` cannot do it, since it names only one path for each blob or tree. So each
commit is compared with its parents: whatever it has at a path, it either changed or inherited.
"""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from ...policy.files.paths import holds_secret
from .history_rules import HistoryRules
from .history_source import Objects
from .launcher import GitFailed

Version = tuple[str, str]  # a path in the checkout, and the id of a regular file's blob

LFS_POINTER = re.compile(rb"version \S+\noid sha256:([0-9a-f]{64})\nsize \d+\n")

_PATHS_REMEMBERED = 20_000
_MAX_BYTES_SEARCHED = 1 << 20  # as in a scan
_MAX_BYTES_HELD = 32 << 20  # A bigger blob with an ambiguous name counts as secret unread.

# A change has a colon for each parent, each side's mode, each side's id, and the kind of change.
# The commit's own side comes last. Symlinks and submodules have no content to hide.
_CHANGE = re.compile(rb":+(?:\d{6} )+?(\d{6}) (?:\w{40,} )+?(\w{40,}) [A-Z]+\0([^\0]*)\0")
_TREE_ENTRY = re.compile(rb"(\d{6}) \w+ (\w+)\t([^\0]*)\0")


def in_commits(objects: Objects, parents: Mapping[str, Sequence[str]]) -> Iterator[Version]:
    """What these commits have at a path where none of their parents has it."""
    comparable = list(parents)
    if objects.format.partial:
        comparable, lone_trees = _with_trees(objects, parents)
        for tree in lone_trees:
            yield from in_tree(objects, tree)
    yield from _changes(objects, comparable)


def differences(objects: Objects, base: str, commits: Iterable[str]) -> set[Version]:
    """What these commits have at a path where the commit `base` has something else."""
    comparable, _ = _with_trees(objects, {commit: [base] for commit in commits if commit != base})
    return set(_changes(objects, [f"{commit} {base}" for commit in comparable]))


def in_tree(objects: Objects, tree: str) -> Iterator[Version]:
    return _regular_files(_TREE_ENTRY, objects.run("ls-tree", "-r", "-z", tree))


def secret_blobs(
    objects: Objects, rules: HistoryRules, versions: Iterable[Version]
) -> set[Version]:
    """Those of `versions` that are secret. One in a hidden folder gets that folder's path."""

    @functools.lru_cache(_PATHS_REMEMBERED)  # A history has the same paths again and again.
    def verdict(path: str) -> tuple[str | None, bool]:
        hidden = rules.hidden_by_name(path)
        return hidden, not hidden and rules.ambiguous(path)

    secret: set[Version] = set()
    ambiguous: set[Version] = set()
    for path, blob in versions:
        hidden, is_ambiguous = verdict(path)
        if hidden:
            secret.add((hidden, blob))
        elif is_ambiguous:
            ambiguous.add((path, blob))
    return secret | ambiguous.difference(_harmless(objects, sorted(ambiguous)))


def _changes(objects: Objects, commits: Iterable[str]) -> Iterator[Version]:
    options = ("-r", "-c", "--root", "--raw", "--no-abbrev", "--no-renames", "--no-commit-id", "-z")
    return _regular_files(_CHANGE, objects.run("diff-tree", "--stdin", *options, lines=commits))


def _harmless(objects: Objects, ambiguous: Sequence[Version]) -> Iterator[Version]:
    """The versions that could be read, and hold no secret. An LFS pointer may stand for one."""
    found = objects.describe({blob for _, blob in ambiguous})
    batches: list[list[Version]] = []
    room = -1
    for path, blob in ambiguous:
        if blob in found and found[blob].size <= _MAX_BYTES_HELD:
            if found[blob].size > room:
                batches.append([])
                room = _MAX_BYTES_HELD
            batches[-1].append((path, blob))
            room -= found[blob].size
    for batch in batches:
        contents = objects.contents([blob for _, blob in batch])
        for (path, blob), content in zip(batch, contents, strict=True):
            searched = content[:_MAX_BYTES_SEARCHED]
            if not holds_secret(path, searched) and not LFS_POINTER.fullmatch(searched):
                yield path, blob


def _with_trees(
    objects: Objects, parents: Mapping[str, Sequence[str]]
) -> tuple[list[str], list[str]]:
    """A clone made with `--filter=tree:0` lacks most commits' trees.

    This gives the commits that can be compared with their parents, and the trees of the others.
    """
    commits = {*parents, *(parent for some in parents.values() for parent in some)}
    trees = objects.describe([f"{commit}^{{tree}}" for commit in commits])
    present = {name.partition("^")[0]: tree.id for name, tree in trees.items()}
    whole = {commit for commit in parents if present.keys() >= {commit, *parents[commit]}}
    return list(whole), [present[commit] for commit in parents.keys() - whole if commit in present]


def _regular_files(record: re.Pattern[bytes], output: bytes) -> Iterator[Version]:
    """Fails if any of the output is not such a record, since it might have named a secret."""
    position = 0
    while position < len(output):
        if not (found := record.match(output, position)):
            raise GitFailed("its list of files could not be understood")
        mode, blob, path = found.groups()
        if mode.startswith(b"100"):
            yield os.fsdecode(path), blob.decode()
        position = found.end()

"""Turns a review's edits into a patch, for `diff`."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from .edits import MAX_FILE_BYTES, Edit, Read
from .scratch_repository import scratch_repository


def make_patch(root: Path, edits: Mapping[str, Edit], read: Read) -> bytes:
    """The edits in the form that `git diff --binary` prints."""
    before = {path: edit.before for path, edit in edits.items()}
    after = {path: edit.after for path, edit in edits.items()}
    # A patch shows no content for a pure rename or a new mode, and such a file may be of any size.
    # So git is given a short placeholder on both sides, which also tells it the pairs.
    placeholders = {}
    for number, (source, target) in enumerate(unchanged_contents(edits)):
        name = f"placeholder {number}"
        placeholders[name] = os.urandom(16).hex().encode()
        for side, path in ((before, source), (after, target)):
            if entry := side[path]:
                side[path] = entry._replace(digest=name)

    def content(digest: str) -> bytes:
        return placeholders.get(digest) or read(digest)

    with scratch_repository(root) as scratch:
        scratch.commit("before", before, content)
        scratch.commit("after", after, content)
        form = ("--patch", "--binary", "--full-index", "--find-renames")
        no_programs = ("--no-ext-diff", "--no-textconv")
        command = ("diff-tree", "-r", *form, *no_programs, "before", "after")
        return scratch.git("-c", "core.quotePath=false", *command)


def unchanged_contents(edits: Mapping[str, Edit]) -> Iterator[tuple[str, str]]:
    """The old and the new path of each file that was only renamed, or only given another mode."""
    deleted: dict[str, list[str]] = {}
    for path, edit in sorted(edits.items(), reverse=True):
        if edit.before and edit.before.kind == "file" and edit.change == "deleted":
            deleted.setdefault(edit.before.digest, []).append(path)
    for path, edit in sorted(edits.items()):
        if not (edit.after and edit.after.kind == "file"):
            continue
        if edit.before and edit.before._replace(mode=edit.after.mode) == edit.after:
            yield path, path
        elif edit.change == "created" and deleted.get(edit.after.digest):
            yield deleted[edit.after.digest].pop(), path


def edited_moves(root: Path, edits: Mapping[str, Edit], read: Read) -> dict[str, str]:
    """The new path of each deleted file that a patch would show as renamed and edited."""
    small = {
        path: edit
        for path, edit in edits.items()
        if all(side.size <= MAX_FILE_BYTES for side in (edit.before, edit.after) if side)
    }
    gone = {path: edit.before for path, edit in small.items() if edit.change == "deleted"}
    new = {path: edit.after for path, edit in small.items() if edit.change == "created"}
    if not (gone and new):
        return {}
    with scratch_repository(root) as scratch:
        scratch.commit("before", gone, read)
        scratch.commit("after", new, read)
        renames = ("--find-renames", "--diff-filter=R", "--name-status", "-z")
        listed = scratch.git("diff-tree", "-r", *renames, "before", "after")
    fields = os.fsdecode(listed).split("\0")  # Each is a score, the old path and the new one.
    return dict(zip(fields[1::3], fields[2::3], strict=True))

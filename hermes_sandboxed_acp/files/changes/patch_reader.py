"""Turns an untrusted patch into edits, for `apply --patch`. It writes nothing to the project.

The files that the patch names are copied into a scratch repository, git applies it there, and the
difference becomes edits. Those then pass the same checks as an agent's.

A file that is only renamed or given a new mode may be of any size, so git gets a short placeholder
for it, and its content is read from the project when it is written.
"""

import functools
import hashlib
import os
import re
import stat
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from ...errors import SandboxError, UsageError
from ..git.launcher import GitFailed
from .edits import (
    CHUNK,
    FOLDER,
    MAX_EDITS,
    MAX_FILE_BYTES,
    MAX_PATHS,
    MAX_REVIEW_BYTES,
    TOO_LARGE,
    TOO_MUCH,
    Chunks,
    Edit,
    Entry,
    digest_of,
    file_entry,
    has_content,
    link_entry,
    parents,
)
from .host_files import entry_at, link_target, names_in, open_file, status_of
from .patch_origins import Origins
from .refusal import CHANGED_SINCE, Refusal
from .scratch_repository import EXECUTABLE, LINK, PLAIN, ScratchRepository, scratch_repository

MAX_PATCH_BYTES = 256 << 20

_BINARY_SIZE = rb"(?m)^(?:literal|delta) (\d{1,30})\r?$"


def read_patch(
    root: Path, patch: bytes, fault_of: Callable[[str], str], *, from_history: bool = False
) -> tuple[dict[str, Edit], Chunks]:
    """What the patch would do to the folder, and the contents by digest.

    No path that has a fault is read, or "copy from .env" would bring a hidden file into the open.
    With `from_history`, a file that the user has changed since is taken as it was committed before.
    """
    if any(int(size) > MAX_FILE_BYTES for size in re.findall(_BINARY_SIZE, patch)):
        raise Refusal({"a binary file of the patch": TOO_LARGE})
    origins = Origins(patch)
    with scratch_repository(root) as scratch:
        paths, edited = _paths_in(scratch, patch)
        Refusal.check({path: fault_of(path) for path in paths})
        unedited = _files_with_content(root, paths - edited)
        before, contents = _present_files(root, paths - unedited.keys())
        if from_history:
            _put_back_originals(root, origins, edited, before, contents)
        placeholders = {path: os.urandom(16).hex() for path in unedited}
        shown = {path: e._replace(digest=placeholders[path]) for path, e in unedited.items()}
        # A placeholder is its own digest.
        scratch.commit("before", before | shown, lambda d: contents.get(d, d.encode()))
        before |= unedited
        scratch.git("read-tree", "before")
        old = scratch.index()
        try:
            scratch.git("apply", "--cached", "--whitespace=nowarn", given=patch)
        except GitFailed as error:
            message = (
                f"Nothing was applied: the patch does not fit the files in {root}.\n{error.said}"
            )
            remedy = "Check out the commit that it was made from."
            raise SandboxError("apply_refused", message, remedy) from None
        new = scratch.index()
        changed = {path: file for path, file in new.items() if file != old.get(path)}
        submodules = [
            p for p, file in changed.items() if file.mode not in (LINK, PLAIN, EXECUTABLE)
        ]
        Refusal.check(dict.fromkeys(submodules, "it is a submodule"))
        written = scratch.contents(changed)

    edits = {path: Edit(before[path], None) for path in old.keys() - new.keys()}
    originals = {placeholders[path].encode(): entry for path, entry in unedited.items()}
    sources = {entry.digest: path for path, entry in unedited.items()}
    for path, content in written.items():
        after = _entry_for(changed[path].mode, content, before.get(path))
        if original := originals.get(content):
            after = after._replace(digest=original.digest, size=original.size)
            Refusal.check({path: "" if after.kind == "file" else "it makes a file a symlink"})
        else:
            contents[after.digest] = content
        edits[path] = Edit(before.get(path), after)
    _check_limits(edits)
    _check_origin(origins, edits, contents)
    _add_folders(root, edits)

    def chunks(digest: str) -> Iterator[bytes]:
        if digest in contents:
            yield contents[digest]
        else:
            yield from _chunks_of(root, sources[digest], digest)

    return edits, chunks


def _paths_in(scratch: ScratchRepository, patch: bytes) -> tuple[set[str], set[str]]:
    """All the paths that the patch names, and those of them whose content git needs."""
    try:
        targets = scratch.git("apply", "--numstat", "-z", given=patch)
        # Read backwards, a rename or a copy shows its source.
        sources = scratch.git("apply", "--numstat", "-z", "--reverse", given=patch)
    except GitFailed as error:
        message = f"That is not a patch that git reads: {error.said}"
        remedy = "Give it what `acp-sandbox diff` or `git diff --binary` printed, byte for byte."
        raise UsageError("bad_patch", message, remedy) from None
    rows = (targets + sources).split(b"\0")[:-1]  # Each is "ADDED<tab>REMOVED<tab>PATH".
    with_hunks: set[str] = set()
    without: set[str] = set()
    for row in rows:
        added, removed, path = row.split(b"\t", 2)
        (without if added == removed == b"0" else with_hunks).add(os.fsdecode(path))
    paths = with_hunks | without
    if len(paths) > MAX_PATHS:
        raise Refusal({"the patch": f"it names more than {MAX_PATHS:,} paths"})
    # A series of commits may rename a file and then edit it, which no placeholder would fit.
    return paths, paths if with_hunks & without else with_hunks


def _check_limits(edits: Mapping[str, Edit]) -> None:
    """As in a turn, each content that leaves a path pays for one arrival of it."""
    leaving = Counter((e.before.digest, e.before.size) for e in edits.values() if e.before)
    arriving = Counter((e.after.digest, e.after.size) for e in edits.values() if e.after)
    sizes = [size for _, size in (arriving - leaving).elements()]
    if max(sizes, default=0) > MAX_FILE_BYTES:
        raise Refusal({"a file of the patch": TOO_LARGE})
    if len(sizes) > MAX_EDITS or sum(sizes) > MAX_REVIEW_BYTES:
        raise Refusal({"the patch": TOO_MUCH})


def _chunks_of(root: Path, path: str, digest: str) -> Iterator[bytes]:
    """Raises after the last chunk if the user has changed the file since we first read it."""
    hashed = hashlib.sha256()
    with open_file(root, path) as file:
        for chunk in iter(functools.partial(file.read, CHUNK), b""):
            hashed.update(chunk)
            yield chunk
    Refusal.check({path: "" if hashed.hexdigest() == digest else CHANGED_SINCE})


def _files_with_content(root: Path, paths: set[str]) -> dict[str, Entry]:
    """An empty file has no placeholder, since its deletion has no hunk and must still fit."""
    found = {path: entry_at(root, path) for path in paths}
    return {path: e for path, e in found.items() if e and e.kind == "file" and e.size}


def _present_files(root: Path, paths: set[str]) -> tuple[dict[str, Entry], dict[str, bytes]]:
    """The user's files among `paths`, and their contents by digest."""
    entries, contents, total = {}, {}, 0
    for path in paths:
        status = status_of(root, path)
        if status is None or stat.S_ISDIR(status.st_mode):
            continue
        total += status.st_size
        if status.st_size > MAX_FILE_BYTES:
            raise Refusal({path: TOO_LARGE})
        if total > MAX_REVIEW_BYTES:
            raise Refusal({path: "the patch's files are too large"})
        if stat.S_ISLNK(status.st_mode):
            content = link_target(root, path)
            entries[path] = link_entry(content)
        else:
            with open_file(root, path) as file:
                content = file.read()
            entries[path] = file_entry(status.st_mode, digest_of(content), len(content))
        contents[entries[path].digest] = content
    return entries, contents


def _put_back_originals(
    root: Path,
    origins: Origins,
    edited: set[str],
    entries: dict[str, Entry],
    contents: dict[str, bytes],
) -> None:
    stale = [p for p in edited if p not in entries or not origins.has(contents[entries[p].digest])]
    for path, (mode, content) in origins.in_history(root, stale).items():
        entries[path] = _entry_for(mode, content, entries.get(path))
        contents[entries[path].digest] = content


def _entry_for(git_mode: int, content: bytes, before: Entry | None) -> Entry:
    """A patch knows only the executable bit, so a file keeps its other permissions.

    Whoever may read a file may run it once it is made executable: 0o640 becomes 0o750.
    """
    if git_mode == LINK:
        return link_entry(content)
    mode = before.mode if before and before.kind == "file" else 0o644
    was_executable = bool(mode & stat.S_IXUSR)
    if git_mode == EXECUTABLE and not was_executable:
        mode |= (mode & 0o444) >> 2
    elif git_mode == PLAIN and was_executable:
        mode &= ~0o111
    return file_entry(mode, digest_of(content), len(content))


def _check_origin(
    origins: Origins, edits: Mapping[str, Edit], contents: Mapping[str, bytes]
) -> None:
    """Refuses a file that is not the one which the patch was made from.

    Git would fit a hunk into a file that has changed elsewhere.
    """
    if not origins:
        return
    # A pure rename has no `index` line, and loses nothing whatever the file now holds.
    moved = {edit.after.digest for edit in edits.values() if edit.after}
    sources = {path: edit.before.digest for path, edit in edits.items() if edit.before}
    changed = [
        path
        for path, digest in sources.items()
        if digest not in moved and not (digest in contents and origins.has(contents[digest]))
    ]
    Refusal.check(dict.fromkeys(changed, CHANGED_SINCE))


def _add_folders(root: Path, edits: dict[str, Edit]) -> None:
    """A patch does not speak of folders, so this adds what git would do about them."""
    needed = {parent for path, edit in edits.items() if edit.after for parent in parents(path)}
    # A deleted file becomes a folder if new files go below its name.
    for folder in needed & edits.keys():
        if not edits[folder].after:
            edits[folder] = Edit(edits[folder].before, FOLDER)
    # A folder goes if deletions leave it empty. The deepest are settled first.
    thinned = {parent for path, edit in edits.items() if not edit.after for parent in parents(path)}
    for folder in sorted(thinned - needed, reverse=True):
        children = [edits.get(f"{folder}/{name}") for name in names_in(root, folder)]
        if folder in edits or all(child and not child.after for child in children):
            edits[folder] = Edit(FOLDER, edits[folder].after if folder in edits else None)
    # A new file may take the place of a folder. The plan checks that this folder is empty.
    for path, edit in edits.items():
        if edit.before is None and has_content(edit.after) and entry_at(root, path) == FOLDER:
            edits[path] = Edit(FOLDER, edit.after)

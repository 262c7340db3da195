"""Patches, written and read by the host's git in a scratch repository that sees no file or config of the project."""

import contextlib
import hashlib
import os
import re
import stat
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from ...errors import SandboxError, UsageError
from ..git.launcher import GitFailed, GitMissing, IsolatedGit
from .edits import (
    FOLDER,
    MAX_EDITS,
    MAX_FILE_BYTES,
    MAX_REVIEW_BYTES,
    TOO_LARGE,
    Edit,
    Entry,
    Read,
    digest_of,
    file_entry,
    has_content,
    link_entry,
    parents,
)
from .host_files import entry_at, link_target, names_in, open_file, status_of
from .refusal import CHANGED_SINCE, Refusal

MAX_PATCH_BYTES = 256 << 20
_GIT_MEMORY = 3 << 30  # a few bytes of a binary delta can ask for any amount
_GIT_SECONDS = 120
_LINK, _PLAIN, _EXECUTABLE = 0o120000, 0o100644, 0o100755


class _Scratch:
    """An empty bare repository. Files exist only in its index, so git touches none of the user's."""

    def __init__(self, git: IsolatedGit) -> None:
        self._git = git

    def git(self, *args: str, given: bytes = b"") -> bytes:
        # On a Mac, git would otherwise take two spellings of a name for one file.
        exact_names = ("-c", "core.ignoreCase=false", "-c", "core.precomposeUnicode=false")
        return self._git.run(*exact_names, *args, given=given)

    def commit(self, branch: str, entries: Mapping[str, Entry | None], read: Read) -> None:
        stream = [f"commit refs/heads/{branch}\ncommitter a <a> 0 +0000\ndata 0\n".encode()]
        for path, entry in entries.items():
            if entry and has_content(entry):
                quoted = "".join(f"\\{byte:03o}" for byte in os.fsencode(path))
                content = read(entry.digest)
                stream += (
                    f'M {_git_mode(entry):o} inline "{quoted}"\ndata {len(content)}\n'.encode(),
                    content,
                    b"\n",
                )
        self.git("fast-import", "--quiet", given=b"".join(stream))

    def index(self) -> dict[str, tuple[int, bytes]]:
        rows = (
            row.partition(b"\t") for row in self.git("ls-files", "--stage", "-z").split(b"\0")[:-1]
        )
        return {
            os.fsdecode(path): (int(about.split()[0], 8), about.split()[1])
            for about, _, path in rows
        }

    def contents(self, objects: Mapping[str, bytes]) -> dict[str, bytes]:
        names = b"".join(name + b"\n" for name in objects.values())
        sizes = list(
            map(int, self.git("cat-file", "--batch-check=%(objectsize)", given=names).split())
        )
        Refusal.check(
            {
                path: TOO_LARGE
                for path, size in zip(objects, sizes, strict=True)
                if size > MAX_FILE_BYTES
            }
        )
        if sum(sizes) > MAX_REVIEW_BYTES:
            raise Refusal({"the patch": f"its files hold more than {MAX_REVIEW_BYTES >> 20} MiB"})
        output, start, found = self.git("cat-file", "--batch", given=names), 0, {}
        for path, size in zip(objects, sizes, strict=True):
            start = output.index(b"\n", start) + 1
            found[path] = output[start : start + size]
            start += size + 1
        return found


@contextlib.contextmanager
def _scratch(root: Path) -> Iterator[_Scratch]:
    with tempfile.TemporaryDirectory(prefix="acp-sandbox-patch-") as folder:
        try:
            git = IsolatedGit(root, Path(folder), seconds=_GIT_SECONDS, memory=_GIT_MEMORY)
        except GitMissing:
            message = "Patches need git, which is not on PATH."
            raise UsageError("no_git", message, "Install git.") from None
        scratch = _Scratch(git)
        scratch.git("init", "--quiet", "--bare", "--template=")
        yield scratch


def _git_mode(entry: Entry) -> int:
    return _LINK if entry.kind == "link" else _EXECUTABLE if entry.mode & stat.S_IXUSR else _PLAIN


def make_patch(root: Path, edits: Mapping[str, Edit], read: Read) -> bytes:
    """The edits in the form that `git diff --binary` prints."""
    before = {path: edit.before for path, edit in edits.items()}
    after = {path: edit.after for path, edit in edits.items()}
    # A patch shows no content for a pure rename or a new mode, and such a file may be of any size.
    # So git is given a short placeholder on both sides, which also tells it the pairs.
    placeholders = {}
    for number, (source, target) in enumerate(_unchanged_contents(edits)):
        name = f"placeholder {number}"
        placeholders[name] = os.urandom(16).hex().encode()
        for side, path in ((before, source), (after, target)):
            if entry := side[path]:
                side[path] = entry._replace(digest=name)

    def content(digest: str) -> bytes:
        return placeholders.get(digest) or read(digest)

    with _scratch(root) as scratch:
        scratch.commit("before", before, content)
        scratch.commit("after", after, content)
        form = ("--patch", "--binary", "--full-index", "--find-renames")
        no_programs = ("--no-ext-diff", "--no-textconv")
        command = ("diff-tree", "-r", *form, *no_programs, "before", "after")
        return scratch.git("-c", "core.quotePath=false", *command)


def _unchanged_contents(edits: Mapping[str, Edit]) -> Iterator[tuple[str, str]]:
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


def read_patch(
    root: Path, patch: bytes, fault_of: Callable[[str], str]
) -> tuple[dict[str, Edit], dict[str, bytes]]:
    """What the patch would do to the folder, and the contents by digest. Reads no path that has a fault."""
    if any(
        int(size) > MAX_FILE_BYTES
        for size in re.findall(rb"(?m)^(?:literal|delta) (\d{1,30})\r?$", patch)
    ):
        raise Refusal({"a binary file of the patch": TOO_LARGE})
    with _scratch(root) as scratch:
        paths = _paths_in(scratch, patch)
        Refusal.check({path: fault_of(path) for path in paths})
        before, contents = _present_files(root, paths)
        scratch.commit("before", before, contents.__getitem__)
        scratch.git("read-tree", "before")
        old = scratch.index()
        try:
            scratch.git("apply", "--cached", "--whitespace=nowarn", given=patch)
        except GitFailed as error:
            message = (
                f"Nothing was applied: the patch does not fit the files in {root}.\n{error.said}"
            )
            raise SandboxError(
                "apply_refused", message, "Check out the commit that it was made from."
            ) from None
        new = scratch.index()
        changed = {path: found for path, found in new.items() if found != old.get(path)}
        kinds = (_LINK, _PLAIN, _EXECUTABLE)
        Refusal.check(
            {path: "it is a submodule" for path, (mode, _) in changed.items() if mode not in kinds}
        )
        written = scratch.contents({path: name for path, (_, name) in changed.items()})
    edits = {path: Edit(before[path], None) for path in old.keys() - new.keys()}
    for path, content in written.items():
        edits[path] = Edit(
            before.get(path), _entry_for(changed[path][0], content, before.get(path))
        )
        contents[digest_of(content)] = content
    _check_origin(patch, edits, contents)
    _add_folders(root, edits)
    return edits, contents


def _paths_in(scratch: _Scratch, patch: bytes) -> set[str]:
    try:
        # Read backwards, a rename or copy shows its source.
        listing = b"".join(
            scratch.git("apply", "--numstat", "-z", *way, given=patch)
            for way in ((), ("--reverse",))
        )
    except GitFailed as error:
        remedy = "Give it what `acp-sandbox diff` or `git diff --binary` printed, byte for byte."
        raise UsageError(
            "bad_patch", f"That is not a patch that git reads: {error.said}", remedy
        ) from None
    paths = {os.fsdecode(row.split(b"\t", 2)[-1]) for row in listing.split(b"\0")[:-1]}
    if len(paths) > MAX_EDITS:
        raise Refusal({"the patch": f"it changes more than {MAX_EDITS:,} paths"})
    return paths


def _present_files(root: Path, paths: set[str]) -> tuple[dict[str, Entry], dict[str, bytes]]:
    entries, contents, total = {}, {}, 0
    for path in paths:
        if not (status := status_of(root, path)) or stat.S_ISDIR(status.st_mode):
            continue
        total += status.st_size
        if status.st_size > MAX_FILE_BYTES or total > MAX_REVIEW_BYTES:
            raise Refusal(
                {
                    path: TOO_LARGE
                    if status.st_size > MAX_FILE_BYTES
                    else "the patch's files are too large"
                }
            )
        if stat.S_ISLNK(status.st_mode):
            entries[path] = link_entry(content := link_target(root, path))
        else:
            with open_file(root, path) as file:
                content = file.read()
            entries[path] = file_entry(status.st_mode, digest_of(content), len(content))
        contents[entries[path].digest] = content
    return entries, contents


def _entry_for(git_mode: int, content: bytes, before: Entry | None) -> Entry:
    """A patch knows only the executable bit, so a file keeps its other permissions."""
    if git_mode == _LINK:
        return link_entry(content)
    mode = before.mode if before and before.kind == "file" else 0o644
    if (git_mode == _EXECUTABLE) != bool(mode & stat.S_IXUSR):
        mode = mode | (mode & 0o444) >> 2 if git_mode == _EXECUTABLE else mode & ~0o111
    return file_entry(mode, digest_of(content), len(content))


def _check_origin(patch: bytes, edits: Mapping[str, Edit], contents: Mapping[str, bytes]) -> None:
    """Git would fit a hunk into a file that has changed elsewhere. The `index` lines say what it was made from."""
    origins = {
        name.decode() for name in re.findall(rb"(?m)^index ([0-9a-f]{4,64})\.\.[0-9a-f]+", patch)
    }
    lengths = set(map(len, origins))
    moved = {
        edit.after.digest for edit in edits.values() if edit.after
    }  # a pure rename has no such line

    def is_origin(content: bytes) -> bool:
        blob = b"blob %d\0%s" % (len(content), content)
        names = (hashlib.sha1(blob, usedforsecurity=False).hexdigest(), digest_of(blob))
        return any(name[:length] in origins for name in names for length in lengths)

    if origins:
        sources = {path: edit.before.digest for path, edit in edits.items() if edit.before}
        strangers = [
            path
            for path, digest in sources.items()
            if digest not in moved and not is_origin(contents[digest])
        ]
        Refusal.check(dict.fromkeys(strangers, CHANGED_SINCE))


def _add_folders(root: Path, edits: dict[str, Edit]) -> None:
    """As git does: a deleted file may become a folder, and a folder that deletions leave empty goes."""
    needed = {parent for path, edit in edits.items() if edit.after for parent in parents(path)}
    for folder in needed & edits.keys():
        if not edits[folder].after:
            edits[folder] = Edit(edits[folder].before, FOLDER)
    emptied = {
        parent for path, edit in edits.items() if not edit.after for parent in parents(path)
    } - needed
    for folder in sorted(emptied, reverse=True):
        children = [edits.get(f"{folder}/{name}") for name in names_in(root, folder)]
        if folder in edits or all(child and not child.after for child in children):
            edits[folder] = Edit(FOLDER, edits[folder].after if folder in edits else None)
    for path, edit in edits.items():
        if edit.before is None and has_content(edit.after) and entry_at(root, path) == FOLDER:
            edits[path] = Edit(FOLDER, edit.after)

"""A throwaway git repository in which patches are written and read.

Git knows the patch format better than a parser of ours would. It works here on an index and on
objects only, so it never sees the project's config, attributes or hooks, and writes no file of it.
"""

import contextlib
import os
import stat
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ...errors import UsageError
from ..git.launcher import GitFailed, GitMissing, IsolatedGit
from .edits import MAX_FILE_BYTES, MAX_REVIEW_BYTES, TOO_LARGE, Entry, Read, has_content
from .refusal import Refusal

# These are the only modes that git records for a file.
LINK, PLAIN, EXECUTABLE = 0o120000, 0o100644, 0o100755

_GIT_MEMORY = 3 << 30  # A few bytes of a binary delta can ask for any amount.
_GIT_SECONDS = 120
_SNIFFED_BYTES = 8000  # Git takes a file for a binary if it finds a zero among these.


class Staged(NamedTuple):
    mode: int
    object_id: bytes


class ScratchRepository:
    def __init__(self, git: IsolatedGit) -> None:
        self._git = git

    def git(self, *args: str, given: bytes = b"") -> bytes:
        # On a Mac, git would otherwise take two spellings of a name for one file.
        exact_names = ("-c", "core.ignoreCase=false", "-c", "core.precomposeUnicode=false")
        return self._git.run(*exact_names, *args, given=given)

    def commit(self, branch: str, entries: Mapping[str, Entry | None], read: Read) -> None:
        """Makes a branch that holds exactly these files."""
        stream = [f"commit refs/heads/{branch}\ncommitter a <a> 0 +0000\ndata 0\n".encode()]
        for path, entry in entries.items():
            if entry and has_content(entry):
                # Every byte is written in octal, so no name can pose as a command of the stream.
                quoted = "".join(f"\\{byte:03o}" for byte in os.fsencode(path))
                content = read(entry.digest)
                header = f'M {git_mode(entry):o} inline "{quoted}"\ndata {len(content)}\n'
                stream += (header.encode(), content, b"\n")
        self.git("fast-import", "--quiet", given=b"".join(stream))

    def merge(self, original: bytes, users: bytes, agents: bytes) -> tuple[bytes, bool] | None:
        """The merged text and whether it is free of conflicts. None if it cannot be merged."""
        if users in (original, agents):
            return agents, True
        if agents == original:
            return users, True
        sides = {"yours": users, "original": original, "agent": agents}
        if any(b"\0" in content[:_SNIFFED_BYTES] for content in sides.values()):
            return None
        for name, content in sides.items():
            (self._git.folder / name).write_bytes(content)
        labels = [part for name in sides for part in ("-L", name)]
        command = ("merge-file", "--stdout", *labels, *(f"{self._git.folder}/{n}" for n in sides))
        try:
            return self._git.run(*command), True
        except GitFailed:  # Its exit status is the number of conflicts, up to 127.
            return self._git.run(*command, ok=range(1, 128)), False

    def index(self) -> dict[str, Staged]:
        staged = {}
        for row in self.git("ls-files", "--stage", "-z").split(b"\0")[:-1]:
            about, _, path = row.partition(b"\t")
            mode, object_id, _ = about.split()
            staged[os.fsdecode(path)] = Staged(int(mode, 8), object_id)
        return staged

    def contents(self, files: Mapping[str, Staged]) -> dict[str, bytes]:
        """The sizes are checked first, because a small patch can unpack to huge files."""
        ids = b"".join(file.object_id + b"\n" for file in files.values())
        listed = self.git("cat-file", "--batch-check=%(objectsize)", given=ids)
        sizes = dict(zip(files, map(int, listed.split()), strict=True))
        Refusal.check({path: TOO_LARGE for path, size in sizes.items() if size > MAX_FILE_BYTES})
        if sum(sizes.values()) > MAX_REVIEW_BYTES:
            raise Refusal({"the patch": f"its files hold more than {MAX_REVIEW_BYTES >> 20} MiB"})
        # Each object comes as a header line, its content and a line feed.
        output, start, found = self.git("cat-file", "--batch", given=ids), 0, {}
        for path, size in sizes.items():
            start = output.index(b"\n", start) + 1
            found[path] = output[start : start + size]
            start += size + 1
        return found


@contextlib.contextmanager
def scratch_repository(root: Path) -> Iterator[ScratchRepository]:
    with tempfile.TemporaryDirectory(prefix="acp-sandbox-patch-") as folder:
        try:
            git = IsolatedGit(root, Path(folder), seconds=_GIT_SECONDS, memory=_GIT_MEMORY)
        except GitMissing:
            message = "Patches need git, which is not on PATH."
            raise UsageError("no_git", message, "Install git.") from None
        scratch = ScratchRepository(git)
        scratch.git("init", "--quiet", "--bare", "--template=")
        yield scratch


def git_mode(entry: Entry) -> int:
    return LINK if entry.kind == "link" else EXECUTABLE if entry.mode & stat.S_IXUSR else PLAIN

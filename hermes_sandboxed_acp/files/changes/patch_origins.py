"""Finds the files that a patch was made from. Its `index` lines name each, often by a short id."""

import hashlib
import os
import re
from collections.abc import Collection
from pathlib import Path

from ..git.launcher import git_over
from ..git.reading import read_host
from .checkouts import checkout_around
from .edits import digest_of
from .scratch_repository import EXECUTABLE, PLAIN, ScratchRepository, Staged

_OLD_OBJECT_ID = rb"(?m)^index ([0-9a-f]{4,64})\.\.[0-9a-f]+"
_MOST_PATHS = 500
_MOST_COMMITS = 1000


class Origins:
    def __init__(self, patch: bytes) -> None:
        self._ids = {name.decode() for name in re.findall(_OLD_OBJECT_ID, patch)}
        self._lengths = set(map(len, self._ids))

    def __bool__(self) -> bool:
        return bool(self._ids)

    def has(self, content: bytes) -> bool:
        blob = b"blob %d\0%s" % (len(content), content)
        ids = (hashlib.sha1(blob, usedforsecurity=False).hexdigest(), digest_of(blob))
        return any(map(self._names, ids))

    def in_history(self, root: Path, paths: Collection[str]) -> dict[str, tuple[int, bytes]]:
        """The mode and content of each path's original, if the user's branch once had it.

        Only a path's own history is searched. A patch that could name any blob could name that of
        a hidden file, and have it merged into a visible one.
        """
        if not (paths and self and (checkout := checkout_around(root))):
            return {}
        repository, prefix = checkout
        head = read_host(root, repository, with_index=False).position.commit
        if not head:
            return {}
        named = [prefix + path for path in sorted(paths)[:_MOST_PATHS]]
        form = ("--format=", "--raw", "-z", "--no-abbrev", "--no-renames", "-m", "--root")
        with git_over(root, repository) as git:
            log = git.run("log", *form, f"--max-count={_MOST_COMMITS}", head, "--", *named)
            fields = os.fsdecode(log).split("\0")
            found: dict[str, Staged] = {}
            for about, path in zip(fields[::2], fields[1::2], strict=False):
                _, mode, _, blob, _ = about.split()
                if int(mode, 8) in (PLAIN, EXECUTABLE) and path in named and self._names(blob):
                    found.setdefault(path.removeprefix(prefix), Staged(int(mode, 8), blob.encode()))
            contents = ScratchRepository(git).contents(found)
        return {path: (found[path].mode, content) for path, content in contents.items()}

    def _names(self, object_id: str) -> bool:
        return any(object_id[:length] in self._ids for length in self._lengths)

"""Makes a new index from a trusted one and some changed entries.

The entries that stay keep their stat data, so the next `git status` reads only the changed files.
Those get no stat data at all, so git must look at them.
"""

import os
from collections.abc import Collection, Mapping
from pathlib import Path

from ...policy.files.paths import within
from .. import nofollow
from .index_file import MAX_INDEX_BYTES, Contents, read_contents
from .launcher import git_over
from .reading import hash_name
from .repositories import Repository
from .update import Index, Staged

_MAX_SHARED_INDEXES = 100


def edited_index(
    root: Path,
    repository: Repository,
    entries: Mapping[str, Staged],
    *,
    skip: Collection[str] = (),
) -> tuple[bytes, int]:
    """The index of the user's `repository` with `entries` put in, whole and not split.

    An entry keeps the user's own skip-worktree or assume-unchanged flag. The paths in `skip` get
    the first, if they are in the index. No object need exist.

    Also returns the mtime, in nanoseconds, that the new file must be given. Git trusts stat data
    only of files that are older than the index, so a newer time could hide an edit.
    """
    own, algorithm = repository.own, hash_name(repository)
    with git_over(root, repository) as git:
        found = nofollow.status(own / "index")
        shared = [name for name in nofollow.names_in(own) if name.startswith("sharedindex.")]
        for name in ("index", *shared[:_MAX_SHARED_INDEXES]):
            if (content := nofollow.read_file(own / name, MAX_INDEX_BYTES)) is not None:
                (git.folder / name).write_bytes(content)
        users = read_contents(git.folder, algorithm) or Contents(Index(), {}, {})

        def is_merged(path: str) -> bool:
            staged = entries[path] if path in entries else users.entries.get(path)
            return bool(staged) and not staged[0].stage

        flags = {path: flag for path, flag in users.flags.items() if path in entries}
        sparse = {path.rstrip("/") for path in users.sparse_folders}
        left_out = [path for path in entries if sparse and within(path, sparse) is not None]
        flags |= dict.fromkeys((*skip, *left_out), "--skip-worktree")

        nothing = "0" * (64 if algorithm == "sha256" else 40)
        # Mode 0 removes every stage of a path.
        changes = [f"0 {nothing} 0\t{path}" for path in entries]
        intended = []
        for path, staged in entries.items():
            for mode, object_id, stage, intent_to_add in staged:
                if intent_to_add:
                    _make_stand_in(git.folder / "tree" / path, mode)
                    intended.append(path)
                else:
                    changes.append(f"{mode:o} {object_id} {stage}\t{path}")
        options = ("--no-split-index", "--force-write-index", "-z", "--index-info")
        git.run("update-index", *options, given=_ended(changes))
        if intended:
            from_input = ("--pathspec-from-file=-", "--pathspec-file-nul")
            git.run("add", "--intent-to-add", "--force", *from_input, given=_ended(intended))
        for flag in sorted(set(flags.values())):
            paths = [path for path in flags if flags[path] == flag and is_merged(path)]
            git.run("update-index", flag, "-z", "--stdin", given=_ended(paths))
        written = git.folder / "index"
        return written.read_bytes(), (found or written.stat()).st_mtime_ns


def _make_stand_in(file: Path, mode: int) -> None:
    """Git notes the intent to add a path only if there is a file. It is never a link."""
    file.parent.mkdir(parents=True, exist_ok=True)
    file.touch(0o700 if mode & 0o100 else 0o600)


def _ended(items: Collection[str]) -> bytes:
    return os.fsencode("".join(f"{item}\0" for item in items))

"""The private git directory that the container sees in place of the real one.

The real one holds hooks, and a config that may have tokens in it. The private one has copies of
the few files that `git status`, `diff` and `log` need, and a config cut down to an allowlist. The
caller adds the objects and refs, by mounting or by copying them.
"""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from ...policy.files import git_config
from ...state import write_atomically
from .. import nofollow
from ..staging import make_readable_folder
from ..walk import Entry, entry_of
from .repositories import Repository, read_text

SEARCHED_COMMITS = 2000  # The warning about hidden files in history looks this far back.

_MAX_FILE = 512 << 20
_MAX_SHARED_INDEXES = 100

# Each linked worktree has its own of these, and shares the common ones with the others.
_OWN_FILES = (
    "HEAD",
    "index",
    "MERGE_HEAD",
    "ORIG_HEAD",
    "CHERRY_PICK_HEAD",
    "info/sparse-checkout",
)
_COMMON_FILES = ("packed-refs", "shallow")


def hidden_patterns(paths: Iterable[str], suffix: str = "") -> bytes:
    """Lines for `info/exclude` or `info/attributes`: one for each path and one for all below it."""
    patterns = [git_config.pattern_for(path) for path in paths]
    return os.fsencode(
        "".join(f"{pattern}{suffix}\n{pattern}/**{suffix}\n" for pattern in patterns)
    )


class GitView:
    """The private directory, in `folder`, for the `.git` at `path` in the workspace."""

    def __init__(self, root: Path, path: str, repository: Repository, folder: Path) -> None:
        self.path, self.repository, self.folder = path, repository, folder
        self.problem = ""  # If the host's git failed, this is what it said.
        self._root = root
        self._prefix = path.removesuffix(".git")
        self._hidden: list[str] = []
        self._seen: list[Entry | None] | None = None
        own, common = repository.own, repository.common
        self._copied = {name: own / name for name in _OWN_FILES} | {
            name: common / name for name in _COMMON_FILES
        }
        sources = (
            *self._copied.values(),
            common / "config",
            own / "config.worktree",
            common / "info/exclude",
        )
        self._sources = [str(source) for source in sources]
        for name in ("info", "objects", "refs"):
            make_readable_folder(folder / name)

    def refresh(self, hidden: Collection[str]) -> bool:
        """Catches up with the real directory, and says whether that had changed.

        `hidden` is relative to the workspace. Git inside is told to ignore those paths.
        """
        mine = sorted(
            path.removeprefix(self._prefix) for path in hidden if path.startswith(self._prefix)
        )
        seen = [_entry(source) for source in self._sources]
        if (seen, mine) == (self._seen, self._hidden):
            return False
        self._seen, self._hidden = seen, mine
        own, common = self.repository.own, self.repository.common
        # A split index keeps most of its entries in such files.
        shared = [name for name in nofollow.names_in(own) if name.startswith("sharedindex.")]
        for name in shared[:_MAX_SHARED_INDEXES]:
            self._copy(own / name, name)
        for name, source in self._copied.items():
            self._copy(source, name)
        config = f"{read_text(common / 'config')}\n{read_text(own / 'config.worktree')}"
        self._write("config", os.fsencode(git_config.sanitised(config)))
        self._write(
            "info/exclude",
            os.fsencode(read_text(common / "info/exclude")) + b"\n" + hidden_patterns(mine),
        )
        self._write("info/attributes", hidden_patterns(mine, " -diff"))
        if mine and (self.folder / "index").exists():
            self._skip_hidden()
        return True

    def hidden_in_history(self) -> list[str]:
        """The hidden files that the agent can still read, from the index or a recent commit."""
        if not self._hidden:
            return []
        # The launcher is imported late, because most starts never need git.
        from .launcher import GitFailed, git_on_a_copy

        try:
            with git_on_a_copy(self._root, self.folder, self.repository.common) as git:
                commits = git.run("rev-list", "--all", f"--max-count={SEARCHED_COMMITS}")
                options = ("--stdin", "-r", "--root", "--no-commit-id", "--name-only", "-z")
                committed = git.run("diff-tree", *options, "--", *self._hidden, given=commits)
                tracked = git.run("ls-files", "-z", "--", *self._hidden)
        except GitFailed as error:
            self.problem = error.said.rpartition("\n")[2]
            return []
        names = {os.fsdecode(name) for name in (committed + tracked).split(b"\0") if name}
        return [self._prefix + name for name in names]

    def _skip_hidden(self) -> None:
        """Otherwise git would compare a tracked secret with its empty mask, and call it changed."""
        from .launcher import GitFailed, git_on_a_copy

        try:
            with git_on_a_copy(self._root, self.folder, self.repository.common) as git:
                if tracked := git.run("ls-files", "-z", "--", *self._hidden):
                    options = ("--no-split-index", "--skip-worktree", "-z", "--stdin")
                    git.run("update-index", *options, given=tracked)
                    self._copy(git.folder / "index", "index")
        except GitFailed as error:
            self.problem = error.said.rpartition("\n")[2]

    def _copy(self, source: Path, name: str) -> None:
        found, content = nofollow.status(source), nofollow.read_file(source, _MAX_FILE)
        if found is None or content is None:
            (self.folder / name).unlink(missing_ok=True)
            return
        self._write(name, content)
        # Git trusts the index only about files that are older than it, so its time must be kept.
        os.utime(self.folder / name, ns=(found.st_atime_ns, found.st_mtime_ns))

    def _write(self, name: str, content: bytes) -> None:
        write_atomically(self.folder / name, content, 0o644)


def _entry(path: str) -> Entry | None:
    try:
        return entry_of(os.lstat(path))
    except OSError:
        return None

"""The private git directory that the container sees in place of the real one."""

import os
from collections.abc import Collection, Iterable
from pathlib import Path

from ...policy.files import git_config
from ...state import write_atomically
from .. import nofollow
from ..staging import make_readable_folder
from ..walk import Entry, entry_of
from .repositories import Repository, read_text

SEARCHED_COMMITS = 2000

_MAX_FILE = 512 << 20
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
    """A line for each path and one for all below it."""
    patterns = [git_config.pattern_for(path) for path in paths]
    return os.fsencode(
        "".join(f"{pattern}{suffix}\n{pattern}/**{suffix}\n" for pattern in patterns)
    )


class GitView:
    def __init__(self, root: Path, path: str, repository: Repository, folder: Path) -> None:
        self.path, self.repository, self.folder = path, repository, folder
        self.problem = ""  # why git may show a hidden file as changed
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
        """Catch up with the real directory, and say whether it had changed. `hidden` is relative to the workspace."""
        mine = sorted(
            path.removeprefix(self._prefix) for path in hidden if path.startswith(self._prefix)
        )
        seen = [_entry(source) for source in self._sources]
        if (seen, mine) == (self._seen, self._hidden):
            return False
        self._seen, self._hidden = seen, mine
        own, common = self.repository.own, self.repository.common
        shared = {
            name: own / name for name in nofollow.names_in(own) if name.startswith("sharedindex.")
        }
        for name, source in (dict(list(shared.items())[:100]) | self._copied).items():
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
        """The hidden files that the index or a recent commit holds, where the agent can read them."""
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
        # Git trusts the index only about files older than it.
        os.utime(self.folder / name, ns=(found.st_atime_ns, found.st_mtime_ns))

    def _write(self, name: str, content: bytes) -> None:
        write_atomically(self.folder / name, content, 0o644)


def _entry(path: str) -> Entry | None:
    try:
        return entry_of(os.lstat(path))
    except OSError:
        return None

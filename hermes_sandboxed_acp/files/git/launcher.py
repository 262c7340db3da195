"""Runs the host's git, only ever in a git directory that we have just written, with no config but the format."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from ...policy.files import git_config
from .. import nofollow
from .repositories import STORES

SEARCHED_COMMITS = 2000

_TIMEOUT = 30


class GitFailed(Exception):
    pass


class HostGit:
    def __init__(self, program: str, folder: Path) -> None:
        self._program, self.folder = program, folder

    def tracked(self, paths: Sequence[str]) -> list[str]:
        """What the index holds at or below `paths`."""
        return _names(self._run("ls-files", "-z", "--", *paths))

    def skip_in_index(self, paths: Sequence[str]) -> bool:
        """Mark them as not to be compared with the work tree. False if none is tracked."""
        if names := b"".join(os.fsencode(name) + b"\0" for name in self.tracked(paths)):
            self._run(
                "update-index", "--no-split-index", "--skip-worktree", "-z", "--stdin", feed=names
            )
        return bool(names)

    def in_history(self, paths: Sequence[str]) -> list[str]:
        commits = self._run("rev-list", "--all", f"--max-count={SEARCHED_COMMITS}")
        options = ("--stdin", "-r", "--root", "--no-commit-id", "--name-only", "-z")
        return _names(self._run("diff-tree", *options, "--", *paths, feed=commits))

    def _run(self, *args: str, feed: bytes = b"") -> bytes:
        env = {
            **dict.fromkeys(("GIT_DIR", "HOME"), str(self.folder)),
            **dict.fromkeys(
                ("GIT_CONFIG_NOSYSTEM", "GIT_LITERAL_PATHSPECS", "GIT_NO_LAZY_FETCH"), "1"
            ),
            "GIT_WORK_TREE": str(self.folder / "tree"),
            "GIT_ALLOW_PROTOCOL": "",
        }
        try:
            done = subprocess.run(
                [self._program, *args],
                input=feed,
                env=env,
                cwd=self.folder / "tree",
                capture_output=True,
                timeout=_TIMEOUT,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise GitFailed(f"git {args[0]} did not finish") from error
        if done.returncode:
            raise GitFailed(os.fsdecode(done.stderr[-300:]).strip().rpartition("\n")[2])
        return done.stdout


def git_program(root: Path) -> str | None:
    """Never one from the workspace, even if PATH says so."""
    elsewhere = [
        f
        for f in os.get_exec_path()
        if os.path.isabs(f) and not Path(f).resolve().is_relative_to(root)
    ]
    return shutil.which("git", path=os.pathsep.join(elsewhere))


@contextmanager
def host_git(root: Path, view: Path, common: Path) -> Iterator[HostGit]:
    """Git on a throwaway copy of the private directory `view`, with the objects and refs of `common`."""
    if not (program := git_program(root)):
        raise GitFailed("git is not installed on this machine")
    with tempfile.TemporaryDirectory(dir=view.parent) as name:
        folder = Path(name)
        (folder / "tree").mkdir()
        for file in view.iterdir():
            if file.is_file() and file.name != "config":
                shutil.copy2(file, folder)
        config = git_config.sanitised(
            os.fsdecode((view / "config").read_bytes()), git_config.FORMAT_KEYS
        )
        (folder / "config").write_bytes(os.fsencode(config))
        for store in STORES:
            if nofollow.is_folder(common / store):
                (folder / store).symlink_to(common / store)
        yield HostGit(program, folder)


def _names(output: bytes) -> list[str]:
    return sorted({os.fsdecode(name) for name in output.split(b"\0") if name})

"""The one place where the host's git is started.

Git runs programs that a repository's config names, so it is started in only two ways:

- `IsolatedGit` works in a git directory that we have just written. It gets none of the user's
  environment or config, and may use no network protocol.
- `users_identity` runs `git config` in the user's checkout. That command only reads.
"""

import os
import resource
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ...errors import SandboxError
from ...policy.files import git_config
from .. import nofollow
from .repositories import STORES

_SECONDS = 30
_IDENTITY_SECONDS = 10


class GitFailed(SandboxError):
    def __init__(self, said: str) -> None:
        super().__init__("git_failed", f"git failed: {said}")
        self.said = said


class GitMissing(GitFailed):
    def __init__(self) -> None:
        super().__init__("git is not installed on this machine")


class IsolatedGit:
    """Git in the directory `folder`, which is ours. `root` is the workspace."""

    def __init__(
        self,
        root: Path,
        folder: Path,
        *,
        work_tree: Path | None = None,
        seconds: int = _SECONDS,
        memory: int | None = None,
    ) -> None:
        self.folder = folder
        self._program, self._seconds, self._memory = _find_git(root), seconds, memory
        self._cwd = work_tree or folder
        self._env = {
            "GIT_DIR": str(folder),
            "HOME": str(folder),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
            "GIT_LITERAL_PATHSPECS": "1",  # A file may be named like a pattern.
            "GIT_NO_LAZY_FETCH": "1",  # A partial clone would fetch the objects that it lacks.
            "GIT_ALLOW_PROTOCOL": "",
            "LC_ALL": "C",
        }
        if work_tree:
            self._env["GIT_WORK_TREE"] = str(work_tree)

    def run(self, *args: str, given: bytes = b"") -> bytes:
        """Returns git's output, or raises GitFailed. `given` is its input."""
        command = [self._program, *args]
        return _launch(command, self._cwd, self._env, self._seconds, given, self._memory)


@contextmanager
def git_on_a_copy(root: Path, view: Path, common: Path) -> Iterator[IsolatedGit]:
    """Git on a throwaway copy of the private directory `view`, with the objects of `common`.

    Its config has only the keys that say how the repository is stored. Its work tree is empty.
    """
    with tempfile.TemporaryDirectory(dir=view.parent) as name:
        folder = Path(name)
        git = IsolatedGit(root, folder, work_tree=folder / "tree")
        (folder / "tree").mkdir()
        for file in view.iterdir():
            if file.is_file() and file.name != "config":
                shutil.copy2(file, folder)
        config = os.fsdecode((view / "config").read_bytes())
        format_only = git_config.sanitised(config, git_config.FORMAT_KEYS)
        (folder / "config").write_bytes(os.fsencode(format_only))
        for store in STORES:
            if nofollow.is_folder(common / store):
                (folder / store).symlink_to(common / store)
        yield git


def users_identity(root: Path, checkout: Path) -> dict[str, str]:
    """The `name` and `email` that the user commits under here, as far as they are set.

    Only git can tell, because they may come from a conditional include.
    """
    try:
        command = [_find_git(root), "config", "--null", "--get-regexp", r"^user\.(name|email)$"]
        output = _launch(command, checkout, os.environ, _IDENTITY_SECONDS)
    except GitFailed:
        return {}
    rows = [row.partition("\n") for row in os.fsdecode(output).split("\0")[:-1]]
    return {key.removeprefix("user."): value for key, _, value in rows}


def _find_git(root: Path) -> str:
    """Never takes a `git` from the workspace, even if PATH says so: the agent may have made it."""
    elsewhere = [
        folder
        for folder in os.get_exec_path()
        if os.path.isabs(folder) and not Path(folder).resolve().is_relative_to(root)
    ]
    program = shutil.which("git", path=os.pathsep.join(elsewhere))
    if not program:
        raise GitMissing
    return program


def _launch(
    command: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    seconds: int,
    given: bytes = b"",
    memory: int | None = None,
) -> bytes:
    try:
        done = subprocess.run(
            command,
            input=given,
            env=env,
            cwd=cwd,
            capture_output=True,
            timeout=seconds,
            start_new_session=True,  # A terminal's Ctrl-C is for us, and we let a collection end.
            preexec_fn=_memory_limiter(memory) if memory else None,
        )
    except subprocess.TimeoutExpired:
        raise GitFailed(f"it took more than {seconds} s") from None
    except OSError as error:
        raise GitFailed(f"it could not be started: {error.strerror}") from None
    if done.returncode:
        raise GitFailed(done.stderr[-2000:].decode(errors="replace").strip())
    return done.stdout


def _memory_limiter(memory: int) -> Callable[[], None]:
    def limit() -> None:
        with suppress(ValueError, OSError):  # macOS has no such limit.
            resource.setrlimit(resource.RLIMIT_DATA, (memory, memory))

    return limit

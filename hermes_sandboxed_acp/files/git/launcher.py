"""The one place where the host's git is started.

Git runs programs that a repository's config names, so it is started in only two ways:

- `IsolatedGit` works under a config that we have just written. It gets none of the user's
  environment, config or hooks, and may use no network protocol.
- `users_config` runs `git config` in the user's checkout. That command only reads.
"""

import os
import resource
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import IO

from ...errors import SandboxError
from ...policy.files import git_config
from ...state import state_folder
from .. import nofollow
from .repositories import Repository, read_text

_SECONDS = 30
_CONFIG_SECONDS = 10
_MAX_SAID = 2000  # This much of the end of git's complaint is kept.
_MAX_SHALLOW_FILE = 64 << 20
_THROWAWAY = "acp-sandbox-git-"
_THROWAWAY_SECONDS = 24 * 3600

Input = bytes | Path


class GitFailed(SandboxError):
    def __init__(self, said: str) -> None:
        super().__init__("git_failed", f"git failed: {said}")
        self.said = said


class GitMissing(GitFailed):
    def __init__(self) -> None:
        super().__init__("git is not installed on this machine")


class GitSaidTooMuch(GitFailed):
    def __init__(self, limit: int) -> None:
        super().__init__(f"its output is longer than {limit:,} bytes")


class IsolatedGit:
    """Git in the directory `folder`, which is ours. `root` is the workspace."""

    def __init__(
        self,
        root: Path,
        folder: Path,
        *,
        work_tree: Path | None = None,
        seconds: float = _SECONDS,
        memory: int | None = None,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self.folder, self.seconds = folder, seconds
        self._program, self._memory = _find_git(root), memory
        self._cwd = work_tree or folder
        self._env = {
            "GIT_DIR": str(folder),
            "HOME": str(folder),
            "GIT_CONFIG_NOSYSTEM": "1",
            "GIT_ATTR_NOSYSTEM": "1",
            "GIT_LITERAL_PATHSPECS": "1",  # A file may be named like a pattern.
            "GIT_NO_LAZY_FETCH": "1",  # A partial clone would fetch the objects that it lacks.
            "GIT_ALLOW_PROTOCOL": "",
            "GIT_NO_REPLACE_OBJECTS": "1",
            "LC_ALL": "C",
            **(env or {}),
        }
        if work_tree:
            self._env["GIT_WORK_TREE"] = str(work_tree)

    def run(
        self,
        *args: str,
        given: Input = b"",
        output: Path | None = None,
        limit: int | None = None,
        env: Mapping[str, str] | None = None,
        ok: Container[int] = (0,),
    ) -> bytes:
        """Returns git's output, or writes it to the file `output`.

        `given` is its input, and `env` has further variables. Raises GitFailed unless its exit
        status is in `ok`, and GitSaidTooMuch if it prints more than `limit` bytes.
        """
        with self.stream(*args, given=given, env=env, ok=ok) as printed:
            if output is None:
                return b"".join(_pieces(printed, limit))
            with output.open("wb") as file:
                file.writelines(_pieces(printed, limit))
            return b""

    @contextmanager
    def stream(
        self,
        *args: str,
        given: Input = b"",
        env: Mapping[str, str] | None = None,
        ok: Container[int] = (0,),
    ) -> Iterator[IO[bytes]]:
        """Like `run`, for output that is too long to hold. The block must read all of it."""
        command, variables = [self._program, *args], {**self._env, **(env or {})}
        with _launch(command, self._cwd, variables, self.seconds, given, self._memory, ok) as out:
            yield out


@contextmanager
def git_over(
    root: Path,
    repository: Repository,
    objects: Iterable[Path] | None = None,
    *,
    parent: Path | None = None,
    seconds: float = _SECONDS,
    memory: int | None = None,
) -> Iterator[IsolatedGit]:
    """Git in a throwaway directory, made in `parent`, with no refs and an empty work tree.

    It has the hash function and the shallow commits of `repository`, and can read the object
    folders `objects`: by default the repository's own. What it writes stays in the throwaway.
    """
    place = _place_for_throwaways(root, parent)
    with tempfile.TemporaryDirectory(prefix=_THROWAWAY, dir=place) as name:
        folder = Path(name).resolve()
        for inner in ("objects/info", "objects/pack", "refs", "tree"):
            (folder / inner).mkdir(parents=True)
        (folder / "HEAD").write_text("ref: refs/heads/none\n")
        (folder / "config").write_text(plain_config(repository, "extensions.objectformat"))
        lent = [repository.common / "objects"] if objects is None else objects
        (folder / "objects/info/alternates").write_bytes(b"".join(map(_alternate, lent)))
        if shallow := nofollow.read_file(repository.common / "shallow", _MAX_SHALLOW_FILE):
            (folder / "shallow").write_bytes(shallow)
        # This bounds each single allocation, and unlike the limit on all it works on macOS too.
        env = {"GIT_ALLOC_LIMIT": str(memory // 2)} if memory else {}
        tree = folder / "tree"
        yield IsolatedGit(root, folder, work_tree=tree, seconds=seconds, memory=memory, env=env)


def lend_index(git: IsolatedGit, own: Path) -> None:
    """Lets a throwaway git read the index of the git directory `own`. It must not write one."""
    for name in nofollow.names_in(own):
        if name == "index" or name.startswith("sharedindex."):
            (git.folder / name).symlink_to(own / name)


def plain_config(repository: Repository, *keys: str) -> str:
    """A config with only these keys of the repository's. It runs no hook, and keeps names exact."""
    ours = "[core]\nrepositoryformatversion = 1\nhooksPath = /dev/null\nprecomposeUnicode = false\n"
    return ours + git_config.sanitised(read_text(repository.common / "config"), keys)


def lines(items: Iterable[str]) -> bytes:
    """Input for git, such as object ids, one on each line."""
    return os.fsencode("".join(f"{item}\n" for item in items))


def users_config(root: Path, checkout: Path, pattern: str = ".") -> list[tuple[str, str]]:
    """The settings that hold in the user's checkout, whose keys match `pattern`, in git's order.

    Only git can tell, because they may come from a conditional include. Empty if git fails.
    """
    try:
        command = [_find_git(root), "config", "--null", "--get-regexp", pattern]
        with _launch(command, checkout, os.environ, _CONFIG_SECONDS) as printed:
            output = printed.read()
    except GitFailed:
        return []
    rows = [row.partition("\n") for row in os.fsdecode(output).split("\0")[:-1]]
    return [(key, value if has_value else "true") for key, has_value, value in rows]


def users_identity(root: Path, checkout: Path) -> dict[str, str]:
    """The `name` and `email` that the user commits under here, as far as they are set."""
    settings = users_config(root, checkout, r"^user\.(name|email)$")
    return {key.removeprefix("user."): value for key, value in settings}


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


def _alternate(folder: Path) -> bytes:
    """Quoted, so that a line feed in a folder's name cannot name a second folder."""
    escaped = os.fsencode(folder).replace(b"\\", b"\\\\").replace(b'"', b'\\"')
    return b'"' + escaped.replace(b"\n", b"\\n") + b'"\n'


@contextmanager
def _launch(
    command: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    seconds: float,
    given: Input = b"",
    memory: int | None = None,
    ok: Container[int] = (0,),
) -> Iterator[IO[bytes]]:
    """Git reads its input from a file, so it never acts on half of it if we are killed."""
    with ExitStack() as stack:
        try:
            said = stack.enter_context(tempfile.TemporaryFile())
            process = subprocess.Popen(
                command,
                stdin=stack.enter_context(_as_file(given)),
                stdout=subprocess.PIPE,
                stderr=said,
                env=env,
                cwd=cwd,
                start_new_session=True,  # A terminal's Ctrl-C is for us. We let a collection end.
            )
        except OSError as error:
            raise GitFailed(f"it could not be started: {error.strerror}") from None
        assert process.stdout
        if memory:
            _limit_memory(process.pid, memory)
        late = threading.Event()

        def stop() -> None:
            late.set()
            with suppress(OSError):
                os.killpg(process.pid, signal.SIGTERM)  # Unlike SIGKILL, it lets git unlock.

        timer = threading.Timer(seconds, stop)
        timer.daemon = True
        timer.start()
        try:
            yield process.stdout
            process.stdout.close()
            process.wait()
        finally:
            timer.cancel()
            if process.poll() is None:
                stop()
            process.stdout.close()
            process.wait()
        if process.returncode in ok:
            return
        if late.is_set():
            raise GitFailed(f"it took more than {seconds:.0f} s")
        said.seek(max(0, said.seek(0, os.SEEK_END) - _MAX_SAID))
        raise GitFailed(said.read().decode(errors="replace").strip())


@contextmanager
def _as_file(given: Input) -> Iterator[IO[bytes]]:
    with given.open("rb") if isinstance(given, Path) else tempfile.TemporaryFile() as file:
        if isinstance(given, bytes):
            file.write(given)
            file.seek(0)
        yield file


def _pieces(printed: IO[bytes], limit: int | None) -> Iterator[bytes]:
    total = 0
    while piece := printed.read(1 << 18):
        total += len(piece)
        if limit is not None and total > limit:
            raise GitSaidTooMuch(limit)
        yield piece


def _limit_memory(process_id: int, memory: int) -> None:
    if sys.platform == "linux":  # macOS has no such limit.
        with suppress(ValueError, OSError):
            resource.prlimit(process_id, resource.RLIMIT_DATA, (memory, memory))


def _place_for_throwaways(root: Path, parent: Path | None) -> Path:
    """Never in the workspace, where the agent could write the config, even if TMPDIR is there."""
    if parent is None:
        usual = Path(tempfile.gettempdir()).resolve()
        if not usual.is_relative_to(root):
            return usual
        parent = state_folder("tmp")
    for left_by_a_kill in parent.glob(f"{_THROWAWAY}*"):
        with suppress(OSError):
            if time.time() - left_by_a_kill.lstat().st_mtime > _THROWAWAY_SECONDS:
                shutil.rmtree(left_by_a_kill)
    return parent

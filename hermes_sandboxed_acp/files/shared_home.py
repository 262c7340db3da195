"""`share`: copies of files from the user's home, for the same place in the container's HOME (G1).

A path is judged by the name under which it is shared, by its real path, and by its content. What
fails is left out with a reason. The key is common to all projects and machines, so that is no
error: it only ever shows the agent less.
"""

import os
import posixpath
import stat
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..errors import UsageError
from ..policy.files.names import fold
from ..policy.files.paths import PathRules, ancestors, within
from ..policy.files.shared_names import agents_own, secret_content, secret_name
from ..policy.secrets.redaction import Redactor
from . import nofollow
from .enclosing import repositories_above
from .location import private_folders
from .read_choice import symlinks_on_the_way

MAX_BYTES = 16 << 20
MAX_PATHS = 5000

_NOT_WORTH_COPYING = (".git", "__pycache__", ".DS_Store")


@dataclass
class Shared:
    """All are by their paths in HOME."""

    files: dict[str, bytes] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)  # each with its reason
    missing: list[str] = field(default_factory=list)


class SharedHome:
    """`taken` are the paths in HOME that the sandbox or the profile fills. `read` blocks."""

    def __init__(
        self, hide: Sequence[str], taken: Collection[str], workspace: Path, redactor: Redactor
    ) -> None:
        self._home = Path.home().resolve()
        # `reveal` is meant for one project's files, so it frees nothing here.
        self._rules = PathRules(hide=hide)
        self._taken = {fold(posixpath.normpath(path)) for path in taken}
        self._above_taken = {folder for path in self._taken for folder in ancestors(path)}
        self._workspace, self._redactor = workspace, redactor
        self._private = set(map(str, private_folders()))
        self._projects: dict[Path, list[Path]] = {}  # for each folder, those that hold it
        self._shared = Shared()
        self._paths_left, self._bytes_left = MAX_PATHS, MAX_BYTES

    def read(self, entries: Sequence[str]) -> Shared:
        """Raises UsageError as soon as they pass a limit."""
        for entry in map(posixpath.normpath, entries):
            if entry in (".", "~"):
                self._shared.left_out["."] = "the whole of your home"
            else:
                self._shared.left_out.pop(entry, None)  # A folder above may have been named too.
                self._take(entry, entry, ())
        return self._shared

    def _take(self, entry: str, name: str, folders_above: tuple[Path, ...]) -> None:
        """`name` is `entry` or lies in it. `folders_above` are real paths, to notice a loop."""
        self._paths_left -= 1
        if self._paths_left < 0:
            raise _too_much(entry, f"{MAX_PATHS:,} files and folders")
        try:
            real = Path(os.path.realpath(self._home / name, strict=True))
            status = real.lstat()
            is_dir = stat.S_ISDIR(status.st_mode)
            if reason := self._refusal(name, real, is_dir, named=name == entry):
                self._shared.left_out[name] = reason
            elif not is_dir:
                self._take_file(entry, name, real, status.st_size)
            elif real in folders_above:
                self._shared.left_out[name] = "a loop of symlinks"
            else:
                for child in sorted(set(os.listdir(real)).difference(_NOT_WORTH_COPYING)):
                    self._take(entry, f"{name}/{child}", (*folders_above, real))
        except FileNotFoundError:
            self._shared.missing.append(name)
        except OSError as error:
            self._shared.left_out[name] = str(error.strerror).lower()

    def _take_file(self, entry: str, name: str, real: Path, size: int) -> None:
        if name in self._shared.files:
            return
        self._bytes_left -= size
        if self._bytes_left < 0:
            raise _too_much(entry, f"{MAX_BYTES >> 20} MiB")
        # The path that was judged is opened without following anything, in case it was swapped.
        content = nofollow.read_file(real, size)
        if content is None:
            self._shared.left_out[name] = "not a regular file that you can read"
        elif secret_content(self._redactor, (name, str(real)), content):
            self._shared.left_out[name] = "holds a key or a password"
        else:
            self._shared.files[name] = content

    def _refusal(self, name: str, real: Path, is_dir: bool, *, named: bool) -> str | None:
        top = self._home if real.is_relative_to(self._home) else Path("/")
        real_name = str(real.relative_to(top))
        if real == top or real in self._home.parents:
            return "leads to the whole of your home"
        for path in dict.fromkeys((name, real_name)):
            reason = secret_name(self._rules, path, is_dir) or agents_own(path, is_dir, named=named)
            is_in_the_way = not is_dir and fold(path) in self._above_taken
            if not reason and (is_in_the_way or within(fold(path), self._taken) is not None):
                reason = "the sandbox or the profile has its own"
            if reason:
                return reason if path == name else f"leads to {real}: {reason}"
        if private := within(str(real), self._private):
            return f"part of {private}, which holds credentials or private state"
        for project in self._projects_holding(real):
            if rule := secret_name(self._rules, str(real.relative_to(project)), is_dir):
                return rule
        if real != self._home / name:
            for link in symlinks_on_the_way(self._home / name):
                if self._may_be_planted(link):
                    return f"leads through the symlink {link}, which an agent could have made"
        return None

    def _projects_holding(self, path: Path) -> list[Path]:
        """The nearest comes first."""
        if path.parent not in self._projects:
            own = [self._workspace] if self._workspace in path.parents else []
            self._projects[path.parent] = sorted([*own, *repositories_above(path)], reverse=True)
        return self._projects[path.parent]

    def _may_be_planted(self, link: Path) -> bool:
        """An agent that has worked on your skills could aim a symlink there at any of your files.

        It gains nothing by one that stays in its project. The dot folders of the home are taken
        for no project unless they are checkouts, since that is where people link their dotfiles.
        """
        target = Path(os.path.realpath(link))
        if projects := self._projects_holding(link):
            return not target.is_relative_to(projects[0])
        is_in_home = link.is_relative_to(self._home)
        is_dotfile = is_in_home and link.relative_to(self._home).parts[0].startswith(".")
        if is_dotfile or link.parent == self._home or not os.access(link.parent, os.W_OK):
            return False
        return not target.is_relative_to(link.parent)


def _too_much(entry: str, limit: str) -> UsageError:
    return UsageError(
        "share_too_large",
        f"share: with {entry!r}, it comes to more than {limit}.",
        "Name less, or show a large folder read-only with --read.",
    )

"""Reads the config that the host's git would use in a checkout, without starting git.

The user's own config is trusted to name any file. A repository's is not, since an earlier agent may
have made the repository to have `~/.ssh/id_rsa` brought in as its ignore file. It may name only
what the agent can see anyway, or what the user's own config names too (G1).
"""

import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from ...policy.files import git_config
from ...policy.files.git_config import Setting
from .repositories import Repository, read_text

_MAX_INCLUDES = 50
_MAX_LINKS = 40
_FILE_KEYS = ("core.excludesfile", "core.attributesfile")
_INCLUDE_KEYS = ("include.path", "includeif.*.path")


class HostConfig:
    """`is_visible` takes a path relative to `root`, and says whether the agent can read it."""

    def __init__(
        self,
        root: Path,
        checkout: Path,
        repository: Repository | None,
        is_visible: Callable[[str], bool],
    ) -> None:
        self.refused: list[str] = []  # the files that were named, and may not be read
        self._root, self._checkout, self._is_visible = root, checkout, is_visible
        self._repository = repository
        self._includes_left = _MAX_INCLUDES
        self._system = _system_folder()
        self._xdg = Path(os.environ.get("XDG_CONFIG_HOME") or _expanded("~/.config")) / "git"
        self._named_by_user = {self._xdg / "ignore", self._xdg / "attributes"}

        own_text = ""
        if repository:
            files = (repository.common / "config", repository.own / "config.worktree")
            own_text = "\n".join(map(read_text, files))
        own = list(git_config.parse(own_text))
        self._remotes = [setting.value for setting in own if setting.name == "remote.*.url"]
        self.users = [s for file in self._users_files() for s in self._read(file, trusted=True)]
        self.own = list(self._expand(own, repository.common, trusted=False)) if repository else []
        self.environment = list(_from_environment())

    def ignores(self) -> str:
        return self._named_file("core.excludesfile", self._xdg / "ignore")

    def attributes(self) -> str:
        """The system's and then the user's. The repository's own files overrule both."""
        users = self._named_file("core.attributesfile", self._xdg / "attributes")
        if os.environ.get("GIT_ATTR_NOSYSTEM"):
            return users
        return f"{self._text(self._system / 'gitattributes', trusted=True)}\n{users}"

    def _named_file(self, key: str, default: Path) -> str:
        """If the last file that is named may not be read, the one before it stands in."""
        layers = ((self.environment, True), (self.own, False), (self.users, True))
        for settings, trusted in layers:
            for setting in reversed(settings):
                if setting.name != key:
                    continue
                if not setting.value:
                    return ""
                if real := self._readable(self._checkout / _expanded(setting.value), trusted):
                    return read_text(real)
        return self._text(default, trusted=True)

    def _users_files(self) -> Iterator[Path]:
        if os.environ.get("GIT_CONFIG_NOSYSTEM", "0").lower() in ("", "0", "false", "no", "off"):
            yield Path(os.environ.get("GIT_CONFIG_SYSTEM") or self._system / "gitconfig").absolute()
        if "GIT_CONFIG_GLOBAL" in os.environ:
            yield Path(os.environ["GIT_CONFIG_GLOBAL"]).absolute()
        else:
            yield from (self._xdg / "config", _expanded("~/.gitconfig"))

    def _read(self, file: Path, *, trusted: bool) -> Iterator[Setting]:
        settings = list(git_config.parse(self._text(file, trusted=trusted)))
        return self._expand(settings, file.parent, trusted=trusted)

    def _expand(self, settings: list[Setting], folder: Path, *, trusted: bool) -> Iterator[Setting]:
        """With each include that applies in its place. They are relative to `folder`."""
        for setting in settings:
            yield setting
            if trusted and setting.name in _FILE_KEYS:
                self._named_by_user.add(self._checkout / _expanded(setting.value))
            if setting.name not in _INCLUDE_KEYS:
                continue
            file = folder / _expanded(setting.value)
            if trusted:
                self._named_by_user.add(file)
            if self._includes_left and self._holds(setting.subsection, folder):
                self._includes_left -= 1
                yield from self._read(file, trusted=trusted)

    def _holds(self, condition: str | None, folder: Path) -> bool:
        if condition is None:
            return True
        kind, _, pattern = condition.partition(":")
        if kind == "hasconfig" and pattern.startswith("remote.*.url:"):
            url_pattern = pattern.partition(":")[2]
            return any(git_config.glob_matches(url_pattern, url) for url in self._remotes)
        if pattern.endswith("/"):
            pattern += "*/**"
        own = self._repository.own if self._repository else self._checkout / ".git"
        if kind == "onbranch":
            head, is_branch, branch = read_text(own / "HEAD").strip().partition("ref: refs/heads/")
            return bool(is_branch and not head) and git_config.glob_matches(pattern, branch)
        if kind not in ("gitdir", "gitdir/i"):
            return False
        for start, place in (("~/", _expanded("~")), ("./", folder)):
            if pattern.startswith(start):
                pattern = f"{os.path.realpath(place)}/{pattern[2:]}"
        if not pattern.startswith("/"):
            pattern = f"**/{pattern}"
        # Git also tries the path by which the user's shell came here, which may have a symlink.
        as_entered = Path(os.environ.get("PWD", "/"), ".git")
        spellings = [own, as_entered] if os.path.realpath(as_entered) == str(own) else [own]
        return any(
            git_config.glob_matches(pattern, str(path), ignore_case=kind == "gitdir/i")
            for path in spellings
        )

    def _text(self, file: Path, *, trusted: bool) -> str:
        real = self._readable(file, trusted)
        return read_text(real) if real else ""

    def _readable(self, file: Path, trusted: bool) -> Path | None:
        """The real path of `file`, if its content may reach the agent."""
        real = self._resolved(file)
        if real and not os.path.lexists(real):
            return real
        if real and self._repository and real.parent == self._repository.common / "info":
            return real
        if real and real.is_relative_to(self._root):
            if self._is_visible(str(real.relative_to(self._root))):
                return real
        elif real and (trusted or file in self._named_by_user):
            return real
        self.refused.append(str(file))
        return None

    def _resolved(self, file: Path) -> Path | None:
        """None if the way leads through a symlink in the workspace, which an agent can redirect."""
        real, ahead, links = Path("/"), list(reversed(file.parts[1:])), 0
        while ahead:
            name = ahead.pop()
            step = real.parent if name == ".." else real / name
            try:
                target = Path(os.readlink(step))
            except OSError:
                real = step
                continue
            links += 1
            if step.is_relative_to(self._root) or links > _MAX_LINKS:
                return None
            ahead += reversed(target.parts)
        return real


class UncheckedConfig(HostConfig):
    """It reads every file that the host's git would. None of its text may reach the agent."""

    def __init__(self, root: Path, checkout: Path, repository: Repository) -> None:
        super().__init__(root, checkout, repository, is_visible=lambda path: True)

    def _readable(self, file: Path, trusted: bool) -> Path | None:
        return Path(os.path.realpath(file))


def _expanded(path: str) -> Path:
    return Path(os.path.expanduser(path))


def _system_folder() -> Path:
    """Git keeps it under the prefix that it was built for, as in /opt/homebrew/etc."""
    prefix = Path(shutil.which("git") or "/usr/bin/git").absolute().parent.parent
    return prefix / "etc" if (prefix / "etc/gitconfig").exists() else Path("/etc")


def _from_environment() -> Iterator[Setting]:
    count = os.environ.get("GIT_CONFIG_COUNT", "")
    for number in range(int(count) if count.isdecimal() else 0):
        section, _, rest = os.environ.get(f"GIT_CONFIG_KEY_{number}", "").partition(".")
        subsection, _, key = rest.rpartition(".")
        value = os.environ.get(f"GIT_CONFIG_VALUE_{number}", "")
        yield Setting(section.lower(), subsection or None, key.lower(), value)
    for role in ("author", "committer"):
        for key in ("name", "email"):
            if value := os.environ.get(f"GIT_{role}_{key}".upper(), ""):
                yield Setting(role, None, key, value)

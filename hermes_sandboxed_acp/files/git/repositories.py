"""Finds the git directory behind a `.git`, and the files that the host's git runs or obeys.

It reads git's files itself and runs no git, because they may be the agent's work.
"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ...policy.files import git_config
from .. import nofollow

_MAX_CONFIG = 1 << 20
_MAX_CONFIG_FILES = 50
_MAX_HOOKS = 200
_HOOK_NAMES = (
    "pre-commit",
    "prepare-commit-msg",
    "commit-msg",
    "post-commit",
    "pre-merge-commit",
    "pre-rebase",
    "pre-push",
    "post-checkout",
    "post-merge",
    "post-rewrite",
    "post-index-change",
    "reference-transaction",
    "pre-auto-gc",
    "applypatch-msg",
    "pre-applypatch",
    "post-applypatch",
)


@dataclass(frozen=True)
class Repository:
    own: Path  # It holds HEAD and the index.
    common: Path  # It holds the objects, refs and config. Only a linked worktree has two.


def read_text(path: Path) -> str:
    return os.fsdecode(nofollow.read_file(path, _MAX_CONFIG) or b"").replace("\0", "")


def named_directory(dotgit: Path) -> Path | None:
    """The git directory that a `.git` folder or file names. Nothing is verified."""
    if os.path.isdir(dotgit):
        return _real(dotgit)
    text = read_text(dotgit)
    if not text.startswith("gitdir: "):
        return None
    return _real(dotgit.parent / text.removeprefix("gitdir: ").rstrip("\r\n"))


def locate(root: Path, path: str) -> Repository | None:
    """The repository of the `.git` at `path`, if it may be shown to the agent.

    An earlier agent may have written `gitdir: /home/user/other/.git` into a `.git` file, to be
    given that repository. So a directory outside the workspace counts only if it points back.
    """
    dotgit = root / path
    if nofollow.is_folder(dotgit):
        return Repository(dotgit, dotgit)
    own = named_directory(dotgit)
    if own is None or os.path.islink(dotgit) or dotgit.is_relative_to(own):
        return None
    if not nofollow.status(own / "HEAD"):
        return None

    # A linked worktree's directory is COMMON/worktrees/NAME, and points back in its file `gitdir`.
    if back := read_text(own / "gitdir").rstrip("\r\n"):
        common = own.parent.parent
        forgeable = own.is_relative_to(root) and not common.is_relative_to(root)
        verified = own.parent.name == "worktrees" and _real(own / back) == dotgit and not forgeable
        return Repository(own, common) if verified else None

    # A submodule's directory points back with `core.worktree`, of which the last one counts.
    settings = git_config.parse(read_text(own / "config"))
    trees = [setting.value for setting in settings if setting.name == "core.worktree"]
    points_back = bool(trees) and _real(own / trees[-1]) == dotgit.parent
    return Repository(own, own) if own.is_relative_to(root) or points_back else None


def enclosing(root: Path) -> list[Path]:
    """The `.git` of the repository that the workspace is a subfolder of, if any."""
    return [above / ".git" for above in root.parents if os.path.lexists(above / ".git")][:1]


def obeyed_by_git(dotgit: Path) -> Iterator[tuple[Path, str]]:
    """The hooks and the config files of this checkout, each with a word for what it is.

    Paths that do not exist are included, since the agent could create them.
    """
    if (own := named_directory(dotgit)) is None:
        return
    common = _real(own / read_text(own / "commondir").rstrip("\r\n"))
    hooks = [common / "hooks"]
    configs = [common / "config", own / "config.worktree", *_user_configs()]
    # The list grows by every include, whatever its condition, since that may come true later.
    for config in configs:
        yield config, "git config"
        for setting in git_config.parse(read_text(_real(config))):
            if setting.name == "core.hookspath" and setting.value:
                hooks.append(dotgit.parent / os.path.expanduser(setting.value))
            elif (
                setting.name in ("include.path", "includeif.*.path")
                and len(configs) < _MAX_CONFIG_FILES
            ):
                configs.append(config.parent / os.path.expanduser(setting.value))
    for folder in hooks:
        real = _real(folder)
        names = [
            name for name in nofollow.names_in(real)[:_MAX_HOOKS] if not name.endswith(".sample")
        ]
        # If the hooks are at the top of the checkout, that must not make all of it read-only.
        if real == dotgit.parent:
            yield from ((real / name, "git hooks") for name in _HOOK_NAMES)
        else:
            yield folder, "git hooks"
            yield from ((real / name, "git hooks") for name in names if os.path.islink(real / name))


def _user_configs() -> list[Path]:
    named = [os.environ.get(name) for name in ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM")]
    usual = [
        "/etc/gitconfig",
        "~/.gitconfig",
        f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/git/config",
    ]
    return [Path(os.path.expanduser(path)).absolute() for path in (*named, *usual) if path]


def _real(path: Path) -> Path:
    try:
        return Path(os.path.realpath(path))
    except OSError:  # Some links may not be read, as in /proc.
        return Path(os.path.normpath(path))

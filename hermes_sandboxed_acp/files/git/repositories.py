"""Finds the git directory behind a `.git`, and the files that the host's git runs or obeys. Runs no git."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from ...policy.files import git_config
from .. import nofollow

STORES = ("objects", "refs", "reftable")  # all that is shared of a real git directory

_MAX_CONFIG = 1 << 20
_MAX_CONFIG_FILES = 50
_HOOK_NAMES = (
    *(
        "pre-commit",
        "prepare-commit-msg",
        "commit-msg",
        "post-commit",
        "pre-merge-commit",
        "pre-rebase",
        "pre-push",
    ),
    *(
        "post-checkout",
        "post-merge",
        "post-rewrite",
        "post-index-change",
        "reference-transaction",
        "pre-auto-gc",
    ),
    *("applypatch-msg", "pre-applypatch", "post-applypatch"),
)


@dataclass(frozen=True)
class Repository:
    own: Path  # holds HEAD and the index
    common: Path  # holds the objects, refs and config; another folder only for a linked worktree


def read_text(path: Path) -> str:
    return os.fsdecode(nofollow.read_file(path, _MAX_CONFIG) or b"").replace("\0", "")


def named_directory(dotgit: Path) -> Path | None:
    """Where a `.git` leads, on its own word."""
    if os.path.isdir(dotgit):
        return _real(dotgit)
    text = read_text(dotgit)
    return (
        _real(dotgit.parent / text.removeprefix("gitdir: ").rstrip("\r\n"))
        if text.startswith("gitdir: ")
        else None
    )


def locate(root: Path, path: str) -> Repository | None:
    """The agent may have written any pointer in the workspace, so a directory outside it must point back."""
    dotgit = root / path
    if nofollow.is_folder(dotgit):
        return Repository(dotgit, dotgit)
    own = named_directory(dotgit)
    if (
        own is None
        or os.path.islink(dotgit)
        or dotgit.is_relative_to(own)
        or not nofollow.status(own / "HEAD")
    ):
        return None
    if back := read_text(own / "gitdir").rstrip("\r\n"):
        common = own.parent.parent
        forgeable = own.is_relative_to(root) and not common.is_relative_to(root)
        verified = own.parent.name == "worktrees" and _real(own / back) == dotgit and not forgeable
        return Repository(own, common) if verified else None
    trees = [
        s.value for s in git_config.parse(read_text(own / "config")) if s.name == "core.worktree"
    ]
    verified = own.is_relative_to(root) or (bool(trees) and _real(own / trees[-1]) == dotgit.parent)
    return Repository(own, own) if verified else None


def enclosing(root: Path) -> list[Path]:
    """The `.git` of the repository that the workspace is a subfolder of, if any."""
    return [above / ".git" for above in root.parents if os.path.lexists(above / ".git")][:1]


def obeyed_by_git(dotgit: Path) -> Iterator[tuple[Path, str]]:
    """The hooks and included config files of this checkout, wherever they are and whether or not they exist."""
    if (own := named_directory(dotgit)) is None:
        return
    common = _real(own / read_text(own / "commondir").rstrip("\r\n"))
    hooks = [common / "hooks"]
    configs = [common / "config", own / "config.worktree", *_user_configs()]
    for config in configs:  # grows, by every include whatever its condition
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
        names = [name for name in nofollow.names_in(real)[:200] if not name.endswith(".sample")]
        if (
            real == dotgit.parent
        ):  # hooks at the top of the checkout must not make all of it read-only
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
    except OSError:  # a link that may not be read, as in /proc
        return Path(os.path.normpath(path))

"""The files that make git inside agree with the host's: identity, ignores, line endings and so on.

Only the keys of an allowlist come in, so no token does and no program of the host's is named (G3).
As a rule nothing here starts git, so the way to learn that nothing has changed is to ask again.
"""

import os
import shlex
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path

from ...channel.guest_code import guest_source
from ...policy.files import git_config
from ...policy.files.git_config import Setting
from ..listing import listing
from ..scan.scanner import WorkspaceScanner
from .repositories import Repository, read_text
from .settings_ignores import agents_ignores
from .settings_reader import HostConfig

_USERS_ATTRIBUTES = "info/users-attributes"
_FILTER_PROGRAM = "info/filter.py"
_FILTER_KEYS = ("filter.*.clean", "filter.*.smudge", "filter.*.process")
_MOST_NAMED = 3

# A commit must not fail for want of an identity or an editor. Any other config overrules these.
_FALLBACKS = """
[user]
name = Coding agent
email = agent@acp-sandbox.invalid
[core]
editor = true
"""
# The host reads the private directory after each turn, so git must not rework it in the
# background. The user's ignore file is part of `info/exclude`.
_OURS = """
[core]
bare = false
splitIndex = false
excludesFile = /dev/null
[gc]
auto = 0
[maintenance]
auto = false
"""


def agent_files(
    scanner: WorkspaceScanner,
    repository: Repository,
    prefix: str,
    inside: str,
    hidden_paths: Iterable[str],
    tell: Callable[[str], None],
) -> dict[str, bytes]:
    """The files of a private directory, which the container has at the path `inside`.

    `prefix` is the checkout's place in the workspace, and `hidden_paths` are relative to that.
    """
    host = host_config(scanner, repository, prefix)
    # A private directory always keeps its refs in files.
    own_keys = (git_config.PREFERENCES | git_config.REPOSITORY_KEYS) - {"extensions.refstorage"}
    settings = [
        *_allowed(host.users, git_config.PREFERENCES),
        *_allowed(host.own, own_keys),
        *_allowed(host.environment, git_config.PREFERENCES),
        *git_config.parse(_OURS),
        Setting("core", None, "attributesfile", f"{inside}/{_USERS_ATTRIBUTES}"),
    ]
    files = {
        _USERS_ATTRIBUTES: host.attributes(),
        "info/exclude": agents_ignores(scanner, repository, prefix, host),
        "info/attributes": (
            f"{read_text(repository.common / 'info/attributes')}\n{_unmergeable(hidden_paths)}"
        ),
    }
    for name in filter_names(host):
        files[_FILTER_PROGRAM] = guest_source("git_filter.py")
        command = shlex.join(["python3", "-I", f"{inside}/{_FILTER_PROGRAM}", name])
        settings += [
            Setting("filter", name, "process", f"exec {command}"),
            Setting("filter", name, "required", "true"),
        ]
    files["config"] = git_config.written(settings)
    if host.refused:
        tell(
            f"Git inside does without {listing(set(host.refused), _MOST_NAMED)}, which the agent "
            "may not read. What your git ignores at the start of a turn is still ignored. To let "
            "it in, name it in your global git config, or copy its lines into .git."
        )
    return {name: os.fsencode(text) for name, text in files.items()}


def home_files(root: Path) -> dict[str, bytes]:
    """Files for the container's HOME. They serve the repositories that the agent makes itself."""
    host = HostConfig(root, root, None, is_visible=lambda path: False)
    settings = [
        *git_config.parse(_FALLBACKS),
        *([Setting("user", None, "email", os.environ["EMAIL"])] if os.environ.get("EMAIL") else []),
        *_allowed([*host.users, *host.environment], git_config.PREFERENCES),
    ]
    files = {
        "config": git_config.written(settings),
        "ignore": host.ignores(),
        "attributes": host.attributes(),
    }
    return {
        f".config/git/{name}": os.fsencode(text) for name, text in files.items() if text.strip()
    }


def host_config(scanner: WorkspaceScanner, repository: Repository, prefix: str) -> HostConfig:
    def is_visible(path: str) -> bool:
        is_gits = ".git" in path.split("/")
        return path in scanner.tree.entries and not is_gits and not scanner.hidden_rule(path)

    return HostConfig(scanner.root, scanner.root / prefix, repository, is_visible)


def filter_names(host: HostConfig) -> list[str]:
    """The clean and smudge filters that the host's git has, such as `lfs`."""
    settings = (*host.users, *host.own, *host.environment)
    return sorted({s.subsection or "" for s in settings if s.name in _FILTER_KEYS and s.value})


def _allowed(settings: Iterable[Setting], keys: Collection[str]) -> Iterator[Setting]:
    for setting in settings:
        if (setting.name, setting.value) == ("merge.conflictstyle", "zdiff3"):
            yield setting._replace(value="diff3")  # Git before 2.35 would refuse to work at all.
        elif setting.name in keys:
            yield setting


def _unmergeable(hidden_paths: Iterable[str]) -> str:
    """Two placeholders would merge without a conflict, and the result would be an empty file."""
    patterns = map(git_config.pattern_for, sorted(hidden_paths))
    return "".join(
        f"{pattern}{below} -diff -merge -filter\n" for pattern in patterns for below in ("", "/**")
    )

"""Sorts the settings that an agent has made in its private repository. None reaches the host.

A setting that git writes in the course of ordinary work must not raise an alarm, or people would
learn to pass over the one that names a program. So each is on one of two lists, or is suspect.
"""

import re
from collections.abc import Collection, Iterable
from itertools import islice
from typing import Literal

from .git_config import PREFERENCES, Setting

# An agent may have written both files, so their product is bounded.
_MOST_DECLARED, _MOST_ORIGINS, _MAX_ORIGIN = 10_000, 10, 1000

# Agents set these to get their work done, and lose nothing if the user never has them.
_PASSING = re.compile(
    r"(?:user|author|committer|branch|rerere|gc|pack|maintenance|pull|push|fetch|rebase|advice"
    r"|color|init|safe|status|index|log|feature|tag|commit|stash|am|apply|checkout|lfs)\..*"
    r"|diff\.(?:noprefix|colormoved)"
    r"|core\.(?:bare|logallrefupdates|repositoryformatversion|untrackedcache|splitindex|longpaths"
    r"|sparsecheckout|sparsecheckoutcone)"
    r"|extensions\.(?:worktreeconfig|partialclone)"
    r"|submodule\.(?:active|recurse|\*\.(?:active|branch|ignore|shallow))"
    r"|remote\.(?:pushdefault|\*\.(?:fetch|push|tagopt|prune|mirror|promisor|partialclonefilter))"
)
# These few in those sections name a program, or a folder of hooks.
_PROGRAMS = re.compile(
    r"gc\.recentobjectshook|init\.templatedir|lfs\..*\.(?:path|args|clean|smudge)"
)
# With one of these values, the key names no program.
_HARMLESS_VALUES = {
    **dict.fromkeys(("core.editor", "sequence.editor", "core.pager"), ("true", ":", "cat", "")),
    "submodule.*.update": ("checkout", "rebase", "merge", "none"),
}
# Git runs a helper program for `NAME::ADDRESS`, and ssh could take a leading dash for an option.
_RUNS_A_PROGRAM = re.compile(r"[\w+.-]+::|(?:[\w+.-]+://)?-")


def kind_of(
    setting: Setting, declared: Collection[Setting]
) -> Literal["passing", "remote", "suspect"]:
    """`declared` is from `submodule_urls`. The user may miss a remote, so that is worth a word."""
    name, value = setting.name, setting.value
    if name in ("remote.*.url", "remote.*.pushurl"):
        return "suspect" if _RUNS_A_PROGRAM.match(value) else "remote"
    if name == "submodule.*.url":
        return "passing" if setting in declared and not _RUNS_A_PROGRAM.match(value) else "suspect"
    if name in PREFERENCES or value in _HARMLESS_VALUES.get(name, ()):
        return "passing"
    return "passing" if _PASSING.fullmatch(name) and not _PROGRAMS.fullmatch(name) else "suspect"


def submodule_urls(gitmodules: Iterable[Setting], origins: Collection[str]) -> set[Setting]:
    """What `git submodule init` may copy from `.gitmodules`, in a clone of one of `origins`."""
    short = [origin for origin in origins if len(origin) <= _MAX_ORIGIN][:_MOST_ORIGINS]
    return {
        setting._replace(value=_resolved(setting.value, origin))
        for setting in islice(gitmodules, _MOST_DECLARED)
        if setting.name == "submodule.*.url"
        for origin in short
    }


def _resolved(url: str, origin: str) -> str:
    """A submodule's URL may be relative to its parent's.

    >>> _resolved("../lib.git", "git@forge.example:app.git")
    'git@forge.example:lib.git'
    """
    steps = re.match(r"(?:\.\.?/)+", url)
    if not steps:
        return url
    folder = origin.rstrip("/") + "/"
    for _ in range(min(steps[0].count("../"), len(folder))):
        folder = folder[: max(folder.rfind("/", 0, -1), folder.rfind(":", 0, -1)) + 1]
    return folder + url[steps.end() :].removesuffix("/")

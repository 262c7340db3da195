"""A private git directory as intake sees it, and the things in it that never come back.

Nothing here protects the host, which takes only refs, the stash and the index whatever else is
there. It tells the user what the agent tried, as a denial, and what ordinary work leaves behind.
"""

import os
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ...policy.files import git_config, git_config_changes
from ...records import Denial
from .. import nofollow
from .repositories import Repository, read_text
from .update import HEAD, RETURNING_PREFIXES, STASH

_ALTERNATES = "objects/info/alternates"
_REPLACEMENTS = "refs/replace/"
_MAX_FILE = 1 << 20
_MOST_REPORTED = 20  # of each kind

# Git makes these by itself, in the course of a bisect, a rebase or `filter-branch`.
_PASSING_REFS = ("refs/bisect/", "refs/rewritten/", "refs/worktree/", "refs/original/")


@dataclass(frozen=True)
class Source:
    repository: Repository  # the user's
    prefix: str  # of the checkout in the workspace: "" or "sub/"
    folder: Path  # the private directory
    history: Path  # the object folder that is its alternate
    omitted: Collection[str] = ()  # the blobs that have a placeholder there
    hidden: Collection[str] = ()  # what the agent could not see, relative to the checkout
    written: Mapping[str, bytes] = field(default_factory=dict)  # the files that we put in `folder`
    protected: Collection[str] = ()  # what the agent could not write, relative to the checkout
    is_mounted: bool = False  # whether the agent's files are in the user's folder as it writes them

    def denial(self, what: str, rule: str, remedy: str) -> Denial:
        where = f" in {self.prefix.rstrip('/')}" if self.prefix else ""
        return Denial("git", what + where, rule, remedy)

    def lost_files(self) -> list[str]:
        """Git never removes these, so without them this is no longer the repository we made."""
        ours = (name for name in (_ALTERNATES, "packed-refs") if name in self.written)
        return [name for name in ours if nofollow.status(self.folder / name) is None]

    def ignored_files(self, root: Path) -> Iterator[Denial]:
        hooks = sorted(nofollow.names_in(self.folder / "hooks"))
        if nofollow.link_target(self.folder / "hooks") is not None:
            hooks = [""]
        for name in [name for name in hooks if not name.endswith(".sample")][:_MOST_REPORTED]:
            remedy = "If you want it, install it yourself."
            yield self.denial(f".git/hooks/{name}", "a hook stays in the sandbox", remedy)
        for key in self._changed_settings(root, "suspect")[:_MOST_REPORTED]:
            remedy = "If you want it, set it yourself."
            yield self.denial(f"git config {key}", "a setting stays in the sandbox", remedy)
        for name in (_ALTERNATES, "objects/info/http-alternates", "info/grafts", "commondir"):
            if nofollow.status(self.folder / name) and self._read(name) != self.written.get(name):
                rule = "objects and history from elsewhere are ignored"
                yield self.denial(f".git/{name}", rule, "Have the agent commit what it needs.")

    def ignored_refs(self, before: Mapping[str, str], after: Mapping[str, str]) -> list[Denial]:
        """A replace ref would make the user's git show another object than the one it checks."""
        names = [
            name
            for name in _other_refs(before, after)
            if name == STASH  # It is among the refs only if it is damaged.
            or (name.startswith(_REPLACEMENTS) and name[len(_REPLACEMENTS) :] not in self.omitted)
        ]
        rule = "only branches, tags and the stash come back"
        remedy = "If you need its commits, have the agent put them on a branch."
        return [self.denial(name, rule, remedy) for name in names[:_MOST_REPORTED]]

    def left_inside(
        self, root: Path, before: Mapping[str, str], after: Mapping[str, str]
    ) -> list[str]:
        """What `git remote`, `fetch`, `push`, `notes` and the like wrote, and the user may miss."""
        refs = [
            name
            for name in _other_refs(before, after)
            if not name.startswith((_REPLACEMENTS, STASH))
        ]
        return [*self._changed_settings(root, "remote"), *refs]

    def _changed_settings(self, root: Path, kind: str) -> list[str]:
        """Only the keys are told, as a value may hold a token."""
        ours = set(git_config.parse(os.fsdecode(self.written.get("config", b""))))
        keys = []
        if kind == "suspect" and nofollow.read_file(self.folder / "config", _MAX_FILE) is None:
            keys.append("(its file cannot be read)")
        text = os.fsdecode(self._read("config") + b"\n" + self._read("config.worktree"))
        changed = [found for found in git_config.parse(text) if found not in ours]
        # A change to `.gitmodules` itself is flagged, as a file and in a commit.
        checkout = root / self.prefix
        origins = [str(checkout), *(found.value for found in ours if found.name == "remote.*.url")]
        gitmodules = git_config.parse(read_text(checkout / ".gitmodules") if changed else "")
        declared = git_config_changes.submodule_urls(gitmodules, origins)
        for found in changed:
            if git_config_changes.kind_of(found, declared) == kind:
                keys.append(".".join(filter(None, found[:3])))
        return list(dict.fromkeys(keys))

    def _read(self, name: str) -> bytes:
        return nofollow.read_file(self.folder / name, _MAX_FILE) or b""


def _other_refs(before: Mapping[str, str], after: Mapping[str, str]) -> list[str]:
    """The refs that the agent made or moved, of the kinds that do not come back."""
    return sorted(
        name
        for name, _ in after.items() - before.items()
        if name != HEAD and not name.startswith((*RETURNING_PREFIXES, *_PASSING_REFS))
    )

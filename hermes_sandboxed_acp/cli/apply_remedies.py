"""Words the way forward after a refusal, as a command that names its run and can be pasted."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace

from ..files.changes.refusal import (
    CHANGED_SINCE,
    HalfOfAMove,
    HostExecutable,
    Incomplete,
    Refusal,
    RepositoryBusy,
    RepositoryGone,
    RepositoryMoved,
    Unmergeable,
)


@dataclass(frozen=True)
class Invocation:
    """The `apply` that the user typed."""

    source: Sequence[str]  # This is the run's id, or `--patch` and its file.
    options: Sequence[str]
    paths: Sequence[str]

    def adding(self, *more: str) -> str:
        options = [one for one in self.options if not (one == "--3way" and "--branch" in more)]
        paths = ["--", *self.paths] if self.paths else []
        return f"`acp-sandbox apply {shlex.join([*self.source, *options, *more, *paths])}`"

    def remedy_for(self, refusal: Refusal) -> str:
        onto_branch = f"put the agent's work on a new branch with {self.adding('--branch', 'NAME')}"
        match refusal:
            case Incomplete():
                skipping = self.adding("--skip-refused")
                return f"These changes cannot be applied. To apply the others, run {skipping}."
            case HostExecutable():
                is_patch = self.source[0] == "--patch"
                where = "in the patch" if is_patch else f"with `acp-sandbox diff {self.source[0]}`"
                return (
                    f"Your machine may run these without asking. Read them {where}, "
                    f"then run {self.adding('--allow-executable')}."
                )
            case HalfOfAMove():
                losing = self.adding("--allow-loss")
                return f"That would take your last copy. Apply more of it, or run {losing}."
            case RepositoryMoved():
                return (
                    f"Keep your refs and get the agent's beside them with {self.adding('--3way')}, "
                    f"or {onto_branch}."
                )
            case RepositoryBusy():
                return (
                    "Let your other git end, or remove that lock if none is running. "
                    f"Then run {self.adding()} again."
                )
            case RepositoryGone():
                # Without it we cannot tell whether the agent's stash has a last copy.
                files_only = replace(self, paths=["."]).adding("--allow-loss")
                return f"Put it back, or take only the files with {files_only}."
            case Unmergeable():
                return f"Name the other paths after `--`, or {onto_branch}."
        if CHANGED_SINCE in refusal.reasons.values() and "--branch" not in self.options:
            if "--3way" in self.options:
                return f"Try again, or {onto_branch}."
            return f"Merge it with your own work with {self.adding('--3way')}, or {onto_branch}."
        return refusal.remedy

"""Turns what the agent did in its private git directory into an update that the host may take.

The directory is read as data, and compared with the state that the agent started from. Each new
branch, tag, stash entry and index entry is then accepted or refused on its own:

1. `intake_objects.py` brings the objects that it needs into a quarantine, within bounds.
2. `intake_commits.py` lists its new commits, and what each one changes.
3. `intake_judge.py` judges those changes, as the changes to files are judged.
4. `intake_selection.py` makes the update of what passed, and `intake_report.py` tells of the rest.

Nothing is written to the private directory, so what is refused stays there for the agent to mend.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

from ...policy.secrets.redaction import Redactor
from ...records import Change, Denial, RefChange
from ..scan.scanner import WorkspaceScanner
from .borrowed_objects import GIT_MEMORY, git_on_agents_objects
from .intake_commits import NewCommits
from .intake_judge import Judge
from .intake_objects import Quarantine
from .intake_report import Report, ref_changes
from .intake_selection import Selection, returning
from .intake_source import Source
from .launcher import GitFailed, git_over
from .reading import (
    Unreadable,
    hash_name,
    read_host,
    read_index,
    read_ref_files,
    unfinished_in,
)
from .repositories import Repository
from .update import STASH, GitState, GitUpdate

__all__ = ["Intake", "Source", "take_in"]

_CONCLUDED_INSIDE = ("merge", "cherry-pick", "revert")  # The agent is shown these of the user's.


@dataclass(frozen=True)
class Intake:
    update: GitUpdate = field(default_factory=GitUpdate)
    pack: Path | None = None  # It has all that the host lacks for the update.
    changes: list[Change] = field(default_factory=list)  # only the flagged ones
    refs: list[RefChange] = field(default_factory=list)
    refused: list[Denial] = field(default_factory=list)  # work that has to stay inside
    ignored: list[Denial] = field(default_factory=list)  # hooks, suspect settings and the like
    left_inside: list[str] = field(default_factory=list)  # remotes, and other kinds of refs
    unfinished: str = ""  # a merge or the like that the agent began
    wrecked: bool = False  # The directory is no longer the one that we made, and nothing is taken.
    gitlinks: dict[str, set[str]] = field(default_factory=dict)  # submodules' commits, by path


def take_in(
    scanner: WorkspaceScanner,
    redactor: Redactor,
    source: Source,
    base: GitState,
    pack: Path,
    also: Collection[str] = (),
) -> Intake:
    """Compares `source` with `base`, whose every value is the user's or was accepted before.

    The objects go into the file `pack`. `also` are commits to check and pack though no ref names
    them, as far as the agent has them. It blocks, and raises SandboxError if the host's git fails.
    """
    root, repository = scanner.root, source.repository
    ignored = list(source.ignored_files(root))
    try:
        agent, index_fault = _read(root, source, base)
    except Unreadable as error:
        rule = f"nothing was taken from it, as {error.reason}"
        remedy = "Your repository is as it was, and changes to files are not affected."
        return Intake(ignored=[source.denial("the agent's .git", rule, remedy)], wrecked=True)
    ignored += source.ignored_refs(base.refs, agent.refs)
    left_inside = source.left_inside(root, base.refs, agent.refs)
    if index_fault:
        remedy = "Have the agent run `git reset`, and stage its changes again."
        ignored.append(source.denial("the agent's index", index_fault, remedy))
    unfinished = agent.unfinished if agent.unfinished != base.unfinished else ""
    wanted = returning(base, agent, unfinished=bool(unfinished))
    if not wanted and not also:
        return Intake(ignored=ignored, left_inside=left_inside, unfinished=unfinished)

    report = Report(source)
    selection = Selection(base, wanted, redactor, report)
    trusted = base.tips | read_host(root, repository, with_index=False).tips
    with (
        git_on_agents_objects(root, repository, source.folder, source.history) as agents,
        git_over(root, repository, [source.history], parent=pack.parent, memory=GIT_MEMORY) as git,
    ):
        quarantine = Quarantine(agents, git, trusted)
        commits = NewCommits(quarantine, trusted)
        selection.admit(quarantine, commits, also)
        judge = Judge(scanner, redactor, source, quarantine, trusted, base.index)
        selection.judge_tips(judge, commits)
        update = selection.update(
            judge, commits, unfinished=bool(unfinished), has_index=not index_fault
        )
        has_pack = _pack(root, source, quarantine, selection.needed, pack)
        refs = ref_changes(source, update, commits)
    has_ended = base.unfinished in _CONCLUDED_INSIDE and not agent.unfinished
    if has_ended and not selection.holds_checkout:
        update = replace(update, concludes=bool(update.index) or base.position != agent.position)
    return Intake(
        update,
        pack if has_pack else None,
        report.flagged,
        refs,
        report.refused,
        ignored,
        left_inside,
        unfinished,
        gitlinks=report.gitlinks,
    )


def _read(root: Path, source: Source, base: GitState) -> tuple[GitState, str]:
    """The agent's state, and why its index is of no use, if so. Then it has the base's.

    `rm -rf .git/*` and a new `git init` must not pass for the deletion of every branch.
    """
    if lost := source.lost_files():
        raise Unreadable(f"its file `{lost[0]}` is gone")
    repository, folder = source.repository, source.folder
    refs, stash = read_ref_files(Repository(folder, folder), hash_name(repository))
    if _has_branch(base.refs) and not _has_branch(refs) and not GitState(refs).position.commit:
        raise Unreadable("it has no branch left")
    fault, index = "", None
    try:
        index = read_index(
            folder,
            hash_name(repository),
            lambda: git_on_agents_objects(root, repository, folder, source.history),
        )
    except Unreadable as error:
        fault = error.reason
    except GitFailed:
        fault = "its index names trees that cannot be read"
    if index is None and base.index:
        fault = fault or "it is gone"
    stash = base.stash if STASH in refs else stash  # Only a broken one is among the refs.
    state = GitState(refs, stash, base.index if index is None else index, unfinished_in(folder))
    return state, fault


def _has_branch(names: Iterable[str]) -> bool:
    return any(name.startswith("refs/heads/") for name in names)


def _pack(
    root: Path, source: Source, quarantine: Quarantine, needed: Collection[str], file: Path
) -> bool:
    if not needed:
        return False
    with git_over(root, source.repository) as host:
        return quarantine.pack(needed, host, source.omitted, file)

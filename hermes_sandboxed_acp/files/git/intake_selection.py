"""Chooses what of the agent's refs, stash and index comes back, and notes why the rest does not.

One bad ref costs no other. But HEAD and the index describe one commit between them, so both are
held back if that commit is refused, or if the agent is in the middle of a merge or a rebase. The
host then stays on its branch, and shows the rest of the agent's work as uncommitted changes.
"""

import os
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace

from ...policy.secrets.redaction import Redactor
from ..changes.credentials import holds_credential
from ..changes.edits import HOLDS_CREDENTIAL
from .intake_commits import NewCommits
from .intake_judge import Judge
from .intake_objects import NOT_THERE, Quarantine, describe, sift
from .intake_report import MOST_PLACES, Report, place
from .launcher import GitFailed
from .ref_files import BROKEN, name_fault
from .trees import Difference, Side
from .update import (
    GITLINK,
    HEAD,
    RETURNING_PREFIXES,
    SYMBOLIC,
    GitState,
    GitUpdate,
    IndexEntry,
    Position,
    Staged,
    Stash,
    blobs_of,
)

MAX_TIPS = 1000  # changed refs and new stash entries, in one turn

Refs = dict[str, tuple[str, str]]


def returning(base: GitState, agent: GitState, *, unfinished: bool) -> GitUpdate:
    """All that the agent changed, of the kinds that can come back."""
    update = GitUpdate.between(base, agent)
    refs = {
        name: (before, after)
        for name, (before, after) in update.refs.items()
        if (name.startswith(RETURNING_PREFIXES) and not before.startswith(SYMBOLIC))
        or (name == HEAD and not unfinished)
    }
    return replace(update, refs=refs, index={} if unfinished else update.index)


class Selection:
    """Its methods are called in order: `admit`, `judge_tips`, and then `update`."""

    def __init__(
        self, base: GitState, wanted: GitUpdate, redactor: Redactor, report: Report
    ) -> None:
        self._base, self._wanted, self._redactor, self._report = base, wanted, redactor, report
        # A ref goes by its full name, and a stash entry by a name such as `stash@{0}`.
        self._tips: dict[str, str] = {}
        self._refused: set[str] = set()
        self._unfit: dict[str, str] = {}  # why a tip was not admitted
        self._unfit_blobs: dict[str, str] = {}
        self.needed: set[str] = set()  # the objects that the accepted things name
        self.holds_checkout = False
        self._sort_by_name()

    def admit(self, quarantine: Quarantine, commits: NewCommits, also: Collection[str]) -> None:
        self._tips |= {f"commit {commit}": commit for commit in quarantine.offered(also)}
        tips = list(dict.fromkeys(self._tips.values()))
        self._unfit = sift(tips, quarantine.admit)
        self._unfit |= sift([tip for tip in tips if tip not in self._unfit], commits.add)

        blobs = {blob for _, after in self._wanted.index.values() for blob in blobs_of(after)}
        lacking = blobs - describe(quarantine.git, blobs).keys()
        offered = quarantine.offered(lacking)
        self._unfit_blobs = dict.fromkeys(lacking.difference(offered), NOT_THERE)
        self._unfit_blobs |= sift(offered, quarantine.admit)

    def judge_tips(self, judge: Judge, commits: NewCommits) -> None:
        verdicts = judge.judge(commits.changes, commits.starting_points())
        bad = dict.fromkeys(judge.with_credential, "its message holds a credential")
        noted: dict[str, list[Difference]] = {}
        for change, made_in in commits.changes.items():
            for commit in made_in:
                if fault := verdicts.refused.get(change):
                    bad[commit] = f"{change.path}: {fault}"
                elif change in verdicts.flagged or (change.after and change.after.mode == GITLINK):
                    noted.setdefault(commit, []).append(change)

        told = Counter[str]()
        for name, tip in self._tips.items():
            if tip in self._unfit:
                self._refuse(name, self._unfit[tip])
            elif commits.is_tag(tip) and not name.startswith("refs/tags/"):
                self._refuse(name, "it does not name a commit")
            elif culprits := [key for key in (tip, *commits.behind(tip)) if key in bad]:
                self._refuse(name, f"in {culprits[-1][:12]}, {bad[culprits[-1]]}")
            else:
                self.needed.add(tip)
                for commit in reversed(commits.behind(tip)):
                    told[commit] += 1
                    if told[commit] <= MOST_PLACES:
                        self._report.note(noted.get(commit, ()), verdicts.flagged, place(name))

    def update(
        self, judge: Judge, commits: NewCommits, *, unfinished: bool, has_index: bool
    ) -> GitUpdate:
        base, (start, end) = self._base, self._wanted.position
        refs = {name: pair for name, pair in self._wanted.refs.items() if name not in self._refused}
        self.holds_checkout = unfinished or self._position_after(refs) != end
        if self.holds_checkout:
            refs.pop(HEAD, None)
            if start.branch in refs and not refs[start.branch][1]:
                del refs[start.branch]
        reached = self._position_after(refs)
        committed = _entries_between(commits, start, reached)
        if has_index and not self.holds_checkout:
            entries = self._judge_index(judge, committed)
        else:
            entries = committed
        index = {path: (base.index.get(path, ()), after) for path, after in entries.items()}
        index = {path: pair for path, pair in index.items() if pair[0] != pair[1]}
        return GitUpdate(refs, self._stashes(), index, (start, reached))

    def _sort_by_name(self) -> None:
        """Refuses what needs no look at an object, and finds the tips of the rest."""
        refs, end = self._wanted.refs, self._wanted.position[1]
        # The checked-out branch comes first, so that it is the last to suffer from a limit.
        names = sorted(refs, key=lambda name: name not in (HEAD, end.branch))
        offers = [(name, refs[name][1], self._fault_of_ref(name, *refs[name])) for name in names]
        known = {entry.commit for entry in self._base.stash}
        for number, (commit, message) in enumerate(self._wanted.stash[1]):
            if commit not in known:
                offers.append((_stash_name(number), commit, self._credential_in(message)))
        for count, (name, value, fault) in enumerate(offers):
            if fault or count >= MAX_TIPS:
                self._refuse(name, fault or f"a turn changes at most {MAX_TIPS:,} refs")
            elif value and not value.startswith(SYMBOLIC):
                self._tips[name] = value

    def _fault_of_ref(self, name: str, before: str, after: str) -> str:
        if after == BROKEN:
            return "its file is damaged"
        if name == HEAD:
            if not (name := Position(after).branch):
                return ""
            if not name.startswith("refs/heads/"):
                return "it does not name a branch"
        elif after.startswith(SYMBOLIC):
            return "it is a symbolic ref"
        return "" if name in self._base.refs else self._credential_in(name) or name_fault(name)

    def _position_after(self, refs: Refs) -> Position:
        return GitState(self._base.refs).after(GitUpdate(refs)).position

    def _stashes(self) -> tuple[Stash, Stash]:
        before, after = self._wanted.stash
        # An entry that was there before keeps its message, which is not judged again.
        entries = {entry.commit: entry for entry in before}
        chosen = {
            entry.commit: entries.get(entry.commit, entry)
            for number, entry in enumerate(after)
            if _stash_name(number) not in self._refused
        }
        after = tuple(chosen.values())
        return (before, after) if before != after else ((), ())

    def _judge_index(self, judge: Judge, committed: Mapping[str, Staged]) -> dict[str, Staged]:
        """An entry that only follows HEAD's commit has been judged with that commit."""
        entries = {path: after for path, (_, after) in self._wanted.index.items()}
        faults: dict[str, str] = {}
        changes: dict[str, list[Difference]] = {}
        for path, (before, after) in self._wanted.index.items():
            if committed.get(path) == after:
                continue
            if unfit := [blob for blob in blobs_of(after) if blob in self._unfit_blobs]:
                faults[path] = self._unfit_blobs[unfit[0]]
                continue
            old = Side(*before[0][:2]) if before else None
            sides = [Side(*entry[:2]) for entry in after]
            changes[path] = [Difference(path, old, new) for new in sides or (None,)]
        verdicts = judge.judge([change for path in changes for change in changes[path]], ())
        faults |= {change.path: fault for change, fault in verdicts.refused.items()}

        for path, fault in faults.items():
            self._report.refuse_entry(path, fault)
            entries[path] = committed.get(path, self._base.index.get(path, ()))
        for path in changes.keys() - faults.keys():
            self._report.note(changes[path], verdicts.flagged, "staged")
            self.needed.update(blobs_of(entries[path]))
        return entries

    def _refuse(self, name: str, fault: str) -> None:
        self._refused.add(name)
        self._report.refuse_ref(name, fault)

    def _credential_in(self, text: str) -> str:
        return HOLDS_CREDENTIAL if holds_credential(self._redactor, [os.fsencode(text)]) else ""


def _stash_name(number: int) -> str:
    return f"stash@{{{number}}}"


def _entries_between(commits: NewCommits, start: Position, end: Position) -> dict[str, Staged]:
    """The index entries that change when HEAD goes from one commit to the other."""
    try:
        changes = commits.between(start.commit, end.commit)
    except GitFailed:  # The agent has pruned the first, which the history never had.
        return {}
    return {path: (IndexEntry(*after),) if after else () for path, _, after in changes}

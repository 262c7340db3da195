"""Chooses what of the agent's refs, stash and index comes back, and says why the rest does not.

One bad ref costs no other. But HEAD and the index describe one commit between them, so both are
held back if that commit is refused, or if the agent is in the middle of a merge or a rebase. The
host then stays on its branch, and shows the rest of the agent's work as uncommitted changes.
"""

import os
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from ...policy.secrets.redaction import Redactor
from ...records import Change, Denial, RefChange
from ..changes.credentials import holds_credential
from ..changes.edits import HOLDS_CREDENTIAL
from ..changes.merge import join_reasons
from ..scan.scanner import WorkspaceScanner
from . import intake_report
from .intake_commits import NewCommits
from .intake_judge import Difference, Judge, Side, Verdicts
from .intake_objects import Quarantine, describe, sift
from .intake_source import Source
from .launcher import GitFailed
from .ref_files import BROKEN, name_fault
from .update import (
    GITLINK,
    HEAD,
    RETURNING_PREFIXES,
    SYMBOLIC,
    GitState,
    GitUpdate,
    IndexEntry,
    Staged,
    blobs_of,
)

MAX_TIPS = 1000  # changed refs and new stash entries, in one turn
_MOST_REFUSALS = 50


def tips_of(state: GitState) -> set[str]:
    values = (*state.refs.values(), *(entry.commit for entry in state.stash))
    return {value for value in values if not value.startswith(SYMBOLIC)}


class Selection:
    def __init__(
        self,
        scanner: WorkspaceScanner,
        redactor: Redactor,
        source: Source,
        quarantine: Quarantine,
        base: GitState,
        trusted: Collection[str],
    ) -> None:
        self._scanner, self._redactor, self._source = scanner, redactor, source
        self._quarantine, self._base, self._trusted = quarantine, base, trusted
        self._flags: dict[str, Change] = {}
        self.needed: set[str] = set()  # the objects that the accepted things name
        self.refused: list[Denial] = []
        self.gitlinks: dict[str, set[str]] = {}
        self.holds_checkout = False

    @staticmethod
    def wanted(base: GitState, agent: GitState) -> GitUpdate:
        """All that the agent changed, of the kinds that can come back."""
        update = GitUpdate.between(base, agent)
        refs = {
            name: (before, after)
            for name, (before, after) in update.refs.items()
            if name == HEAD
            or (name.startswith(RETURNING_PREFIXES) and not before.startswith(SYMBOLIC))
        }
        return replace(update, refs=refs)

    @property
    def flagged(self) -> list[Change]:
        return [self._flags[path] for path in sorted(self._flags)]

    def choose(
        self, wanted: GitUpdate, also: Collection[str], *, unfinished: bool, no_index: str
    ) -> GitUpdate:
        base, (_, end) = self._base, wanted.position
        refs = {n: p for n, p in wanted.refs.items() if not (unfinished and n == HEAD)}
        branch = end.head.removeprefix(SYMBOLIC)
        # The checked-out branch comes first, so that it is the last to suffer from a limit.
        names = sorted(refs, key=lambda name: name not in (HEAD, branch))
        faults = {name: self._fault_of_ref(name, *refs[name]) for name in names[:MAX_TIPS]}
        faults |= dict.fromkeys(names[MAX_TIPS:], f"a turn changes at most {MAX_TIPS:,} refs")
        tips = {name: refs[name][1] for name in names if not faults[name]}
        tips = {name: tip for name, tip in tips.items() if tip and not tip.startswith(SYMBOLIC)}
        known = {entry.commit for entry in base.stash}
        pushed = {
            f"stash@{{{n}}}": e for n, e in enumerate(wanted.stash[1]) if e.commit not in known
        }
        for number, (name, entry) in enumerate(pushed.items()):
            if number >= MAX_TIPS:
                faults[name] = f"a turn makes at most {MAX_TIPS:,} stash entries"
            elif self._holds_credential(entry.message):
                faults[name] = HOLDS_CREDENTIAL
            else:
                tips[name] = entry.commit
        tips |= {f"commit {commit}": commit for commit in self._quarantine.offered(also)}

        staged = {} if unfinished else wanted.index
        blobs = {blob for _, after in staged.values() for blob in blobs_of(after)}
        unfit = sift(list(dict.fromkeys(tips.values())), self._quarantine.admit)
        unfit |= sift(sorted(blobs - self._quarantine.has(blobs)), self._quarantine.admit)
        self._commits = commits = NewCommits(self._quarantine, self._trusted)
        unfit |= sift([t for t in dict.fromkeys(tips.values()) if t not in unfit], commits.add)
        self._judge = Judge(
            self._scanner,
            self._redactor,
            self._source,
            self._quarantine,
            commits.trusted,
            base.index,
        )
        faults |= self._judge_tips(tips, unfit)
        for name, fault in faults.items():
            if fault:
                self._refuse(intake_report.refused_ref(self._source, name, fault))

        refs = {name: pair for name, pair in refs.items() if not faults[name]}
        refused_commits = {entry.commit for name, entry in pushed.items() if faults[name]}
        # An entry that was there before keeps its message, which is not judged again.
        old = {entry.commit: entry for entry in base.stash}
        stash = tuple({e.commit: old.get(e.commit, e) for e in wanted.stash[1]}.values())
        stash = tuple(entry for entry in stash if entry.commit not in refused_commits)
        stashes = (base.stash, stash) if any(wanted.stash) and stash != base.stash else ((), ())

        reached = GitState(base.refs).after(GitUpdate(refs)).position
        self.holds_checkout = unfinished or reached != end or bool(faults.get(branch))
        if self.holds_checkout:
            refs.pop(HEAD, None)
            home = base.position.head.removeprefix(SYMBOLIC)
            if home in refs and not refs[home][1]:
                del refs[home]
            reached = GitState(base.refs).after(GitUpdate(refs)).position
        committed = self._index_after_moving(reached.commit)
        if self.holds_checkout or no_index:
            index = {path: (base.index.get(path, ()), new) for path, new in committed.items()}
            index = {path: pair for path, pair in index.items() if pair[0] != pair[1]}
        else:
            index = self._choose_index(staged, committed, unfit)
        return GitUpdate(refs, stashes, index, (base.position, reached))

    def ref_changes(self, update: GitUpdate) -> list[RefChange]:
        return intake_report.ref_changes(self._source, update, self._commits)

    def _fault_of_ref(self, name: str, before: str, after: str) -> str:
        if after == BROKEN:
            return "its file is damaged"
        if name == HEAD:
            target = after.removeprefix(SYMBOLIC)
            if target == after or (target in self._base.refs and target.startswith("refs/heads/")):
                return ""
            if not target.startswith("refs/heads/"):
                return "it does not name a branch"
            name = target
        elif after.startswith(SYMBOLIC):
            return "it is a symbolic ref"
        elif before:
            return ""
        return HOLDS_CREDENTIAL if self._holds_credential(name) else name_fault(name)

    def _judge_tips(self, tips: Mapping[str, str], unfit: Mapping[str, str]) -> dict[str, str]:
        """The fault of each, or "". What is to be flagged in the others is noted."""
        commits, with_credential = self._commits, self._judge.with_credential
        verdicts = self._judge.judge(commits.changes)
        bad = dict.fromkeys(with_credential, "its message holds a credential")
        noted: dict[str, list[Difference]] = {}
        for change, made_in in commits.changes.items():
            for commit in made_in:
                if fault := verdicts.refused.get(change):
                    bad[commit] = f"{self._source.prefix}{change.path}: {fault}"
                elif change in verdicts.flagged or (change.after and change.after.mode == GITLINK):
                    noted.setdefault(commit, []).append(change)

        found = describe(self._quarantine.git, set(tips.values()) - unfit.keys())
        faults = {}
        for name, tip in tips.items():
            if tip in unfit:
                faults[name] = unfit[tip]
            elif found[tip].kind == "tag" and not name.startswith("refs/tags/"):
                faults[name] = "it does not name a commit"
            elif culprits := [key for key in (tip, *commits.behind(tip)) if key in bad]:
                faults[name] = f"in {culprits[-1][:12]}, {bad[culprits[-1]]}"
            else:
                faults[name] = ""
                self.needed.add(tip)
                changes = (c for key in reversed(commits.behind(tip)) for c in noted.get(key, ()))
                self._note(changes, verdicts, intake_report.place(name))
        return faults

    def _index_after_moving(self, commit: str) -> dict[str, Staged]:
        """The entries that change if HEAD goes to this commit, which has been judged."""
        try:
            changes = self._commits.between(self._base.position.commit, commit)
        except GitFailed:  # The agent has pruned the old one, which the history never had.
            return {}
        return {path: (IndexEntry(*after),) if after else () for path, _, after in changes}

    def _choose_index(
        self,
        staged: Mapping[str, tuple[Staged, Staged]],
        committed: Mapping[str, Staged],
        unfit: Mapping[str, str],
    ) -> dict[str, tuple[Staged, Staged]]:
        faults: dict[str, str] = {}
        changes: dict[str, list[Difference]] = {}
        for path, (before, after) in staged.items():
            if committed.get(path) == after:
                continue
            old = Side(*before[0][:2]) if before else None
            changes[path] = [Difference(path, old, Side(*entry[:2])) for entry in after]
            changes[path] = changes[path] or [Difference(path, old, None)]
            faults |= {path: unfit[blob] for blob in blobs_of(after) if blob in unfit}
        verdicts = self._judge.judge([c for path in changes.keys() - faults for c in changes[path]])
        faults |= {change.path: fault for change, fault in verdicts.refused.items()}

        index = {}
        for path, (before, after) in staged.items():
            if path in faults:
                self._refuse(intake_report.refused_entry(self._source, path, faults[path]))
                after = committed.get(path, before)
            elif path in changes:
                self._note(changes[path], verdicts, "staged")
                self.needed.update(blobs_of(after))
            if before != after:
                index[path] = (before, after)
        return index

    def _note(self, changes: Iterable[Difference], verdicts: Verdicts, place: str) -> None:
        for change in changes:
            if change.after and change.after.mode == GITLINK:
                self.gitlinks.setdefault(change.path, set()).add(change.after.object_id)
            if reason := verdicts.flagged.get(change):
                path = self._source.prefix + change.path
                first = self._flags.get(path, Change(path, change.change, True))
                if first.reason.count(reason) < intake_report.MOST_PLACES:
                    reasons = join_reasons(first.reason, f"{reason}, {place}")
                    self._flags[path] = replace(first, reason=reasons)

    def _refuse(self, denial: Denial) -> None:
        if len(self.refused) < _MOST_REFUSALS:
            self.refused.append(denial)
        else:
            self.refused[-1] = replace(denial, target="further refs or staged files")

    def _holds_credential(self, text: str) -> bool:
        return holds_credential(self._redactor, [os.fsencode(text)])

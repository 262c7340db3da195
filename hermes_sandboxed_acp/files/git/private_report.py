"""What the user and the agent are told about the private git directories."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from ...errors import SandboxError
from ...records import Change, Denial, RefChange
from ...report.reporter import Reporter
from ..listing import listing
from ..scan.scanner import WorkspaceScanner
from .private_directory import PrivateDirectory, Work
from .private_home import Record
from .private_pool import MAX_IDLE_DAYS

_MOST_NAMED = 5
_FATES = {
    "direct": "After each turn your commits, branches, tags, index and stash go to the user's "
    "repository; hooks and config do not.",
    "review": "Your commits, branches, tags, index and stash are reviewed with your files; hooks "
    "and config are not kept.",
}


class GitReport:
    """What `of_earlier_run` did is only told. It is no part of any turn's result."""

    def __init__(self, reporter: Reporter, mode: str, *, of_earlier_run: bool = False) -> None:
        self.failure: SandboxError | None = None
        self.is_silenced = False  # Once the run is ending, it matters no more what the agent has.
        self._reporter, self._mode, self.of_earlier_run = reporter, mode, of_earlier_run
        self._refs: list[RefChange] = []
        self._ignored: set[tuple[str, Denial]] = set()
        self._left_inside: set[tuple[str, str]] = set()
        # For each directory, what was last refused in it, which fails no further turn.
        self._refused: dict[str, set[Denial]] = {}

    def add(self, work: Work, refs: list[RefChange]) -> None:
        path, taken = work.directory.path, work.taken
        self._refs += refs
        ignored = [denial for denial in taken.ignored if (path, denial) not in self._ignored]
        self._ignored.update((path, denial) for denial in ignored)
        refused = [denial for denial in taken.refused if denial not in self._refused.get(path, ())]
        self._refused[path] = set(taken.refused)
        for denial in (*refused, *ignored):
            if self.of_earlier_run:
                said = f"Not taken from an earlier run: {denial.target} ({denial.rule})."
                self._reporter.tell(f"{said} {denial.remedy}", topic="refused git work")
            else:
                self._reporter.deny(denial)
        if left := [name for name in taken.left_inside if (path, name) not in self._left_inside]:
            self._left_inside.update((path, name) for name in left)
            self._reporter.tell(
                f"These stay in the sandbox{_where(work.directory.home.record)}, as only branches, "
                f"tags and the stash come back: {listing(left, _MOST_NAMED)}.",
                topic="remotes and other refs",
            )
        if refused:
            names = listing([denial.target for denial in refused], _MOST_NAMED)
            message = f"A part of the agent's git work was refused: {names}."
            remedy = (
                "Its files are not affected. Ask it to mend its commits, or commit on the host."
            )
            self.failure = SandboxError("commits_refused", message, remedy)

    def fail(self, directory: PrivateDirectory, error: SandboxError | OSError) -> None:
        cause = error.message if isinstance(error, SandboxError) else f"{error}."
        message = f"The agent's git work did not reach {directory.path}. {cause}"
        self.failure = SandboxError("git_failed", message, "It is kept, and will be tried again.")
        if self.of_earlier_run:
            self._reporter.tell(message)

    def take_ref_changes(self) -> list[RefChange]:
        refs, self._refs = self._refs, []
        return refs

    def notice(self, directories: Sequence[PrivateDirectory]) -> str:
        lines = []
        for directory in directories:
            record = directory.home.record
            if kind := record.unfinished:
                line = (
                    f"The agent's {kind}{_where(record)} is unfinished, and only its files and "
                    "finished commits have come out of the sandbox. Ask it to finish"
                )
                if self._mode == "direct":
                    at = f"-C {shlex.quote(directory.prefix)} " if directory.prefix else ""
                    ending = "reset" if kind == "bisect" else "--abort"
                    line += f", or run `acp-sandbox exec -- git {at}{kind} {ending}`"
                lines.append(f"{line}.")
            elif record.refused and not record.wrecked:
                lines.append(f"The agent still has commits{_where(record)} that were refused.")
        return "\n".join(lines)

    def briefing(self, directories: Sequence[PrivateDirectory], *, is_kept: bool) -> str:
        if not directories:
            return ""
        if not is_kept:
            return "Git shows the user's history, and nothing that you do with it is kept."
        lines = [
            f"Git works as usual, in a private repository. {_FATES[self._mode]} A commit that "
            "holds a credential is refused. Git leaves the hidden and read-only files alone, by "
            "a sparse checkout that you must not turn off."
        ]
        for record in (directory.home.record for directory in directories):
            if record.unfinished:
                lines.append(
                    f"A {record.unfinished}{_where(record)} is unfinished: see git status."
                )
        return "\n".join(lines)

    def tell_of_start(self, scanner: WorkspaceScanner, unverified: list[str]) -> None:
        tell = self._reporter.tell
        if unverified:
            names = listing(unverified, _MOST_NAMED)
            tell(f"Git will not work inside for {names}: no git directory points back to it.")
        if any(".git" in pattern.split("/") for pattern in scanner.settings.unprotect):
            tell(
                "`.git` in `workspace.unprotect` is no longer needed, and has no effect: the agent "
                "can commit anyway, in a private repository."
            )

    def tell_not_followed(self, directory: PrivateDirectory, error: Exception) -> None:
        effect = "may lag behind yours" if directory.is_filled else "will not work"
        if not self.is_silenced:
            said = f"Git inside {effect} for {directory.path}. {' '.join(str(error).splitlines())}"
            self._reporter.tell(said, topic="git inside")

    def tell_of_going_on(self, directory: PrivateDirectory) -> None:
        record = directory.home.record
        self._reporter.tell(
            f"This run goes on with the unfinished {record.unfinished}{_where(record)} of run "
            f"{record.run_id}."
        )

    def tell_of_conflicts(self, directory: PrivateDirectory, notices: Sequence[str]) -> None:
        for notice in notices:
            said = f"In {directory.prefix}: {notice}" if directory.prefix else notice
            self._reporter.tell(said, topic="refs that you moved")

    def tell_of_left_files(self, paths: Sequence[str]) -> None:
        if paths:
            self._reporter.tell(
                "Git now has another version of these hidden or protected files, and yours were "
                f"left as they are: {listing(paths, _MOST_NAMED)}. See `git diff`.",
                topic="hidden or protected files",
            )

    def tell_of_unhooked(self, paths: Sequence[str]) -> None:
        if paths:
            self._reporter.tell(
                "These submodules were cloned inside, and are left as plain files: "
                f"{listing(paths, _MOST_NAMED)}. For git to work in one, move its files away and "
                "run `git submodule update --init` on the host.",
                topic="submodules",
            )

    def tell_of_submodule_set_aside(self, name: str, folder: Path) -> None:
        self._reporter.tell(
            f"The agent's commits in the submodule {name}, which it cloned itself, did not come "
            f"back. They are {_kept_in(folder, 'HEAD')}",
            topic="submodules",
        )

    def tell_of_submodules_lost(self, error: Exception) -> None:
        said = f"Of the submodules that the agent cloned, only the files are kept: {error}."
        self._reporter.tell(said, topic="submodules")

    def tell_of_killed_run(self, run_id: str, changes: Sequence[Change]) -> None:
        names = [f"{ref.ref} ({ref.change})" for ref in self._refs]
        if not (names or changes):
            return
        said = f"Run {run_id} ended before its git work was brought back. That is now done"
        said += f": {listing(names, _MOST_NAMED)}." if names else "."
        if flagged := [f"{c.path} ({c.reason})" for c in changes if c.host_executable]:
            said += f" Your machine may run these unasked: {listing(flagged, _MOST_NAMED)}."
        self._reporter.tell(said)

    def tell_of_setting_aside(self, record: Record, folder: Path) -> None:
        what = f"unfinished {record.unfinished}" if record.unfinished else "git work"
        self._reporter.tell(
            f"The {what}{_where(record)} of run {record.run_id} did not come back. Its commits are "
            f"{_kept_in(folder, 'BRANCH')}"
        )


def _kept_in(folder: Path, ref: str) -> str:
    command = f"git -c transfer.fsckObjects=true fetch {shlex.quote(str(folder))} {ref}"
    return f"kept for {MAX_IDLE_DAYS} days, unchecked: `{command}` gets them as FETCH_HEAD."


def _where(record: Record) -> str:
    return "" if record.path == ".git" else f" in {record.path.removesuffix('/.git')}"

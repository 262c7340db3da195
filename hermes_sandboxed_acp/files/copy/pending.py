"""The pending review of one running conversation: what is added to it, and what the user is told.

The review on disk is the only truth. The user may apply or discard it from another terminal at any
moment, so each method loads it afresh under the workspace's lock. All of them block.
"""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from ...errors import SandboxError
from ...records import Change, RefChange
from ...report.reporter import Reporter
from ...state import state_home
from ..changes import review_lookup, review_store
from ..changes.apply import Recorder, apply_review
from ..changes.edits import MAX_PATH_BYTES, Chunks, Edit, Entry, parents, reader
from ..changes.git_work import GitWork
from ..changes.last_copy import held_back
from ..changes.merge import merge_edits
from ..changes.refusal import held_back_advice, ignored_advice
from ..changes.review_store import CUT_SHORT, UNCOLLECTED, Review
from ..changes.rules import ChangeRules
from .container_copy import Refused
from .content_store import ContentStore
from .rescue import within_bounds

# Git work that did not come back is a refusal under this name, so that it holds deletions back.
GIT_WORK = "(the agent's git work)"


@dataclass
class Outcome:
    """Where the review stands at the end of a turn."""

    notice: str = ""  # This says what is left for the user to do.
    held: Collection[str] = ()  # These edits would take a last copy, and wait.
    written: Mapping[str, Edit] = field(default_factory=dict)
    obstacle: SandboxError | None = None  # This is why direct mode could apply nothing.
    refs: Sequence[RefChange] = ()
    brought_along: Sequence[Change] = ()  # These hidden or protected files followed a switch.


class PendingReview:
    def __init__(
        self,
        rules: ChangeRules,
        contents: ContentStore,
        reporter: Reporter,
        *,
        direct: bool,
        recorder: Recorder | None,
    ) -> None:
        self._rules, self._contents, self._reporter = rules, contents, reporter
        self._key, self._direct = review_store.key_of(reporter.conversation), direct
        self._recorder = recorder
        # The mark of an unfinished collection may be removed only by the collection that set it.
        self._marked_incomplete = False
        self._own_ignored: Collection[str] = ()  # Any others in the review are an earlier run's.
        self.edits: Mapping[str, Edit] = {}  # The review had these when we last looked at it.

    @contextlib.contextmanager
    def opened(self) -> Iterator[Review]:
        with review_store.locked(self._rules.root):
            yield review_store.load(self._rules.root, self._key)

    def load(self) -> Review:
        with self.opened() as review:
            return review

    def name_for(self, path: str) -> str:
        """A refused path as it may be stored and shown: it can be of any length, or be a key."""
        return self._reporter.redactor.redact(path)[:MAX_PATH_BYTES]

    def was_discarded(self, review: Review, users_files: Mapping[str, Entry]) -> bool:
        """Whether the edits have left the review without reaching the folder."""
        unmade = (users_files.get(path) == edit.before for path, edit in self.edits.items())
        return bool(self.edits) and not review.edits and all(unmade)

    def catch_up(self, review: Review, users_files: Mapping[str, Entry]) -> None:
        """Drops the edits that the user has made themselves, perhaps with `git apply`."""
        edits = {path: e for path, e in review.edits.items() if users_files.get(path) != e.after}
        if edits != review.edits:
            review.edits = edits
            review.save(review.chunks)
        self.edits = edits
        for edit in edits.values():
            if edit.after and edit.after.digest and edit.after.digest not in self._contents:
                self._contents.add(review.chunks(edit.after.digest))

    def checkpoint(self, edits: Mapping[str, Edit]) -> None:
        """Stores a part of a turn, marked so that it is safe if the rest never comes."""
        with self.opened() as review:
            self._mark_incomplete(review)
            self._keep_replaced_work(review, edits)
            self._add(review, edits)

    def checkpoint_git(self, works: Mapping[str, GitWork], missing: str) -> None:
        """The same for git work, by checkout. `missing` says why some of it has not come back."""
        with self.opened() as review:
            self._mark_incomplete(review)
            for checkout, work in works.items():
                review.add_git(checkout, work)
            if missing:
                review.refused[GIT_WORK] = missing
            else:
                review.refused.pop(GIT_WORK, None)
            self._add(review, {})

    def abandon_collection(self) -> None:
        """The rest will never come, so the mark stays until the user deals with the review."""
        self._marked_incomplete = False

    @property
    def has_checkpoint(self) -> bool:
        return self._marked_incomplete

    def record(
        self, edits: Mapping[str, Edit], refused: Mapping[str, Refused], mended: Collection[str]
    ) -> None:
        """Stores a finished look. `mended` are earlier refusals that the agent has undone.

        Any other earlier refusal stands, even if its file went with an earlier container.
        """
        with self.opened() as review:
            settled = [*map(self.name_for, mended), *([UNCOLLECTED] * self._marked_incomplete)]
            for path, refusal in refused.items():
                name = self.name_for(path)
                if refusal.has_content:
                    review.refused_without_content.discard(name)
                elif name not in review.refused:
                    review.refused_without_content.add(name)
                review.refused[name] = refusal.reason
            review.forget_refusals(set(settled) - set(map(self.name_for, refused)))
            if review.lacks_content:
                self._keep_replaced_work(review, edits)
                review.doubted_deletions.update(
                    path for path, edit in edits.items() if edit.change == "deleted"
                )
            self._add(review, edits)
        self._marked_incomplete = False

    def keep_refused(self, rescued: Mapping[str, Entry]) -> None:
        with self.opened() as review:
            if review.lacks_content:
                review.rescued.update(rescued)
                review.save(self._chunks(review))

    def keep_ignored(self, kept: Mapping[str, Entry], left_out: int) -> None:
        with self.opened() as review:
            earlier = {p: e for p, e in review.ignored.items() if p not in self._own_ignored}
            review.ignored, review.ignored_left_out = _joined(earlier, kept), left_out
            self._own_ignored = set(kept)
            self._add(review, {})
        review_lookup.drop_old_ignored_files()

    def conclude(self, *, collected: bool) -> Outcome:
        """Ends a turn. Direct mode applies the review, but never half a turn by itself."""
        with self.opened() as review:
            if not review.waits:
                return Outcome(ignored_advice(review))
            if self._direct and (collected or not review.incomplete):
                outcome = self._apply(review)
            else:
                outcome = Outcome(_waiting(review), held_back(review, review.read))
            lines = [outcome.notice, *_advice(review, outcome.held), ignored_advice(review)]
            outcome.notice = "\n".join(filter(None, lines))
            return outcome

    def _apply(self, review: Review) -> Outcome:
        # The denials have told of these, and they are no reason to keep a review.
        review.forget_refusals(review.refused_without_content)
        try:
            applied = apply_review(
                self._rules,
                review,
                self._reporter.redactor,
                allow_executable=True,
                keep_refusals=True,
                recorder=self._recorder,
            )
        except SandboxError as error:
            kept = f"The agent's work is kept as a pending review: {_commands(review)}."
            return Outcome(f"{error.message}\n{kept}", obstacle=error)
        self.edits = review.edits
        return Outcome(
            "\n".join(applied.notices),
            applied.held,
            applied.written,
            refs=applied.refs,
            brought_along=applied.brought_along,
        )

    def _mark_incomplete(self, review: Review) -> None:
        if not review.incomplete:
            review.refused[UNCOLLECTED] = CUT_SHORT
            self._marked_incomplete = True

    def _add(self, review: Review, edits: Mapping[str, Edit]) -> None:
        chunks, run = self._chunks(review), self._reporter.run_id
        earlier = review.edits
        review.edits = merge_edits(
            earlier, edits, lambda joined: self._rules.classify(joined, reader(chunks), earlier)
        )
        review.begun, review.direct = False, self._direct
        # Earlier runs of the conversation may have had other patterns, and those still hold.
        review.patterns = {
            key: [*(old for old in review.patterns.get(key, ()) if old not in own), *own]
            for key, own in self._rules.patterns.items()
        }
        review.runs = [*(other for other in review.runs if other != run), run]
        review.save(chunks)
        self.edits = review.edits

    def _keep_replaced_work(self, review: Review, edits: Mapping[str, Edit]) -> None:
        """The agent's pending files may have gone into the missing content too.

        They are not in the user's folder, so holding an edit back would not save them.
        """
        arriving = {edit.after.digest for edit in edits.values() if edit.after}
        replaced = {}
        for path in edits.keys() & review.edits.keys():
            earlier = review.edits[path].after
            if earlier and earlier.kind == "file" and earlier.digest not in arriving:
                replaced[f"{path}.~{earlier.digest[:8]}~"] = earlier
        sizes = {name: entry.size for name, entry in replaced.items()}
        review.rescued.update(
            {name: replaced[name] for name in within_bounds(sizes, review.rescued)}
        )

    def _chunks(self, review: Review) -> Chunks:
        contents = self._contents
        return lambda digest: (contents if digest in contents else review).chunks(digest)


def _joined(earlier: Mapping[str, Entry], later: Mapping[str, Entry]) -> dict[str, Entry]:
    """The later files, and those of the earlier that are not in their way and have room."""
    folders = {folder for path in later for folder in parents(path)}
    sizes = {
        path: entry.size
        for path, entry in earlier.items()
        if path not in folders and later.keys().isdisjoint([path, *parents(path)])
    }
    return {path: earlier[path] for path in within_bounds(sizes, later)} | dict(later)


def _commands(review: Review) -> str:
    diff, apply, discard = (
        f"`acp-sandbox {c} {review.name}`" for c in ("diff", "apply", "discard")
    )
    return f"{diff}, then {apply} or {discard}"


def _waiting(review: Review) -> str:
    count = sum(1 for edit in review.edits.values() if edit.change)
    if review.commit_count:
        git = f" Commits: {review.commit_count:,}."
    else:
        git = " Changes to git's refs or index wait too." if review.git else ""
    return (
        f"Your folder is untouched. Changed files that wait for review: {count}.{git} "
        f"Run {_commands(review)}."
    )


def _advice(review: Review, held: Collection[str]) -> Iterator[str]:
    if held:
        yield held_back_advice(review.name, {path: review.edits[path] for path in held})
        if review.git:
            yield "The agent's commits and its index wait with them."
    elif review.direct and review.lacks_content:
        yield (
            "Later deletions and overwrites in this conversation are held back until the refused "
            f"files are mended, or given up with `acp-sandbox discard {review.name}`."
        )
    if review.rescued:
        yield (
            f"Refused files that were kept: {len(review.rescued):,}. "
            f"`acp-sandbox diff {review.name} --refused > refused.tar` saves them."
        )
    if review.waits and review.home != state_home():
        yield (
            f"The disk of {state_home()} is full, so the review is kept in {review.home}, "
            "which your system may clear. Apply it soon."
        )

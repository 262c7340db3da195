"""What the user is told when changes are refused or held back."""

from collections.abc import Mapping

from ...errors import SandboxError
from ...report import escaping
from ..listing import listing
from .edits import Edit
from .review_store import Review

CHANGED_SINCE = "you have changed it since"
_MOST_NAMED = 50
_MOST_HELD_NAMED = 5
_MOST_PLACES_NAMED = 3


def listed(reasons: Mapping[str, str], most: int = _MOST_NAMED) -> str:
    """One line for each path. A name is the agent's text, so its control characters are escaped."""
    lines = [
        f"  {escaping.line(path)}: {escaping.line(reasons[path])}"
        for path in sorted(reasons)[:most]
    ]
    if len(reasons) > most:
        lines.append(f"  and {len(reasons) - most:,} more")
    return "\n".join(lines)


def held_back_advice(run: str, held: Mapping[str, Edit]) -> str:
    files = {path: edit.change for path, edit in held.items() if edit.change}
    return (
        "These changes are held back, because some of the agent's work is missing and they may "
        f"take your last copy:\n{listed(files, _MOST_HELD_NAMED)}\n"
        f"Read them with `acp-sandbox diff {run} --allow-loss`. "
        f"Then make them with `acp-sandbox apply {run} --allow-loss`, "
        f"or drop them with `acp-sandbox discard {run}`."
    )


def ignored_advice(review: Review) -> str:
    """One line on the new files that git ignores. It is empty if there are none."""
    kept, lost = len(review.ignored), review.ignored_left_out
    if not (kept or lost):
        return ""
    line = f"New git-ignored files, left out: {kept + lost:,}"
    if not kept:
        return f"{line}. They could not be kept."
    which = f"the {kept:,} that could be kept" if lost else "them"
    top = sorted({"".join(path.partition("/")[:2]) for path in review.ignored})
    places = listing(top, _MOST_PLACES_NAMED)
    return f"{line} ({places}). `acp-sandbox apply {review.name} --ignored` brings {which} too."


class Refusal(SandboxError):
    """The one error of a review that may not be applied. It names every file at fault."""

    def __init__(self, reasons: Mapping[str, str], remedy: str = "") -> None:
        super().__init__("apply_refused", f"Nothing was applied:\n{listed(reasons)}", remedy)
        self.reasons = reasons

    @classmethod
    def check(cls, reasons: Mapping[str, str], remedy: str = "") -> None:
        """Raises if any reason is not empty."""
        if faults := {path: reason for path, reason in reasons.items() if reason}:
            raise cls(faults, remedy)


# Each of these has a way forward of its own. The command adds that, since it knows the run.


class Incomplete(Refusal):
    """These changes never came back from the container."""


class HostExecutable(Refusal):
    """The host may run these by itself."""


class HalfOfAMove(Refusal):
    """These were chosen without the paths that they were moved to."""


class Unmergeable(Refusal):
    """Both sides changed these, in ways that conflict markers cannot show."""


class RepositoryMoved(Refusal):
    """The user's refs or index are no longer what the agent started from."""


class RepositoryBusy(Refusal):
    """Another git holds the lock of the user's index."""


class RepositoryGone(Refusal):
    """The repository that the agent's commits are for is no longer there."""

"""A review's index as JSON. It is a stored format, which docs/review.md describes."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from .edits import Edit, Entry
from .git_work import GitWork

if TYPE_CHECKING:
    from .review_store import Review

# Format 2 adds `git` and `ignored`. A release that reads only format 1 would drop those in silence,
# so a review that has either gets the new number, and any other keeps the old one.
FORMATS = (1, 2)


def as_json(review: "Review") -> dict[str, object]:
    edits = {
        path: {
            "before": edit.before and edit.before._asdict(),
            "after": edit.after and edit.after._asdict(),
            "host_executable": edit.host_executable,
        }
        for path, edit in sorted(review.edits.items())
    }
    return {
        "format": 2 if review.git or review.ignored else 1,
        "workspace": str(review.root),
        "runs": review.runs,
        "updated": review.updated,
        "begun": review.begun,
        "direct": review.direct,
        "patterns": review.patterns,
        "refused": review.refused,
        "refused_without_content": sorted(review.refused_without_content),
        "rescued": {path: entry._asdict() for path, entry in review.rescued.items()},
        "doubted_deletions": sorted(review.doubted_deletions & review.edits.keys()),
        "edits": edits,
        "git": {repository: work.as_json() for repository, work in review.git.items()},
        "ignored": {path: entry._asdict() for path, entry in review.ignored.items()},
        "ignored_left_out": review.ignored_left_out,
        "conflicts": sorted(review.conflicts & review.edits.keys()),
    }


def fields_of(stored: dict[str, Any]) -> dict[str, Any]:
    """Those of a `Review`. A damaged index raises whichever error its shape causes."""
    if not (stored["runs"] and all(isinstance(run, str) for run in stored["runs"])):
        raise ValueError("it names no run")
    edits = {
        path: Edit(_side(edit["before"]), _side(edit["after"]), edit["host_executable"])
        for path, edit in stored["edits"].items()
    }
    # The keys read with `get` are optional. Without them every refusal counts as content.
    return {
        "root": Path(stored["workspace"]),
        "runs": stored["runs"],
        "edits": edits,
        "git": {name: GitWork.from_json(work) for name, work in stored.get("git", {}).items()},
        "ignored": {path: _entry(entry) for path, entry in stored.get("ignored", {}).items()},
        "ignored_left_out": int(stored.get("ignored_left_out", 0)),
        "conflicts": set(stored.get("conflicts", ())),
        "refused": dict(stored["refused"]),
        "refused_without_content": set(stored.get("refused_without_content", ())),
        "rescued": {path: _entry(entry) for path, entry in stored.get("rescued", {}).items()},
        "doubted_deletions": set(stored.get("doubted_deletions", ())),
        "patterns": stored["patterns"],
        "updated": float(stored["updated"]),
        "begun": stored["begun"],
        "direct": stored.get("direct", False),
    }


def _entry(stored: dict[str, object]) -> Entry:
    return Entry._make(stored[name] for name in Entry._fields)


def _side(stored: dict[str, object] | None) -> Entry | None:
    return _entry(stored) if stored else None

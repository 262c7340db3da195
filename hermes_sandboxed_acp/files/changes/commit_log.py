"""Describes the git work of a review, for `diff`. A patch can hold only the files."""

import os
from collections.abc import Callable, Iterator, Sequence

from ...report.work_done import describe_ref
from ..git.launcher import GitSaidTooMuch, IsolatedGit
from ..git.update import Staged
from ..listing import listing
from .commits import PATCH_FORM, blob_id, pending_commits
from .edits import has_content
from .review_store import Review

_MOST_COMMITS = 200
_MOST_BYTES = 4 << 20  # of one commit's patch
_MOST_NAMED = 10
_HEADING = "--format=commit %h by %an <%ae>%n%w(0,4,4)%B"


def describe_commits(review: Review, is_hidden: Callable[[str], object]) -> Iterator[str]:
    """Every new commit with its message. What the patch does not show of it is shown here.

    A hidden file is only named. Git reads the user's real objects here, and the text may go to a
    log or to a model.
    """
    for checkout, work in sorted(review.git.items()):
        yield "Git work that `apply` brings, and that the patch does not hold:"
        yield from (f"  {describe_ref(ref)}" for ref in work.summaries)
        prefix = f"{checkout}/".lstrip("/")
        with pending_commits(review, checkout) as commits:
            git, new = commits.git, commits.new()
            if len(new) > _MOST_COMMITS:
                yield f"Older commits that are not shown: {len(new) - _MOST_COMMITS:,}."
            for commit in new[-_MOST_COMMITS:]:
                files = _files_of(git, commit)
                is_shown = all(_in_patch(review, prefix + p, blob) for p, blob in files.items())
                hidden = [path for path in files if is_hidden(prefix + path)]
                yield _shown(git, commit, hidden, with_patch=not is_shown)
                if hidden:
                    yield f"It also changes these hidden files: {listing(hidden, _MOST_NAMED)}."
            committed = _files_between(git, *(side.commit for side in work.update.position))
        staged = [
            prefix + path
            for path, (_, after) in work.update.index.items()
            if (blob := _blob_of(after)) not in ("", committed.get(path))
            and not _in_patch(review, prefix + path, blob)
        ]
        if staged:
            yield f"Staged otherwise than the patch has them: {listing(staged, _MOST_NAMED)}."


def _files_of(git: IsolatedGit, commit: str) -> dict[str, str]:
    return _changed(git, "--root", "-c", "--no-commit-id", commit)


def _files_between(git: IsolatedGit, start: str, end: str) -> dict[str, str]:
    empty = git.run("hash-object", "-t", "tree", "--stdin").decode().strip()
    return _changed(git, start or empty, end or empty)


def _changed(git: IsolatedGit, *what: str) -> dict[str, str]:
    """The new blob of each path that changes, or "" if it is deleted."""
    fields = os.fsdecode(git.run("diff-tree", "-r", "-z", "--raw", *what)).split("\0")
    blobs = (about.split()[-2] for about in fields[:-1:2])
    return {
        path: blob if blob.strip("0") else ""
        for path, blob in zip(fields[1::2], blobs, strict=True)
    }


def _blob_of(staged: Staged) -> str:
    return staged[-1].object_id if staged and not staged[-1].intent_to_add else ""


def _in_patch(review: Review, path: str, blob: str) -> bool:
    """Whether the review's edits leave this very blob at the path."""
    if (edit := review.edits.get(path)) is None:
        return False
    if not (edit.after and has_content(edit.after)):
        return not blob
    return blob_id(review, edit.after, len(blob)) == blob


def _shown(git: IsolatedGit, commit: str, hidden: Sequence[str], *, with_patch: bool) -> str:
    # A deleted file's lines are the user's, and say nothing of what would arrive.
    body = ("--irreversible-delete",) if with_patch else ("--name-status",)
    show = ("--no-literal-pathspecs", "-c", "core.quotePath=false", "show", "--sparse", _HEADING)
    without = [f":(exclude,literal){path}" for path in hidden]
    command = (*show, *PATCH_FORM, *body, commit, "--", *without)
    try:
        printed = git.run(*command, limit=_MOST_BYTES)
    except GitSaidTooMuch:
        return f"commit {commit} is too large to show."
    # The indent keeps the agent's lines apart from ours, and from a patch in the same stream.
    text = printed.decode(errors="backslashreplace").rstrip()
    return "\n".join(f"  | {line}".rstrip() for line in text.split("\n"))

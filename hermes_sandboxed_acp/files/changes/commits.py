"""Reads the commits that wait in a review, in a throwaway repository over the user's objects."""

import contextlib
import hashlib
from collections import deque
from collections.abc import Iterable, Iterator, Mapping

from ...policy.secrets.redaction import Redactor
from ..git.launcher import IsolatedGit, git_over, lines
from ..git.reading import hash_name, read_host
from ..git.repositories import Repository
from ..git.update import SYMBOLIC
from .checkouts import repository_of
from .credentials import holds_credential
from .edits import Entry, batched
from .review_store import Review

_GIT_SECONDS = 300
# For a merge, this shows only what differs from every parent, which is the merger's own work.
PATCH_FORM = ("--root", "--cc", "--find-renames", "--no-ext-diff", "--no-textconv")


class PendingCommits:
    """`git` sees the user's objects and the review's. What it writes is thrown away."""

    def __init__(self, git: IsolatedGit, repository: Repository, review: Review, checkout: str):
        self.git = git
        self.host = read_host(review.root, repository, with_index=False)
        self._work = review.git.get(checkout)
        for digest in self._work.packs if self._work else ():
            deque(review.chunks(digest), maxlen=0)  # This raises if the pack was altered.
            git.run("index-pack", "--stdin", given=review.folder / digest)

    def not_on_host(self, tips: list[str]) -> bytes:
        """The input by which git walks what these tips reach and the user's refs do not."""
        known = [*self.host.refs.values(), *(entry.commit for entry in self.host.stash)]
        # Git would stop at a ref whose object is missing.
        return lines([*_ids(tips), *(f"^{one}" for one in _present(self.git, _ids(known)))])

    def new(self) -> list[str]:
        """The commits that `apply` would bring, oldest first."""
        if not self._work:
            return []
        update = self._work.update
        tips = [*(after for _, after in update.refs.values()), *(e.commit for e in update.stash[1])]
        walk = ("rev-list", "--topo-order", "--reverse", "--stdin")
        return self.git.run(*walk, given=self.not_on_host(tips)).decode().split()

    def add_credential(self, redactor: Redactor) -> bool:
        """Whether a message, a name or a new line of them holds one that `redactor` knows."""
        command = ("diff-tree", "--stdin", "--always", "--pretty=raw", "--text", "--unified=0")
        with self.git.stream(*command, *PATCH_FORM, given=lines(self.new())) as printed:
            # The removed lines are the user's own, and so is the text in a hunk's heading.
            added = (line for line in printed if not line.startswith((b"-", b" -", b"@@")))
            found = holds_credential(redactor, batched(added))
            deque(printed, maxlen=0)
        return found


@contextlib.contextmanager
def pending_commits(
    review: Review, checkout: str, repository: Repository | None = None
) -> Iterator[PendingCommits]:
    repository = repository or repository_of(review.root, checkout)
    with git_over(review.root, repository, seconds=_GIT_SECONDS) as git:
        yield PendingCommits(git, repository, review, checkout)


def blob_id(review: Review, entry: Entry, length: int) -> str:
    """Git's name for a content of the review. The `length` of a name tells the hash function."""
    hashed = hashlib.new("sha256" if length == 64 else "sha1", b"blob %d\0" % entry.size)
    for chunk in review.chunks(entry.digest):
        hashed.update(chunk)
    return hashed.hexdigest()


def saved_by_agent(review: Review, files: Mapping[str, Entry]) -> set[str]:
    """Those of the user's `files` whose uncommitted content the agent has committed or stashed."""
    saved = set()
    for checkout in review.git:
        repository = repository_of(review.root, checkout)
        length = 64 if hash_name(repository) == "sha256" else 40
        blobs = {path: blob_id(review, entry, length) for path, entry in files.items()}
        with git_over(review.root, repository) as git:
            on_host = _present(git, blobs.values())
            for pack in review.pack_files(checkout):
                git.run("index-pack", "--stdin", given=pack)
            new = _present(git, blobs.values()) - on_host
        saved |= {path for path, blob in blobs.items() if blob in new}
    return saved


def _present(git: IsolatedGit, ids: Iterable[str]) -> set[str]:
    rows = git.run("cat-file", "--batch-check=%(objectname)", given=lines(ids))
    return {row for row in rows.decode().splitlines() if not row.endswith(" missing")}


def _ids(values: list[str]) -> list[str]:
    return sorted({value for value in values if value and not value.startswith(SYMBOLIC)})

"""Pending reviews on disk.

A review is the folder `reviews/WORKSPACE/CONVERSATION/` in our state. It holds the index
`review.json`, and each content in a file named by its digest. docs/review.md has the format.
"""

import contextlib
import fcntl
import functools
import hashlib
import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ...errors import SandboxError
from ...state import folder_key, state_folder, state_home, write_atomically
from ..trash import remove_without_waiting
from .edits import CHUNK, Chunks, Edit, Entry, digest_of
from .git_work import GitWork
from .review_format import FORMATS, as_json, fields_of
from .spare_storage import existing_spare_homes, is_disk_full, new_spare_homes

# An unfinished collection is stored as a refusal, so every check for missing content covers it.
UNCOLLECTED = "(the rest of the turn)"
CUT_SHORT = "it was cut short before all of its changes were collected"

_INDEX = "review.json"
_DIGEST = re.compile("[0-9a-f]{64}")


@dataclass
class Review:
    root: Path
    key: str
    runs: list[str] = field(default_factory=list)
    edits: dict[str, Edit] = field(default_factory=dict)
    # This is the agent's git work, by the top folder of each checkout. "" is the workspace's.
    git: dict[str, GitWork] = field(default_factory=dict)
    # These new files are ignored by git. They are kept aside, and applied only on request.
    ignored: dict[str, Entry] = field(default_factory=dict)
    ignored_left_out: int = 0  # So many more were beyond the limits, or held a credential.
    # An `apply --3way` has put conflict markers into the edits of these paths.
    conflicts: set[str] = field(default_factory=set)
    # These changes did not come back from the container. Each path has its reason.
    refused: dict[str, str] = field(default_factory=dict)
    # These refused paths held no new content: they are deletions and empty folders.
    refused_without_content: set[str] = field(default_factory=set)
    # This is what could be kept of the refused content. It is never applied.
    rescued: dict[str, Entry] = field(default_factory=dict)
    # These were deleted while content was missing. They stay held back even if the agent later
    # removes the refused file, because that does not bring their bytes back.
    doubted_deletions: set[str] = field(default_factory=set)
    # The `workspace` lists of its runs still hold when it is applied under another config.
    patterns: dict[str, list[str]] = field(default_factory=dict)
    updated: float = 0
    # An `apply` passed its checks, and may have written a part.
    begun: bool = False
    # A run in direct mode made it, so the user does not expect it to be waiting.
    direct: bool = False
    # This is the state folder, unless its disk was full.
    home: Path = field(default_factory=state_home)

    @property
    def folder(self) -> Path:
        return self._folder_in(self.home)

    @property
    def name(self) -> str:
        return self.runs[-1]

    @property
    def waits(self) -> bool:
        """Whether there is anything to decide. Ignored files alone do not make a review pending."""
        return bool(self.edits or self.git or self.refused)

    @property
    def commit_count(self) -> int:
        return sum(work.commit_count for work in self.git.values())

    @property
    def flagged(self) -> dict[str, str]:
        """Why the host may run each flagged path, be it in a commit or among the edits."""
        flagged = {path: why for work in self.git.values() for path, why in work.flagged.items()}
        return flagged | {p: e.host_executable for p, e in self.edits.items() if e.host_executable}

    @property
    def lacks_content(self) -> bool:
        """Whether the agent made something that the edits do not have."""
        return bool(self.refused.keys() - self.refused_without_content)

    @property
    def incomplete(self) -> bool:
        return UNCOLLECTED in self.refused

    def chunks(self, digest: str) -> Iterator[bytes]:
        """Raises after the last chunk if the content is not what its name says."""
        hashed = hashlib.sha256()
        if _DIGEST.fullmatch(digest):
            path = f"{_folder_of(self.home, self.root, self.key)}/{digest}"
            with contextlib.suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
                for chunk in iter(functools.partial(file.read, CHUNK), b""):
                    hashed.update(chunk)
                    yield chunk
        if hashed.hexdigest() != digest:
            raise _damaged(self.folder, "a file of it is missing or altered")

    def pack_files(self, repository: str) -> list[Path]:
        """The packs of a stored review's work in this repository, oldest first."""
        return [self.folder / digest for digest in self.git[repository].packs]

    def read(self, digest: str) -> bytes:
        return b"".join(self.chunks(digest))

    def add_git(self, repository: str, work: GitWork) -> None:
        """Joins one more turn's work to what is there. The next `save` asks for its packs."""
        if earlier := self.git.pop(repository, None):
            work = earlier.then(work)
        if work.update:
            self.git[repository] = work

    def forget_refusals(self, paths: Iterable[str]) -> None:
        for path in list(paths):
            self.refused.pop(path, None)
            self.refused_without_content.discard(path)
        if not self.lacks_content:
            self.rescued = {}

    def save(self, chunks: Chunks) -> None:
        """Stores the review, or removes it if it is empty. `chunks` gives the contents.

        If the disk is full, the whole review moves to the first spare place that has room.
        """
        if not (self.waits or self.ignored or self.ignored_left_out):
            return self.remove()
        self.updated = time.time()
        try:
            self._write(self.folder, chunks)
        except OSError as error:
            if not (is_disk_full(error) and self._move_to_spare_home(chunks)):
                raise

    def remove(self) -> None:
        # A kill during a move to a spare place leaves the review in two.
        for home in _homes():
            _remove(self._folder_in(home))

    def _folder_in(self, home: Path) -> Path:
        return _folder_of(home, self.root, self.key)

    def _move_to_spare_home(self, chunks: Chunks) -> bool:
        for home in new_spare_homes():
            if home == self.home:
                continue
            try:
                self._write(self._folder_in(home), chunks)
            except OSError:
                _remove(self._folder_in(home))
                continue
            _remove(self.folder)
            self.home = home
            return True
        return False

    def _write(self, folder: Path, chunks: Chunks) -> None:
        """The index is written last, so a crash or a full disk leaves the previous review whole."""
        for level in (folder.parent.parent, folder.parent, folder):
            level.mkdir(mode=0o700, exist_ok=True)
        sides = [side for edit in self.edits.values() for side in (edit.before, edit.after)]
        entries = (*sides, *self.rescued.values(), *self.ignored.values())
        needed = {entry.digest for entry in entries if entry} - {""}
        needed.update(pack for work in self.git.values() for pack in work.packs)
        present = set(os.listdir(folder))
        draft = folder / ".draft"
        try:
            for digest in needed - present:
                with open(draft, "wb", opener=functools.partial(os.open, mode=0o600)) as file:
                    file.writelines(chunks(digest))
                draft.replace(folder / digest)
            write_atomically(folder / _INDEX, json.dumps(as_json(self)).encode())
        except OSError:
            for name in (*(needed - present), draft.name):
                (folder / name).unlink(missing_ok=True)
            raise
        for name in present - needed - {_INDEX}:
            (folder / name).unlink(missing_ok=True)


@functools.lru_cache(maxsize=8)  # It is needed for each file that is read.
def _folder_of(home: Path, root: Path, key: str) -> Path:
    return home / "reviews" / folder_key(root) / key


def key_of(conversation: str) -> str:
    return digest_of(conversation.encode(errors="surrogatepass"))[:16]


@contextlib.contextmanager
def locked(root: Path) -> Iterator[None]:
    """Hold this while you read or change a review of the workspace. It dies with its holder."""
    descriptor = os.open(state_folder("reviews", folder_key(root)), os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


class Survey(NamedTuple):
    reviews: list[Review]  # oldest first
    damaged: list[SandboxError]  # There is one for each review that cannot be read.


def load(root: Path, key: str) -> Review:
    """The stored review, or an empty one."""
    found, damaged = _matching(f"{folder_key(root)}/{key}")
    if damaged:
        raise damaged[0]
    return found[0] if found else Review(root, key)


def survey(root: Path | None = None) -> Survey:
    """What is stored for one workspace, or for all."""
    return _matching(f"{folder_key(root) if root else '*'}/*")


def pending(root: Path | None = None) -> list[Review]:
    """Those of them that can be read and wait for a decision."""
    return [review for review in survey(root).reviews if review.waits]


def left_behind(root: Path) -> list[str]:
    """A sentence for each review that waits although the user did not ask for one.

    A run that was killed could not say so itself, so the next run in the workspace does.
    """
    sentences = []
    for review in pending(root):
        if review.incomplete:
            fate = "was cut short while its changes were collected, and a part of them is kept"
        elif review.direct and (review.edits or review.git):
            fate = "left changes that are not in your folder"
        else:
            continue
        sentences.append(f"Run {review.name} {fate}. See `acp-sandbox diff {review.name}`.")
    return sentences


def stores() -> list[Path]:
    """Every folder that may hold reviews."""
    return [home / "reviews" for home in _homes()]


def _homes() -> list[Path]:
    return [state_home(), *existing_spare_homes()]


def _matching(pattern: str) -> Survey:
    """If a review is in two places, the newer one counts."""
    reviews, damaged = [], []
    for folder in (folder for store in stores() for folder in store.glob(pattern)):
        try:
            reviews.append(_read(folder))
        except SandboxError as error:
            damaged.append(error)
    by_age = sorted(filter(None, reviews), key=lambda review: review.updated)
    return Survey(list({(review.root, review.key): review for review in by_age}.values()), damaged)


def _remove(folder: Path) -> None:
    """The index goes first, so that a kill never leaves an index without its contents."""
    (folder / _INDEX).unlink(missing_ok=True)
    remove_without_waiting(folder, home=folder.parents[2])


def _read(folder: Path) -> Review | None:
    try:
        stored = json.loads((folder / _INDEX).read_bytes())
        if stored["format"] not in FORMATS:
            message = (
                f"The review in {folder} has format {stored['format']}, "
                f"and this version reads up to {FORMATS[-1]}."
            )
            raise SandboxError("review_format", message, "Upgrade hermes-sandboxed-acp.")
        return Review(key=folder.name, home=folder.parents[2], **fields_of(stored))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise _damaged(folder, repr(error)) from None


def _damaged(folder: Path, cause: str) -> SandboxError:
    return SandboxError(
        "review_damaged", f"The review in {folder} is damaged: {cause}.", "Remove that folder."
    )

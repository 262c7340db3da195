"""Pending reviews on disk: `reviews/WORKSPACE/CONVERSATION/review.json`, and contents by digest beside it."""

import contextlib
import fcntl
import json
import os
import re
import shutil
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ...errors import SandboxError, UsageError
from ...state import folder_key, state_folder, state_home, write_atomically
from .edits import Edit, Entry, Read, digest_of

FORMAT = 1
_INDEX = "review.json"


@dataclass
class Review:
    root: Path
    key: str
    runs: list[str] = field(default_factory=list)
    edits: dict[str, Edit] = field(default_factory=dict)
    refused: dict[str, str] = field(
        default_factory=dict
    )  # changes that stayed in the container, and why
    patterns: dict[str, list[str]] = field(
        default_factory=dict
    )  # the `workspace` lists that its runs had
    updated: float = 0
    begun: bool = False  # an apply passed its checks and may have written a part

    @property
    def folder(self) -> Path:
        return state_home() / "reviews" / folder_key(self.root) / self.key

    @property
    def name(self) -> str:
        return self.runs[-1]

    def read(self, digest: str) -> bytes:
        with contextlib.suppress(FileNotFoundError):
            if re.fullmatch("[0-9a-f]{64}", digest):
                content = (self.folder / digest).read_bytes()
                if digest_of(content) == digest:
                    return content
        raise _damaged(self.folder, "a file of it is missing or altered")

    def save(self, read: Read) -> None:
        """Contents first and the index last, so that a crash or a full disk leaves the previous review whole."""
        if not (self.edits or self.refused):
            return self.remove()
        folder = state_folder("reviews", folder_key(self.root), self.key)
        needed = {
            side.digest
            for edit in self.edits.values()
            for side in (edit.before, edit.after)
            if side
        } - {""}
        present = set(os.listdir(folder))
        self.updated = time.time()
        try:
            for digest in needed - present:
                write_atomically(folder / digest, read(digest))
            write_atomically(folder / _INDEX, json.dumps(self._as_json(), indent=1).encode())
        except OSError:
            for name in needed - present:
                (folder / name).unlink(missing_ok=True)
            raise
        for name in present - needed - {_INDEX}:
            (folder / name).unlink()

    def remove(self) -> None:
        (self.folder / _INDEX).unlink(missing_ok=True)
        shutil.rmtree(self.folder, ignore_errors=True)

    def _as_json(self) -> dict[str, object]:
        edits = {
            path: {
                "before": edit.before and edit.before._asdict(),
                "after": edit.after and edit.after._asdict(),
                "host_executable": edit.host_executable,
            }
            for path, edit in sorted(self.edits.items())
        }
        about = {
            "format": FORMAT,
            "workspace": str(self.root),
            "runs": self.runs,
            "updated": self.updated,
        }
        return about | {
            "begun": self.begun,
            "patterns": self.patterns,
            "refused": self.refused,
            "edits": edits,
        }


def key_of(conversation: str) -> str:
    return digest_of(conversation.encode(errors="surrogatepass"))[:16]


@contextlib.contextmanager
def locked(root: Path) -> Iterator[None]:
    """Held while a review of this workspace is read or changed. The kernel frees it when its holder dies."""
    descriptor = os.open(state_folder("reviews", folder_key(root)), os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def load(root: Path, key: str) -> Review:
    """The stored review, or an empty one."""
    empty = Review(root, key)
    return _read(empty.folder) or empty


def pending(root: Path | None = None) -> list[Review]:
    """Of one workspace or of all, oldest first."""
    folders = (state_home() / "reviews").glob(f"{folder_key(root) if root else '*'}/*")
    return sorted(filter(None, map(_read, folders)), key=lambda review: review.updated)


def find(run: str | None, folder: Path) -> Review:
    """The review that a run took part in, or the latest of `folder` or of the nearest folder above it."""
    if run is None:
        for root in (folder, *folder.parents):
            if found := pending(root):
                return found[-1]
        remedy = "Make one with `acp-sandbox run --mode review`, or name its run."
        raise UsageError("no_review", f"No review is pending for {folder}.", remedy)
    everything = pending()
    found = [
        review for review in everything if run and any(name.startswith(run) for name in review.runs)
    ]
    if len(found) == 1:
        return found[0]
    names = ", ".join(review.name for review in (found or everything)[-10:])
    if found:
        raise UsageError(
            "no_review", f"More than one review begins with {run!r}.", f"Name one of: {names}."
        )
    remedy = f"Pending: {names}." if names else "It changed nothing, or was applied or discarded."
    raise UsageError("no_review", f"No review is pending for the run {run!r}.", remedy)


def _read(folder: Path) -> Review | None:
    try:
        stored = json.loads((folder / _INDEX).read_bytes())
        if stored["format"] != FORMAT:
            message = f"The review in {folder} has format {stored['format']}, and this version reads {FORMAT}."
            raise SandboxError("review_format", message, "Upgrade hermes-sandboxed-acp.")
        edits = {
            path: Edit(_entry(edit["before"]), _entry(edit["after"]), edit["host_executable"])
            for path, edit in stored["edits"].items()
        }
        root, runs, updated = Path(stored["workspace"]), stored["runs"], stored["updated"]
        return Review(
            root,
            folder.name,
            runs,
            edits,
            stored["refused"],
            stored["patterns"],
            updated,
            stored["begun"],
        )
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (ValueError, KeyError, TypeError) as error:
        raise _damaged(folder, repr(error)) from None


def _entry(stored: dict[str, object] | None) -> Entry | None:
    return Entry._make(stored[name] for name in Entry._fields) if stored else None


def _damaged(folder: Path, cause: str) -> SandboxError:
    return SandboxError(
        "review_damaged", f"The review in {folder} is damaged: {cause}.", "Remove that folder."
    )

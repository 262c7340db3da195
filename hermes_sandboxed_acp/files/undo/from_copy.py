"""Keeps the edits that come back from a copy. They have both sides, so no baseline is needed."""

from collections.abc import Mapping

from ...policy.secrets.redaction import Redactor
from ..changes.credentials import holds_credential
from ..changes.edits import HOLDS_CREDENTIAL, MAX_FILE_BYTES, TOO_LARGE, Chunks, Edit, Entry
from ..changes.host_files import status_of
from ..scan.scanner import WorkspaceScanner
from .comparison import HIDDEN
from .held_by_git import HeldByGit, blob_id
from .record import Record, Step
from .store import Store


def keep_edits(
    scanner: WorkspaceScanner,
    store: Store,
    redactor: Redactor,
    record: Record,
    edits: Mapping[str, Edit],
    chunks: Chunks,
) -> Step:
    """Returns the part that can be taken back. The rest is noted in the record."""
    kept = {}
    for path, edit in edits.items():
        sides = _with_content(edit)
        if any(side.size > MAX_FILE_BYTES for side in sides):
            record.uncovered[path] = TOO_LARGE
        elif not edit.before and scanner.hidden_rule(path):
            record.uncovered[path] = HIDDEN
        elif any(holds_credential(redactor, chunks(side.digest)) for side in sides):
            record.uncovered[path] = HOLDS_CREDENTIAL
        else:
            kept[path] = edit

    git = HeldByGit(scanner.root, store, record.packs)
    digests = {side.digest for edit in kept.values() for side in _with_content(edit)}
    ids = {d: [blob_id(b"".join(chunks(d)), form) for form in git.formats] for d in digests}
    present = git.present([blob for blobs in ids.values() for blob in blobs])
    for digest, blobs in ids.items():
        if held := present.intersection(blobs):
            record.in_git[digest] = min(held)
        else:
            store.add(digest, b"".join(chunks(digest)))
    return Step(kept, _modes_of_removed_folders(scanner, kept))


def _with_content(edit: Edit) -> list[Entry]:
    return [side for side in (edit.before, edit.after) if side and side.digest]


def _modes_of_removed_folders(
    scanner: WorkspaceScanner, edits: Mapping[str, Edit]
) -> dict[str, tuple[int | None, int | None]]:
    removed = [path for path, e in edits.items() if e.before and e.before.kind == "folder"]
    statuses = {path: status_of(scanner.root, path) for path in removed}
    return {path: (status.st_mode & 0o3777, None) for path, status in statuses.items() if status}

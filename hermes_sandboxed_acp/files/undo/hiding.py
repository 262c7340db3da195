"""Takes a file out of the store once it has become hidden.

Everything goes of a path that `workspace.hide` now hides. Any other hidden path loses only the
copies of what it holds now. An agent can bring that about, as by changing a committed fixture or a
file that `--reveal` showed it for one run, and must not be able to erase the user's version so.
"""

import json
from collections.abc import Collection
from contextlib import suppress

from ...config.workspace import WorkspaceSettings
from ...policy.files.paths import ancestors
from ...state import write_atomically
from ..changes.edits import MAX_FILE_BYTES, Edit, digest_of
from ..changes.host_files import entry_at, status_of
from ..scan.scanner import WorkspaceScanner
from .baseline import Baseline
from .comparison import HIDDEN
from .held_by_git import HeldByGit
from .record import Record, readable
from .store import Store, is_held
from .tidying import tidy

_MARK = "hidden"  # This file has a digest of what was hidden when the store was last searched.


def forget_newly_hidden(
    scanner: WorkspaceScanner,
    settings: WorkspaceSettings,
    store: Store,
    baseline: Baseline | None,
    packs: Collection[str],
) -> None:
    """`baseline` is ours, and up to date. `packs` are known to lack what is hidden now."""
    hidden_now = [settings.hide, settings.reveal, sorted(scanner.tree.hidden)]
    mark = digest_of(json.dumps(hidden_now).encode()).encode()
    with suppress(FileNotFoundError):
        if (store.folder / _MARK).read_bytes() == mark:
            return
    records = readable(store, "*.json")
    for record in records:
        forget_hidden(record, scanner)
        _do_without_old_packs(record, scanner, store, packs)
        record.save(store)
    needed = {record.baseline for record in readable(store, "*.open")}
    for path in store.baselines.iterdir():
        if path.name not in needed and not is_held(path):
            path.unlink()
    if baseline:
        baseline.rewrite()
    tidy(store)
    write_atomically(store.folder / _MARK, mark)


def forget_hidden(record: Record, scanner: WorkspaceScanner) -> None:
    for step in record.steps():
        for path, edit in list(step.edits.items()):
            if _hidden_by_pattern(scanner, path):
                del step.edits[path]
            elif secret := _hidden_content(scanner, path):
                if edit.before and edit.before.digest == secret:
                    del step.edits[path]
                elif edit.after and edit.after.digest == secret:
                    step.edits[path] = Edit(edit.before, None)
            if step.edits.get(path) != edit:
                record.uncovered[path] = HIDDEN
    digests = {entry.digest for entry in record.entries()}
    record.in_git = {digest: blob for digest, blob in record.in_git.items() if digest in digests}


def _hidden_by_pattern(scanner: WorkspaceScanner, path: str) -> bool:
    steps = (*ancestors(path), path)
    return any(scanner.rules.hidden(step, step != path) == "workspace.hide" for step in steps)


def _hidden_content(scanner: WorkspaceScanner, path: str) -> str:
    """The digest of the file at this path, if that is hidden."""
    if scanner.hidden_index.find(path) is not None:
        with suppress(OSError):
            status = status_of(scanner.root, path)
            if status and status.st_size <= MAX_FILE_BYTES:
                entry = entry_at(scanner.root, path)
                return entry.digest if entry else ""
    return ""


def _do_without_old_packs(
    record: Record, scanner: WorkspaceScanner, store: Store, packs: Collection[str]
) -> None:
    """An older pack may hold a file that was tracked, and is hidden now."""
    if set(record.packs).issubset(packs):
        return
    sizes = {
        record.in_git[entry.digest]: entry.size
        for entry in record.entries()
        if entry.digest in record.in_git
    }
    for content in HeldByGit(scanner.root, store, record.packs).read(sizes):
        store.add(digest_of(content), content)
    record.in_git, record.packs = {}, sorted(packs)

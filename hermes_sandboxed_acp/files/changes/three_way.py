"""Merges a review's edits with what the user has done to the same files since, for `--3way`.

It writes nothing to the project. It gives new edits, from what the user has now to the merged
result, and those pass every check in place of the agent's. Neither side is ever dropped:

    the user              the agent             result
    changed some lines    changed others        both
    changed some lines    changed the same      both, between conflict markers
    changed the file      only moved it         the user's content, at the new path
    changed the mode      changed the content   both
    anything else that differs: a binary, a link, a deletion against an edit      a refusal
"""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from .edits import MAX_FILE_BYTES, Chunks, Edit, Entry, content_of, digest_of, file_entry, reader
from .host_files import SPECIAL, entry_at, open_file
from .patch_writer import unchanged_contents
from .refusal import CHANGED_SINCE, Refusal, Unmergeable
from .rules import ChangeRules
from .scratch_repository import scratch_repository


class Merged(NamedTuple):
    edits: dict[str, Edit]  # These are only the edits that had to change.
    conflicts: set[str]  # These hold conflict markers.
    chunks: Chunks


def merge_with_users_edits(rules: ChangeRules, edits: Mapping[str, Edit], chunks: Chunks) -> Merged:
    present = {path: entry_at(rules.root, path) for path in edits}
    changed = {
        path: edit
        for path, edit in edits.items()
        if edit.change and present[path] not in (edit.before, edit.after)
    }
    # The user's file is about to be read, so it must not have become a hidden one.
    Refusal.check({path: rules.fault(path) for path in changed})
    contents: dict[str, bytes] = {}

    def all_chunks(digest: str) -> Iterable[bytes]:
        return [contents[digest]] if digest in contents else chunks(digest)

    moved_to = {old: new for old, new in unchanged_contents(edits) if old != new}
    merged, conflicts, faults = {}, set(), {}
    with scratch_repository(rules.root) as scratch:
        for path, edit in changed.items():
            target = moved_to.get(path, path)
            users, agents = present[path], edits[target].after
            if not (users and agents):
                faults[path] = "one of you deleted it, and the other changed it"
            elif fault := _fault(edit.before, users, agents):
                faults[path] = fault
            elif target != path and present[target]:
                faults[path] = f"it was moved to {target}, where you have a file too"
            else:
                with open_file(rules.root, path) as file:
                    contents[users.digest] = file.read()
                if digest_of(contents[users.digest]) != users.digest:
                    raise Refusal({path: CHANGED_SINCE})
                sides = (
                    content_of(one, reader(all_chunks)) for one in (edit.before, users, agents)
                )
                if (result := scratch.merge(*sides)) is None:
                    faults[path] = "you both changed it, and it is not text"
                    continue
                content, is_clean = result
                after = _entry(content, edit.before, users, agents)
                contents[after.digest] = content
                merged[path] = replace(edit, before=users)
                merged[target] = replace(merged.get(target, edits[target]), after=after)
                if not is_clean:
                    conflicts.add(target)
    Unmergeable.check(faults)
    return Merged(merged, conflicts, all_chunks)


def _fault(original: Entry | None, users: Entry, agents: Entry) -> str:
    sides = [side for side in (original, users, agents) if side]
    if any(side.kind != "file" or side == SPECIAL for side in sides):
        return "you both changed it, and it is not a plain file"
    if any(side.size > MAX_FILE_BYTES for side in sides):
        return "you both changed it, and it is too large to merge"
    return ""


def _entry(content: bytes, original: Entry | None, users: Entry, agents: Entry) -> Entry:
    """Each permission bit that the agent changed is the agent's, and every other the user's."""
    if original:
        changed = original.mode ^ agents.mode
        mode = users.mode & ~changed | agents.mode & changed
    else:
        mode = users.mode | agents.mode & 0o100
    return file_entry(mode, digest_of(content), len(content))

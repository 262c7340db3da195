"""Compares a review's edits with the user's folder as it is now, and works out what to write.

This is where a conflict with the user's own edits is found, and a path that leads through a
symlink, and two names that the file system takes for one.
"""

import functools
import os
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path

from ...policy.files.names import fold
from ..nofollow import open_folder
from ..walk import entry_of
from .atomic_write import are_one_name, nearest_folder, remove_drafts
from .edits import FOLDER, Edit, has_content, parents
from .host_files import entry_at, names_in, reusing_folders, status_of
from .refusal import CHANGED_SINCE, Refusal

_NAME_TAKEN = "this file system takes its name for that of another file"


class Plan:
    """What is left to do of some edits. Making one raises Refusal if any of them does not fit."""

    def __init__(self, root: Path, wanted: Mapping[str, Edit]) -> None:
        self._root, self._wanted = root, wanted
        self._names_in = functools.cache(lambda folder: frozenset(names_in(root, folder)))
        self._is_alias = functools.cache(self._opens_another_name)
        self._is_writable = functools.cache(self._may_write_to)
        self.edits: dict[str, Edit] = {}

        remove_drafts(root, wanted)
        self._signatures = self._read_signatures(wanted)
        with reusing_folders():
            conflicts = {path: self._add(path, edit) for path, edit in wanted.items()}
            Refusal.check({path: conflicts[path] or self._obstacle(path) for path in wanted})
        Refusal.check(dict.fromkeys(self._colliding_new_names(), _NAME_TAKEN))

    def confirm(self) -> None:
        """Checks for conflicts again, because an editor may have saved while we wrote drafts."""
        now = self._read_signatures(self._signatures)
        Refusal.check({path: CHANGED_SINCE for path in now if now[path] != self._signatures[path]})

    def _add(self, path: str, edit: Edit) -> str:
        """Plans the edit, unless a killed `apply` made it already. Returns any conflict."""
        # On a Mac, `src/a` opens `Src/a`. When `Src` is renamed to `src`, that must not pass for
        # the new file being there already, or only the deletion would be carried out.
        steps = [step for step in (path, *parents(path)) if step in self._wanted]
        present = None if any(map(self._is_alias, steps)) else entry_at(self._root, path)
        if present == edit.after:
            return ""
        # A file and a folder cannot replace each other in one step, so a kill can leave neither.
        swaps_kinds = edit.before and edit.after and FOLDER in (edit.before, edit.after)
        if present != edit.before and not (present is None and swaps_kinds):
            return CHANGED_SINCE
        self.edits[path] = Edit(present, edit.after, edit.host_executable)
        return ""

    def _obstacle(self, path: str) -> str:
        """Why the planned edit cannot be made. Also plans the folders that it needs."""
        edit = self.edits.get(path)
        if edit is None:
            return ""
        if edit.before == FOLDER and has_content(edit.after) and not self._will_be_empty(path):
            return "the folder in its place holds files that the agent never saw"
        if edit.after and self._is_alias(path) and not self._other_spellings_will_go(path):
            return _NAME_TAKEN
        for parent in parents(path) if edit.after else ():
            if planned := self.edits.get(parent) or self._wanted.get(parent):
                if planned.after != FOLDER:
                    return f"it lies behind {parent}, which would not be a folder"
            elif not (status := status_of(self._root, parent)):
                self.edits[parent] = Edit(None, FOLDER)
            elif not stat.S_ISDIR(status.st_mode):
                return f"it lies behind {parent}, which is a symlink or a file"
        # A removal is made in the path's own folder. Anything new starts as a draft further up.
        folder = nearest_folder(self._root, path, self.edits if edit.after else ())
        return "" if self._is_writable(folder) else "you may not write to its folder"

    def _may_write_to(self, folder: str) -> bool:
        with open_folder(self._root / folder) as descriptor:
            return os.access(".", os.W_OK, dir_fd=descriptor)

    def _opens_another_name(self, path: str) -> bool:
        """Whether `path` exists only because the file system ignores case or normalisation."""
        parent, _, name = path.rpartition("/")
        return status_of(self._root, path) is not None and name not in self._names_in(parent)

    def _other_spellings_will_go(self, path: str) -> bool:
        """Whether this is a rename that changes only the spelling, as from `Readme` to `README`."""
        parent, slash, name = path.rpartition("/")
        if parent in self._wanted and self._is_alias(parent):
            return True  # The same question is asked of the parent.
        others = [other for other in self._names_in(parent) if fold(other) == fold(name)]
        return bool(others) and all(self._will_go(parent + slash + other) for other in others)

    def _colliding_new_names(self) -> Iterable[str]:
        """New paths such as `a` and `A`, if the second would replace the first here."""
        spellings: dict[tuple[str, str], list[str]] = {}
        for path, edit in self.edits.items():
            if edit.after and not edit.before:
                parent, _, name = path.rpartition("/")
                earlier = spellings.setdefault((parent, fold(name)), [])
                if earlier:
                    folder = nearest_folder(self._root, path, self.edits)
                    # Each pair costs a probe, so a crowd of spellings is refused without asking.
                    if len(earlier) > 8 or any(
                        are_one_name(self._root, folder, other, name) for other in earlier
                    ):
                        yield path
                earlier.append(name)

    def _will_go(self, path: str) -> bool:
        edit = self.edits.get(path)
        if edit is None or edit.after:
            return False
        return edit.before != FOLDER or self._will_be_empty(path)

    def _will_be_empty(self, folder: str) -> bool:
        return all(self._will_go(f"{folder}/{name}") for name in self._names_in(folder))

    def _read_signatures(self, paths: Iterable[str]) -> dict[str, tuple[int, ...] | None]:
        """Folders are left out, because our own drafts change their times."""
        with reusing_folders():
            statuses = {path: status_of(self._root, path) for path in paths}
        return {
            path: entry_of(status) if status and not stat.S_ISDIR(status.st_mode) else None
            for path, status in statuses.items()
        }

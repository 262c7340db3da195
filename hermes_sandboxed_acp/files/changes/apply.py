"""The one way by which changes reach the user's folder: all of them, checked, or none."""

import os
import stat
from collections.abc import Mapping

from ...errors import SandboxError
from ...policy.secrets.redaction import Redactor
from ..nofollow import open_folder
from ..walk import entry_of
from .atomic_write import nearest_folder, remove_drafts, write_edits
from .edits import (
    FOLDER,
    HOLDS_CREDENTIAL,
    Edit,
    Read,
    content_of,
    has_content,
    parents,
    path_fault,
)
from .host_files import entry_at, names_in, status_of
from .refusal import CHANGED_SINCE, Refusal
from .review_store import Review
from .rules import ChangeRules


def adds_credential(redactor: Redactor, path: str, before: bytes, after: bytes) -> bool:
    """One that the user's own file held already is not the agent's doing."""

    def holds(content: bytes) -> bool:
        return "known" in redactor.find(os.fsdecode(content))

    if holds(os.fsencode(path)):
        return True
    if not holds(after):
        return False
    old_lines = set(before.split(b"\n"))
    return not holds(before) or holds(
        b"\n".join(line for line in after.split(b"\n") if line not in old_lines)
    )


def apply_review(
    project: ChangeRules,
    review: Review,
    redactor: Redactor,
    *,
    allow_executable: bool,
    read: Read | None = None,
) -> dict[str, Edit]:
    """Returns what was written. The caller holds the workspace's lock, and gives `read` for a review not yet stored."""
    contents = read or review.read
    project.scan()
    # What a killed apply wrote may count as hidden by now. The check for conflicts still guards the user's files.
    fault = path_fault if review.begun else project.fault
    Refusal.check({path: fault(path) for path in review.edits})
    plan = _Plan(project, review.edits, contents, redactor, allow_executable=allow_executable)

    def begin() -> None:
        plan.confirm()
        review.begun = True
        try:
            review.save(contents)
        except OSError:
            if (
                read
            ):  # a stored review can do without the mark, and applying it is what frees a full disk
                raise

    try:
        write_edits(project.root, plan.edits, contents, begin)
    except OSError as error:
        message = f"Applying to {project.root} stopped: {error.strerror}. Every file is whole, and nothing is lost."
        raise SandboxError("apply_failed", message, "Mend that, then apply again.") from None
    review.remove()
    return plan.edits


class _Plan:
    """What is left to do of these edits. Raises Refusal, having written nothing, if any of them may not be made."""

    def __init__(
        self,
        project: ChangeRules,
        edits: Mapping[str, Edit],
        read: Read,
        redactor: Redactor,
        *,
        allow_executable: bool,
    ) -> None:
        self._root = project.root
        remove_drafts(self._root, edits)
        self._seen = self._signatures(edits)
        self._listings: dict[str, set[str]] = {}
        self.edits: dict[str, Edit] = {}
        faults = {path: self._take(path, edit) for path, edit in edits.items()}
        Refusal.check(
            {
                path: faults.get(path) or self._obstacle(path, edits)
                for path in {*faults, *self.edits}
            }
        )
        flagged = {}
        for path, edit in self.edits.items():
            before, after = content_of(edit.before, read), content_of(edit.after, read)
            if edit.after and adds_credential(redactor, path, before, after):
                faults[redactor.redact(path)] = HOLDS_CREDENTIAL
            flagged[path] = edit.host_executable or project.host_executable(
                path, edit, read, self.edits
            )
        Refusal.check(faults)
        if not allow_executable:
            remedy = "Your machine may run these without asking. Read them in the diff, then add --allow-executable."
            Refusal.check(flagged, remedy)

    def _take(self, path: str, edit: Edit) -> str:
        """Keep the edit unless it is made already, as by an apply that was killed. Returns any conflict."""
        present = entry_at(self._root, path)
        parent, _, name = path.rpartition("/")
        if present and name not in self._names_in(parent):
            return "this file system takes its name for that of another file"
        if present == edit.after:
            return ""
        changes_sort = edit.before and edit.after and FOLDER in (edit.before, edit.after)
        if present != edit.before and not (present is None and changes_sort):
            return CHANGED_SINCE
        self.edits[path] = Edit(present, edit.after, edit.host_executable)
        return ""

    def _obstacle(self, path: str, edits: Mapping[str, Edit]) -> str:
        if not (edit := self.edits.get(path)):
            return ""
        if edit.before == FOLDER and has_content(edit.after) and not self._will_be_empty(path):
            return "the folder in its place holds files that the agent never saw"
        for parent in parents(path) if edit.after else ():
            if planned := self.edits.get(parent) or edits.get(parent):
                if planned.after != FOLDER:
                    return f"it lies behind {parent}, which would not be a folder"
            elif not (status := status_of(self._root, parent)):
                self.edits[parent] = Edit(None, FOLDER)
            elif not stat.S_ISDIR(status.st_mode):
                return f"it lies behind {parent}, which is a symlink or a file"
        with open_folder(self._root / nearest_folder(self._root, path)) as folder:
            return (
                "" if os.access(".", os.W_OK, dir_fd=folder) else "you may not write to its folder"
            )

    def _will_be_empty(self, folder: str) -> bool:
        children = {
            f"{folder}/{name}": self.edits.get(f"{folder}/{name}")
            for name in self._names_in(folder)
        }
        return all(
            edit and not edit.after and (edit.before != FOLDER or self._will_be_empty(path))
            for path, edit in children.items()
        )

    def _names_in(self, folder: str) -> set[str]:
        if folder not in self._listings:
            self._listings[folder] = set(names_in(self._root, folder))
        return self._listings[folder]

    def _signatures(self, paths: Mapping[str, object]) -> dict[str, tuple[int, ...] | None]:
        statuses = {path: status_of(self._root, path) for path in paths}
        return {
            path: entry_of(status) if status and not stat.S_ISDIR(status.st_mode) else None
            for path, status in statuses.items()
        }

    def confirm(self) -> None:
        """Drafting takes time, in which an editor may have saved."""
        now = self._signatures(self._seen)
        Refusal.check({path: CHANGED_SINCE for path in now if now[path] != self._seen[path]})

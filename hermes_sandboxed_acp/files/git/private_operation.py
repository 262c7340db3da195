"""Shows the agent the user's own merge, cherry-pick or revert, which a commit can conclude."""

import os
import re
from collections.abc import Mapping

from .. import nofollow
from .repositories import Repository
from .update import GitUpdate

_HEADS = {"merge": "MERGE_HEAD", "cherry-pick": "CHERRY_PICK_HEAD", "revert": "REVERT_HEAD"}
_MAX_FILE = 64 << 20

FILES = (*_HEADS.values(), "MERGE_MSG", "MERGE_MODE")


def files(repository: Repository, unfinished: str) -> dict[str, bytes]:
    """The files by which git knows of the operation `unfinished`. Empty for another kind."""
    found = {name: nofollow.read_file(repository.own / name, _MAX_FILE) for name in FILES}
    if not found.get(_HEADS.get(unfinished, "")):
        return {}
    return {name: content for name, content in found.items() if content is not None}


def commits_needed(operation: Mapping[str, bytes], pending: GitUpdate) -> list[str]:
    """No ref of the host's need reach these: what is being merged, and what a review builds on."""
    heads = [os.fsdecode(operation.get(name, b"")) for name in _HEADS.values()]
    starts = [pending.position[0].commit, *(before for before, _ in pending.refs.values())]
    words = " ".join([*heads, *starts]).split()
    return [word for word in words if re.fullmatch("[0-9a-f]{40}|[0-9a-f]{64}", word)]

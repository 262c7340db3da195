"""Finds the run's own credentials in a change, so that none is stored or written to the project.

Only exact values count. A guess from a secret's shape would refuse test fixtures and examples.
"""

import os
from collections.abc import Iterable

from ...policy.secrets.redaction import Redactor
from .edits import MAX_FILE_BYTES, Chunks, Edit, content_of, reader

# This much of one chunk is searched again with the next, so that a key cannot hide on the seam.
_OVERLAP = 64 << 10


def holds_credential(redactor: Redactor, chunks: Iterable[bytes]) -> bool:
    tail = b""
    for chunk in chunks:
        window = tail + chunk
        if redactor.holds_known(os.fsdecode(window)):
            return True
        tail = window[-_OVERLAP:]
    return False


def adds_credential(redactor: Redactor, path: str, edit: Edit, chunks: Chunks) -> bool:
    """Whether the edit's name or its new lines hold a credential.

    A line that the user's own file had already is not the agent's doing, and does not count.
    """
    before, after = edit.before, edit.after
    if after is None:
        return False
    if holds_credential(redactor, [os.fsencode(path)]):
        return True
    if not after.digest or (before and before.digest == after.digest):
        return False
    if not holds_credential(redactor, chunks(after.digest)):
        return False
    if before is None or max(before.size, after.size) > MAX_FILE_BYTES:
        return True
    old, new = (content_of(side, reader(chunks)) for side in (before, after))
    old_lines = set(old.split(b"\n"))
    added = b"\n".join(line for line in new.split(b"\n") if line not in old_lines)
    return not holds_credential(redactor, [old]) or holds_credential(redactor, [added])

"""The objects that an agent's repository borrows: the user's history without its secrets (G1).

The folder holds what the user's refs, stash and index reach, but for each blob that was ever at a
hidden path. Commits and trees are the user's own, so every id is the same as on the host. In the
place of a secret blob lies a copy of the empty one, and a replace ref keeps git from noticing.

Each private directory has such a folder to itself, mostly of hard links to a shared store.
`history_rules.py` says which paths are hidden, `history_search.py` finds their blobs,
`history_store.py` packs all the rest, and `history_folder.py` fills the folder.
"""

import hashlib
import json
import os
import threading
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...report.waits import waiting
from ...state import write_atomically
from ..scan.scanner import WorkspaceScanner
from ..staging import make_readable_folder
from .history_rules import HistoryRules
from .repositories import Repository
from .update import GitState

FORMAT = 1

_QUIET_SECONDS = 2


class History:
    """`prefix` is the checkout's place in the workspace, such as "" or "sub/".

    `folder` becomes an object directory, which the agent must not be able to write to.
    """

    def __init__(
        self,
        scanner: WorkspaceScanner,
        repository: Repository,
        prefix: str,
        folder: Path,
        tell: Callable[[str], None],
    ) -> None:
        self.folder = folder
        self._scanner, self._repository, self._prefix = scanner, repository, prefix
        self._tell, self._stop = tell, threading.Event()
        self._record_file = folder.with_name(f"{folder.name}.json")
        self._record: dict[str, Any] = {}
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads(self._record_file.read_bytes())
            if stored["format"] == FORMAT and set(stored["files"]) == set(self._files_on_disk()):
                self._record = stored
        make_readable_folder(folder / "pack")

    @property
    def omitted(self) -> frozenset[str]:
        """The ids of the blobs that are left out."""
        return frozenset(self._record.get("omitted", ()))

    @property
    def hidden_paths(self) -> list[str]:
        """The files and folders of the checkout at which some commit or the index has a secret.

        A file that the agent can see today, such as an `.npmrc` that once had a token, is not one.
        Nor is a committed fixture that it has deleted.
        """
        entries, hidden = self._scanner.tree.entries, self._scanner.hidden_index
        public = set(self._record.get("public", ()))
        return [
            path
            for path in self.secret_paths
            if hidden.find(self._prefix + path) is not None
            or (self._prefix + path not in entries and path not in public)
        ]

    @property
    def secret_paths(self) -> list[str]:
        """As `hidden_paths`, with the files that the agent can see today."""
        return list(self._record.get("paths", ()))

    def replace_refs(self) -> dict[str, str]:
        """The refs that the agent's repository needs, or git would call a placeholder corrupt."""
        return {f"refs/replace/{blob}": self._record["empty"] for blob in sorted(self.omitted)}

    def files(self) -> list[str]:
        """The files in the folder, each pack before its index. A name's content never changes."""
        return list(self._record.get("files", ()))

    def is_current(self) -> bool:
        """False if `update` is needed even though nothing has moved in the user's repository."""
        return self._record.get("rules") == self._rules().key

    def update(self, state: GitState, *, keep: bool = False, also: Collection[str] = ()) -> bool:
        """Catches up with `state` and with the last scan, and says whether the files changed.

        `also` are more commits to include. With `keep`, objects that the user's repository no
        longer reaches stay, because the agent's work may build on them. Raises HistoryUnavailable.
        """
        rules = self._rules()
        tips = {*state.refs.values(), *(entry.commit for entry in state.stash), *also}
        digest = _digest(tips, state)
        same_rules = self._record.get("rules") == rules.key
        same_state = same_rules and self._record["state"] == digest and self._record["complete"]
        if same_state and (keep or not self._record["keeps"]):
            return False
        # Most starts get no further, and so need none of this.
        from .history_folder import FolderFiller

        before = self.files()
        shown = self._record["shown"] if same_rules else []
        filler = FolderFiller(self._scanner, self._repository, self._prefix, rules, self._stop)
        notice = threading.Timer(_QUIET_SECONDS, self._say_why_it_is_slow)
        notice.start()
        try:
            self._record = {}
            with waiting("Preparing the git history"):
                filled = filler.fill(self.folder, tips, state, shown_before=shown, keep=keep)
            record = {"format": FORMAT, "rules": rules.key, "state": digest, **filled._asdict()}
            record["files"] = self._files_on_disk()
            with suppress(OSError):  # Without a record, the next run fills the folder again.
                write_atomically(self._record_file, json.dumps(record).encode())
            self._record = record
        finally:
            notice.cancel()
        return self.files() != before

    def stop(self) -> None:
        """Makes an `update` in another thread fail at its next step. Its progress is kept."""
        self._stop.set()

    def _rules(self) -> HistoryRules:
        return HistoryRules(self._scanner, self._repository, self._prefix)

    def _files_on_disk(self) -> list[str]:
        names = (
            f"{folder}/{name}"
            for folder in os.listdir(self.folder)
            for name in os.listdir(self.folder / folder)
        )
        return sorted(names, key=lambda name: (name.endswith(".idx"), name))

    def _say_why_it_is_slow(self) -> None:
        self._tell(
            "Preparing the git history without its hidden files. For a big one this takes a "
            "while, and the result is kept for later runs."
        )


def _digest(tips: set[str], state: GitState) -> str:
    hashed = hashlib.sha256(os.fsencode("\0".join([state.refs.get("HEAD", ""), *sorted(tips)])))
    for path, entries in state.index.items():
        hashed.update(os.fsencode("\0".join(["", path, *(entry.object_id for entry in entries)])))
    return hashed.hexdigest()

"""Records each direct turn of one run, so that it can be taken back."""

from collections.abc import Mapping
from pathlib import Path

from ...config.workspace import WorkspaceSettings
from ...report.reporter import Reporter
from ..changes.edits import Chunks, Edit
from ..git.update import GitUpdate
from ..scan.scanner import WorkspaceScanner


class UndoRecorder:
    """Every method but `close` blocks. None raises for a disk or for git: it tells the user."""

    def __init__(
        self, scanner: WorkspaceScanner, reporter: Reporter, settings: WorkspaceSettings
    ) -> None:
        self._scanner, self._reporter, self._settings = scanner, reporter, settings

    def prepare(self, histories: Mapping[str, Path]) -> None:
        """Keep the scanned tree of a mounted folder, before a new container's agent can write.

        `histories` gives `History.folder` for the path of each `.git`.
        """

    def observe(self) -> None:
        """Take note of the scanner's present tree, after each rescan of a mounted folder."""

    def begin_turn(self, histories: Mapping[str, Path]) -> None:
        """What is observed or written from now on belongs to a turn."""

    def before_writing(self, edits: Mapping[str, Edit], chunks: Chunks) -> None:
        """Keep both sides of the edits that are about to come back from a copy."""

    def after_writing(self, written: Mapping[str, Edit]) -> None:
        """The edits that were really made."""

    def before_ref_update(
        self, dotgit: str, update: GitUpdate, pack: Path | None, run: str | None = None
    ) -> None:
        """Keep what is about to be done to a repository. `run` is a killed run whose work it is."""

    def after_ref_update(self, dotgit: str, made: GitUpdate, run: str | None = None) -> None:
        """The update that was really made."""

    def close(self, *, unobserved: bool = False) -> None:
        """`unobserved` says that an agent may have written since the last `observe`."""

"""Lists one workspace again and again, and each time as little of it as is safe."""

import contextlib
from collections.abc import Callable, Collection, Container
from pathlib import Path
from typing import Any

from ...errors import UsageError
from ...report.waits import waiting
from .. import folder_watch
from ..folder_watch import FolderWatch
from ..path_table import PathTable
from ..walk import Earlier, Entry, walk
from .tree import Tree

Closes = Callable[[str, Collection[str]], bool]
Listed = tuple[PathTable[Entry], set[str]]


class Lister:
    """Its answers are those of `walk`. One that `follows` the folder must be closed."""

    def __init__(self, root: Path, *, follows: bool) -> None:
        self._root, self._follows = root, follows
        self._watch: FolderWatch | None = None

    def afresh(self, closes: Closes) -> Listed:
        self.stop_watching()
        if self._follows:
            with contextlib.suppress(UsageError):
                return self._walk(closes=closes, most=folder_watch.WORTH_WATCHING)
            self._watch = FolderWatch(self._root)
        return self._walk(closes=closes, watch=self._watch)

    def again(
        self,
        old: Tree,
        skip: Container[str] = (),
        closes: Closes | None = None,
        *,
        with_mappings: bool = True,
    ) -> Listed:
        """`old` is the last listing, and the same folders must be left closed as in that one."""
        if not (watch := self._watch):
            return self._walk(skip, closes, like=old.entries)
        watch.keep_suspecting(path.rpartition("/")[0] for path in (*old.changed, *old.linked))
        if (suspects := watch.suspects(with_mappings=with_mappings)) is not None:
            # No event comes from inside these, and their own status is part of the listing.
            suspects.update(old.opaque, old.dependencies, old.repositories)
        earlier = None if suspects is None else Earlier(old.entries, suspects)
        entries, opaque = self._walk(skip, closes, earlier=earlier, like=old.entries, watch=watch)
        if opaque - old.opaque:
            self.stop_watching()  # A hard link could come and go in such a folder, unseen.
        return entries, opaque

    def forget_opens(self) -> None:
        if watch := self._watch:
            watch.forget_opens()

    def close(self) -> None:
        self._follows = False
        self.stop_watching()

    def stop_watching(self) -> None:
        """Until `afresh` is next called, every listing is a whole one."""
        watch, self._watch = self._watch, None
        if watch:
            watch.close()

    def _walk(self, *arguments: Any, **options: Any) -> Listed:
        with waiting("Scanning the project") as wait:
            return walk(self._root, *arguments, **options, on_folder=wait.advance)

"""Carries a copy from one container to the next, and frees the room of old versions.

    mount, reset, record    for each container, before its agent starts
    tidy                    before each turn
    scrub, close            once

Keeping is only ever a saving. Where it fails, the next container gets a whole new copy.
"""

import asyncio
import contextlib
from collections.abc import Collection, Iterable, Iterator
from itertools import chain
from pathlib import Path

from ...channel.host import Channel
from ...engines.base import Engine, Mount, Volume
from ...report.waits import waiting
from ..changes.rules import ChangeRules
from ..path_table import PathTable
from . import resetting
from .container_copy import Entries
from .content_store import ContentStore
from .kept_contents import StoreFailed
from .kept_copy import KeptCopy
from .resetting import Held, Survey
from .snapshot import Snapshot

_WORTH_FREEING = 4 << 20


class Keeping:
    """Without an `engine`, nothing is kept."""

    def __init__(self, rules: ChangeRules, engine: Engine | None) -> None:
        self._root, self._kept = rules.root, None
        if engine:
            with contextlib.suppress(OSError):
                self._kept = KeptCopy(rules.root, engine)
        self.contents = ContentStore(self._kept.contents if self._kept else None)
        self.snapshot = Snapshot(rules, self.contents)
        self._has_loaded = False
        self._recorded: Held | None = None
        self._unkept_in_use = 0  # `ContentStore.unkept_bytes` when room was last freed

    @property
    def folder(self) -> Path | None:
        """Where the host sees the latest container's copy, if it does."""
        return self._kept.folder if self._kept else None

    def load(self) -> None:
        """Call this before the snapshot is refreshed. It blocks."""
        if self._kept and not self._has_loaded:
            self._has_loaded = True
            with self._giving_up_on_failure():
                self.snapshot.load(self._kept.contents)

    async def mount(
        self, run_id: str, owner: tuple[int, int], inner: Collection[str]
    ) -> Mount | Volume:
        if not (self._kept and self.contents.is_keeping):
            if self._kept:
                self._kept.is_used, self._kept.folder = False, None
            return Volume(str(self._root))
        paths, size = len(self.snapshot.entries), self.snapshot.size
        return await self._kept.mount(run_id, owner, inner, paths, size)

    async def reset(
        self, channel: Channel, dotgits: Collection[str], mounts: Collection[str]
    ) -> Survey:
        """What the new container's copy has already."""
        self._recorded = None
        if not (self._kept and self._kept.is_used) or self._kept.is_new:
            return Survey(Held(Entries(), PathTable(), {}), [])
        with waiting("Checking the kept copy"):
            self._recorded = await asyncio.to_thread(
                Held.load, self._kept.contents, self.snapshot.entries
            )
            return await resetting.survey(channel, self._root, self._recorded, dotgits, mounts)

    def give_up_copy(self) -> bool:
        """Call this if the copy could not be made ready. True if an earlier agent has had it."""
        if not (self._kept and self._kept.is_used):
            return False
        self._kept.discard()
        return not self._kept.is_new

    def record(self, held: Held) -> None:
        """Call this once the copy is whole, and before an agent starts. It blocks."""
        recorded, self._recorded = (
            self._recorded,
            Held(held.tree.copy(), held.stamps.copy(), held.histories),
        )
        if self._kept and self.contents.is_keeping:
            with self._giving_up_on_failure():
                if self._kept.is_used and held != recorded:
                    held.save(self._kept.contents)
                self._save_snapshot()

    def tidy(self, in_use: Iterable[str]) -> None:
        """Frees every content but the snapshot's and the digests `in_use`. It blocks."""
        added = self.contents.unkept_bytes - self._unkept_in_use
        if self.snapshot.replaced_bytes + added < _WORTH_FREEING and not self.snapshot.holds_hidden:
            return
        with self._giving_up_on_failure():
            users = (entry.digest for entry in self.snapshot.entries.values())
            self.contents.keep_only(chain(users, in_use))
            self.snapshot.note_freed()
            self._unkept_in_use = self.contents.unkept_bytes
            self._save_snapshot()  # The one that was saved may name what has just been freed.

    def scrub(self, folders: Iterable[str]) -> None:
        """Call this once no agent runs, with the folders in which one has worked. It blocks."""
        if self.folder and self._recorded:
            resetting.scrub(self.folder, self._recorded, folders)

    def close(self) -> None:
        """What changed after the start is read again by the next run, and so need not be saved."""
        self.contents.close()
        if self._kept:
            self._kept.close()

    def _save_snapshot(self) -> None:
        if self._kept and self.contents.is_keeping and not self.snapshot.is_saved:
            self.snapshot.save(self._kept.contents)
        self.contents.commit()

    @contextlib.contextmanager
    def _giving_up_on_failure(self) -> Iterator[None]:
        try:
            yield
        except StoreFailed:
            self.contents.is_keeping = False

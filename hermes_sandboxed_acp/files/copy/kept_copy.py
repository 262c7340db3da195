"""Where a workspace's copy is kept between runs, and the record of what it held.

    private/WORKSPACE/copies/N/     a slot, which one sandbox at a time holds by flock
        contents.db                 the user's files, and the notes (kept_contents.py)
        place.json                  the copy's name, its owner, and the last run that had it
        NAME/                       the copy, or else it is the engine's volume of that name

An earlier agent has had the copy to itself, so nothing in it is believed (G1, G4). `resetting.py`
compares it with the record before the next agent starts. Two things must hold before even that:
the earlier container is gone, and no symlink lies on the way to a mount point in the copy.
"""

import asyncio
import contextlib
import fcntl
import json
import os
import secrets
from collections.abc import Collection
from pathlib import Path

from ...engines.base import KEPT_VOLUME_PREFIX, LABEL, Engine, Mount, Volume
from ...policy.files.paths import ancestors
from ...report.waits import waiting
from ...state import write_atomically
from .. import nofollow, start_clock
from ..dependencies.store import give_to
from ..local_disks import can_mount_our_disk
from ..private_store import COPIES, FORMAT, HeldStore, try_lock
from .kept_contents import KeptContents

_ALIVE = ("running", "paused", "stopping")
_SLOTS = 3  # Further sandboxes at once get a copy that goes with its container.
# A volume stays behind on someone's engine, which is not worth it for a project that is smaller.
_WORTH_A_VOLUME_PATHS, _WORTH_A_VOLUME_BYTES = 1000, 16 << 20


class KeptCopy:
    """Make it within `no_eviction`. Raises OSError, also if every slot is taken."""

    def __init__(self, root: Path, engine: Engine) -> None:
        self._root, self._engine = root, engine
        with contextlib.ExitStack() as held:
            store = HeldStore(root)
            held.callback(store.release)
            self._slot = _free_slot(store.folder / COPIES, held)
            self.contents = KeptContents(self._slot / "contents.db")
            held.callback(self.contents.close)
            self._held = held.pop_all()
        self._place: dict[str, object] = {}
        with contextlib.suppress(OSError, ValueError):
            stored = json.loads((self._slot / "place.json").read_bytes())
            self._place = stored if stored["format"] == FORMAT else {}
        # These three are about the latest container.
        self.is_used = False  # whether it has the kept copy
        self.is_new = True  # whether that is known to be empty
        self.folder: Path | None = None  # where the host sees it, if it does

    async def mount(
        self, run_id: str, owner: tuple[int, int], inner: Collection[str], paths: int, size: int
    ) -> Mount | Volume:
        """What a new container gets. `inner` are the paths in the copy that get other mounts."""
        self.is_used, self.folder = False, None
        is_ours = can_mount_our_disk(self._engine)
        is_large = paths > _WORTH_A_VOLUME_PATHS or size > _WORTH_A_VOLUME_BYTES
        if not (
            is_ours or (is_large and await self._engine.keeps_volumes(with_mounts=bool(inner)))
        ):
            return Volume(str(self._root))
        if self._place.get("owner") != list(owner) or await self._last_container_is_there():
            self.discard()
        self.is_new = not self._place
        name = str(self._place.get("name") or secrets.token_hex(8))
        self._place = {"format": FORMAT, "name": name, "owner": list(owner), "run": run_id}
        try:
            write_atomically(self._slot / "place.json", json.dumps(self._place).encode())
            with waiting("Checking the kept copy"), start_clock.stopped():
                await asyncio.to_thread(self._prepare, name if is_ours else "", owner, inner)
        except OSError:
            self.discard()
            return Volume(str(self._root))
        self.is_used = True
        if not is_ours:
            return Volume(str(self._root), KEPT_VOLUME_PREFIX + name)
        self.folder = self._slot / name
        return Mount(self.folder, str(self._root), read_only=False)

    def discard(self) -> None:
        """The next container gets an empty copy under a new name."""
        self._place = {}
        with contextlib.suppress(OSError):
            (self._slot / "place.json").unlink()

    def close(self) -> None:
        self._held.close()

    async def _last_container_is_there(self) -> bool:
        """The lock went with its owner, and a killed owner's agent lives a moment longer."""
        return any(
            listing.labels.get(LABEL) == self._place.get("run") and listing.state in _ALIVE
            for listing in await self._engine.containers()
        )

    def _prepare(self, name: str, owner: tuple[int, int], inner: Collection[str]) -> None:
        for other in nofollow.names_in(self._slot):
            if other != name and nofollow.is_folder(self._slot / other):
                with contextlib.suppress(OSError):  # A dying container may still write there.
                    nofollow.remove_tree(self._slot / other)
        ways = sorted({step for path in inner for step in (*ancestors(path), path)})
        for path in ("", *ways) if name else ():
            folder = self._slot / name / path
            if not nofollow.is_folder(folder):
                nofollow.remove_tree(folder)
                folder.mkdir()
            nofollow.open_up(folder)
            give_to(folder, owner)


def _free_slot(parent: Path, held: contextlib.ExitStack) -> Path:
    parent.mkdir(mode=0o700, exist_ok=True)
    for slot in (parent / str(number) for number in range(_SLOTS)):
        slot.mkdir(mode=0o700, exist_ok=True)
        descriptor = os.open(slot, os.O_RDONLY | os.O_DIRECTORY)
        if try_lock(descriptor, fcntl.LOCK_EX):
            held.callback(os.close, descriptor)
            return slot
        os.close(descriptor)
    raise BlockingIOError

"""Where the copy of a dependency folder lies in our state, and the notes that we keep beside it.

    private/WORKSPACE/KEY/           the copy, which is all that a container gets
    private/WORKSPACE/KEY.listing    the host's folder as it was at the last refresh
    private/WORKSPACE/KEY.installed  its path, if the agent installed it and the host has none

The copies lie side by side under names that we choose. If they were nested as in the workspace, an
agent could plant a symlink in one that leads the next mount astray.
"""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...state import folder_key, state_folder, state_home, write_atomically
from .host_listing import HostListing

_FORMAT = 1


class StoredCopy:
    """The copy of the folder at `path` in the workspace `root`.

    A `pristine` one is for `workspace.read`. It is another folder than the one that the agents of
    `root` itself write to, so that their packages are not shown in another workspace.
    """

    def __init__(self, root: Path, path: str, *, pristine: bool = False) -> None:
        self.root, self.path = root, path
        name = folder_key(Path(path)) + ("-pristine" if pristine else "")
        self.folder = _home(root) / name
        self._listing = self.folder.with_suffix(".listing")
        self._installed = self.folder.with_suffix(".installed")

    def make(self, owner: tuple[int, int]) -> None:
        """Make the folder if need be, and give it to the container's user."""
        if not self.folder.is_dir():
            self.forget_listing()
            make_home(self.root)
            self.folder.mkdir(exist_ok=True)
        give_to(self.folder, owner)

    def load_listing(self) -> tuple[dict[str, Any], HostListing]:
        """What `save_listing` was given. Both are empty if that is lost, and all is copied anew."""
        with suppress(OSError, ValueError):
            line, _, body = self._listing.read_bytes().partition(b"\n")
            if (facts := json.loads(line)).get("format") == _FORMAT:
                split = facts["split"]
                return facts, HostListing(body[:split], body[split:], facts["stamp"])
        return {}, HostListing()

    def save_listing(self, facts: dict[str, Any], listing: HostListing) -> None:
        own = {"format": _FORMAT, "split": len(listing.paths), "stamp": listing.stamp}
        line = json.dumps(facts | own).encode()
        write_atomically(self._listing, line + b"\n" + listing.paths + listing.versions)

    def has_listing(self) -> bool:
        return self._listing.exists()

    def forget_listing(self) -> None:
        self._listing.unlink(missing_ok=True)

    def note_installed_inside(self) -> None:
        write_atomically(
            self._installed, json.dumps({"format": _FORMAT, "path": self.path}).encode()
        )

    def forget_installed_inside(self) -> None:
        self._installed.unlink(missing_ok=True)


def installed_inside(root: Path) -> list[str]:
    """The paths of the workspace at which only the agent has a dependency folder."""
    paths = []
    for note in _home(root).glob("*.installed"):
        with suppress(OSError, ValueError):
            facts = json.loads(note.read_bytes())
            if facts.get("format") == _FORMAT and note.with_suffix("").is_dir():
                paths.append(facts["path"])
    return sorted(paths)


def give_to(folder: Path, owner: tuple[int, int]) -> None:
    """Only root's container runs as another user."""
    if os.geteuid() == 0 and folder.stat().st_uid != owner[0]:
        os.chown(folder, *owner)


def make_home(root: Path) -> Path:
    return state_folder("private", folder_key(root))


def _home(root: Path) -> Path:
    return state_home() / "private" / folder_key(root)

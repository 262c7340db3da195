"""What we know of the copy in the present container. Sending and receiving both keep it true."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ..changes.edits import FOLDER, Entry
from ..path_table import PathTable


class Entries(PathTable[Entry]):
    """What each path of a tree holds. Every folder above a path is in it too."""

    @staticmethod
    def _to_plain(value: Entry) -> object:
        if value.kind == "folder":
            return ()
        return (value.kind == "link", value.mode, bytes.fromhex(value.digest), value.size)

    @staticmethod
    def _from_plain(plain: Any) -> Entry:
        if not plain:
            return FOLDER
        is_link, mode, digest, size = plain
        return Entry("link" if is_link else "file", mode, digest.hex(), size)

    def folders_in(self, folder: str) -> list[str]:
        """Their names."""
        return [name for name, plain in self._plain_in(folder).items() if not plain]


class Refused(NamedTuple):
    reason: str
    stamp: str  # It changes when the refused content does.
    has_content: bool


class CopyState(NamedTuple):
    """The container's copy as far as we have accepted it."""

    tree: Entries
    stamps: PathTable[str]
    clock: int  # This is the container's time at the previous look.


@dataclass
class ContainerCopy:
    state: CopyState = field(default_factory=lambda: CopyState(Entries(), PathTable(), 0))
    # The copy differs from `state` at these paths, because their changes may not come back.
    refused: dict[str, Refused] = field(default_factory=dict)
    # The folders that the container keeps to itself, as of the last collection.
    staying: set[str] = field(default_factory=set)
    # After a transfer that was cut short, what the copy holds is nobody's work.
    in_sync: bool = False

    def empty(self) -> None:
        """Call this for each new container."""
        self.state, self.refused = CopyState(Entries(), PathTable(), 0), {}


def remove_with_contents(table: PathTable[Any], path: str) -> None:
    for inner in (*table.below(path), path):
        table.pop(inner, None)

"""Carries files over the channel, to and from guest/copy_workspace.py and list_copy.py.

Every answer is untrusted: each is read under a limit on its size and on its time.
"""

import asyncio
import contextlib
import json
import re
import stat
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
)
from pathlib import Path
from typing import NamedTuple

from ...channel.guest_code import joined_source
from ...channel.host import Channel
from ...channel.streams import Process, Tail, feed
from ...errors import AgentError
from ...guest.stamps import FOLDER_STAMP, digest_of_folder
from ...policy.bounded_json import parse_json
from ...policy.files.paths import ancestors
from ...report.waits import waiting
from ..changes.edits import CHUNK, FOLDER, MAX_PATHS, batched
from ..path_table import PathTable
from ..walk import MAX_DEPTH, MAX_FOLDER_PATH
from .container_copy import Entries

_PROGRAM = "copy_workspace.py"
_LISTING_PROGRAM = "list_copy.py"
_GIT_PROGRAM = "list_git_directories.py"
_MAX_TABLE_BYTES = 64 << 20
_MAX_NUMBER_BYTES = 30
_SECONDS = 300  # This bounds a whole transfer out of the container, and each piece of one into it.
_STAMP = re.compile(r"(\d{1,6}) (\d{1,20}) ([-\d.?]{0,80})", re.ASCII)


class Item(NamedTuple):
    """Something to put at `path`. Without a kind, whatever is there is removed."""

    path: str
    kind: str | None = None
    mode: int = 0
    size: int = 0
    content: Iterable[bytes] = ()


class Status(NamedTuple):
    """What a stamp says. A stamp is a short text that changes whenever its file does."""

    mode: int
    size: int
    identity: str  # This is the inode and the time of the last write, which a rename keeps.

    @classmethod
    def of(cls, stamp: str) -> "Status":
        match = _STAMP.fullmatch(stamp)
        if not match:
            raise _failed("it listed a malformed file")
        return cls(int(match[1]), int(match[2]), match[3].rpartition(".")[0])

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)


class Listing(NamedTuple):
    clock: int  # This is the container's time in nanoseconds, which need not be the host's.
    stamps: dict[str, str]  # A folder that stays in the container has an empty stamp.
    folders: Collection[str]  # `stamps` has all that these hold. Any other is as we know it.
    left_out: int  # There was no room for this many new paths.


class Found(NamedTuple):
    """A file in a folder that stays in the container."""

    folder: str
    digest: str  # It is empty for a file that has not been written or renamed lately.
    status: Status


class Vanished(Exception):
    """A listed file had gone by the time that it was read."""


def is_too_deep(folder: str) -> bool:
    """The listing stops where the host's scan does: what we cannot scan, we cannot judge."""
    return folder.count("/") >= MAX_DEPTH or len(folder) > MAX_FOLDER_PATH


async def put(channel: Channel, root: Path, items: Iterable[Item]) -> dict[str, str]:
    """Returns the stamps of what was written."""
    async with _running(channel, "put", root) as (process, answers):
        # Each piece costs a trip to a thread and a write.
        pieces = batched(_encoded(items))
        # If the program has died, reading its answer reports why.
        with contextlib.suppress(ConnectionError):
            while piece := await asyncio.to_thread(next, pieces, b""):
                await asyncio.wait_for(process.stdio.write(piece), _SECONDS)
        process.stdio.write_eof()
        return await asyncio.wait_for(answers.table(), _SECONDS)


async def listing(
    channel: Channel,
    root: Path,
    tree: Entries,
    stamps: PathTable[str],
    staying: Collection[str] = (),
    *,
    only: Collection[str] | None = None,
    reset: bool = False,
) -> Listing:
    """Lists each folder that is not as `tree` and its `stamps` say, as far as there is room.

    Folders with a name in `staying` are not entered. With `only`, just those and the folders above
    them are. `reset` is for a kept copy: see `resetting.py`.
    """
    request = {
        **{"most": MAX_PATHS, "depth": MAX_DEPTH, "length": MAX_FOLDER_PATH, "reset": reset},
        "staying": list(staying),
        "digests": await asyncio.to_thread(_digests, tree, stamps, only),
        "only_known": reset or only is not None,
    }

    async def ask(**more: object) -> Listing:
        async with _asking(channel, "list", root, request | more, _LISTING_PROGRAM) as answers:
            clock, left_out = await answers.number(), await answers.number()
            return Listing(clock, await answers.table(), await answers.table(), left_out)

    # The known paths are many and are seldom needed, so the first request goes without them.
    found = await ask()
    if found.left_out and not reset:
        return await ask(known=list(tree), digests={}, only_known=False)
    return found


def missing(tree: Entries, found: Listing) -> set[str]:
    """The paths of `tree` that the copy no longer has. What lies in a staying folder is unknown."""
    gone = set()
    for folder in found.folders:
        for name, entry in tree.in_folder(folder).items():
            path = f"{folder}/{name}" if folder else name
            stamp = found.stamps.get(path)
            if stamp is None:
                gone.add(path)
            if entry == FOLDER and stamp != "" and not (stamp and Status.of(stamp).is_folder):
                gone.update(tree.below(path))
    return gone


def _digests(tree: Entries, stamps: PathTable[str], only: Collection[str] | None) -> dict[str, str]:
    folders = [""]
    if only is not None:
        folders += {step for folder in only for step in (*ancestors(folder), folder)}
    digests = {}
    for folder in folders:  # For a whole tree, the list grows as it is read.
        known, inner = stamps.in_folder(folder), tree.folders_in(folder)
        expected = {name: known.get(name, "?") for name in tree.names_in(folder)}
        digests[folder] = digest_of_folder(expected | dict.fromkeys(inner, FOLDER_STAMP))
        if only is None:
            folders += [f"{folder}/{name}" if folder else name for name in inner]
    return digests


async def git_listings(
    channel: Channel, root: Path, directories: Collection[str], skipped: Collection[str], most: int
) -> dict[str, dict[str, str]]:
    """The stamps in each git directory, but for one that has more than `most` names.

    What is `skipped` is not entered, and has an empty stamp.
    """
    request = {"directories": list(directories), "skipped": list(skipped), "most": most}
    listings = {}
    async with _asking(channel, "list", root, request, _GIT_PROGRAM) as answers:
        for directory in directories:
            count, stamps = await answers.number(), await answers.table()
            if max(count, len(stamps)) <= most:
                listings[directory] = stamps
    return listings


async def run_git(channel: Channel, root: Path, directories: Collection[str], *args: str) -> None:
    """Runs the container's git in each of these git directories. It may have failed."""
    request = {"directories": list(directories), "arguments": args, "seconds": _SECONDS / 2}
    async with _asking(channel, "git", root, request, _GIT_PROGRAM) as answers:
        await answers.number()


async def digests(channel: Channel, root: Path, sizes: Mapping[str, int]) -> dict[str, str]:
    async with _asking(channel, "hash", root, sizes) as answers:
        return await answers.table()


async def search(
    channel: Channel, root: Path, folders: Collection[str], sizes: Collection[int], since: int
) -> list[Found]:
    """The files in `folders` that have one of `sizes`. `since` is the clock of a listing."""
    request = {"folders": list(folders), "sizes": list(sizes), "since": since, "most": MAX_PATHS}
    async with _asking(channel, "search", root, request) as answers:
        table = await answers.table()
    found = []
    for key, folder in table.items():
        digest, _, stamp = key.partition(" ")
        if folder in folders:
            found.append(Found(folder, digest, Status.of(stamp)))
    return found


async def get(
    channel: Channel,
    root: Path,
    sizes: Mapping[str, int],
    take: Callable[[str, AsyncIterator[bytes]], Awaitable[None]],
) -> None:
    """Hands `take` each file's chunks, up to its listed size.

    `take` must read them to the end. They raise Vanished if the file has gone.
    """
    with waiting("Fetching the changed files", len(sizes)) as wait:
        async with _asking(channel, "get", root, sizes) as answers:
            for path, size in sizes.items():
                await take(path, answers.chunks(size))
                wait.advance()


class _Answers:
    """Reads the program's output. Running out of it raises EOFError."""

    def __init__(self, process: Process) -> None:
        self._process = process
        self._buffer = bytearray()

    async def number(self) -> int:
        return int(await self._line(_MAX_NUMBER_BYTES))

    async def table(self) -> dict[str, str]:
        table = parse_json(await self._line(_MAX_TABLE_BYTES))
        if not isinstance(table, dict) or len(table) > MAX_PATHS:
            raise ValueError(f"it sent no table of at most {MAX_PATHS:,} paths")
        if not all(isinstance(value, str) for value in table.values()):
            raise ValueError("it listed a malformed file")
        return table

    async def chunks(self, most: int) -> AsyncIterator[bytes]:
        while size := await self.number():
            if size < 0:
                raise Vanished
            if size > min(most, CHUNK):
                raise ValueError("it sent more of a file than it had listed")
            most -= size
            yield await self._exactly(size)

    async def _line(self, limit: int) -> bytes:
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            searched = len(self._buffer)
            if searched > limit:
                raise ValueError(f"it sent a line of more than {limit:,} bytes")
            await self._more()
        return await self._exactly(end + 1)

    async def _exactly(self, size: int) -> bytes:
        while len(self._buffer) < size:
            await self._more()
        taken = bytes(memoryview(self._buffer)[:size])
        del self._buffer[:size]
        return taken

    async def _more(self) -> None:
        data = await self._process.stdio.read()
        if not data:
            raise EOFError
        self._buffer += data


@contextlib.asynccontextmanager
async def _asking(
    channel: Channel, action: str, root: Path, request: object, program: str = _PROGRAM
) -> AsyncIterator[_Answers]:
    running = _running(channel, action, root, program)
    async with running as (process, answers), asyncio.timeout(_SECONDS):
        await feed(process.stdio, json.dumps(request).encode())
        yield answers


@contextlib.asynccontextmanager
async def _running(
    channel: Channel, action: str, root: Path, program: str = _PROGRAM
) -> AsyncIterator[tuple[Process, _Answers]]:
    """Starts the program, and turns each way in which it can fail into an AgentError."""
    process = await channel.script(
        joined_source("stamps.py", "descend.py", program), action, str(root)
    )
    errors = Tail(2000)
    following = asyncio.create_task(errors.follow(process.stderr))
    try:
        yield process, _Answers(process)
    except EOFError:
        await asyncio.wait([following], timeout=5)
        last_line = errors.text().strip().rpartition("\n")[2]
        raise channel.failure or _failed(last_line or "it was cut short") from None
    except (ValueError, TimeoutError) as error:
        raise _failed(str(error) or f"no answer in {_SECONDS} s") from None
    finally:
        following.cancel()
        process.close()


def _failed(cause: str) -> AgentError:
    return AgentError("copy_failed", f"Copying files to or from the container failed: {cause}.")


def _encoded(items: Iterable[Item]) -> Iterator[bytes]:
    for item in items:
        yield json.dumps([item.path, item.kind, item.mode, item.size]).encode() + b"\n"
        yield from item.content

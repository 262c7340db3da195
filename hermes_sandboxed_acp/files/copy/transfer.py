"""Carries files over the channel, to and from `inside_copy.py`. Every answer is untrusted."""

import asyncio
import contextlib
import json
import re
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from pathlib import Path
from typing import NamedTuple

from ...channel.guest_code import guest_source
from ...channel.host import Channel
from ...channel.streams import Process, Tail, feed
from ...errors import AgentError
from ...policy.bounded_json import parse_json
from .content_store import CHUNK

MAX_PATHS = 300_000
_MAX_LISTING_BYTES = 64 << 20
_SECONDS = 300  # for one transfer out of the container, and for one piece of a transfer into it
_STAMP = re.compile(r"(\d{1,6}) (\d{1,20}) [-\d.?]{0,80}", re.ASCII)


class Item(NamedTuple):
    """Something to put at `path`. Without a kind, whatever is there is removed."""

    path: str
    kind: str | None = None
    mode: int = 0
    size: int = 0
    content: Iterable[bytes] = ()


def mode_and_size(stamp: str) -> tuple[int, int]:
    if not (match := _STAMP.fullmatch(stamp)):
        raise _failed("it listed a malformed file")
    return int(match[1]), int(match[2])


async def put(channel: Channel, root: Path, items: Iterable[Item]) -> dict[str, str]:
    """Returns the stamps of what was written."""
    async with _running(channel, "put", root) as (process, answers):
        pieces = _batched(_encoded(items))
        with contextlib.suppress(ConnectionError):  # its last words say why
            while piece := await asyncio.to_thread(next, pieces, b""):
                await asyncio.wait_for(process.stdio.write(piece), _SECONDS)
        process.stdio.write_eof()
        return _stamps(await asyncio.wait_for(answers.line(_MAX_LISTING_BYTES), _SECONDS))


async def listing(channel: Channel, root: Path, staying: Sequence[str]) -> dict[str, str]:
    """A stamp for each path, which changes when the path does. Empty for a folder that is not entered."""
    async with _running(channel, "list", root) as (process, answers), asyncio.timeout(_SECONDS):
        await feed(process.stdio, json.dumps({"most": MAX_PATHS, "names": staying}).encode())
        return _stamps(await answers.line(_MAX_LISTING_BYTES))


async def get(
    channel: Channel,
    root: Path,
    sizes: Mapping[str, int],
    take: Callable[[str, bytes], Awaitable[None]],
) -> None:
    """Hands over each file that is still there, cut off at its listed size."""
    async with _running(channel, "get", root) as (process, answers), asyncio.timeout(_SECONDS):
        await feed(process.stdio, json.dumps(sizes).encode())
        for path, most in sizes.items():
            if (size := int(await answers.line(30))) > most:
                raise ValueError("it sent more of a file than it had listed")
            if size >= 0:
                await take(path, await answers.exactly(size))


class _Answers:
    def __init__(self, process: Process) -> None:
        self._process = process
        self._buffer = bytearray()

    async def line(self, limit: int) -> bytes:
        searched = 0
        while (end := self._buffer.find(b"\n", searched)) < 0:
            if (searched := len(self._buffer)) > limit:
                raise ValueError(f"it sent a line of more than {limit:,} bytes")
            await self._more()
        return await self.exactly(end + 1)

    async def exactly(self, size: int) -> bytes:
        while len(self._buffer) < size:
            await self._more()
        taken = bytes(memoryview(self._buffer)[:size])
        del self._buffer[:size]
        return taken

    async def _more(self) -> None:
        if not (data := await self._process.stdio.read()):
            raise EOFError
        self._buffer += data


@contextlib.asynccontextmanager
async def _running(
    channel: Channel, action: str, root: Path
) -> AsyncIterator[tuple[Process, _Answers]]:
    process = await channel.script(guest_source("copy_workspace.py"), action, str(root))
    errors = Tail(2000)
    following = asyncio.create_task(errors.follow(process.stderr))
    try:
        yield process, _Answers(process)
    except EOFError:
        await asyncio.wait([following], timeout=5)
        raise channel.failure or _failed(
            errors.text().strip().rpartition("\n")[2] or "it was cut short"
        ) from None
    except (ValueError, TimeoutError) as error:
        raise _failed(str(error) or f"no answer in {_SECONDS} s") from None
    finally:
        following.cancel()
        process.close()


def _failed(cause: str) -> AgentError:
    return AgentError("copy_failed", f"Copying files to or from the container failed: {cause}.")


def _stamps(line: bytes) -> dict[str, str]:
    stamps = parse_json(line)
    if not isinstance(stamps, dict) or len(stamps) > MAX_PATHS:
        raise ValueError(f"the copy has more than {MAX_PATHS:,} paths")
    if not all(isinstance(stamp, str) for stamp in stamps.values()):
        raise ValueError("it listed a malformed file")
    return stamps


def _encoded(items: Iterable[Item]) -> Iterator[bytes]:
    for item in items:
        yield json.dumps(item[:4]).encode() + b"\n"
        yield from item.content


def _batched(parts: Iterable[bytes]) -> Iterator[bytes]:
    batch = bytearray()
    for part in parts:
        batch += part
        if len(batch) >= CHUNK:
            yield bytes(batch)
            batch.clear()
    yield bytes(batch)

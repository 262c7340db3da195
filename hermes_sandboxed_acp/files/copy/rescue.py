"""Fetches refused files to be kept beside the review, since they would go with the container.

They are stored under their digests and never applied. `acp-sandbox diff --refused` prints them as
a tar archive. A file that holds a credential is not kept, and neither is one whose path could be a
trap for whoever unpacks that archive.
"""

import asyncio
import os
from collections.abc import AsyncIterator, Mapping
from pathlib import Path

from ...channel.host import Channel
from ...policy.secrets.redaction import Redactor
from ..changes.credentials import holds_credential
from ..changes.edits import Entry, file_entry, path_fault
from . import transfer
from .content_store import ContentStore

MAX_RESCUED_BYTES = 1 << 30
MAX_RESCUED_FILES = 50_000


def within_bounds(sizes: Mapping[str, int], kept: Mapping[str, Entry]) -> dict[str, int]:
    """Those of `sizes` that have room beside what is `kept` already, the smallest first."""
    staying = [entry.size for path, entry in kept.items() if path not in sizes]
    files, total, chosen = len(staying), sum(staying), {}
    for path in sorted(sizes, key=sizes.__getitem__):
        files, total = files + 1, total + sizes[path]
        if files > MAX_RESCUED_FILES or total > MAX_RESCUED_BYTES:
            break
        chosen[path] = sizes[path]
    return chosen


async def fetch_refused(
    channel: Channel,
    root: Path,
    files: Mapping[str, transfer.Status],
    kept: Mapping[str, Entry],
    contents: ContentStore,
    redactor: Redactor,
) -> dict[str, Entry]:
    """Puts what may be kept of `files` into `contents`, and returns their entries."""
    rescued: dict[str, Entry] = {}

    def choose() -> dict[str, int]:
        sizes = {
            path: status.size
            for path, status in files.items()
            if not (path_fault(path) or holds_credential(redactor, [os.fsencode(path)]))
        }
        return within_bounds(sizes, kept)

    def keep_unless_secret(path: str) -> None:
        digest, size = contents.finish()
        if not holds_credential(redactor, contents.chunks(digest)):
            rescued[path] = file_entry(files[path].mode, digest, size)

    async def take(path: str, chunks: AsyncIterator[bytes]) -> None:
        contents.begin()
        try:
            async for chunk in chunks:
                await asyncio.to_thread(contents.append, chunk)
        except transfer.Vanished:
            return
        await asyncio.to_thread(keep_unless_secret, path)

    if sizes := await asyncio.to_thread(choose):
        await transfer.get(channel, root, sizes, take)
    return rescued

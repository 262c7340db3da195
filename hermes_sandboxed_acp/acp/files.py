"""Serves the agent's `fs/*` requests: checked and redacted here, carried out in the container.

The host never opens a path for the agent. Whatever trick a path plays with symlinks, it can thus
reach only what the container could reach anyway. The checks here give the agent a clear refusal,
and the user a denial with its remedy.

A secret in a file that the agent reads is replaced with a stand-in, so that it does not go to the
model's vendor. When the agent writes the file back, the secret is put back. A stand-in in any
other file is written as it is, and both the agent and the user are told.
"""

import asyncio
import posixpath
import re
from typing import Any

from ..channel.guest_code import guest_source
from ..channel.host import Channel
from ..files.refusals import relative
from ..files.stray_masks import tell_of_masks_in
from ..files.view import View
from ..policy.secrets.redaction import has_stand_in, restore, stand_ins_in
from ..records import Denial, Json
from ..report.reporter import Reporter
from .framing import INTERNAL_ERROR, INVALID_PARAMS, NOT_FOUND, RpcError

MAX_FILE = 32 << 20
_MAX_PATH = 4096


def _whole_number(params: Json, key: str) -> int | None:
    value = params.get(key)
    if value is not None and not (isinstance(value, int) and 0 <= value < 1 << 32):
        raise RpcError(INVALID_PARAMS, f"`{key}` must be a whole number, zero or more")
    return value


def _lines(text: str, first: int | None, limit: int | None) -> str:
    """Up to `limit` lines, from line number `first`. Only a line feed ends a line.

    With "a\\nb\\nc", first=2 and limit=1 the result is "b\\n".
    """
    start = _skip_lines(text, 0, max((first or 1) - 1, 0))
    end = len(text) if limit is None else _skip_lines(text, start, limit)
    return text[start:end]


def _skip_lines(text: str, start: int, count: int) -> int:
    """The offset that is `count` lines after `start`, or the end of the text.

    Splitting would be simpler, but 32 MiB of line feeds would become 32 million strings.
    """
    if count == 0:
        return start
    for seen, line_feed in enumerate(re.compile("\n").finditer(text, start), 1):
        if seen == count:
            return line_feed.end()
    return len(text)


class Files:
    """The handlers of `fs/*`.

    `missing_reads_empty` is for agents that read a file before they create it, and give up if that
    read fails.
    """

    def __init__(
        self,
        channel: Channel,
        view: View,
        reporter: Reporter,
        *,
        missing_reads_empty: bool,
    ) -> None:
        self._channel, self._view, self._reporter = channel, view, reporter
        self._missing_reads_empty = missing_reads_empty

    async def read(self, params: Json) -> Json:
        """Answer `fs/read_text_file`."""
        first, limit = _whole_number(params, "line"), _whole_number(params, "limit")
        path, found = await self._fetch(params.get("path"), write=False)
        if found.get("missing") and not self._missing_reads_empty:
            raise RpcError(NOT_FOUND, f"Resource not found: {path}", {"uri": path})
        if "error" in found and not found.get("missing"):
            raise RpcError(INTERNAL_ERROR, f"Cannot read {path}: {found['error']}")
        # The whole file is masked before lines are cut from it. Otherwise the middle lines of a
        # private key would pass unrecognised.
        masked, stand_ins = await asyncio.to_thread(
            self._reporter.redactor.mask, str(found.get("content", ""))
        )
        self._reporter.event("file", action="read", path=path, redacted=len(stand_ins))
        return {"content": _lines(masked, first, limit)}

    async def write(self, params: Json) -> Json:
        """Answer `fs/write_text_file`."""
        content = params.get("content")
        if not isinstance(content, str):
            raise RpcError(INVALID_PARAMS, "`content` must be text")
        path, found = await self._fetch(params.get("path"), write=True)
        current = str(found.get("content", ""))
        if has_stand_in(content):
            content = await asyncio.to_thread(self._restore, content, current)
            if content is None:
                remedy = "Have the agent read the file again before it writes it."
                raise self._refuse(Denial("fs", path, "mask-over-secret", remedy))
        outcome = await self._inside({"path": path, "content": content})
        if "error" in outcome:
            raise RpcError(INTERNAL_ERROR, f"Cannot write {path}: {outcome['error']}")
        self._reporter.event("file", action="write", path=path, characters=len(content))
        if (masks := stand_ins_in(content)) and masks - stand_ins_in(current):
            # The result of a write has no room for text, so only an error reaches the model.
            said = tell_of_masks_in(self._reporter, [relative(self._view.roots[0], path) or path])
            raise RpcError(INVALID_PARAMS, f"The file was written, but needs mending. {said}")
        return {}

    def _restore(self, content: str, current: str) -> str | None:
        """Put the file's secrets back into its new content. Return None if one would be lost.

        The stand-ins are worked out again from the file as it is now. So no table of secrets is
        kept, and the agent cannot move a secret to another file by copying its stand-in. If an
        unknown stand-in remains while a secret has gone, the first is probably overwriting the
        second, as when the user has changed the secret since the agent read it.
        """
        _, stand_ins = self._reporter.redactor.mask(current)
        restored = restore(content, stand_ins)
        loses_a_secret = any(secret not in restored for secret in stand_ins.values())
        return None if loses_a_secret and has_stand_in(restored) else restored

    async def _fetch(self, asked: Any, *, write: bool) -> tuple[str, Json]:
        """Return the file's real path and what is there now.

        Both the path as it was asked for and the path with its symlinks resolved must be permitted.
        """
        self._check(asked, write)
        found = await self._inside({"path": asked, "limit": MAX_FILE})
        return self._check(found.get("path"), write), found

    def _check(self, path: Any, write: bool) -> str:
        """Return the normalised path, or raise RpcError if the agent may not use it."""
        if (
            not isinstance(path, str)
            or not path.startswith("/")
            or "\0" in path
            or len(path) > _MAX_PATH
        ):
            raise RpcError(INVALID_PARAMS, "`path` must be an absolute path")
        # `normpath` would keep two leading slashes.
        plain = posixpath.normpath("/" + path.lstrip("/"))
        if denial := self._view.refusal(plain, write=write):
            raise self._refuse(denial)
        return plain

    def _refuse(self, denial: Denial) -> RpcError:
        self._reporter.deny(denial)
        return RpcError(
            INVALID_PARAMS, f"The sandbox refused access to {denial.target} ({denial.rule})."
        )

    async def _inside(self, request: Json) -> Json:
        """Run the helper in the container. Its answer is untrusted, like all from there."""
        answer = await self._channel.call(guest_source("acp_files.py"), request, limit=2 * MAX_FILE)
        if not isinstance(answer, dict):
            raise RpcError(INTERNAL_ERROR, "The file helper gave no answer")
        return answer

"""Lets the agent's own files, such as a chart, reach a Hermes chat.

Every path in a reply is defused (see `policy/files/reply_paths.py`). The files that it named are
read inside the container instead, and copied to Hermes' cache, where the agent cannot touch them.
The reply then names those copies. This also works where the workspace is a copy, and the host does
not have the file at all.
"""

import asyncio
import base64
import contextlib
import posixpath
import re
import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

from ..channel.guest_code import guest_source
from ..errors import SandboxError
from ..policy.files.reply_paths import NamedFile
from ..records import Denial
from ..sandbox.lifecycle import Sandbox

MAX_FILES = 10
MAX_BYTES = 20 << 20

# The gateway sends a file at once, so this only has to outlast a slow upload.
_KEPT_SECONDS = 3600
_FOLDER_PREFIX = "acp-sandbox-"
_MAX_NAME = 60


class _NotAttached(Exception):
    def __init__(self, rule: str, remedy: str = "") -> None:
        self.rule, self.remedy = rule, remedy


async def copy_attachments(named: Sequence[NamedFile], sandbox: Sandbox, home: Path) -> list[Path]:
    """Copies of the `named` files that the agent may read. The other explicit ones are denials."""
    copies, reads = [], 0
    for file in named:
        try:
            path = _permitted(file.path, sandbox)
            reads += 1
            if reads > MAX_FILES:
                raise _NotAttached(f"more than {MAX_FILES} files", "Ask for one archive instead.")
            content = await _read_inside(path, sandbox)
            copies.append(await asyncio.to_thread(_store, home, posixpath.basename(path), content))
        except _NotAttached as refusal:
            # A bare path is usually just a mention, which deserves no warning.
            if file.is_explicit:
                rule = f"not attached: {refusal.rule}"
                sandbox.reporter.deny(Denial("fs", file.path, rule, refusal.remedy))
        else:
            sandbox.reporter.event("file", action="attach", path=path)
    return copies


def _permitted(path: str, sandbox: Sandbox) -> str:
    """The normalised path, if the rule for the agent's own file requests lets it be read."""
    path = posixpath.normpath(re.sub("^/+", "/", path))
    if denial := sandbox.view.refusal(path, write=False):
        raise _NotAttached(denial.rule, denial.remedy)
    return path


async def _read_inside(path: str, sandbox: Sandbox) -> bytes:
    if not sandbox.running:
        raise _NotAttached("the container has ended")
    request = {"path": path, "limit": MAX_BYTES}
    try:
        answer = await sandbox.channel.call(
            guest_source("read_attachment.py"), request, limit=2 * MAX_BYTES
        )
        # A symlink must lead to a permitted file too.
        _permitted(str(answer["path"]), sandbox)
        if "error" in answer:
            raise _NotAttached(str(answer["error"])[:100])
        return base64.b64decode(answer["content"])
    except (SandboxError, KeyError, TypeError, ValueError):
        raise _NotAttached("it could not be read") from None


def _store(home: Path, name: str, content: bytes) -> Path:
    """Write a copy in Hermes' cache of documents, which the gateway trusts even in strict mode."""
    cache = home / "cache" / "documents"
    # The name goes into a `MEDIA:` line, in which it must not be able to start another directive.
    plain_name = re.sub(r"[^\w.-]", "_", name)[-_MAX_NAME:]
    try:
        cache.mkdir(parents=True, exist_ok=True)
        _remove_old_copies(cache)
        copy = Path(tempfile.mkdtemp(dir=cache, prefix=_FOLDER_PREFIX), plain_name)
        copy.write_bytes(content)
    except OSError as error:
        raise _NotAttached(str(error.strerror), f"Check the disk that holds {cache}.") from None
    return copy


def _remove_old_copies(cache: Path) -> None:
    """Hermes cleans only the files at the top of its cache, so we clean our folders."""
    for folder in cache.glob(f"{_FOLDER_PREFIX}*"):
        # Another Hermes process may be removing the same folder.
        with contextlib.suppress(OSError):
            if time.time() - folder.stat().st_mtime > _KEPT_SECONDS:
                shutil.rmtree(folder)

"""What a person or a reviewer gets to see of a request."""

import difflib
import json
import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from ..policy.commands.permissions import Request
from ..policy.secrets.redaction import Redactor
from ..records import Json
from ..report import escaping

MAX_SHOWN = 8000
_MAX_TITLE = 200
_MAX_DIFFED_LINES = 500  # difflib is worse than quadratic
_MAX_DIFFS = 10


@dataclass(frozen=True)
class Question:
    """Both are inert already."""

    title: str
    detail: str


Ask = Callable[[Question], Awaitable[bool | None]]  # None: nobody is there


def redact_command(command: str, redactor: Redactor) -> tuple[str, bool]:
    """The command without secrets, and whether the part taken out could be code dressed up as a secret."""
    secrets = redactor.mask(command)[1].values()
    hides_code = "private_key" in redactor.find(command) or any(
        re.search(r"""[\s;|&$`()<>'"]""", s) for s in secrets
    )
    return redactor.redact(command), hides_code


def question_for(request: Request, redactor: Redactor) -> Question:
    parts, notes = [], []
    if request.command is not None:
        command, hides_code = redact_command(request.command, redactor)
        parts.append(command)
        if hides_code:
            notes.append("[The redacted part looks like a secret, but could also be code.]")
    elif request.kind == "execute":
        notes.append("[The agent did not say which command.]")
    parts += [redactor.redact(_diff(block)) for block in request.diffs[:_MAX_DIFFS]]
    if len(request.diffs) > _MAX_DIFFS:
        notes.append(f"[{len(request.diffs) - _MAX_DIFFS} more files are not shown.]")
    if not parts:
        arguments = [json.dumps(request.raw_input, ensure_ascii=False)] if request.raw_input else []
        parts = [redactor.redact(part) for part in (*request.paths, *arguments)]
    detail = "\n".join(parts)
    if len(detail) > MAX_SHOWN:
        notes.append(f"[{len(detail) - MAX_SHOWN} more characters are not shown.]")
    title = redactor.redact(f"{request.kind}: {request.title}" if request.title else request.kind)
    title = title if len(title) <= _MAX_TITLE else title[:_MAX_TITLE] + "…"
    return Question(
        escaping.line(title),
        escaping.terminal("\n".join(filter(None, [detail[:MAX_SHOWN], *notes]))),
    )


def _diff(block: Json) -> str:
    old, new = (str(block.get(key) or "").splitlines() for key in ("oldText", "newText"))
    same_start = max(0, _alike(old, new) - 3)
    old, new = old[same_start:], new[same_start:]
    same_end = max(0, _alike(old[::-1], new[::-1]) - 3)
    old, new = old[: len(old) - same_end], new[: len(new) - same_end]
    if max(len(old), len(new)) > _MAX_DIFFED_LINES:
        lines = [f"+{line}" for line in new] + [f"-{line}" for line in old]
    else:
        lines = [
            "@@" if line.startswith("@@") else line for line in difflib.unified_diff(old, new)
        ][3:]
    return "\n".join([f"--- {escaping.line(str(block.get('path')))}", *lines])


def _alike(old: list[str], new: list[str]) -> int:
    pairs = enumerate(zip(old, new, strict=False))
    return next(
        (number for number, (before, after) in pairs if before != after), min(len(old), len(new))
    )

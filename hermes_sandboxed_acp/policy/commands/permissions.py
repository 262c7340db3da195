"""Reads an ACP permission request, and decides what rules alone can decide."""

import posixpath
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...records import Denial, Json
from .command_rules import allowing_rules, denying_rule
from .shell_lines import SHELLS, is_too_large, parse

Refusal = Callable[..., Denial | None]  # (path, *, write)

MAX_PATHS = 1000

_COMMAND_KEYS = ("command", "cmd", "commandLine", "command_line", "script")
_PATH_KEYS = (
    "path",
    "file_path",
    "filePath",
    "absolute_path",
    "notebook_path",
    "dir_path",
    "source",
    "destination",
)
_READS = ("read", "search")
_WRITES = ("edit", "delete", "move")


@dataclass(frozen=True)
class Decision:
    allowed: bool
    rule: str
    remedy: str = ""


@dataclass(frozen=True)
class Request:
    kind: str
    title: str
    command: str | None
    paths: tuple[str, ...]  # absolute and normalised
    diffs: tuple[Json, ...]
    raw_input: Any

    @property
    def target(self) -> str:
        return (
            self.command or self.title or ", ".join(self.paths) or f"a request of kind {self.kind}"
        )


def read_request(tool_call: Json, root: str) -> Request:
    """The agent wrote `tool_call`, so any field may be missing or of any type."""
    kind, title, raw_input = (
        _text(tool_call.get("kind")) or "other",
        _text(tool_call.get("title")),
        tool_call.get("rawInput"),
    )
    arguments = raw_input if isinstance(raw_input, dict) else {}
    diffs = [block for block in _objects(tool_call.get("content")) if block.get("type") == "diff"]
    named = [item.get("path") for item in _objects(tool_call.get("locations")) + diffs]
    named += [arguments.get(key) for key in _PATH_KEYS]
    paths = dict.fromkeys(_absolute(path, root) for path in named if _text(path))
    command = _command_in(arguments)
    if command is None and kind == "execute":
        command = _command_in_title(title) if raw_input is None else _text(raw_input)
    return Request(
        kind,
        title,
        command if command and command.strip() else None,
        tuple(paths),
        tuple(diffs),
        raw_input,
    )


def _text(value: Any) -> str:
    return value if isinstance(value, str) else ""


def _objects(value: Any) -> list[Json]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _absolute(path: Any, root: str) -> str:
    # `~` is the container's HOME, not a folder of the workspace.
    return posixpath.normpath(posixpath.join("/" if path.startswith("~") else root, path))


def _is_words(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(word, str) for word in value)


def _command_in(arguments: Json) -> str | None:
    """Where several keys hold a command, all count: we cannot know which the agent runs."""
    lines = []
    for value in (arguments[key] for key in _COMMAND_KEYS if arguments.get(key)):
        if _is_words(value):
            is_script = len(value) == 3 and value[1] in ("-c", "-lc") and _is_system_shell(value[0])
            value = value[2] if is_script else shlex.join(value)
        more = arguments.get("args") or []
        if not isinstance(value, str) or not _is_words(more):
            return ""
        lines.append(f"{value} {shlex.join(more)}" if more else value)
    return "\n".join(lines) if lines else None


def _is_system_shell(program: str) -> bool:
    folder, _, name = program.rpartition("/")
    return name in SHELLS and folder in ("", "/bin", "/usr/bin")


def _command_in_title(title: str) -> str | None:
    """Gemini's title is the command. A title such as `Terminal` or `Run the tests`, or one cut short, is not."""
    if quoted := re.fullmatch(r"`([^`]+)`", title):
        title = quoted[1]
    return (
        None
        if re.match(r"[A-Z][a-z]+(?:[ :]|$)", title) or title.endswith(("…", " ..."))
        else title
    )


def by_deny_rules(request: Request, deny: Sequence[str]) -> Decision | None:
    if not deny or request.command is None:
        return None
    if is_too_large(request.command):
        return Decision(False, "approvals.deny: the command is too large to check")
    rule = denying_rule(deny, parse(request.command))
    return (
        Decision(False, f"approvals.deny: {rule}", "Change approvals.deny if it should run.")
        if rule
        else None
    )


def by_smart_rules(request: Request, allow: Sequence[str], refusal: Refusal) -> Decision | None:
    """Path policy and the allow rules. None leaves the request to the reviewer or a person."""
    if request.kind in _READS + _WRITES and len(request.paths) <= MAX_PATHS:
        for path in request.paths:
            if denial := refusal(path, write=request.kind in _WRITES):
                return Decision(False, denial.rule, denial.remedy)
        if request.paths and request.command is None and request.kind in (*_READS, "edit"):
            return Decision(True, "path policy")
    if (
        allow
        and request.command is not None
        and (rules := allowing_rules(allow, parse(request.command)))
    ):
        return Decision(True, f"approvals.allow: {', '.join(rules)}")
    return None

"""Reads an ACP permission request, and decides what rules alone can decide.

ACP does not say where a request holds its command or its paths, and each agent has its own habit.
`read_request` looks in all the known places, so that the rules work on one plain `Request`.
"""

import posixpath
import re
import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from ...records import Denial, Json
from .command_rules import allowing_rules, denying_rule
from .shell_lines import SHELLS, is_too_large, parse

# This is the workspace's path policy, called as `refusal(path, write=...)`.
Refusal = Callable[..., Denial | None]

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
    command: str | None  # None means that it is unknown, and so no rule can allow it.
    paths: tuple[str, ...]  # These are absolute and normalised.
    diffs: tuple[Json, ...]
    raw_input: Any

    @property
    def target(self) -> str:
        """What the audit log and a denial call this request."""
        return (
            self.command or self.title or ", ".join(self.paths) or f"a request of kind {self.kind}"
        )


def read_request(tool_call: Json, root: str) -> Request:
    """The agent wrote `tool_call`, so any field may be missing or of any type."""
    kind = _text(tool_call.get("kind")) or "other"
    title = _text(tool_call.get("title"))
    raw_input = tool_call.get("rawInput")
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
    """The command as a shell line: None if no key holds one, and empty if one is unreadable.

    `{"command": ["bash", "-lc", "ls -l"]}` and `{"cmd": "ls", "args": ["-l"]}` both give `ls -l`.
    Where several keys hold a command, all count, since we cannot know which the agent runs.
    """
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
    """A program such as `./bash` is the agent's own, and may do anything with its script."""
    folder, _, name = program.rpartition("/")
    return name in SHELLS and folder in ("", "/bin", "/usr/bin")


def _command_in_title(title: str) -> str | None:
    """Gemini's title is the command. Prose such as `Run the tests`, or a cut title, is not."""
    if quoted := re.fullmatch(r"`([^`]+)`", title):
        title = quoted[1]
    is_prose = re.match(r"[A-Z][a-z]+(?:[ :]|$)", title)
    is_cut_short = title.endswith(("…", " ..."))
    return None if is_prose or is_cut_short else title


def by_deny_rules(request: Request, deny: Sequence[str]) -> Decision | None:
    """A denial, or None if no deny rule stands against the request."""
    if not deny or request.command is None:
        return None
    if is_too_large(request.command):
        return Decision(False, "approvals.deny: the command is too large to check")
    if rule := denying_rule(deny, parse(request.command)):
        return Decision(False, f"approvals.deny: {rule}", "Change approvals.deny if it should run.")
    return None


def by_smart_rules(request: Request, allow: Sequence[str], refusal: Refusal) -> Decision | None:
    """Path policy and the allow rules. None leaves the request to the reviewer or a person."""
    if request.kind in _READS + _WRITES and len(request.paths) <= MAX_PATHS:
        for path in request.paths:
            if denial := refusal(path, write=request.kind in _WRITES):
                return Decision(False, denial.rule, denial.remedy)
        # A delete or a move is never allowed by its paths alone.
        if request.paths and request.command is None and request.kind in (*_READS, "edit"):
            return Decision(True, "path policy")
    if not allow or request.command is None:
        return None
    rules = allowing_rules(allow, parse(request.command))
    return Decision(True, f"approvals.allow: {', '.join(rules)}") if rules else None

"""Finds the Hermes tool calls in an agent's text, and decides which may leave the container.

ACP has no way for an agent to call its client's tools, so the agent is told to write them into
its reply:

    <tool_call>{"name": "memory", "arguments": {"action": "add"}}</tool_call>

Hermes runs such a call on the host, outside the sandbox. `parse` and `StreamParser` find the
blocks, and `Forwarding` is the allowlist that each call then has to pass.
"""

import json
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from typing import Any

from ...records import Denial, Json

OPEN, CLOSE = "<tool_call>", "</tool_call>"
MAX_BLOCKS = 64
MAX_BLOCK_CHARS = 2 << 20
DEFAULT_TOOLS = ("memory", "todo_list", "skill_manage", "skill_view", "skills_list")

# Hermes offers its less used tools only through these three.
WRAPPER, DESCRIBE, SEARCH = "tool_call", "tool_describe", "tool_search"

# Models often put a Markdown fence inside the tags. Every repeat is bounded, so that a reply made
# of blanks cannot make a search slow.
_LEAD_IN = r"\s{0,64}(?:```(?:json)?\s{0,64})?"
_BLOCK_START = re.compile(rf"{OPEN}{_LEAD_IN}(?=\{{)")
_BLOCK_END = re.compile(rf"\s{{0,64}}(?:```\s{{0,64}})?{CLOSE}")
# This matches the end of a text that has opened a tag and may still go on with `{`.
_UNDECIDED = re.compile(rf"{OPEN}\s{{0,64}}(?:`{{1,2}}|```(?:j|js|jso|json)?\s{{0,64}})?\Z")
_LONGEST_UNDECIDED = len(OPEN) + 64 + len("```json") + 64


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


# The decoder is not strict, because models put real line breaks in strings.
_DECODER = json.JSONDecoder(strict=False, parse_constant=_refuse_constant)


@dataclass(frozen=True)
class Call:
    name: str
    arguments: Json


@dataclass
class Parsed:
    """A reply's prose, its calls, and the number of blocks that could not be read."""

    text: str = ""
    calls: list[Call] = field(default_factory=list)
    malformed: int = 0


def _decoded(value: Any) -> Any:
    """Models give arguments as an object or, in OpenAI's manner, as a string of JSON."""
    return _DECODER.decode(value.strip() or "{}") if isinstance(value, str) else value


def _as_call(block: Any) -> Call:
    """Takes `{"name", "arguments"}`, also inside `{"function": …}`. Raises ValueError."""
    if isinstance(block, dict) and isinstance(block.get("function"), dict):
        block = block["function"]
    if not isinstance(block, dict) or not isinstance(block.get("name"), str):
        raise ValueError("a call needs a name")
    arguments = _decoded(block.get("arguments") or {})
    if not isinstance(arguments, dict):
        raise ValueError("the arguments are not an object")
    return Call(block["name"], arguments)


def _undecided_from(text: str) -> int:
    """Where the end of `text` might yet turn into a block."""
    if match := _UNDECIDED.search(text, max(0, len(text) - _LONGEST_UNDECIDED)):
        return match.start()
    start = text.rfind("<", -len(OPEN))
    return start if start >= 0 and OPEN.startswith(text[start:]) else len(text)


def parse(text: str) -> Parsed:
    """Splits a reply into its prose and its calls.

    A block is the tag followed by `{`, and any other mention of the tag is prose. The JSON decoder
    finds the block's end, so a closing tag inside a string does not end it.
    """
    parsed, prose, position = Parsed(), [], 0
    while start := _BLOCK_START.search(text, position):
        prose.append(text[position : start.start()])
        position = start.end()
        if len(parsed.calls) + parsed.malformed == MAX_BLOCKS:
            parsed.malformed += 1
            position = len(text)
            break
        try:
            block, length = _DECODER.raw_decode(text[position : position + MAX_BLOCK_CHARS])
            position += length
            if not (end := _BLOCK_END.match(text, position)):
                raise ValueError("the block is not closed")
            parsed.calls.append(_as_call(block))
            position = end.end()
        except (ValueError, RecursionError):
            parsed.malformed += 1
            close = text.find(CLOSE, position)
            position = len(text) if close < 0 else close + len(CLOSE)
    rest = text[position:]
    # A reply that was cut off in an opening tag has lost a call. A mere `<t` is likelier prose.
    cut = _undecided_from(rest)
    if len(rest) - cut >= len("<tool_"):
        parsed.malformed += 1
        rest = rest[:cut]
    parsed.text = "".join([*prose, rest])
    return parsed


class StreamParser:
    """Lets prose through as it arrives, and holds back everything from the first block on."""

    def __init__(self) -> None:
        self._undecided = ""
        self._held: list[str] = []

    def feed(self, chunk: str) -> str:
        if self._held:
            self._held.append(chunk)
            return ""
        text = self._undecided + chunk
        if start := _BLOCK_START.search(text):
            self._held, self._undecided = [text[start.start() :]], ""
            return text[: start.start()]
        cut = _undecided_from(text)
        self._undecided = text[cut:]
        return text[:cut]

    def finish(self) -> Parsed:
        """The calls, and the prose that `feed` has not returned."""
        return parse("".join(self._held) + self._undecided)


class Forwarding:
    """The tools that the agent may have Hermes run on the host.

    Hermes runs whatever it is handed, and guesses at a name that it does not know. So a call comes
    out of here rebuilt, and only under a name that Hermes offered.

    `setting` is `forwarded_tools`: names, `all` or `none`. If it is empty, an agent in the role
    `model` gets every tool, and any other gets `DEFAULT_TOOLS`.
    """

    def __init__(
        self, setting: Iterable[str], offered: Collection[str], *, role: str, inline_shell: bool
    ) -> None:
        self._offered = offered
        listed = [name.strip() for name in ",".join(setting).split(",")]
        names = [self._current_name(name) for name in listed if name]
        words = {name.lower() for name in names}
        nothing = bool(words & {"none", "off", "false"})
        self.everything = not nothing and ("all" in words if names else role == "model")
        self._names: list[str] = []
        if not (nothing or self.everything):
            self._names = names or [self._current_name(name) for name in DEFAULT_TOOLS]
        self._inline_shell = inline_shell

    def _current_name(self, name: str) -> str:
        """Hermes has renamed one tool, and either name means the one that this version offers."""
        if name in ("todo", "todo_list"):
            return "todo" if "todo" in self._offered else "todo_list"
        return name

    def _refusal(self, name: str) -> Denial | None:
        if name == "skill_manage" and self._inline_shell:
            remedy = (
                "A skill can run commands on the host while Hermes' `skills.inline_shell` is on; "
                "turn that off."
            )
            return Denial("tool", name, "skills.inline_shell", remedy)
        if not self.everything and name not in self._names:
            return Denial(
                "tool",
                name,
                "forwarded_tools",
                "To let Hermes run it on the host, add it to that list.",
            )
        return None

    @property
    def named(self) -> list[str]:
        """The tools that the setting or its default names, whether or not Hermes has them."""
        return list(self._names)

    @property
    def deferred(self) -> list[str]:
        """Forwarded tools that Hermes did not offer outright, and may hold behind its wrapper."""
        if WRAPPER not in self._offered:
            return []
        return [
            name for name in self._names if name not in self._offered and not self._refusal(name)
        ]

    def shows(self, name: str) -> bool:
        """Whether the agent is told of this offered tool."""
        return not self._refusal(name) or (name == DESCRIBE and bool(self.deferred))

    def decide(self, call: Call) -> list[Call | Denial]:
        """One outcome for each tool that `call` would run.

        A call of the wrapper is taken apart, because it could carry any tool past the allowlist.
        """
        if call.name != WRAPPER:
            return [self._decide_one(call)]
        try:
            batch = _decoded(call.arguments.get("calls") or call.arguments)
            inner = [_as_call(entry) for entry in (batch if isinstance(batch, list) else [batch])]
        except (ValueError, RecursionError):
            inner = []
        if not 0 < len(inner) <= MAX_BLOCKS:
            return [Denial("tool", WRAPPER, "malformed call")]
        return [self._decide_one(entry) for entry in inner]

    def _decide_one(self, call: Call) -> Call | Denial:
        name = self._current_name(call.name)
        if name == WRAPPER:
            return Denial("tool", name, "malformed call")
        # The agent needs the schemas of the deferred tools that it may call, and gets no others.
        if name == DESCRIBE and self._refusal(name) and self.deferred and name in self._offered:
            return Call(name, {"names": self.deferred})
        if refusal := self._refusal(name):
            return refusal
        if name in self._offered:
            return Call(name, call.arguments)
        # Hermes trims a wrapped name, so " skill_manage" would run a tool that was not judged.
        if WRAPPER in self._offered and name == name.strip():
            return Call(WRAPPER, {"calls": [{"name": name, "arguments": call.arguments}]})
        return Denial("tool", name, "not offered by Hermes")

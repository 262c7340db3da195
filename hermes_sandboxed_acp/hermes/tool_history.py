"""Records the tool calls that the agent ran itself as finished rows of Hermes' history.

Returned as pending calls, Hermes would run them again, on the host. Each row is named after the
agent and one of a fixed list of kinds, as in `junie_execute`. The agent so cannot pass a result off
as that of one of Hermes' own tools, from some of which the gateway attaches files.
"""

import json
import re
import secrets
from collections.abc import Callable, Sequence
from typing import Any

from ..records import Json

MAX_CALLS = 40
MAX_CHARS = 4000

_KINDS = ("read", "edit", "delete", "move", "search", "execute", "think", "fetch", "switch_mode")


def call_row(name: str, arguments: Json) -> Json:
    """One entry of `tool_calls`. The id is ours, as an agent's is unique only in its session."""
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": f"call_{secrets.token_hex(8)}", "type": "function", "function": function}


def _as_text(value: Any) -> str:
    """The readable part of a tool call's input or content, whatever shape the agent gave it."""
    match value:
        case None:
            return ""
        case str(text) | {"text": str(text)}:
            return text
        case list(items):
            return "\n".join(map(_as_text, items[:MAX_CALLS]))
        case {"type": "content", "content": {"text": str(text)}}:
            return text
        case {"type": "diff", "path": str(path)}:
            return f"Changed {path}"
    return json.dumps(value, ensure_ascii=False)


def history_rows(agent: str, tool_calls: Sequence[Json], clean: Callable[[str], str]) -> list[Json]:
    """A call row and a result row for each of the last calls. `clean` redacts and escapes."""

    def excerpt(value: Any) -> str:
        # The final cut comes last, since it could leave half a secret that no pattern matches.
        return clean(_as_text(value)[: 4 * MAX_CHARS])[:MAX_CHARS]

    rows: list[Json] = []
    for call in tool_calls[-MAX_CALLS:]:
        kind = call["kind"] if call.get("kind") in _KINDS else "other"
        name = f"{re.sub(r'[^A-Za-z0-9]', '_', agent)}_{kind}"
        row = call_row(
            name, {"title": excerpt(call.get("title")), "input": excerpt(call.get("rawInput"))}
        )
        status = _as_text(call.get("status")) or "pending"
        result = excerpt([f"[{status}]", call.get("content") or call.get("rawOutput")])
        rows.append({"role": "assistant", "content": None, "tool_calls": [row]})
        rows.append({"role": "tool", "tool_call_id": row["id"], "name": name, "content": result})
    return rows

"""Turns the bytes of a project's `.acp-sandbox.yaml` into a checked list of entries.

A run calls this only for bytes that the user has accepted, and `trust` for those that it shows.
"""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

from ..errors import UsageError
from .document import parse_document
from .layers import Layer, near_miss
from .loader import BLOCK, shipped_names
from .project_keys import may_set, value_fault

# A person must be able to read all of them before accepting.
MAX_ENTRIES = 500

_OWN_CONFIG = "Take it out. Each user can set it in their own config; see docs/project-file.md."


class Entry(NamedTuple):
    """One scalar, one member of a list, or one `(name, value)` of a map."""

    key: str
    value: Any
    # The agent in whose block it stands, or "" if it is for all.
    agent: str = ""


@functools.lru_cache(maxsize=8)  # Hermes asks again with every request.
def parse_project_file(content: bytes, source: str) -> tuple[Entry, ...]:
    """The entries for all agents, and then those for each one. Raises UsageError."""
    entries: list[Entry] = []
    for agent, layer in _layers(parse_document(content, source, aliases=False), source):
        for key, value in layer.values.items():
            where = f"{source}: {layer.prefix}{key}"
            if not may_set(key):
                raise UsageError("bad_config", f"{where}: no project may set this.", _OWN_CONFIG)
            members = _members(value)
            if len(entries) + len(members) > MAX_ENTRIES:
                message = f"{source} has more than {MAX_ENTRIES} entries."
                raise UsageError("bad_config", message, "Shorten it.")
            for member in members:
                if fault := value_fault(key, member):
                    raise UsageError("bad_config", f"{where}: {member!r}: {fault}.", _OWN_CONFIG)
            entries += [Entry(key, member, agent) for member in members]
    return tuple(dict.fromkeys(entries))


def _members(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return list(value.items())
    return list(value) if isinstance(value, tuple) else [value]


def _layers(document: dict[Any, Any], source: str) -> Iterator[tuple[str, Layer]]:
    """Each block of keys, with the agent that it is for."""
    for key in document:
        if key != BLOCK:
            remedy = f"The file has one block, `{BLOCK}:`. Indent all else under it."
            if str(key)[:1].isspace():
                remedy = "It is indented with no-break spaces. Retype them as plain spaces."
            raise UsageError(
                "bad_config", f"{source}: {key!r}: unknown key at the top level.", remedy
            )
    block, agents = document.get(BLOCK), None
    if isinstance(block, dict):
        block = dict(block)
        agents = block.pop("agents", None)
    yield "", Layer(source, f"{BLOCK}.", block)
    if not isinstance(agents, dict | None):
        message = f"{source}: {BLOCK}.agents: expected one block for each agent's name."
        raise UsageError("bad_config", message, "See docs/project-file.md.")
    for name, keys in (agents or {}).items():
        # Any other name may be that of a profile which only some of the team have.
        meant = name not in shipped_names() and near_miss(name, shipped_names())
        if meant or not name:
            message = f"{source}: {BLOCK}.agents: there is no agent named {name!r}."
            raise UsageError("bad_config", message, f"Did you mean `{meant}`?" if meant else "")
        yield str(name), Layer(source, f"{BLOCK}.agents.{name}.", keys)

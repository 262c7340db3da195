"""What `trust` shows. It is made from the parsed entries, so no comment or layout can mislead.

The restrictions come first, so that a flood of them cannot push a grant off the screen.
"""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..config.project_file import Entry
from ..config.project_keys import GRANTS
from ..config.project_layer import objection
from ..config.schema import Settings
from ..files.scan.tree import Tree
from ..policy.files.paths import within
from ..policy.network.hosts import parse_rule
from ..report import escaping

_MAX_PATHS = 20


def description(file: Path, entries: Sequence[Entry], own: Settings) -> Iterator[str]:
    """`own` are the user's settings, without the file."""
    yield escaping.line(str(file))
    if restrictions := [entry for entry in entries if entry.key not in GRANTS]:
        yield "\nIt restricts:"
        yield from (f"  {_row(entry, own)}" for entry in restrictions)
    grants = [entry for entry in entries if entry.key in GRANTS]
    yield "\nIt grants:" if grants else "\nIt grants nothing."
    for meaning in dict.fromkeys(reversed(GRANTS.values())):
        if rows := [_row(entry, own) for entry in grants if GRANTS[entry.key] == meaning]:
            yield f"  {meaning}"
            yield from (f"    {row}" for row in rows)


def freed_files(before: Tree, after: Tree) -> Iterator[str]:
    """A pattern says little about which of the user's files it matches, so they are named."""
    for heading, was, now in (
        ("become readable", before.hidden, after.hidden),
        ("become writable", before.protected, after.protected),
    ):
        closed = {*now, *after.dependencies}
        freed = sorted(path for path in was if within(path, closed) is None)
        if freed:
            yield f"\nThese files of yours {heading}:"
            yield from (f"  {escaping.line(path)} ({was[path]})" for path in freed[:_MAX_PATHS])
        if len(freed) > _MAX_PATHS:
            yield f"  and {len(freed) - _MAX_PATHS:,} more"


def changes(earlier: Sequence[Entry], entries: Sequence[Entry]) -> Iterator[str]:
    yield "\nSince you last accepted it:"
    rows = [f"  - {_text(entry)}" for entry in earlier if entry not in entries]
    rows += [f"  + {_text(entry)}" for entry in entries if entry not in earlier]
    yield from rows or ["  Only its comments, its layout or the order of its entries changed."]


def _row(entry: Entry, own: Settings) -> str:
    remark = _remark(entry, own)
    return f"{_text(entry)}  ({remark})" if remark else _text(entry)


def _remark(entry: Entry, own: Settings) -> str:
    """What the entry's text does not tell."""
    if entry.key == "permission":
        # Each front has another default, so no one answer holds.
        return "only where that is stricter than your own"
    if reason := objection(entry, own):
        return f"no effect: {reason}"
    if entry.key == "network.allow":
        target = parse_rule(entry.value)._replace(port=0)
        for name, address in own.network.hosts.items():
            if target.covers(parse_rule(name)):
                return f"your config pins {name} to {address}"
        if "xn--" in entry.value:
            return "a name with letters outside ASCII, which may imitate another"
    return ""


def _text(entry: Entry) -> str:
    key, value = entry.key, entry.value
    if key == "limits.memory":
        value = f"{value / (1 << 30):g}g"
    elif key == "workspace.substitute":
        value = f"{value[0]} shows {value[1]}"
    elif key == "env":
        value = f"{value[0]}={json.dumps(value[1])}"
    prefix = f"agents.{entry.agent}." if entry.agent else ""
    return escaping.line(f"{prefix}{key}: {value}")

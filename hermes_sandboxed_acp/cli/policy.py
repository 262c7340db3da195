"""`acp-sandbox policy`: what a run here would be allowed, without starting one."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click

from ..config.schema import Settings
from ..files.location import check_location
from ..files.scan.scanner import WorkspaceScanner
from ..records import Json
from ..report import escaping
from .options import sandbox_options

FORMAT = 1

_NOT_KEYS = ("sources",)
_SHOWN_AT_DEFAULT = (
    "engine",
    "role",
    "permission",
    "limits.",
    "network.allow",
    "network.deny",
    "workspace.mode",
)
_NAMES_ONLY = (
    "env",
    "home_files",
    "empty_workspace_files",
    "replies",
)  # their values can be secrets, or pages long
_MAX_COLUMN = 60
_HEADINGS = {"hidden": "Hidden", "protected": "Read-only", "private": "The container's own folders"}


@click.command("policy")
@sandbox_options
@click.option("--json", "as_json", is_flag=True, help="Print one object.")
def command(settings: Settings, folder: Path, as_json: bool) -> None:
    """Show the policy that a run here would get.

    It names the hidden and read-only paths, and where each value came from. Nothing is started.
    """
    root = check_location(folder) if settings.hermes.role == "agent" else None
    report = {
        "format": FORMAT,
        "workspace": root and str(root),
        "config_file": settings.sources.config_file,
        "settings": list(_values(settings, settings, "")),
        **(_paths(settings, root) if root else {key: [] for key in _HEADINGS}),
        "warnings": list(settings.sources.warnings),
    }
    click.echo(json.dumps(report) if as_json else "\n".join(_lines(report)))


def _values(settings: Settings, section: Any, prefix: str) -> Iterator[Json]:
    for field in dataclasses.fields(section):
        key, value = prefix + field.name, getattr(section, field.name)
        origins = settings.sources.origins.get(key, [])
        if key in _NOT_KEYS:
            continue
        if dataclasses.is_dataclass(value):
            yield from _values(settings, value, prefix if "group" in field.metadata else f"{key}.")
        elif origins and field.metadata.get("merge") != "replace":
            yield from _members(key, value, origins)
        elif origins or key.startswith(_SHOWN_AT_DEFAULT):
            yield {
                "key": key,
                "value": _plain(value),
                "source": origins[-1][0] if origins else "default",
            }


def _members(key: str, value: Any, origins: list[tuple[str, Any]]) -> Iterator[Json]:
    """A row for each member of a list or map, since each layer adds its own."""
    sources = {_identity(member): source for source, given in origins for member in given}
    for member in value:
        source = sources.get(_identity(member), origins[-1][0])
        if isinstance(value, dict):
            shown = "(set)" if key.rpartition(".")[2] in _NAMES_ONLY else _plain(value[member])
            yield {"key": f"{key}.{member}", "value": shown, "source": source}
        else:
            yield {"key": key, "value": _plain(member), "source": source}


def _identity(member: Any) -> str:
    """Credentials merge by their variable."""
    return str(member.get("env") if isinstance(member, dict) else getattr(member, "env", member))


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        return {name: _plain(item) for name, item in vars(value).items() if item is not None}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def _paths(settings: Settings, root: Path) -> Json:
    scanner = WorkspaceScanner(settings, root)
    tree = scanner.scan()
    protected = {
        path or ".": rule
        for path, rule in tree.protected.items()
        if not path or path in tree.entries
    }
    for path in (*tree.repositories, *tree.dependencies):
        if rule := scanner.protected_rule(path, True):
            protected[path] = rule
    private = {
        path: "workspace.private"
        if scanner.rules.private(path, True)
        else "the host's copy cannot work inside"
        for path, kind in tree.dependencies.items()
        if kind == "private"
    }
    groups = {"hidden": tree.hidden, "protected": protected, "private": private}
    return {
        key: [{"path": path, "rule": rules[path]} for path in sorted(rules)]
        for key, rules in groups.items()
    }


def _lines(report: Json) -> Iterator[str]:
    yield escaping.line(
        f"Workspace: {report['workspace'] or 'none; the agent gets an empty folder'}"
    )
    yield escaping.line(f"Config: {report['config_file'] or 'no file'}")
    yield from _table(
        "Settings", [(f"{row['key']}: {_text(row)}", row["source"]) for row in report["settings"]]
    )
    for key, heading in _HEADINGS.items():
        yield from _table(heading, [(row["path"], row["rule"]) for row in report[key]])
    yield from (escaping.line(f"Warning: {warning}") for warning in report["warnings"])


def _text(row: Json) -> str:
    if row["key"] == "permission" and row["value"] is None:
        return "allow in run, ask in serve, deny in Hermes"
    if row["key"] == "limits.memory":
        return f"{row['value'] / (1 << 30):g}g"
    if isinstance(row["value"], float):
        return f"{row['value']:g}"
    return (
        row["value"]
        if isinstance(row["value"], str)
        else json.dumps(row["value"], ensure_ascii=False)
    )


def _table(heading: str, rows: list[tuple[str, str]]) -> Iterator[str]:
    rows = [(escaping.line(left), escaping.line(right)) for left, right in rows] or [("none", "")]
    width = min(_MAX_COLUMN, max(len(left) for left, _ in rows))
    yield f"\n{heading}"
    yield from (f"  {left:{width}}  {right}".rstrip() for left, right in rows)

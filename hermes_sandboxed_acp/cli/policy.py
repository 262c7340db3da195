"""`acp-sandbox policy`: what a run here would be allowed, without starting one.

It decides nothing itself. The settings and the workspace come from `run_policy`, and the hidden and
read-only paths from the scanner, exactly as they do for a run.
"""

import dataclasses
import json
from collections.abc import Callable, Iterator
from typing import Any

import click

from ..config import remembered
from ..config.network import Network
from ..config.schema import Settings, Sources
from ..files import substitutes
from ..files.folders import Shown, choose_folders
from ..files.scan.scanner import WorkspaceScanner
from ..files.settings_check import check_settings
from ..policy.network.request_rules import RequestRule
from ..records import Json
from ..report import escaping
from ..turns.run_policy import Front, RunPolicy
from .options import Choices, ConfigSource, shared_options

FORMAT = 1

_FRONTS = {
    "run": "`acp-sandbox run`",
    "exec": "`acp-sandbox exec`",
    "serve": "`acp-sandbox serve`, for an editor that opens this folder",
    "hermes": "a provider in Hermes",
}
_NOT_KEYS = ("sources",)
_SHOWN_AT_DEFAULT = (
    "engine",
    "role",
    "permission",
    "limits.",
    "network.allow",
    "network.deny",
    "network.hosted_tools",
    "workspace.mode",
)
# The values of these maps are not shown, since they can be secrets or pages long.
_NAMES_ONLY = ("env", "home_files", "empty_workspace_files", "replies")
_MAX_COLUMN = 60
_HEADINGS = {
    "hidden": "Hidden",
    "committed": "Readable in spite of their names",
    "protected": "Read-only",
    "private": "The container's own folders",
}


@click.command("policy")
@shared_options
@click.option(
    "--front",
    type=click.Choice(list(_FRONTS), case_sensitive=False),
    help="Describe a run that this starts.  [default: run; with --hermes, hermes]",
)
@click.option(
    "--check",
    nargs=2,
    metavar="METHOD URL",
    help="Give only the proxy's answer to this request. Exits with 1 unless it is allowed.",
)
@click.option("--json", "as_json", is_flag=True, help="Print one object.")
def command(
    choices: Choices, front: Front | None, as_json: bool, check: tuple[str, str] | None = None
) -> None:
    """Show the policy that a run here would get.

    It names the hidden and read-only paths, and where each value came from. Nothing is started.
    """
    if front == "hermes":
        # Hermes reads no other config than its own.
        choices = dataclasses.replace(choices, config=ConfigSource(choices.config.file, True))
    elif front == "exec":
        choices = choices.or_shell_agent()
    policy = choices.policy(front or choices.described_front)
    if check:
        from . import policy_check

        policy_check.check(policy.settings, *check, as_json)
    report = _report(choices, policy)
    click.echo(json.dumps(report) if as_json else "\n".join(_lines(report)))


def _report(choices: Choices, policy: RunPolicy) -> Json:
    """The object that `--json` prints. The text is made from it too."""
    settings = policy.settings
    root = start = policy.folder
    paths: Json = {key: [] for key in _HEADINGS}
    read: list[Json] = []
    notes = [policy.advice, choices.config.hermes_note()]
    # Hermes creates a missing `model_workspace` at the first turn.
    if start and (start.exists() or settings.hermes.role == "agent"):
        folders = choose_folders(settings, start)
        folders.hide_linked_secrets()
        root, start = folders.workspace.root, folders.start
        paths = _paths(settings, folders.workspace, notes.append)
        read = [
            {"path": str(folder.root), "hidden": _paths(settings, folder, notes.append)["hidden"]}
            for folder in folders.read
        ]
        notes += folders.notes
    rows = list(_setting_rows(settings.sources, settings))
    configured = list(_setting_rows(settings.sources, choices.settings()))
    general = list(_setting_rows(settings.sources, policy.general_settings))
    # A value that no layer gave was chosen by the front.
    for row in rows:
        if row in general and row not in configured:
            row["source"] = f"the front `{policy.front}`"
    rows = _with_remembered_hosts(rows, settings.network)
    return {
        "format": FORMAT,
        "front": policy.front,
        "workspace": root and str(root),
        "start_folder": start and str(start),
        "read": read,
        "config_file": settings.sources.config_file,
        "settings": rows,
        **paths,
        "warnings": list(settings.sources.warnings),
        "notes": [note for note in notes if note],
    }


def _with_remembered_hosts(rows: list[Json], network: Network) -> list[Json]:
    """They are listed under `network.allow`, after the hosts of the config."""
    added = [
        {"key": "network.allow", "value": host, "source": f"remembered for {folder}"}
        for folder in network.remembered_for
        for host in remembered.read(folder)
    ]
    if not added:
        return rows
    end = 1 + max(at for at, row in enumerate(rows) if row["key"] == "network.allow")
    # Without a host of the config, the one row so far says that the list is empty.
    return [*rows[: end if network.allow else end - 1], *added, *rows[end:]]


def _setting_rows(sources: Sources, section: Any, prefix: str = "") -> Iterator[Json]:
    """A row for each key that some layer sets, and for those that matter even at their default."""
    for field in dataclasses.fields(section):
        key, value = prefix + field.name, getattr(section, field.name)
        origins = sources.origins.get(key, [])
        if key in _NOT_KEYS:
            continue
        if dataclasses.is_dataclass(value):
            inner_prefix = prefix if "group" in field.metadata else f"{key}."
            yield from _setting_rows(sources, value, inner_prefix)
        elif origins and value and field.metadata.get("merge") != "replace":
            # A project's exceptions are kept apart from the user's, and written with the same key.
            yield from _members(key.replace(".project_", "."), value, origins)
        elif (origins and field.metadata.get("merge") == "replace") or key.startswith(
            _SHOWN_AT_DEFAULT
        ):
            yield {
                "key": key,
                "value": _plain(value),
                "source": origins[-1][0] if origins else "default",
            }


def _members(key: str, value: Any, origins: list[tuple[str, Any]]) -> Iterator[Json]:
    """A row for each member of a list or map, since each layer adds its own."""
    sources: dict[str, str] = {}
    for source, members in origins:
        sources |= dict.fromkeys(map(_identity, members), source)
    for member in value:
        source = sources.get(_identity(member), origins[-1][0])
        if isinstance(value, dict):
            shown = "(set)" if key.rpartition(".")[2] in _NAMES_ONLY else _plain(value[member])
            yield {"key": f"{key}.{member}", "value": shown, "source": source}
        else:
            yield {"key": key, "value": _plain(member), "source": source}


def _identity(member: Any) -> str:
    """What makes a member the same in two layers. For a credential, that is its variable."""
    return str(member.get("env") if isinstance(member, dict) else getattr(member, "env", member))


def _plain(value: Any) -> Any:
    """A setting's value as plain JSON."""
    if isinstance(value, RequestRule):
        # It is shown as it is written, where a key that is left out matches everything.
        parts = vars(value).items()
        return {name: _plain(item) for name, item in parts if item and name != "layer"}
    if dataclasses.is_dataclass(value):
        return {name: _plain(item) for name, item in vars(value).items() if item is not None}
    return [_plain(item) for item in value] if isinstance(value, tuple) else value


def _paths(settings: Settings, folder: Shown, tell: Callable[[str], None]) -> Json:
    """The hidden, read-only and private paths in `folder`, each with its rule."""
    scanner = WorkspaceScanner(folder.settings, folder.root, settings.sources.config_file)
    tree = scanner.scan()
    check_settings(scanner, tell)
    # A rule also protects paths that do not exist yet. Only those that do are listed.
    protected = {
        path or ".": rule
        for path, rule in tree.protected.items()
        if not path or path in tree.entries
    }
    for path in tree.repositories:
        if rule := scanner.protected_rule(path, True):
            protected[path] = f"{rule}; the agent's git works in a private one"
    private = {
        path: "workspace.private" if scanner.rules.private(path, True) else "dependency folder"
        for path in tree.dependencies
    }
    shown = {path: f"; it shows {source}" for path, source in substitutes.sources(scanner).items()}
    groups = {
        "hidden": {path: rule + shown.get(path, "") for path, rule in tree.hidden.items()},
        "committed": dict.fromkeys(tree.committed, "a committed fixture, or holds no secret"),
        "protected": protected,
        "private": private,
    }
    return {
        key: [{"path": path, "rule": rules[path]} for path in sorted(rules)]
        for key, rules in groups.items()
    }


def _is_shipped_vendor_rule(row: Json) -> bool:
    """A profile has dozens of these, which would bury the rest. `--json` lists them."""
    return bool(
        row["key"].startswith("network.vendor_api.") and row["source"].startswith("profile ")
    )


def _lines(report: Json) -> Iterator[str]:
    yield f"Front: {report['front']}, that is, {_FRONTS[report['front']]}. --front shows another."
    yield escaping.line(
        f"Workspace: {report['workspace'] or 'none; the agent gets an empty folder'}"
    )
    if report["start_folder"] != report["workspace"]:
        yield escaping.line(f"The agent starts in: {report['start_folder']}")
    yield from (escaping.line(f"Also readable: {folder['path']}") for folder in report["read"])
    yield escaping.line(f"Config: {report['config_file'] or 'no file'}")
    rows = [row for row in report["settings"] if not _is_shipped_vendor_rule(row)]
    yield from _table("Settings", [(f"{row['key']}: {_text(row)}", row["source"]) for row in rows])
    for key, heading in _HEADINGS.items():
        yield from _table(heading, [(row["path"], row["rule"]) for row in report[key]])
    for folder in report["read"]:
        hidden = [(row["path"], row["rule"]) for row in folder["hidden"]]
        yield from _table(escaping.line(f"Hidden in {folder['path']}"), hidden)
    yield from (escaping.line(f"Warning: {warning}") for warning in report["warnings"])
    yield from (escaping.line(f"Note: {note}") for note in report["notes"])


def _text(row: Json) -> str:
    if row["key"] in ("limits.memory", "limits.kept"):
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

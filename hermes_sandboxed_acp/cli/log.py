"""`acp-sandbox log`: a run's audit log as a timeline."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import click

from ..errors import UsageError
from ..records import Json
from ..report import escaping
from ..report.audit_log import logs, read_log

# These fields explain themselves, so they come first in a line and without their names.
_LEADING = ("kind", "target", "path", "ref", "title", "message")


@click.command("log")
@click.argument("run", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print the records as JSON Lines.")
@click.option(
    "--list", "as_list", is_flag=True, help="List the runs that have a log, the latest last."
)
def command(run: str | None, as_json: bool, as_list: bool) -> None:
    """Show what happened in a run.

    RUN is a run id or a part of one; the default is the latest run.
    """
    if as_list:
        lines: Iterable[str] = (escaping.line(path.stem) for path in logs())
    elif as_json:
        lines = map(_json_line, read_log(_find(run)))
    else:
        lines = map(escaping.line, _timeline(_find(run)))
    for line in lines:
        click.echo(line)


def _json_line(record: Json) -> str:
    """The same JSON value, but spelled so that a CI runner finds no `##[command]` in it."""
    return json.dumps(record).replace("##", "#\\u0023")


def _find(run: str | None) -> Path:
    """The log whose run id contains `run`, or the latest. `run` is never used as a path."""
    known = logs()
    if not known:
        raise UsageError(
            "no_such_run", "There is no audit log yet.", "Every run, exec and serve leaves one."
        )
    if run is None:
        return known[-1]
    matches = [path for path in known if run in path.stem]
    if len(matches) != 1:
        cause = (
            f"{len(matches)} runs match {run!r}."
            if matches
            else f"There is no audit log of a run {run!r}."
        )
        raise UsageError("no_such_run", cause, "`acp-sandbox log --list` names the runs.")
    return matches[0]


def _timeline(path: Path) -> Iterator[str]:
    """One line for each record, and one for the date whenever that changes."""
    yield f"Run {path.stem} (times in UTC)"
    today = ""
    for record in read_log(path):
        day, _, clock = str(record.get("time", "")).removesuffix("Z").partition("T")
        if day and day != today:
            today = day
            yield day
        yield f"{clock:12}  {record.get('event')!s:10}  {_describe(record)}".rstrip()


def _describe(record: Json) -> str:
    if record.get("event") == "unreadable":
        return f"line {record.get('line')} was cut short"
    leading = [str(record[key]) for key in _LEADING if record.get(key)]
    rest = {
        key: value
        for key, value in record.items()
        if key not in ("format", "time", "event", *_LEADING)
    }
    return "  ".join([*leading, *_pairs(rest)])


def _pairs(fields: dict[str, Any], prefix: str = "") -> Iterator[str]:
    """Flatten the fields that have a value: {"a": {"b": 1}, "c": None} gives `a.b=1`."""
    for key, value in fields.items():
        if isinstance(value, dict):
            yield from _pairs(value, f"{prefix}{key}.")
        elif value not in (None, "", []):
            is_word = isinstance(value, str) and " " not in value
            yield f"{prefix}{key}={value if is_word else json.dumps(value, ensure_ascii=False)}"

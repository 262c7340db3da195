"""`acp-sandbox log`: a run's audit log as a story, or the list of runs."""

import json
import sys
from pathlib import Path

import click

from ..errors import UsageError
from ..records import Json
from ..report.audit_log import logs, read_log
from ..report.lines import Line
from ..report.run_list import summary_line, users_logs
from ..report.story import story
from . import pager


@click.command("log")
@click.argument("run", required=False)
@click.option("--json", "as_json", is_flag=True, help="Print the records as JSON Lines.")
@click.option(
    "--list", "as_list", is_flag=True, help="List the runs that have a log, the latest last."
)
@click.option("--all", "with_doctors", is_flag=True, help="Do not skip the runs of `doctor`.")
@pager.no_pager_option
def command(
    run: str | None, as_json: bool, as_list: bool, with_doctors: bool, no_pager: bool
) -> None:
    """Show what happened in a run.

    For each prompt: the tools, hosts, changes and refusals. RUN is a run id or a part of one; the
    default is the latest run. In a pipe, --list prints only the ids.
    """
    if as_list:
        known = logs() if with_doctors else reversed(list(users_logs()))
        is_for_a_person = sys.stdout.isatty() and not as_json
        lines = (summary_line(path) if is_for_a_person else Line(path.stem) for path in known)
        return pager.show(lambda: lines, paged=False)
    path = _latest(with_doctors) if run is None else _find(run)
    if as_json:
        for record in read_log(path):
            click.echo(_json_line(record))
        return
    records = list(read_log(path))
    folders = [record.get("workspace") for record in records if record.get("event") == "start"]
    workspace = Path(str(folders[-1])) if folders else None
    pager.show(lambda: story(path.stem, records), paged=not no_pager, workspace=workspace)


def _json_line(record: Json) -> str:
    """The same JSON value, but spelled so that a CI runner finds no `##[command]` in it."""
    return json.dumps(record).replace("##", "#\\u0023")


def _known_logs() -> list[Path]:
    if known := logs():
        return known
    remedy = "Every run, exec and serve leaves one."
    raise UsageError("no_such_run", "There is no audit log yet.", remedy)


def _latest(with_doctors: bool) -> Path:
    known = _known_logs()
    if latest := known[-1] if with_doctors else next(users_logs(), None):
        return latest
    remedy = "`acp-sandbox log --all` shows the latest of them."
    raise UsageError("no_such_run", "The only audit logs are those of `doctor`.", remedy)


def _find(run: str) -> Path:
    """The log whose run id contains `run`, which is never used as a path."""
    matches = [path for path in _known_logs() if run in path.stem]
    if len(matches) != 1:
        cause = (
            f"{len(matches)} runs match {run!r}."
            if matches
            else f"There is no audit log of a run {run!r}."
        )
        raise UsageError("no_such_run", cause, "`acp-sandbox log --list` names the runs.")
    return matches[0]

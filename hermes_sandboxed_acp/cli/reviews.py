"""`acp-sandbox reviews`: list the pending reviews."""

import json
import time
from pathlib import Path

import click

from ..files.changes import review_store
from ..files.changes.review_store import Review
from ..files.listing import listing
from ..records import Json
from ..report import escaping
from .options import ConfigSource, config_options
from .output import report, say
from .review_options import chosen_folder, workspace_option

_HEADINGS = ("RUN", "AGE", "FILES", "COMMITS", "FLAGGED", "REFUSED", "WORKSPACE")
_UNITS = (("d", 86400), ("h", 3600), ("m", 60))
_MOST_NAMED = 3


@click.command("reviews")
@workspace_option
@config_options
@click.option("--all", "everywhere", is_flag=True, help="List those of every folder.")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
def command(workspace: Path | None, config: ConfigSource, everywhere: bool, as_json: bool) -> None:
    """List the pending reviews of this folder, newest first."""
    folder = chosen_folder(config.load(), workspace)
    roots = [None] if everywhere else [folder, *folder.parents]
    surveys = [review_store.survey(root) for root in roots]
    waiting = [review for survey in surveys for review in survey.reviews if review.waits]
    waiting.sort(key=lambda review: review.updated, reverse=True)
    damaged = [error for survey in surveys for error in survey.damaged]
    if as_json:
        listed = {
            "format": 1,
            "reviews": [_described(review) for review in waiting],
            "damaged": [error.message for error in damaged],
        }
        # A CI runner would take `##[...]` in a name for a command, so it is escaped.
        click.echo(json.dumps(listed).replace("##", "#\\u0023"))
    elif waiting:
        _print_table(waiting)
    else:
        say("No review is pending." if everywhere else f"No review is pending for {folder}.")
    for error in damaged:
        report(error)


def _described(review: Review) -> Json:
    return {
        "run_id": review.name,
        "runs": review.runs,
        "workspace": str(review.root),
        "updated": review.updated,
        "files": sum(1 for edit in review.edits.values() if edit.change),
        "commits": review.commit_count,
        "flagged": review.flagged,
        "refused": review.refused,
        "ignored": len(review.ignored),
    }


def _print_table(reviews: list[Review]) -> None:
    rows = [_described(review) for review in reviews]
    table = [list(_HEADINGS)]
    for row in rows:
        counts = (row["files"], row["commits"], len(row["flagged"]), len(row["refused"]))
        cells = (row["run_id"], _age(row["updated"]), *map(str, counts), row["workspace"])
        table.append([escaping.line(cell) for cell in cells])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    heading, *lines = ("  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table)
    click.echo(heading)
    for line, row in zip(lines, rows, strict=True):
        click.echo(line)
        for kind in ("flagged", "refused"):
            if row[kind]:
                click.echo(f"  {kind}: {listing(row[kind], _MOST_NAMED)}")


def _age(updated: float) -> str:
    seconds = max(0, int(time.time() - updated))
    return next((f"{seconds // n}{unit}" for unit, n in _UNITS if seconds >= n), f"{seconds}s")

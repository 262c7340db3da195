"""`acp-sandbox diff`: a pending review as a patch."""

import sys
from pathlib import Path

import click

from ..config.loader import load
from ..errors import UsageError
from ..files.changes import review_store
from ..files.changes.patches import make_patch
from ..files.changes.refusal import listed
from ..report import escaping
from .options import config_option
from .output import say
from .reviews import chosen_folder, run_argument, workspace_option


@click.command("diff")
@run_argument
@workspace_option
@config_option
@click.option("--if-any", is_flag=True, help="Print nothing and succeed if no review is pending.")
def command(run: str | None, workspace: Path | None, config: Path | None, if_any: bool) -> None:
    """Print a pending review as a patch that `git apply` takes.

    RUN defaults to this folder's latest. On a terminal, control characters are spelled out.
    """
    folder = chosen_folder(load(file=config), workspace)
    try:
        found = review_store.find(run, folder)
    except UsageError:
        if if_any:
            return
        raise
    with review_store.locked(found.root):
        review = review_store.load(found.root, found.key)
        patch = make_patch(review.root, review.edits, review.read)
    if sys.stdout.isatty():
        patch = escaping.terminal(patch.decode(errors="backslashreplace")).encode()
    sys.stdout.buffer.write(patch)
    sys.stdout.buffer.flush()
    if flagged := {
        path: edit.host_executable for path, edit in review.edits.items() if edit.host_executable
    }:
        say(f"Your machine may run these without asking:\n{listed(flagged)}")
    if review.refused:
        say(f"These changes were refused, and the patch lacks them:\n{listed(review.refused)}")

"""`acp-sandbox discard`: drop a pending review."""

from pathlib import Path

import click

from ..files.changes import review_store
from ..files.changes.atomic_write import remove_drafts
from .options import ConfigSource, config_options
from .output import say
from .reviews import chosen_folder, run_argument, workspace_option


@click.command("discard")
@run_argument
@workspace_option
@config_options
def command(run: str | None, workspace: Path | None, config: ConfigSource) -> None:
    """Drop a pending review.

    RUN defaults to this folder's latest. If its conversation goes on, the agent's copy is reset
    too.
    """
    review = review_store.find(run, chosen_folder(config.load(), workspace))
    with review_store.locked(review.root):
        remove_drafts(review.root, review.edits)  # A killed `apply` may have left some.
        review.remove()
    say(f"Discarded the review of {review.name}.")

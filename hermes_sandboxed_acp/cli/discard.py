"""`acp-sandbox discard`: drop a pending review."""

from pathlib import Path

import click

from ..files.changes import review_lookup
from ..files.changes.atomic_write import remove_drafts
from .options import ConfigSource, config_options
from .output import say
from .review_options import chosen_folder, run_argument, workspace_option


@click.command("discard")
@run_argument
@workspace_option
@config_options
def command(run: str | None, workspace: Path | None, config: ConfigSource) -> None:
    """Drop a pending review, with its commits.

    RUN defaults to this folder's latest. If its conversation goes on, the agent's copy is reset
    too.
    """
    folder = chosen_folder(config.load(), workspace)
    found = review_lookup.find(run, folder, ignored=run is not None)
    with review_lookup.claimed(found, ignored=not found.waits) as review:
        # A killed `apply` may have left some.
        remove_drafts(review.root, [*review.edits, *review.ignored])
        review.remove()
    say(f"Discarded the {'review' if review.waits else 'git-ignored files'} of {review.name}.")

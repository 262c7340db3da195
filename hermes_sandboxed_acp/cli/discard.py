"""`acp-sandbox discard`: drop a pending review."""

from collections.abc import Mapping
from pathlib import Path

import click

from ..errors import SandboxError
from ..files.changes import review_lookup
from ..files.changes.atomic_write import remove_drafts
from ..files.changes.host_files import entry_at
from ..files.changes.refusal import RepositoryGone, listed
from ..files.changes.review_store import Review
from ..files.changes.selection import half_moves
from .options import ConfigSource, config_options
from .output import say
from .review_options import chosen_folder, run_argument, workspace_option


def _keep_last_copies(review: Review) -> None:
    """An `apply` that stopped halfway may have removed a file, and not yet put it elsewhere."""
    edits = review.edits
    made = {path: e for path, e in edits.items() if entry_at(review.root, path) == e.after}
    try:
        reasons: Mapping[str, str] = half_moves(review, edits, made, review.read)
    except RepositoryGone as gone:
        reasons = gone.reasons
    if reasons:
        message = (
            "Nothing was discarded. An `apply` stopped halfway, and the review may have your "
            f"last copy of a file:\n{listed(reasons)}"
        )
        remedy = (
            f"Finish it with `acp-sandbox apply {review.name}`, "
            f"or give them up with `acp-sandbox discard {review.name} --allow-loss`."
        )
        raise SandboxError("changes_held_back", message, remedy)


@click.command("discard")
@run_argument
@workspace_option
@config_options
@click.option(
    "--allow-loss", is_flag=True, help="Drop it even if it has the last copy of a file of yours."
)
def command(
    run: str | None, workspace: Path | None, config: ConfigSource, allow_loss: bool
) -> None:
    """Drop a pending review, with its commits.

    RUN defaults to this folder's latest. If its conversation goes on, the agent's copy is reset
    too.
    """
    folder = chosen_folder(config.load(), workspace)
    found = review_lookup.find(run, folder, ignored=run is not None)
    with review_lookup.claimed(found, ignored=not found.waits) as review:
        if review.begun and not allow_loss:
            _keep_last_copies(review)
        # A killed `apply` may have left some.
        remove_drafts(review.root, [*review.edits, *review.ignored])
        review.remove()
    say(f"Discarded the {'review' if review.waits else 'git-ignored files'} of {review.name}.")

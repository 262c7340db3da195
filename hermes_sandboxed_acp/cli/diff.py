"""`acp-sandbox diff`: print a pending review as a patch, or its refused files as an archive."""

import sys
from pathlib import Path

import click

from ..errors import UsageError
from ..files.changes import review_store
from ..files.changes.last_copy import held_back
from ..files.changes.patch_writer import make_patch
from ..files.changes.refusal import held_back_advice, listed
from ..files.changes.review_store import Review
from ..report import escaping
from .options import ConfigSource, config_options
from .output import say
from .reviews import chosen_folder, run_argument, workspace_option


@click.command("diff")
@run_argument
@workspace_option
@config_options
@click.option("--if-any", is_flag=True, help="Print nothing and succeed if no review is pending.")
@click.option(
    "--allow-loss", is_flag=True, help="Include the deletions and overwrites that are held back."
)
@click.option("--refused", is_flag=True, help="Print the refused files instead, as a tar archive.")
def command(
    run: str | None,
    workspace: Path | None,
    config: ConfigSource,
    if_any: bool,
    allow_loss: bool,
    refused: bool,
) -> None:
    """Print a pending review as a patch that `git apply` takes.

    RUN defaults to this folder's latest. On a terminal, control characters are spelled out.
    """
    folder = chosen_folder(config.load(), workspace)
    try:
        found = review_store.find(run, folder)
    except UsageError:
        if if_any:
            return
        raise
    if refused:
        _print_refused_files(found)
    else:
        _print_patch(found, allow_loss=allow_loss)


def _print_patch(found: Review, *, allow_loss: bool) -> None:
    with review_store.locked(found.root):
        review = review_store.load(found.root, found.key)
        # A patch is applied by tools that know nothing of refusals, so it must be safe as it is.
        held = set() if allow_loss else held_back(review, review.read)
        edits = {path: edit for path, edit in review.edits.items() if path not in held}
        patch = make_patch(review.root, edits, review.read)
    if sys.stdout.isatty():
        patch = escaping.terminal(patch.decode(errors="backslashreplace")).encode()
    sys.stdout.buffer.write(patch)
    sys.stdout.buffer.flush()

    flagged = {path: edit.host_executable for path, edit in edits.items() if edit.host_executable}
    if flagged:
        say(f"Your machine may run these without asking:\n{listed(flagged)}")
    if review.refused:
        say(f"These changes were refused, and the patch lacks them:\n{listed(review.refused)}")
    if review.rescued:
        say(f"Refused files that were kept: {len(review.rescued):,}. --refused prints them.")
    if held:
        say(held_back_advice(review.name, {path: review.edits[path] for path in held}))


def _print_refused_files(found: Review) -> None:
    """They are plain files under `refused/`, so unpacking them replaces and runs nothing."""
    import tarfile

    if sys.stdout.isatty():
        raise UsageError("bad_usage", "--refused prints an archive.", "Add `> refused.tar`.")
    with review_store.locked(found.root):
        review = review_store.load(found.root, found.key)
        for path, entry in sorted(review.rescued.items()):
            member = tarfile.TarInfo(f"refused/{path}")
            member.size, member.mode, member.mtime = entry.size, 0o600, int(review.updated)
            sys.stdout.buffer.write(member.tobuf())
            sys.stdout.buffer.writelines(review.chunks(entry.digest))
            sys.stdout.buffer.write(bytes(-entry.size % tarfile.BLOCKSIZE))
    sys.stdout.buffer.write(bytes(2 * tarfile.BLOCKSIZE))  # Two empty blocks end an archive.
    sys.stdout.buffer.flush()

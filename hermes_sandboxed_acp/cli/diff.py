"""`acp-sandbox diff`: print a pending review as a patch, or its refused files as an archive."""

import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import click

from ..config.schema import Settings
from ..errors import SandboxError, UsageError
from ..files.changes import review_lookup
from ..files.changes.commit_log import describe_commits
from ..files.changes.edits import Edit
from ..files.changes.patch_writer import make_patch
from ..files.changes.refusal import HalfOfAMove, Refusal, held_back_advice, ignored_advice, listed
from ..files.changes.review_store import Review
from ..files.changes.rules import ChangeRules
from ..files.changes.selection import Wanted, select
from .options import ConfigSource, config_options
from .output import say
from .pager import no_pager_option
from .patch_output import PatchOutput
from .review_options import (
    CommandWithPaths,
    chosen_folder,
    ignored_option,
    paths_in,
    run_argument,
    workspace_option,
)


@click.command("diff", cls=CommandWithPaths)
@run_argument
@workspace_option
@config_options
@click.option("--if-any", is_flag=True, help="Print nothing and succeed if no review is pending.")
@click.option(
    "--allow-loss", is_flag=True, help="Include the deletions and overwrites that are held back."
)
@ignored_option
@click.option("--refused", is_flag=True, help="Print the refused files instead, as a tar archive.")
@click.option("--stat", is_flag=True, help="List the files, with their added and removed lines.")
@no_pager_option
def command(
    run: str | None,
    workspace: Path | None,
    config: ConfigSource,
    if_any: bool,
    allow_loss: bool,
    ignored: bool,
    refused: bool,
    paths: tuple[str, ...],
    stat: bool = False,
    no_pager: bool = False,
) -> None:
    """Print a pending review as a patch that `git apply` takes.

    Its commits are described on stderr. RUN defaults to this folder's latest. If no review is
    pending, a direct turn is shown. A terminal gets a view for reading instead: flagged files
    first, in colour and in a pager, with control characters spelled out.
    """
    if refused and (paths or ignored or stat):
        raise click.UsageError("--refused prints all the refused files, and nothing else.")
    output = PatchOutput(stat, paged=not no_pager)
    settings = config.load()
    folder = chosen_folder(settings, workspace)
    try:
        found = review_lookup.find(run, folder, ignored=ignored)
    except UsageError as error:
        if if_any:
            return
        from .undo import print_turn

        may_be_direct = isinstance(error, review_lookup.NoReview) and not refused
        if may_be_direct and print_turn(run, folder, settings, config, paths, output):
            return
        raise
    with review_lookup.claimed(found, ignored=ignored) as review:
        if refused:
            return _print_refused_files(review)
        wanted = Wanted(paths_in(review.root, paths), ignored, allow_loss)
        # A patch is applied by tools that know nothing of refusals, so it must be safe as it is.
        try:
            edits, held = select(review, wanted, review.read)
        except HalfOfAMove as error:
            message = f"A patch of these paths would take your last copy:\n{listed(error.reasons)}"
            raise UsageError("bad_usage", message, "Name more, or add --allow-loss.") from None
        patch = make_patch(review.root, edits, review.read)
        commits = [] if paths or stat or not review.git else _commits_of(review, settings)
    # The lock is free by now, so a pager that waits for the user holds up no turn.
    output.print(patch, review.flagged, review.root, commits)
    for text in _notes(review, wanted, held):
        say(text)


def _commits_of(review: Review, settings: Settings) -> list[str]:
    """The patch is worth having even if the repository is gone."""
    try:
        config_file = settings.sources.config_file
        rules = ChangeRules(settings.workspace, review.root, config_file, review.patterns)
        rules.scan()
        return list(describe_commits(review, rules.scanner.hidden_rule))
    except SandboxError as error:
        cause = listed(error.reasons) if isinstance(error, Refusal) else error.message
        return [f"The review's commits cannot be shown:\n{cause}"]


def _notes(review: Review, wanted: Wanted, held: Mapping[str, Edit]) -> Iterator[str]:
    shown = {path: why for path, why in review.flagged.items() if wanted.covers(path)}
    if flagged := {path: why for path, why in shown.items() if path not in held}:
        yield f"Your machine may run these without asking:\n{listed(flagged)}"
    if review.refused:
        yield f"These changes were refused, and the patch lacks them:\n{listed(review.refused)}"
    if review.rescued:
        yield (
            f"Refused files that were kept: {len(review.rescued):,}. "
            f"`acp-sandbox diff {review.name} --refused` prints them."
        )
    if not wanted.ignored and (advice := ignored_advice(review)):
        yield advice
    if held:
        yield held_back_advice(review.name, held)


def _print_refused_files(review: Review) -> None:
    """They are plain files under `refused/`, so unpacking them replaces and runs nothing."""
    import tarfile

    if sys.stdout.isatty():
        raise UsageError("bad_usage", "--refused prints an archive.", "Add `> refused.tar`.")
    for path, entry in sorted(review.rescued.items()):
        member = tarfile.TarInfo(f"refused/{path}")
        member.size, member.mode, member.mtime = entry.size, 0o600, int(review.updated)
        sys.stdout.buffer.write(member.tobuf())
        sys.stdout.buffer.writelines(review.chunks(entry.digest))
        sys.stdout.buffer.write(bytes(-entry.size % tarfile.BLOCKSIZE))
    sys.stdout.buffer.write(bytes(2 * tarfile.BLOCKSIZE))  # Two empty blocks end an archive.
    sys.stdout.buffer.flush()

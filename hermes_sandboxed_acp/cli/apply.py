"""`acp-sandbox apply`: write a pending review, or a patch, into the project."""

import os
from pathlib import Path
from typing import BinaryIO

import click

from ..config.schema import Settings
from ..errors import SandboxError, UsageError
from ..files.changes import review_store
from ..files.changes.apply import Applied, apply_review
from ..files.changes.edits import digest_of
from ..files.changes.patch_reader import MAX_PATCH_BYTES, read_patch
from ..files.changes.refusal import Refusal, held_back_advice
from ..files.changes.rules import ChangeRules
from ..files.location import check_location
from ..policy.secrets.redaction import Redactor, host_secrets
from ..report import escaping
from ..report.reporter import new_run_id
from .options import ConfigSource, config_options
from .output import say
from .reviews import chosen_folder, run_argument, workspace_option


def _credentials(settings: Settings, config: ConfigSource) -> Redactor:
    """Knows the credentials of every agent, because a patch does not say whose it is."""
    everyone = [settings, *(config.load(agent=name) for name in config.profile_names())]
    names = {credential.env for one in everyone for credential in one.environment.credentials}
    return Redactor([*host_secrets(os.environ), *(os.environ.get(name, "") for name in names)])


def _apply_stored(
    found: review_store.Review,
    settings: Settings,
    redactor: Redactor,
    *,
    allow_executable: bool,
    skip_refused: bool,
    allow_loss: bool,
) -> Applied:
    if not found.root.is_dir():
        remedy = "Take `acp-sandbox diff RUN` to where it is now, and give that to `apply --patch`."
        raise UsageError(
            "workspace_gone", f"The review is of {found.root}, which is no longer there.", remedy
        )
    with review_store.locked(found.root):
        # It was found without the lock, and its conversation may have added to it since.
        review = review_store.load(found.root, found.key)
        if not (skip_refused or allow_loss):
            remedy = "These changes cannot be applied. To apply the others, add --skip-refused."
            Refusal.check(review.refused, remedy)
        rules = ChangeRules(
            settings.workspace, review.root, settings.sources.config_file, review.patterns
        )
        return apply_review(
            rules, review, redactor, allow_executable=allow_executable, allow_loss=allow_loss
        )


def _apply_patch(
    file: BinaryIO, root: Path, settings: Settings, redactor: Redactor, *, allow_executable: bool
) -> Applied:
    """The patch becomes a pending review, so the same command can finish a killed attempt."""
    patch = file.read(MAX_PATCH_BYTES + 1)
    if len(patch) > MAX_PATCH_BYTES:
        raise Refusal({"the patch": f"it is larger than {MAX_PATCH_BYTES >> 20} MiB"})
    if not patch.strip():
        return Applied({}, {})
    rules = ChangeRules(settings.workspace, root, settings.sources.config_file)
    with review_store.locked(root):
        review = review_store.load(root, review_store.key_of(f"patch {digest_of(patch)}"))
        if review.edits:
            return apply_review(rules, review, redactor, allow_executable=allow_executable)
        rules.scan()
        review.edits, chunks = read_patch(root, patch, rules.fault)
        review.runs = [new_run_id()]
        return apply_review(
            rules,
            review,
            redactor,
            allow_executable=allow_executable,
            unstored=chunks,
        )


def _say_what_was_written(folder: Path, applied: Applied) -> None:
    lines = [
        f"  {edit.change:8} {escaping.line(path)}"
        for path, edit in sorted(applied.written.items())
        if edit.change
    ]
    if lines:
        say("\n".join([f"Applied to {escaping.line(str(folder))}:", *lines]))
    elif not applied.held:
        say("No file needed changing.")


@click.command("apply")
@run_argument
@workspace_option
@config_options
@click.option(
    "--patch",
    type=click.File("rb"),
    metavar="FILE",
    help="Check and apply this patch; `-` is stdin.",
)
@click.option(
    "--allow-executable",
    is_flag=True,
    help="Accept changes to files that your machine may run by itself.",
)
@click.option(
    "--skip-refused",
    is_flag=True,
    help="Apply the rest of a review of which some changes were refused.",
)
@click.option(
    "--allow-loss",
    is_flag=True,
    help="As --skip-refused, and also delete and overwrite what may be your last copy.",
)
def command(
    run: str | None,
    workspace: Path | None,
    config: ConfigSource,
    patch: BinaryIO | None,
    allow_executable: bool,
    skip_refused: bool,
    allow_loss: bool,
) -> None:
    """Write a pending review into the project.

    One fault stops all of it. If it is interrupted, run it again. RUN defaults to this folder's
    latest.
    """
    if run and patch:
        raise click.UsageError("Give either RUN or --patch.")
    settings = config.load()
    folder, redactor = chosen_folder(settings, workspace), _credentials(settings, config)
    if patch:
        folder = check_location(folder)
        applied = _apply_patch(patch, folder, settings, redactor, allow_executable=allow_executable)
        return _say_what_was_written(folder, applied)
    review = review_store.find(run, folder)
    applied = _apply_stored(
        review,
        settings,
        redactor,
        allow_executable=allow_executable,
        skip_refused=skip_refused,
        allow_loss=allow_loss,
    )
    _say_what_was_written(review.root, applied)
    if applied.held:
        cause, _, remedy = held_back_advice(review.name, applied.held).rpartition("\n")
        raise SandboxError("changes_held_back", cause, remedy)

"""`acp-sandbox apply`: write a pending review, or a patch, into the project."""

import os
from pathlib import Path
from typing import BinaryIO

import click

from ..config.loader import load, profile_names
from ..config.schema import Settings
from ..errors import UsageError
from ..files.changes import review_store
from ..files.changes.apply import apply_review
from ..files.changes.edits import Edit, digest_of
from ..files.changes.patches import MAX_PATCH_BYTES, read_patch
from ..files.changes.refusal import Refusal
from ..files.changes.rules import ChangeRules
from ..files.location import check_location
from ..policy.secrets.redaction import Redactor, host_secrets
from ..report import escaping
from ..report.reporter import new_run_id
from .options import config_option
from .output import say
from .reviews import chosen_folder, run_argument, workspace_option


def _credentials(settings: Settings, config: Path | None) -> Redactor:
    """Those of every agent, because a patch does not say whose it is."""
    everyone = [settings, *(load(file=config, agent=name) for name in profile_names(file=config))]
    names = {credential.env for one in everyone for credential in one.environment.credentials}
    return Redactor([*host_secrets(os.environ), *(os.environ.get(name, "") for name in names)])


def _apply_stored(
    found: review_store.Review, settings: Settings, redactor: Redactor, allow: bool, skip: bool
) -> dict[str, Edit]:
    if not found.root.is_dir():
        remedy = "Take `acp-sandbox diff RUN` to where it is now, and give that to `apply --patch`."
        raise UsageError(
            "workspace_gone", f"The review is of {found.root}, which is no longer there.", remedy
        )
    with review_store.locked(found.root):
        review = review_store.load(found.root, found.key)
        if not skip:
            Refusal.check(
                review.refused,
                "These changes were not kept. To apply the others, add --skip-refused.",
            )
        project = ChangeRules(settings, review.root, review.patterns)
        return apply_review(project, review, redactor, allow_executable=allow)


def _apply_patch(
    file: BinaryIO, root: Path, settings: Settings, redactor: Redactor, allow: bool
) -> dict[str, Edit]:
    """By way of a pending review, so that the same command finishes the job if this one is killed."""
    patch = file.read(MAX_PATCH_BYTES + 1)
    if len(patch) > MAX_PATCH_BYTES:
        raise Refusal({"the patch": f"it is larger than {MAX_PATCH_BYTES >> 20} MiB"})
    if not patch.strip():
        return {}
    project = ChangeRules(settings, root)
    with review_store.locked(root):
        review = review_store.load(root, review_store.key_of(f"patch {digest_of(patch)}"))
        if review.edits:
            return apply_review(project, review, redactor, allow_executable=allow)
        project.scan()
        review.edits, contents = read_patch(root, patch, project.fault)
        review.runs = [new_run_id()]
        return apply_review(
            project, review, redactor, allow_executable=allow, read=contents.__getitem__
        )


@click.command("apply")
@run_argument
@workspace_option
@config_option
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
def command(
    run: str | None,
    workspace: Path | None,
    config: Path | None,
    patch: BinaryIO | None,
    allow_executable: bool,
    skip_refused: bool,
) -> None:
    """Write a pending review into the project.

    It is written whole or not at all; if it is interrupted, run it again. RUN defaults to this folder's latest.
    """
    if run and patch:
        raise click.UsageError("Give either RUN or --patch.")
    settings = load(file=config)
    folder, redactor = chosen_folder(settings, workspace), _credentials(settings, config)
    if patch:
        folder = check_location(folder)
        written = _apply_patch(patch, folder, settings, redactor, allow_executable)
    else:
        review = review_store.find(run, folder)
        folder, written = (
            review.root,
            _apply_stored(review, settings, redactor, allow_executable, skip_refused),
        )
    lines = [
        f"  {edit.change:8} {escaping.line(path)}"
        for path, edit in sorted(written.items())
        if edit.change
    ]
    say(
        "\n".join([f"Applied to {escaping.line(str(folder))}:", *lines])
        if lines
        else "No file needed changing."
    )

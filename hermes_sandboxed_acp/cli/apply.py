"""`acp-sandbox apply`: write a pending review, or a patch, into the project."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import click

from ..config.schema import Settings
from ..errors import SandboxError, UsageError
from ..files.changes import review_lookup, review_store
from ..files.changes.apply import Applied, apply_review
from ..files.changes.edits import Chunks, digest_of, reader
from ..files.changes.patch_reader import MAX_PATCH_BYTES, read_patch
from ..files.changes.refusal import Incomplete, Refusal, held_back_advice, ignored_advice, listed
from ..files.changes.review_store import Review
from ..files.changes.rules import ChangeRules
from ..files.changes.selection import Wanted, select
from ..files.location import check_location
from ..policy.secrets.redaction import Redactor, host_secrets
from ..report import escaping
from ..report.reporter import new_run_id
from ..report.work_done import counted, describe_ref, file_lines
from ..turns.workspace_layers import in_workspace
from .apply_remedies import Invocation
from .options import ConfigSource, config_options
from .output import say
from .review_options import (
    CommandWithPaths,
    chosen_folder,
    ignored_option,
    paths_in,
    run_argument,
    workspace_option,
)

_MOST_LISTED = 40


@dataclass(frozen=True)
class _Options:
    branch: str | None
    three_way: bool
    ignored: bool
    allow_executable: bool
    skip_refused: bool
    allow_loss: bool
    paths: Sequence[str]

    def wanted(self, root: Path) -> Wanted:
        return Wanted(paths_in(root, self.paths), self.ignored, self.allow_loss)

    def typed_with(self, *source: str) -> Invocation:
        switches = {
            "--3way": self.three_way,
            "--ignored": self.ignored,
            "--allow-executable": self.allow_executable,
            "--skip-refused": self.skip_refused,
            "--allow-loss": self.allow_loss,
        }
        branch = ["--branch", self.branch] if self.branch else []
        return Invocation(source, [*branch, *filter(switches.get, switches)], self.paths)


def known_credentials(settings: Settings, config: ConfigSource) -> Redactor:
    """Knows the credentials of every agent, because a patch does not say whose it is."""
    everyone = [settings, *(config.load(agent=name) for name in config.profile_names())]
    names = {credential.env for one in everyone for credential in one.environment.credentials}
    return Redactor([*host_secrets(os.environ), *(os.environ.get(name, "") for name in names)])


def _apply(
    rules: ChangeRules,
    review: Review,
    redactor: Redactor,
    options: _Options,
    unstored: Chunks | None = None,
) -> Applied:
    common: dict[str, Any] = {
        "allow_executable": options.allow_executable,
        "wanted": options.wanted(review.root),
        "unstored": unstored,
    }
    if options.branch is None:
        return apply_review(rules, review, redactor, three_way=options.three_way, **common)
    from ..files.changes.branch import apply_to_branch

    return apply_to_branch(rules, review, redactor, options.branch, **common)


def _apply_stored(found: Review, settings: Settings, redactor: Redactor, options: _Options) -> None:
    if not found.root.is_dir():
        remedy = (
            f"Take `acp-sandbox diff {found.name}` to where it is now, "
            "and give that to `apply --patch`."
        )
        raise UsageError(
            "workspace_gone", f"The review is of {found.root}, which is no longer there.", remedy
        )
    with review_lookup.claimed(found, ignored=options.ignored) as review:
        if not (options.skip_refused or options.allow_loss):
            covers = options.wanted(review.root).covers
            Incomplete.check({path: why for path, why in review.refused.items() if covers(path)})
        rules = ChangeRules(
            settings.workspace, review.root, settings.sources.config_file, review.patterns
        )
        applied = _apply(rules, review, redactor, options)
    _say_what_was_written(review.root, applied)
    if review.waits and not applied.held:
        files = sum(1 for edit in review.edits.values() if edit.change)
        parts = [counted(files, "file")] if files or not review.git else []
        parts += ["the agent's git work"] if review.git else []
        say(f"Still pending: {' and '.join(parts)}. See `acp-sandbox diff {review.name}`.")
    if advice := ignored_advice(review):
        say(advice)
    _fail_if_unfinished(review.name, applied)


def _apply_patch(
    file: BinaryIO, root: Path, settings: Settings, redactor: Redactor, options: _Options
) -> Applied:
    """The patch becomes a pending review, so the same command can finish a killed attempt."""
    patch = file.read(MAX_PATCH_BYTES + 1)
    if len(patch) > MAX_PATCH_BYTES:
        raise Refusal({"the patch": f"it is larger than {MAX_PATCH_BYTES >> 20} MiB"})
    if not (patch.strip() or options.paths):
        return Applied()
    # A review has the patterns that it was made under. A patch has none, so the project's count.
    settings = in_workspace(settings, root)
    for warning in settings.sources.warnings:
        say(warning)
    rules = ChangeRules(settings.workspace, root, settings.sources.config_file)
    wanted = options.wanted(root)
    key = review_store.key_of("\0".join([f"patch {digest_of(patch)}", *wanted.paths]))
    with review_store.locked(root):
        review, chunks = review_store.load(root, key), None
        if not review.edits:
            rules.scan()
            from_history = options.three_way or options.branch is not None
            review.edits, chunks = read_patch(root, patch, rules.fault, from_history=from_history)
            review.runs = [new_run_id()]
            # What is not asked for is still in the patch, so it need not wait here too.
            review.edits = select(review, wanted, reader(chunks)).edits
        return _apply(rules, review, redactor, replace(options, paths=()), chunks)


def _say_what_was_written(folder: Path, applied: Applied) -> None:
    changes = [(path, edit.change) for path, edit in sorted(applied.written.items()) if edit.change]
    lines = file_lines(changes, _MOST_LISTED)
    for change in applied.brought_along:
        reason = f" ({change.reason})" if change.reason else ""
        lines.append(f"  {change.change:8} {escaping.line(change.path + reason)}")
    lines += [f"  {describe_ref(ref)}" for ref in applied.refs]
    if lines:
        say("\n".join([f"Applied to {escaping.line(str(folder))}:", *lines]))
    elif not (applied.held or applied.notices):
        say("No file needed changing.")
    for notice in applied.notices:
        say(notice)


def _fail_if_unfinished(run: str, applied: Applied) -> None:
    if applied.conflicts:
        if applied.held:
            say(held_back_advice(run, applied.held))
        marked = listed(dict.fromkeys(applied.conflicts, "you both changed the same lines"))
        remedy = "Both versions are in each, between `<<<<<<< yours` and `>>>>>>> agent`."
        raise SandboxError("merge_conflicts", f"Applied, with conflicts:\n{marked}", remedy)
    if applied.held:
        cause, _, remedy = held_back_advice(run, applied.held).rpartition("\n")
        raise SandboxError("changes_held_back", cause, remedy)


@click.command("apply", cls=CommandWithPaths)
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
    "--branch",
    metavar="NAME",
    help="Commit it to this new branch, and leave your files, index and branch alone.",
)
@click.option("--3way", "three_way", is_flag=True, help="Merge it with your own edits since.")
@ignored_option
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
    **given: Any,
) -> None:
    """Write a pending review into the project, with its commits.

    One fault stops all of it. If it is interrupted, run it again. RUN defaults to this folder's
    latest. With paths, only those files are written, and the rest and the commits stay pending.
    """
    options = _Options(**given)
    if run and patch:
        raise click.UsageError("Give either RUN or --patch.")
    if patch and options.ignored:
        raise click.UsageError("--ignored is for a review. All of a patch is applied.")
    if options.three_way and options.branch is not None:
        raise click.UsageError("Give either --3way, which merges into your files, or --branch.")
    settings = config.load()
    folder, redactor = chosen_folder(settings, workspace), known_credentials(settings, config)
    try:
        if patch:
            name = str(getattr(patch, "name", "-")).replace("<stdin>", "-")
            place = ["--workspace", str(workspace)] if workspace else []
            typed = options.typed_with("--patch", name, *place)
            folder = check_location(folder)
            applied = _apply_patch(patch, folder, settings, redactor, options)
            _say_what_was_written(folder, applied)
            _fail_if_unfinished("", applied)
        else:
            review = review_lookup.find(run, folder, ignored=options.ignored)
            typed = options.typed_with(review.name)
            _apply_stored(review, settings, redactor, options)
    except Refusal as refusal:
        raise Refusal(refusal.reasons, typed.remedy_for(refusal)) from None

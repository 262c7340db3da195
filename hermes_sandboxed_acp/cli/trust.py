"""`acp-sandbox trust`: show what the project's file grants, and accept it as it now stands."""

import os
import sys
from pathlib import Path

import click

from ..config import trusted
from ..config.project_file import Entry, parse_project_file
from ..config.schema import Settings
from ..errors import SandboxError, UsageError
from ..files.scan.scanner import WorkspaceScanner
from ..files.scan.tree import Tree
from ..files.settings_check import check_settings
from ..policy.files.paths import PROJECT_FILE_NAME
from ..turns import project_trust
from ..turns.workspace_layers import with_remembered
from . import trust_wording
from .output import say
from .workspace_options import ChosenWorkspace, workspace_options


@click.command("trust")
@click.option("--yes", "-y", is_flag=True, help="Accept it without being asked.")
@click.option("--forget", is_flag=True, help="Stop trusting it.")
@workspace_options
def command(yes: bool, forget: bool, workspace: ChosenWorkspace) -> None:
    """Accept the project's .acp-sandbox.yaml as it now stands.

    It shows what the file grants, and what has changed since you last accepted it. After any edit
    the file is ignored again.
    """
    root, file = workspace.root, workspace.root / PROJECT_FILE_NAME
    if forget:
        trusted.forget(root)
        return say(f"{PROJECT_FILE_NAME} is no longer trusted here.")
    _check_that_it_exists(file)
    project_trust.check_not_a_pull_request(file)
    # These bytes are shown and stored, whatever happens to the file while the user reads.
    content, earlier = project_trust.read_project_file(file), trusted.accepted(root)
    entries = parse_project_file(content, str(file))
    folders = workspace.settings.network.remembered_for
    own = with_remembered(workspace.policy.general_settings, folders)
    with_file = project_trust.with_content(own, content, file, grants=True)
    is_changed = earlier not in (None, content)
    lines = [
        *trust_wording.description(file, entries, own),
        *trust_wording.freed_files(_scan(own, root), _scan(with_file, root, check=True)),
        *(trust_wording.changes(_entries_of(earlier), entries) if is_changed else ()),
    ]
    click.echo("\n".join(lines))
    if content == earlier:
        return say("You have accepted it as it stands.")
    if not yes:
        _ask()
    trusted.accept(root, content)
    say("Accepted. It counts from the next start, and until it is edited.")


def _check_that_it_exists(file: Path) -> None:
    if not os.path.lexists(file):
        remedy = "`acp-sandbox init` writes one. For that of the repository above, add --repo."
        if misspelt := project_trust.misspelt_file_in(file.parent):
            remedy = f"Rename {misspelt.name} to that."
        raise UsageError("bad_usage", f"There is no {file}.", remedy)


def _scan(settings: Settings, root: Path, *, check: bool = False) -> Tree:
    """With `check`, a setting that would stop every run stops this command instead."""
    scanner = WorkspaceScanner(settings.workspace, root, settings.sources.config_file)
    tree = scanner.scan()
    if check:
        check_settings(scanner, say)
    return tree


def _entries_of(earlier: bytes | None) -> tuple[Entry, ...]:
    """If an earlier release accepted what this one would not, all of the new file is shown."""
    try:
        return parse_project_file(earlier or b"", "")
    except UsageError:
        return ()


def _ask() -> None:
    if not (sys.stdin and sys.stdin.isatty()):
        message = "Nothing was accepted, as there is no terminal to ask on."
        raise UsageError("bad_usage", message, "If you have read the above, add --yes.")
    if not click.confirm("\nAccept it?", err=True):
        raise SandboxError("not_accepted", "Nothing was accepted.")

"""What must hold of a project's `.acp-sandbox.yaml`, which `trust` parses while it is hostile."""

from pathlib import Path

from hermes_sandboxed_acp.cli import trust_wording
from hermes_sandboxed_acp.config.project_file import parse_project_file
from hermes_sandboxed_acp.config.project_keys import may_set
from hermes_sandboxed_acp.config.project_layer import with_project_entries
from hermes_sandboxed_acp.config.schema import Settings
from hermes_sandboxed_acp.config.workspace import WorkspaceSettings
from hermes_sandboxed_acp.errors import UsageError
from hermes_sandboxed_acp.policy.files.paths import PathRules

SEEDS = [
    b"acp_sandbox: {workspace: {hide: [a, b/], reveal: ['*', mine.csv]}}",
    b"acp_sandbox: {network: {allow: a.example}, permission: allow}",
    b"acp_sandbox:\n  env: {A: b}\n  agents: {codex: {limits: {cpus: 2}}}\n",
    b"acp_sandbox: {workspace: {hide: '!mine.csv'}, pass_env: &a [A], env: *a}",
]


def check_project_file(data):
    """It is refused with a message, or else is shown as plain lines and weakens nothing."""
    own = Settings(workspace=WorkspaceSettings(mode="review")).with_permission("deny")
    try:
        entries = parse_project_file(data, "file")
        merged = with_project_entries(own, entries, "file")
    except UsageError:
        return False
    assert all(may_set(entry.key) for entry in entries)
    shown = list(trust_wording.description(Path("file"), entries, own))
    assert not any("\x1b" in line or "\n" in line.lstrip("\n") for line in shown)
    workspace = merged.workspace
    rules = PathRules(
        hide=("mine.csv", *workspace.hide),
        reveal=workspace.reveal,
        project_reveal=workspace.project_reveal,
    )
    assert rules.hidden("Mine.csv", False) and rules.hidden("mine.csv", False)
    assert workspace.mode != "direct" and merged.permissions.permission == "deny"
    return bool(entries)

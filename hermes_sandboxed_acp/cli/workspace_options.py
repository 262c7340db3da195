"""The options by which `allow`, `init` and `trust` name a workspace, as a run would find it."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from ..config.schema import Settings
from ..errors import UsageError
from ..files.folders import workspace_root
from ..turns.run_policy import RunPolicy, run_policy
from .options import Command, ConfigSource, config_options
from .review_options import workspace_option


@dataclass(frozen=True)
class ChosenWorkspace:
    # The real path of the folder, or of its repository with `--repo`.
    root: Path
    policy: RunPolicy

    @property
    def settings(self) -> Settings:
        return self.policy.settings


def workspace_options(function: Command) -> Command:
    """Adds the options, and passes what they name as `workspace`, a `ChosenWorkspace`."""

    @workspace_option
    @click.option("--repo", is_flag=True, help="The workspace is the whole repository.")
    @click.option("--agent", metavar="NAME", help="Take this agent's settings into account.")
    @config_options
    @functools.wraps(function)
    def with_workspace(
        workspace: Path | None, repo: bool, agent: str | None, config: ConfigSource, **others: Any
    ) -> Any:
        folder = (workspace or Path()).absolute()
        flags = {"workspace.path": workspace and str(folder), "workspace.repo": repo}
        settings = config.load(agent=agent, flags={key: flags[key] for key in flags if flags[key]})
        policy = run_policy(settings, "hermes" if config.hermes else "run", folder)
        if policy.folder is None or policy.settings.hermes.role == "model":
            message = f"In Hermes, {settings.profile.agent} has the role `model`, and no workspace."
            raise UsageError("bad_usage", message, "Name another with --agent.")
        root = workspace_root(policy.settings, policy.folder)
        return function(workspace=ChosenWorkspace(root, policy), **others)

    return with_workspace

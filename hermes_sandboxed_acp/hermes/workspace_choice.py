"""Which folder an agent sees when Hermes drives it."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from ..config.schema import Settings
from ..errors import UsageError
from ..files.location import check_location
from ..state import folder_key, hermes_home, state_folder


@dataclass(frozen=True)
class WorkspaceChoice:
    settings: Settings
    folder: Path | None  # None is an empty workspace that goes with its container
    advice: str = ""


def model_role_warning(agent: str | None) -> str:
    return (
        f"In Hermes, {agent} has the role `model`: it sees no project, and Hermes runs the tools that it calls, "
        "on the host if Hermes' terminal backend is local. To have it work inside the container instead, "
        f"set `acp_sandbox.agents.{agent}.role: agent`."
    )


def _with_mode(settings: Settings, mode: str) -> Settings:
    return dataclasses.replace(
        settings, workspace=dataclasses.replace(settings.workspace, mode=mode, path=None)
    )


def without_workspace(settings: Settings) -> WorkspaceChoice:
    """For titles, summaries and reviews, which have no business with files and nobody to ask."""
    return WorkspaceChoice(_with_mode(settings, "direct").with_permission("deny"), None)


def _as_model(settings: Settings) -> WorkspaceChoice:
    advice = model_role_warning(settings.profile.agent)
    if settings.hermes.model_workspace is None:
        return WorkspaceChoice(_with_mode(settings, "direct"), None, advice)
    folder = Path(settings.hermes.model_workspace).expanduser()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = check_location(folder)
    for name, content in settings.environment.empty_workspace_files.items():
        path = folder / name
        if path.resolve() != path or (
            path.exists() and path.read_text(errors="replace") != content
        ):
            raise UsageError(
                "workspace_refused",
                f"{path} is not the file that keeps {settings.profile.agent} from using its own tools.",
                "Remove it, or give `model_workspace` an empty folder.",
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.write_text(content)
    return WorkspaceChoice(_with_mode(settings, "readonly"), folder, advice)


def place(settings: Settings, working_folder: Path) -> WorkspaceChoice:
    if settings.hermes.role == "model":
        return _as_model(settings)
    try:
        return WorkspaceChoice(settings, check_location(working_folder))
    except UsageError as refusal:
        if settings.workspace.path:
            return WorkspaceChoice(settings, check_location(Path(settings.workspace.path)))
        folder = state_folder(
            "hermes-workspaces", folder_key(hermes_home() / str(settings.profile.agent))
        )
        advice = (
            f"{refusal.message} The agent works in {folder} instead. "
            "To choose a project, start Hermes in it or set `acp_sandbox.workspace.path`."
        )
        return WorkspaceChoice(settings, folder, advice)

"""The one function that gives a run's policy, from the merged config and the front that starts it.

A front is a way to start a sandbox: the commands `run`, `exec` and `serve`, or the Hermes provider.
Config leaves a few things to the front:

    front       unless `permission` is set   role            workspace
    run, exec   allow                        always `agent`  `workspace.path`, or this folder
    serve       ask                          always `agent`  `workspace.path`, or the editor's
    hermes      ask; deny for role `model`   as configured   Hermes' folder; none for role `model`

Every front enforces what `run_policy` returns, and `policy` and `doctor` print what it returns, so
they cannot describe another policy than the one that is enforced.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from ..config.hermes_skills import showing_skills
from ..config.schema import Settings
from ..errors import UsageError
from ..files.location import check_location
from ..state import folder_key, hermes_home, state_folder
from .package_trust import check_package_source
from .workspace_layers import in_workspace

Front = Literal["run", "exec", "serve", "hermes"]

# Under `run` nobody may be there to ask, and the container is the boundary. An editor has a person
# in front of it. So has Hermes, and where it has none, as in a scheduled job, asking refuses.
DEFAULT_PERMISSION: dict[Front, str] = {
    "run": "allow",
    "exec": "allow",
    "serve": "ask",
    "hermes": "ask",
}


@dataclass(frozen=True)
class RunPolicy:
    """What one run may do. Its `settings` hold the permission, role and mode that really apply."""

    front: Front
    settings: Settings
    # The host folder in which the agent starts; `choose_folders` says what is shown around it.
    # With None, the agent gets an empty one in its container.
    folder: Path | None
    # What the user should be told about this choice of folder. It is usually empty.
    advice: str = ""
    # The settings without the layers that belong to `folder`, if it has any.
    _general: Settings | None = field(default=None, compare=False, repr=False)

    @property
    def general_settings(self) -> Settings:
        """What holds in any folder. `serve` starts from these, since its editor names another."""
        return self._general or self.settings


def run_policy(settings: Settings, front: Front, working_folder: Path) -> RunPolicy:
    """The policy of a run that `front` starts from `working_folder`.

    For example, Cursor's profile has `role: model`. In Hermes it therefore gets no folder and the
    permission `deny`, while under `run` it gets `working_folder` and the permission `allow`.
    """
    check_package_source(settings, working_folder, editor_chooses=front == "serve")
    # The role `model` is meant to use none of its own tools, so nobody is asked about them.
    is_model = front == "hermes" and settings.hermes.role == "model"
    default = "deny" if is_model else DEFAULT_PERMISSION[front]
    permission = settings.permissions.permission or default
    settings = settings.with_permission(permission)
    if front != "hermes":
        # The role `model` works through Hermes' tools, which no other front has.
        settings = replace(settings, hermes=replace(settings.hermes, role="agent"))
        policy = RunPolicy(front, settings, working_folder / (settings.workspace.path or "."))
    elif is_model:
        return _model_in_hermes(settings)
    else:
        settings = showing_skills(settings)
        policy = _agent_in_hermes(settings, working_folder)
    assert policy.folder
    policy = replace(policy, settings=in_workspace(settings, policy.folder), _general=settings)
    if policy.settings.network.publish:
        from ..network.publishing import check_published  # Most runs need not load the network yet.

        check_published(policy.settings.network)
    return policy


def side_request_policy(settings: Settings, front: Front) -> RunPolicy:
    """The policy for a title, a summary or a list of models: no files, and no permissions."""
    return RunPolicy(front, _with_mode(settings, "direct").with_permission("deny"), None)


def prepare_folder(policy: RunPolicy) -> None:
    """Give a `model_workspace` the files that switch the agent's own tools off.

    This is apart from `run_policy` because it writes, which describing a policy must not do.
    """
    settings = policy.settings
    if settings.hermes.role != "model" or policy.folder is None:
        return
    policy.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = check_location(policy.folder)
    for name, content in settings.environment.empty_workspace_files.items():
        path = folder / name
        differs = path.exists() and path.read_text(errors="replace") != content
        if differs or path.resolve() != path:
            raise UsageError(
                "workspace_refused",
                f"{path} is not the file that keeps {settings.profile.agent} from using its own "
                "tools.",
                "Remove it, or give `model_workspace` an empty folder.",
            )
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.write_text(content)


def model_role_warning(agent: str | None) -> str:
    return (
        f"In Hermes, {agent} has the role `model`: it sees no project, and Hermes runs the tools "
        "that it calls, on the host if Hermes' terminal backend is local. To have it work inside "
        f"the container instead, set `acp_sandbox.agents.{agent}.role: agent`."
    )


def _model_in_hermes(settings: Settings) -> RunPolicy:
    warning = model_role_warning(settings.profile.agent)
    if settings.hermes.model_workspace is None:
        # An empty folder has nothing to review or to protect, whatever `workspace.mode` says.
        return RunPolicy("hermes", _with_mode(settings, "direct"), None, warning)
    folder = Path(settings.hermes.model_workspace).expanduser().resolve()
    return RunPolicy("hermes", _with_mode(settings, "readonly"), folder, warning)


def _agent_in_hermes(settings: Settings, working_folder: Path) -> RunPolicy:
    """Hermes' own folder. People often start Hermes in their home, which is never shown."""
    try:
        return RunPolicy("hermes", settings, check_location(working_folder))
    except UsageError as refusal:
        if settings.workspace.path:
            return RunPolicy("hermes", settings, check_location(Path(settings.workspace.path)))
        owner = hermes_home() / str(settings.profile.agent)
        folder = state_folder("hermes-workspaces", folder_key(owner))
        advice = (
            f"{refusal.message} The agent works in {folder} instead. "
            "To choose a project, start Hermes in it or set `acp_sandbox.workspace.path`."
        )
        return RunPolicy("hermes", settings, folder, advice)


def _with_mode(settings: Settings, mode: str) -> Settings:
    """For a workspace that is not the project, so that no key which names a folder applies.

    Nor is a port published: the sandbox that works on the project needs it.
    """
    workspace = replace(settings.workspace, mode=mode, path=None, repo=False, read=())
    return replace(settings, workspace=workspace, network=replace(settings.network, publish=()))

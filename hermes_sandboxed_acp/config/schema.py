"""Every key of `acp_sandbox`, which is also the schema of an agent's profile.

A field is a key. The function that declares it, from `values.py`, gives its parser and says how
layers combine. These are plain dataclasses, because building pydantic models would add a fifth to
the start of every command.
"""

from dataclasses import dataclass, field, replace
from typing import Any

from .approvals import Approvals, Reviewer
from .build import Build
from .caches import cache_folders
from .hermes import HermesSettings
from .kubernetes import Kubernetes
from .login import Login
from .network import Credential, Network
from .values import (
    additive,
    anything,
    boolean,
    choice,
    count,
    group,
    list_of,
    mapping,
    number,
    positive,
    relative_path,
    scalar,
    section,
    size,
    text,
    variable,
    words,
)
from .workspace import WorkspaceSettings

COMMAND_LINE = "the command line"  # the name of the layer of flags
ENGINES = ("docker", "podman", "kubernetes")
PERMISSIONS = ("deny", "allow", "ask", "smart")

_LEAST_AMOUNT = 32 << 20


def _amount(value: Any) -> int:
    if (amount := size(value)) < _LEAST_AMOUNT:
        raise ValueError(f"{value!r} is less than 32m; give a unit, as in 4g")
    return amount


@dataclass(frozen=True)
class Limits:
    memory: int = scalar(_amount, 4 << 30)
    cpus: float = scalar(positive, 2.0)
    pids: int = scalar(count, 1024)
    # The seconds for which a container outlasts an owner that has gone silent.
    lease: float = scalar(positive, 600.0)
    # The room on this machine's disk for the caches and dependency copies of all workspaces.
    kept: int = scalar(_amount, 20 << 30)


@dataclass(frozen=True)
class UntrustedProject:
    """What makes the CLI ignore the project's own settings; added unless `trust_project` is set."""

    env: dict[str, str] = mapping(variable, text)
    args: tuple[str, ...] = scalar(words, ())
    home_files: dict[str, str] = mapping(relative_path, text)
    # Patterns for `workspace.hide`, for files that the CLI has no switch to ignore.
    hide: tuple[str, ...] = additive(text)
    # For a file in HOME that the CLI always reads, the project's files to append to it.
    instructions: dict[str, tuple[str, ...]] = mapping(relative_path, list_of(relative_path))


@dataclass(frozen=True)
class ContainerSettings:
    """Where the container runs, and what it may use."""

    engine: str = scalar(choice(*ENGINES), "docker")
    runtime: str | None = scalar(text)
    kubernetes: Kubernetes = section(Kubernetes)
    limits: Limits = section(Limits)


@dataclass(frozen=True)
class EnvironmentSettings:
    """The variables, keys and files that the agent starts with."""

    env: dict[str, str] = mapping(variable, text)
    pass_env: tuple[str, ...] = additive(variable)
    credentials: tuple[Credential, ...] = field(
        default=(), metadata={"items": Credential, "merge": "by_env"}
    )
    home_files: dict[str, str] = mapping(relative_path, text)
    # Files and folders of the user's home, which are copied to the same place in HOME.
    share: tuple[str, ...] = additive(relative_path)
    # Files for HOME whose content is a program of the `guest` package.
    bundled_files: dict[str, str] = mapping(relative_path, relative_path)
    # Read-only files for the workspace of an agent that is shown no project.
    empty_workspace_files: dict[str, str] = mapping(relative_path, text)
    trust_project: bool = scalar(boolean, False)
    untrusted_project: UntrustedProject = section(UntrustedProject)


@dataclass(frozen=True)
class PermissionSettings:
    """Who answers the agent's permission requests."""

    # While this is None, `run_policy` takes the default of the front.
    permission: str | None = scalar(choice(*PERMISSIONS))
    approvals: Approvals = section(Approvals)
    reviewer: Reviewer = section(Reviewer)


@dataclass(frozen=True)
class AcpSettings:
    """What the guard does with ACP messages."""

    # The client's MCP servers that may take their secrets into the container.
    pass_mcp_secrets: tuple[str, ...] = additive(text)
    # Fixed results for the agent's extension requests.
    replies: dict[str, Any] = mapping(text, anything)
    missing_files_read_empty: bool = scalar(boolean, False)
    # Whether the agent is told about the fence, with its first prompt.
    briefing: bool = scalar(boolean, True)


@dataclass(frozen=True)
class ProfileSettings:
    """Which agent runs: its image, its command and its sign-in."""

    agent: str | None = scalar(text)
    description: str = scalar(text, "")
    image: str | None = scalar(text)
    build: Build = section(Build)
    login: Login = section(Login)
    # Whether to broker the key and the login of a shipped agent that by default holds them itself.
    broker: bool = scalar(boolean, False)
    # How far the profile has been tested, for `acp-sandbox agents`.
    tested: str = scalar(text, "")
    command: tuple[str, ...] = scalar(words, ())
    args: tuple[str, ...] = scalar(words, ())
    # The agent's own interface, which `exec --tty --agent NAME` runs.
    tty_command: tuple[str, ...] = scalar(words, ())
    # Paths in HOME that are kept, so that a later container can load the agent's session.
    session_files: tuple[str, ...] = additive(relative_path)
    # The top-level config block of the vendor's own Hermes plugin.
    vendor_block: str | None = scalar(text)
    # Each environment variable, with the dotted key that it sets.
    overrides: dict[str, str] = mapping(variable, text)


@dataclass(frozen=True)
class TurnSettings:
    """How a session is set up, and how long a start or a turn may take."""

    model: str | None = scalar(text)
    session_mode: str | None = scalar(text)
    # Whether the agent may skip its permission requests. None leaves that to the agent.
    brave: bool | None = scalar(boolean)
    # The session config option that `brave` sets.
    brave_option: str | None = scalar(text)
    # Seconds of silence to wait for after the response to a prompt.
    trailing_text: float = scalar(number, 0.0)
    start_timeout: float = scalar(positive, 90.0)
    timeout: float | None = scalar(positive)


@dataclass(frozen=True)
class Sources:
    """Where the values came from, and the loader's warnings. None of these is a key."""

    # For each dotted key, the name of each layer that set it, with that layer's value.
    origins: dict[str, list[tuple[str, Any]]] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    config_file: str | None = None

    def set_by_user(self, dotted_key: str) -> bool:
        """Whether any layer but a shipped profile sets this key."""
        origins = self.origins.get(dotted_key, ())
        return any(not source.startswith("profile ") for source, _ in origins)

    def typed(self, dotted_key: str) -> Any:
        """The value that a flag gave this key, or None."""
        return dict(self.origins.get(dotted_key, ())).get(COMMAND_LINE)


@dataclass(frozen=True)
class Settings:
    """All layers, merged. Code that assembles a run holds this; each part gets only its section.

    The keys of a `group` are written at the top level, as in `engine: podman`. Those of a
    `section` are written under its name, as in `network: {allow: [docs.example]}`.
    """

    hermes: HermesSettings = group(HermesSettings)
    container: ContainerSettings = group(ContainerSettings)
    network: Network = section(Network)
    workspace: WorkspaceSettings = section(WorkspaceSettings)
    environment: EnvironmentSettings = group(EnvironmentSettings)
    permissions: PermissionSettings = group(PermissionSettings)
    acp: AcpSettings = group(AcpSettings)
    profile: ProfileSettings = group(ProfileSettings)
    turns: TurnSettings = group(TurnSettings)
    sources: Sources = field(default_factory=Sources, compare=False, repr=False)

    def __post_init__(self) -> None:
        if self.workspace.caches:
            self.cache_folders()  # A folder that may not be kept is an error for every command.

    def cache_folders(self) -> list[str]:
        """The folders of HOME that are kept for the workspace."""
        given = self.environment
        agents_files = (
            *self.profile.login.files,
            *self.profile.session_files,
            *given.home_files,
            *given.bundled_files,
            *given.untrusted_project.home_files,
        )
        return cache_folders(self.workspace.caches, agents_files)

    @property
    def context_length(self) -> int:
        """The plugin that `install-hermes` placed reads this name, whichever release placed it."""
        return self.hermes.context_length

    def with_permission(self, permission: str) -> "Settings":
        return replace(self, permissions=replace(self.permissions, permission=permission))

"""Every key of `acp_sandbox`, which is also the schema of an agent's profile.

Plain dataclasses, because building pydantic models would add a fifth to the start of every command.
"""

from dataclasses import dataclass, field
from typing import Any

from .approvals import Approvals, Reviewer
from .build import Build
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

ENGINES = ("docker", "podman", "kubernetes")
PERMISSIONS = ("deny", "allow", "ask", "smart")

_LEAST_MEMORY = 32 << 20


def _memory(value: Any) -> int:
    if (amount := size(value)) < _LEAST_MEMORY:
        raise ValueError(f"{value!r} is less than 32m; give a unit, as in 4g")
    return amount


@dataclass(frozen=True)
class Limits:
    memory: int = scalar(_memory, 4 << 30)
    cpus: float = scalar(positive, 2.0)
    pids: int = scalar(count, 1024)
    lease: float = scalar(positive, 600.0)  # seconds for which a container outlasts a silent owner


@dataclass(frozen=True)
class UntrustedProject:
    """What makes the CLI ignore the project's own settings; added unless `trust_project` is set."""

    env: dict[str, str] = mapping(variable, text)
    args: tuple[str, ...] = scalar(words, ())
    home_files: dict[str, str] = mapping(relative_path, text)


@dataclass(frozen=True)
class Settings(HermesSettings):
    # The fence
    engine: str = scalar(choice(*ENGINES), "docker")
    runtime: str | None = scalar(text)
    kubernetes: Kubernetes = section(Kubernetes)
    limits: Limits = section(Limits)
    network: Network = section(Network)
    workspace: WorkspaceSettings = section(WorkspaceSettings)
    env: dict[str, str] = mapping(variable, text)
    pass_env: tuple[str, ...] = additive(variable)
    credentials: tuple[Credential, ...] = field(default=(), metadata={"items": Credential, "merge": "by_env"})
    permission: str | None = scalar(choice(*PERMISSIONS))
    approvals: Approvals = section(Approvals)
    reviewer: Reviewer = section(Reviewer)
    pass_mcp_secrets: tuple[str, ...] = additive(text)  # the client's MCP servers that may take their secrets in

    # The agent
    agent: str | None = scalar(text)
    description: str = scalar(text, "")
    image: str | None = scalar(text)
    build: Build = section(Build)
    login: Login = section(Login)
    command: tuple[str, ...] = scalar(words, ())
    args: tuple[str, ...] = scalar(words, ())
    model: str | None = scalar(text)
    home_files: dict[str, str] = mapping(relative_path, text)
    bundled_files: dict[str, str] = mapping(relative_path, relative_path)  # for HOME, from the `agents` package
    empty_workspace_files: dict[str, str] = mapping(relative_path, text)  # read-only, where there is no project
    session_files: tuple[str, ...] = additive(relative_path)  # in HOME; kept per agent and workspace under `serve`
    trust_project: bool = scalar(boolean, False)
    untrusted_project: UntrustedProject = section(UntrustedProject)
    session_mode: str | None = scalar(text)
    brave: bool | None = scalar(boolean)
    brave_option: str | None = scalar(text)  # the session config option that `brave` sets
    replies: dict[str, Any] = mapping(text, anything)  # fixed results for the agent's extension requests
    missing_files_read_empty: bool = scalar(boolean, False)
    briefing: bool = scalar(boolean, True)  # tell the agent about the fence, with its first prompt
    trailing_text: float = scalar(number, 0.0)  # seconds of silence to wait for after the prompt response
    start_timeout: float = scalar(positive, 90.0)
    timeout: float | None = scalar(positive)
    vendor_block: str | None = scalar(text)  # the top-level block of the vendor's own plugin
    overrides: dict[str, str] = mapping(variable, text)  # environment variable: the dotted key that it sets

    # Not keys: where each dotted key's values came from, and what the loader has to say.
    origins: dict[str, list[tuple[str, Any]]] = field(default_factory=dict, compare=False, repr=False)
    warnings: tuple[str, ...] = field(default=(), compare=False, repr=False)
    config_file: str | None = field(default=None, compare=False, repr=False)

    def set_by_user(self, dotted_key: str) -> bool:
        return any(not source.startswith("profile ") for source, _ in self.origins.get(dotted_key, ()))

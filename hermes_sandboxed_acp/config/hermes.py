"""The keys that only the Hermes provider reads."""

from dataclasses import dataclass

from .values import (
    additive,
    boolean,
    choice,
    count,
    list_of,
    mapping,
    positive,
    relative_path,
    scalar,
    text,
)


@dataclass(frozen=True)
class HermesSettings:
    # Unless this is `off`, the plugin takes over the provider names in `aliases`.
    sandbox: str = scalar(choice("docker", "podman", "kubernetes", "off"), "off")
    aliases: tuple[str, ...] = additive(text)
    # An `agent` works in the container. A `model` sees no project, and calls Hermes' tools.
    role: str = scalar(choice("agent", "model"), "agent")
    # The tools that Hermes runs for the agent, on the host. Empty means the role's default.
    forwarded_tools: tuple[str, ...] = scalar(list_of(text), ())
    # How the agent calls them. `mcp` also means `text` for an agent that takes no HTTP server.
    tool_bridge: str = scalar(choice("mcp", "text"), "mcp")
    # Files for HOME that go with the MCP server. A line with `{tool}` is repeated for each tool.
    mcp_files: dict[str, str] = mapping(relative_path, text)
    # The title, or the start of the id, under which the agent reports its call of `{tool}`. Hermes
    # shows such a call by itself, so the report is left out.
    mcp_reports: tuple[str, ...] = additive(text)
    secret_shield: str = scalar(choice("off", "warn", "mask", "block"), "mask")
    # The seconds after which an unused container is removed.
    idle_timeout: float = scalar(positive, 600.0)
    # Whether an interactive Hermes starts the sandbox before the first message.
    warm_start: bool = scalar(boolean, True)
    # A folder that the role `model` sees, read-only, in place of an empty one.
    model_workspace: str | None = scalar(text)
    # Hermes compresses the history as it nears this many tokens.
    context_length: int = scalar(count, 200_000)
    # Whether the user's last message is sent alone, with no history and no tools.
    bare_prompt: bool = scalar(boolean, False)
    # This is no key. It has the folders in which Hermes' own config says that skills are.
    skill_folders: tuple[str, ...] = ()

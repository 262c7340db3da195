"""The options that every sandboxing command shares, and the settings that they make."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from ..config.loader import load
from ..config.schema import PERMISSIONS, Settings

Command = Callable[..., Any]

config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Read this file instead of the user's config.",
)

_OPTIONS = {
    "agent": click.option(
        "--agent", metavar="NAME", help="A profile: junie, cursor, gemini, codex, claude, shell."
    ),
    "image": click.option(
        "--image", metavar="IMAGE", help="Any image with python3; replaces the profile's."
    ),
    "workspace": click.option(
        "--workspace",
        type=click.Path(path_type=Path),
        metavar="DIR",
        help="The one folder inside.  [default: .]",
    ),
    "config": config_option,
    "allow": click.option(
        "--allow", multiple=True, metavar="HOST[:PORT]", help="A host to reach. Repeatable."
    ),
    "permission": click.option(
        "--permission",
        type=click.Choice(PERMISSIONS, case_sensitive=False),
        help="Who answers the agent's requests.",
    ),
    "mode": click.option(
        "--mode",
        type=click.Choice(("direct", "readonly", "review"), case_sensitive=False),
        help="Work on the folder, only read it, or work on a copy until `apply`.",
    ),
    "model": click.option("--model", metavar="ID", help="One of `acp-sandbox models`."),
    "timeout": click.option(
        "--timeout", metavar="SECONDS", help="Give up on a turn after this long."
    ),
}


@dataclasses.dataclass(frozen=True)
class Choices:
    """The shared options as they were typed."""

    agent: str | None
    image: str | None
    workspace: Path | None
    config: Path | None
    allow: tuple[str, ...]
    permission: str | None
    mode: str | None
    model: str | None
    timeout: str | None

    def settings(self, command: Sequence[str] = ()) -> Settings:
        flags = {
            "image": self.image,
            "network.allow": list(self.allow),
            "permission": self.permission,
            "workspace.mode": self.mode,
            "workspace.path": self.workspace and str(self.workspace.expanduser().absolute()),
            "model": self.model,
            "timeout": self.timeout,
            "command": list(command),
        }
        given = {key: value for key, value in flags.items() if value}
        return load(
            file=self.config, agent=self.agent, flags=given | ({"args": []} if command else {})
        )


def folder_of(settings: Settings) -> Path:
    return Path(settings.workspace.path or ".").absolute()


def shared_options(function: Command) -> Command:
    """Passes `choices`, for a command that makes its settings itself."""

    @functools.wraps(function)
    def with_choices(**arguments: Any) -> Any:
        choices = Choices(**{name: arguments.pop(name) for name in _OPTIONS})
        return function(choices=choices, **arguments)

    return functools.reduce(
        lambda inner, option: option(inner), reversed(_OPTIONS.values()), with_choices
    )


def sandbox_options(function: Command) -> Command:
    """Passes `settings` and `folder`."""

    @functools.wraps(function)
    def with_settings(choices: Choices, **arguments: Any) -> Any:
        settings = choices.settings()
        return function(settings=settings, folder=folder_of(settings), **arguments)

    return shared_options(with_settings)

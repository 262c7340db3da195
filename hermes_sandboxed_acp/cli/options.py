"""The options that commands share, and the settings and policy that they make.

`config_options` gives a command `--config` and `--hermes`. `shared_options` gives it those and
every other option of a command that starts a sandbox.
"""

import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from ..config import loader
from ..config.hermes_env import export_named_variables, read_hermes_env
from ..config.schema import PERMISSIONS, Settings
from ..state import hermes_home
from . import remedies

if TYPE_CHECKING:
    from ..turns.run_policy import Front, RunPolicy

Command = Callable[..., Any]

_config_option = click.option(
    "--config",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Read this file instead of the user's config.",
)
_hermes_option = click.option(
    "--hermes", is_flag=True, help="Use Hermes' config.yaml, and the agent's keys from its .env."
)
reveal_option = click.option(
    "--reveal",
    multiple=True,
    metavar="PATTERN",
    help="Show these hidden files; a line of .gitignore. Repeatable.",
)

_OPTIONS = {
    "agent": click.option(
        "--agent", metavar="NAME", help="A profile, as `acp-sandbox agents` lists them."
    ),
    "image": click.option(
        "--image", metavar="IMAGE", help="Any image with python3; replaces the profile's."
    ),
    "workspace": click.option(
        "--workspace",
        type=click.Path(path_type=Path),
        metavar="DIR",
        help="The folder to work in.  [default: .]",
    ),
    "repo": click.option(
        "--repo", is_flag=True, help="Bring in the whole repository that the folder lies in."
    ),
    "read": click.option(
        "--read",
        multiple=True,
        type=click.Path(path_type=Path),
        metavar="DIR",
        help="One more folder, read-only. Repeatable.",
    ),
    "reveal": reveal_option,
    "include": click.option(
        "--include",
        multiple=True,
        metavar="PATTERN",
        help="Put this large git-ignored build folder into a copy too. Repeatable.",
    ),
    "allow": click.option(
        "--allow", multiple=True, metavar="HOST[:PORT]", help="A host to reach. Repeatable."
    ),
    "unlisted": click.option(
        "--unlisted",
        type=click.Choice(("deny", "ask"), case_sensitive=False),
        help="What a host on no list gets.  [default: deny]",
    ),
    "publish": click.option(
        "--publish",
        multiple=True,
        metavar="[HOST_PORT:]PORT",
        help="Open a port of the sandbox on this machine's 127.0.0.1. Repeatable.",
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
class ConfigSource:
    """Where a command takes its config from: `--config` and `--hermes`, as they were typed."""

    file: Path | None
    hermes: bool

    def load(self, *, agent: str | None = None, flags: Mapping[str, Any] | None = None) -> Settings:
        """The merged layers. With `--hermes`, this also exports the agent's keys."""
        hermes_env = read_hermes_env() if self.hermes else {}
        settings = loader.load(
            file=self.file,
            hermes=self.hermes,
            agent=agent,
            flags=flags,
            environ={**os.environ, **hermes_env},
        )
        export_named_variables(settings, hermes_env)
        return settings

    def profile_names(self) -> list[str]:
        return loader.profile_names(file=self.file, hermes=self.hermes)

    def hermes_note(self) -> str:
        """For `policy` and `doctor`: a warning if Hermes would not enforce what they describe."""
        from ..hermes.installation import is_set_up

        if self.hermes or not is_set_up(hermes_home()):
            return ""
        return (
            f"Hermes has settings of its own, in {hermes_home() / 'config.yaml'}, and keys in the "
            ".env beside it. To use those, add --hermes."
        )


@dataclasses.dataclass(frozen=True)
class Choices:
    """The shared options as they were typed."""

    config: ConfigSource
    agent: str | None
    image: str | None
    workspace: Path | None
    repo: bool
    read: tuple[Path, ...]
    reveal: tuple[str, ...]
    allow: tuple[str, ...]
    permission: str | None
    mode: str | None
    model: str | None
    timeout: str | None
    publish: tuple[str, ...] = ()
    unlisted: str | None = None
    include: tuple[str, ...] = ()

    def settings(self, command: Sequence[str] = ()) -> Settings:
        """The merged layers, of which these options are the last. `command` follows `--`."""
        flags = {
            "image": self.image,
            "network.allow": list(self.allow),
            "network.unlisted": self.unlisted,
            "network.publish": list(self.publish),
            "permission": self.permission,
            "workspace.mode": self.mode,
            "workspace.path": self.workspace and str(self.workspace.expanduser().absolute()),
            "workspace.repo": self.repo,
            "workspace.read": [
                str(Path(os.path.expanduser(path)).absolute()) for path in self.read
            ],
            "workspace.reveal": list(self.reveal),
            "workspace.include": list(self.include),
            "model": self.model,
            "timeout": self.timeout,
            "command": list(command),
        }
        given = {key: value for key, value in flags.items() if value}
        if command:
            # The profile's arguments are meant for the profile's program.
            given["args"] = []
        return self.config.load(agent=self.agent, flags=given)

    def policy(self, front: "Front", command: Sequence[str] = ()) -> "RunPolicy":
        """The policy of a run that `front` starts here with these options."""
        from ..turns.run_policy import run_policy

        working_folder = (self.workspace or Path()).expanduser().absolute()
        return run_policy(self.settings(command), front, working_folder)

    def or_shell_agent(self) -> "Choices":
        """For `exec` and `doctor`, which use the base image if nothing names an agent or image."""
        profile = self.settings().profile
        return self if profile.agent or profile.image else dataclasses.replace(self, agent="shell")

    @property
    def described_front(self) -> "Front":
        """The front that `policy` and `doctor` describe unless they are told another."""
        return "hermes" if self.config.hermes else "run"


def folder_of(settings: Settings) -> Path:
    """The project that a review command is about, unless it is given `--workspace`."""
    return Path(settings.workspace.path or ".").absolute()


def config_options(function: Command) -> Command:
    """Adds `--config` and `--hermes`, and passes both as `config`, a `ConfigSource`."""

    @functools.wraps(function)
    def with_source(config: Path | None, hermes: bool, **arguments: Any) -> Any:
        if hermes:
            remedies.address_hermes_user()
        return function(config=ConfigSource(config, hermes), **arguments)

    return _config_option(_hermes_option(with_source))


def shared_options(function: Command) -> Command:
    """Adds the options of a command that starts a sandbox, and passes them as `choices`."""

    @functools.wraps(function)
    def with_choices(config: ConfigSource, **arguments: Any) -> Any:
        choices = Choices(config, **{name: arguments.pop(name) for name in _OPTIONS})
        return function(choices=choices, **arguments)

    decorated = config_options(with_choices)
    for option in reversed(_OPTIONS.values()):
        decorated = option(decorated)
    return decorated

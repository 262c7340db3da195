"""`acp-sandbox build`: build an agent's image."""

from pathlib import Path
from typing import Any

import click

from ..agents.building import build_image
from ..agents.images import recipes
from ..errors import UsageError
from ..turns.package_trust import check_package_source
from ..turns.workspace_layers import in_workspace
from .options import ConfigSource, config_options, folder_of
from .output import say


@click.command("build")
@click.argument("agent")
@click.option(
    "--base", metavar="IMAGE", help="Put the agent on this image, which has your toolchain."
)
@click.option("--version", metavar="VERSION", help="Install this version of the agent's CLI.")
@click.option(
    "--build-arg",
    "arguments",
    metavar="NAME=VALUE",
    multiple=True,
    help="Set an ARG of the Dockerfile.",
)
@click.option("--no-cache", is_flag=True, help="Download and install everything again.")
@config_options
def command(
    agent: str,
    base: str | None,
    version: str | None,
    arguments: tuple[str, ...],
    no_cache: bool,
    config: ConfigSource,
) -> None:
    """Build an agent's image, and print its name.

    AGENT is a profile, as `acp-sandbox agents` lists them. Later runs of the agent use the image
    that was built last.
    """
    flags: dict[str, Any] = {
        "build.base": base,
        "build.version": version,
        "build.args": dict(map(_pair, arguments)),
    }
    # An accepted project file may add packages, and so have an image of its own.
    usual, settings = (
        in_workspace(loaded, folder_of(loaded))
        for loaded in (config.load(agent=agent), config.load(agent=agent, flags=flags))
    )
    check_package_source(settings, Path.cwd())
    for warning in settings.sources.warnings:
        say(warning)
    usual_tag = recipes(usual.profile)[-1].tag
    tag = build_image(settings, say, also_as=[usual_tag], fresh=no_cache)
    if settings.profile.image:
        say(
            f"Your config gives {agent} the image {settings.profile.image}. "
            f"To run this one, add --image {tag}."
        )
    elif tag != usual_tag:
        say(
            f"Runs of {agent} now use this image, until the next build or upgrade. To keep it for "
            f"good, put the same choices under `agents.{agent}.build` in your config, "
            f"or add --image {tag}."
        )
    click.echo(tag)


def _pair(argument: str) -> tuple[str, str]:
    name, equals, value = argument.partition("=")
    if not equals:
        raise UsageError(
            "bad_usage", f"--build-arg {name} has no value.", f"Write it as {name}=VALUE."
        )
    return name, value

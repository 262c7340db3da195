"""`acp-sandbox serve`: the agent, sandboxed, on our own stdio."""

import contextlib
import functools
import os
import sys
from pathlib import Path

import click

from ..acp.framing import encode, messages
from ..config.schema import Settings
from ..editor.proxy import EditorProxy
from ..errors import UsageError
from ..files.location import check_location
from ..records import Json
from . import OUR_FAILURE
from .options import Choices, folder_of, shared_options
from .output import say
from .running import building_if_missing, run_until_signal
from .stdio import Output, read_stdin


def _handshake_folder(settings: Settings) -> Path | None:
    """The folder that an editor happens to start us in is shown to no agent, unless its program is there."""
    folder = folder_of(settings)
    named = (
        Path(os.path.realpath(word))
        for word in (*settings.profile.command, *settings.profile.args)
        if "." in word or "/" in word
    )
    if settings.workspace.path:
        return check_location(folder)
    if any(os.path.isfile(path) and path.is_relative_to(folder) for path in named):
        with contextlib.suppress(UsageError):
            return check_location(folder)
    return None


async def _serve(settings: Settings) -> int:
    stdout = Output(sys.stdout.fileno())

    async def write(message: Json) -> None:
        with contextlib.suppress(
            BrokenPipeError
        ):  # the end of its input tells us that the client has left
            await stdout.write(encode(message))

    relay = EditorProxy(
        settings,
        _handshake_folder(settings),
        write,
        say,
        functools.partial(building_if_missing, settings),
    )
    try:
        async for message, _ in messages(read_stdin):
            await relay.receive(message)
        await relay.finish()
    finally:
        await relay.close()
    return OUR_FAILURE if relay.failure else 0


@click.command("serve")
@shared_options
@click.argument("argv", nargs=-1, metavar="[-- COMMAND...]")
def command(choices: Choices, argv: tuple[str, ...]) -> int:
    """Be the agent, sandboxed, for an editor.

    Any ACP client can start it in place of the agent. Without --workspace, the folder is the first session's.
    """
    return run_until_signal(_serve(choices.settings(argv)))

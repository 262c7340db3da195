"""`acp-sandbox serve`: the agent, sandboxed, on our own stdio."""

import contextlib
import os
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path

import click

from ..acp.framing import encode, messages
from ..editor.proxy import EditorProxy
from ..errors import UsageError
from ..files.location import check_location
from ..records import Json
from ..turns.run_policy import RunPolicy
from ..turns.uninterrupted import run_to_completion
from . import OUR_FAILURE
from .options import Choices, shared_options
from .output import say
from .remedies import for_caller
from .running import COLLECTING_FIRST, building_if_missing, run_until_signal
from .stdio import Output, read_stdin


def _handshake_folder(policy: RunPolicy) -> Path | None:
    """The workspace until the editor names one, or None for an empty sandbox.

    An editor may start us in any folder, and no agent is shown it on that account. The exception
    is an agent whose command names a file there, since it could not start without it.
    """
    settings, folder = policy.settings, policy.folder
    if folder is None:
        return None
    if settings.workspace.path:
        return check_location(folder)
    for word in (*settings.profile.command, *settings.profile.args):
        if "." in word or "/" in word:
            path = Path(os.path.realpath(word))
            if os.path.isfile(path) and path.is_relative_to(folder):
                with contextlib.suppress(UsageError):
                    return check_location(folder)
    return None


def _serve(policy: RunPolicy) -> int:
    stdout = Output(sys.stdout.fileno())

    async def write(message: Json) -> None:
        # A closed pipe needs no handling: the end of its input tells us that the editor has left.
        with contextlib.suppress(BrokenPipeError):
            await stdout.write(encode(message))

    async def starter(start: Callable[[], Awaitable[Json]]) -> Json:
        # The project that the editor names may add packages, and so have an image of its own.
        return await building_if_missing(proxy.backend.agent.sandbox.settings, start)

    settings, folder = policy.general_settings, _handshake_folder(policy)
    proxy: EditorProxy = EditorProxy(settings, folder, write, say, starter, for_caller)

    async def relay() -> None:
        try:
            async for message, _ in messages(read_stdin):
                await proxy.receive(message)
            await proxy.finish()
        finally:
            # Editors close our input and send SIGTERM right after it.
            await run_to_completion(proxy.close())

    def on_signal() -> None:
        if proxy.backend.agent.runner.busy:
            say(COLLECTING_FIRST)

    run_until_signal(relay(), on_signal)
    return OUR_FAILURE if proxy.backend.start_failure else 0


@click.command("serve")
@shared_options
@click.argument("argv", nargs=-1, metavar="[-- COMMAND...]")
def command(choices: Choices, argv: tuple[str, ...]) -> int:
    """Be the agent, sandboxed, for an editor.

    Any ACP client can start it in place of the agent. Without --workspace, the folder is the first
    session's.
    """
    return _serve(choices.policy("serve", argv))

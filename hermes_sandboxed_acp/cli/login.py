"""`acp-sandbox login`: signs in inside a container, and keeps only the profile's login files.

The vendor's CLI is no more trusted while it signs in than while it works. It runs in a sandbox with
no project, its output is shown as plain text, and only its OAuth callback port is relayed.
"""

import asyncio
import contextlib
import dataclasses
import os
import shutil
import signal
import termios
from collections.abc import Iterator, Sequence

import click

from ..agents.login_store import MAX_LOGIN_BYTES, LoginStore
from ..channel.guest_code import guest_source
from ..channel.home import collect_files
from ..channel.streams import Process
from ..channel.wire import Duplex
from ..config.login import Login
from ..config.schema import Settings
from ..errors import AgentError, TurnTimeout, UsageError
from ..network.login_callback import CallbackRelay
from ..network.sign_in_parsing import CallbackFinder, PlainScreen
from ..network.streams import stop
from ..sandbox.lifecycle import Sandbox, new_reporter
from .login_list import list_logins
from .options import ConfigSource, config_options
from .output import say
from .running import building_if_missing, run_until_signal
from .stdio import Output, read_stdin

_INTERRUPTED = 128 + signal.SIGINT


@click.command()
@click.argument("agent", required=False)
@config_options
@click.option("--image", help="Use this image in place of the profile's.")
@click.option(
    "--allow",
    multiple=True,
    metavar="HOST[:PORT]",
    help="Also allow this host, such as your company's SSO.",
)
@click.option(
    "--timeout", type=click.FloatRange(0, min_open=True), default=900, help="Seconds to wait (900)."
)
@click.option("--device", is_flag=True, help="Sign in with a code, in a browser anywhere.")
@click.option("--list", "listing", is_flag=True, help="Show the stored logins instead.")
@click.option("--forget", is_flag=True, help="Delete the stored login.")
def command(
    agent: str | None,
    config: ConfigSource,
    image: str | None,
    allow: tuple[str, ...],
    timeout: float,
    device: bool,
    listing: bool,
    forget: bool,
) -> None:
    """Sign in to AGENT with a subscription, inside a container."""
    if listing:
        return list_logins(config, agent)
    if agent is None:
        raise click.UsageError("Name an agent, or give --list.")
    settings = config.load(agent=agent, flags={"image": image, "network.allow": list(allow)})
    store = LoginStore(agent)
    if forget:
        return say(
            f"Deleted the login of {agent}."
            if store.forget()
            else f"No login of {agent} is stored."
        )
    if not (settings.profile.login.command and settings.profile.login.files):
        keys = " or ".join(credential.env for credential in settings.environment.credentials)
        remedy = (
            f"Set {keys} instead."
            if keys
            else "Give it `login.command` and `login.files`: docs/credentials.md."
        )
        raise UsageError("no_login", f"The profile {agent} has no way to sign in.", remedy)
    login = settings.profile.login
    if device and not login.device_command:
        message = f"The profile {agent} has no way to sign in with a code."
        raise UsageError("no_login", message, "Leave --device out.")
    argv = login.device_command if device else login.command
    store.save(run_until_signal(_sign_in(settings, argv, timeout)), unseen=login.is_brokered)
    say(f"\nSigned in. The login is kept in {store.path}.")


def _for_signing_in(settings: Settings) -> Settings:
    """The settings of the sandbox in which the CLI signs in.

    It may also reach the login hosts. It gets no key and no earlier login, because either would
    make the CLI skip its sign-in.
    """
    login = dataclasses.replace(settings.profile.login, files=(), is_signing_in=True)
    hosts = (*login.hosts, *(login.tokens.all_hosts if login.is_brokered else ()))
    return dataclasses.replace(
        settings,
        network=dataclasses.replace(settings.network, allow=(*settings.network.allow, *hosts)),
        environment=dataclasses.replace(
            settings.environment,
            env={
                **settings.environment.env,
                "TERM": "dumb",
                "NO_COLOR": "1",
                **login.env,
            },
            credentials=(),
        ),
        profile=dataclasses.replace(settings.profile, login=login),
    )


async def _sign_in(settings: Settings, argv: Sequence[str], timeout: float) -> dict[str, bytes]:
    """Run the sign-in, and return the login files that it wrote."""
    reporter = new_reporter(settings, os.environ, say)
    sandbox = Sandbox(_for_signing_in(settings), None, reporter)
    try:
        await building_if_missing(settings, sandbox.start)
        status = await asyncio.wait_for(_run(sandbox, settings.profile.login, argv), timeout)
        # Nothing is left running that could change the files while they are read.
        await sandbox.channel.kill_all()
        found = await collect_files(
            sandbox.channel, settings.profile.login.files, limit=MAX_LOGIN_BYTES
        )
    except TimeoutError:
        remedy = "Try again; --timeout allows longer."
        raise TurnTimeout(
            "timeout", f"The sign-in did not end within {timeout:g} s.", remedy
        ) from None
    finally:
        await sandbox.close()
        for denial in reporter.take_denials():
            say(f"Refused {denial.target}: {denial.rule}. {denial.remedy}")
        reporter.close()
    files = {name: content for name, content in found.items() if content}
    if status not in (0, _INTERRUPTED):
        raise AgentError(
            "login_failed",
            f"The sign-in ended with status {status}.",
            "Nothing was saved. Try again.",
        )
    if not files:
        remedy = (
            "Nothing was saved. Finish signing in before you leave it, or correct `login.files`."
        )
        raise AgentError(
            "login_failed",
            f"The sign-in wrote none of {', '.join(settings.profile.login.files)}.",
            remedy,
        )
    return sandbox.tokens.with_real_tokens(files) if sandbox.tokens else files


async def _run(sandbox: Sandbox, login: Login, argv: Sequence[str]) -> int:
    """Run the profile's sign-in command on a terminal, and return its exit status.

    Ctrl-C is not a failure, because some CLIs stay open once they are signed in.
    """
    relay, loop = CallbackRelay(sandbox.channel, sandbox.reporter.tell), asyncio.get_running_loop()
    launcher = guest_source("sign_in.py")
    try:
        for port in login.callback_ports:
            await relay.open(port)
        process = await sandbox.spawn(["python3", "-I", "-S", "-c", launcher, *argv], tty=True)
        process.resize(*reversed(shutil.get_terminal_size()))
        showing = asyncio.create_task(_show(process, relay))
        typing = asyncio.create_task(_type(process.stdio))
        loop.add_signal_handler(signal.SIGINT, showing.cancel)
        try:
            with _keys_as_they_are_typed():
                await asyncio.wait([showing])
            return _INTERRUPTED if showing.cancelled() else showing.result()
        finally:
            await stop(showing, typing)
    finally:
        await relay.close()


async def _show(process: Process, relay: CallbackRelay) -> int:
    """Show the command's output until it ends, and return its exit status."""
    screen, callbacks, output = PlainScreen(), CallbackFinder(), Output(1)
    while data := await process.stdio.read():
        text = screen.feed(data)
        # The port that a URL calls back to is opened before the user can see that URL.
        for port in callbacks.feed(text):
            await relay.open(port)
        await output.write(text.encode())
    await output.write(screen.flush().encode())
    return (await process.wait()).status


async def _type(terminal: Duplex) -> None:
    while data := await read_stdin():
        await terminal.write(data)


@contextlib.contextmanager
def _keys_as_they_are_typed() -> Iterator[None]:
    """Pass each key on at once, unechoed, as the terminal in the container expects.

    This is not raw mode. Ctrl-C still signals us, so a hostile command cannot hold the terminal.
    """
    before = termios.tcgetattr(0) if os.isatty(0) else None
    if before:
        modes = termios.tcgetattr(0)
        # The items at 0, 3 and 6 are the input flags, the local flags and the control characters.
        modes[0] &= ~termios.ICRNL
        modes[3] &= ~(termios.ECHO | termios.ICANON)
        modes[6][termios.VMIN], modes[6][termios.VTIME] = 1, 0
        termios.tcsetattr(0, termios.TCSANOW, modes)
    try:
        yield
    finally:
        if before:
            termios.tcsetattr(0, termios.TCSAFLUSH, before)

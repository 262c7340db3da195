"""The `acp-sandbox` command: one module for each subcommand, imported only when it is used.

The commands read options, call the packages below and print the result. They hold no rule of their
own. Their one duty to the fence is that the agent's text stays text: all that they print for a
person passes `report.escaping`, so an escape code or a CI runner's command has no effect (G4).

Start with `run.py`. `running.py` has the handling of signals.
"""

import gc
import importlib
import os
import sys
from typing import Any

import click

from ..errors import SandboxError, check_platform
from . import command_list
from .output import report
from .status_line import showing_waits

_COMMANDS = tuple(command_list.SUMMARIES)
# These exit with their program's status, so our own failures use one that programs avoid.
_PASS_STATUS_THROUGH = ("exec", "serve")
OUR_FAILURE = 125
INTERRUPTED = 130


class _Commands(click.Group):
    """Imports only the command that is used."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context | None, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        if ctx and ctx.resilient_parsing:  # The shell is completing a line.
            from .completion import add_offers

            add_offers(command)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        command_list.write_groups(formatter)

    def shell_complete(self, ctx: click.Context, incomplete: str) -> Any:
        from .completion import commands

        return commands(incomplete) + click.Command.shell_complete(self, ctx, incomplete)

    def resolve_command(self, ctx: click.Context, args: list[str]) -> Any:
        if args[0] not in _COMMANDS and not args[0].startswith("-"):
            from ..config.layers import near_miss

            if meant := near_miss(args[0], _COMMANDS, 0.6):
                ctx.fail(f"No such command {args[0]!r}. Did you mean {meant!r}?")
        return super().resolve_command(ctx, args)


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)
@click.version_option(package_name="hermes-sandboxed-acp")
def cli() -> None:
    """Run an ACP coding agent in a container that holds your project and reaches only the hosts
    you allow.

    To see what an agent would see:  acp-sandbox run --agent shell 'id; ls -a'
    """


def _status(arguments: list[str]) -> int:
    name = arguments[0] if arguments else ""
    try:
        check_platform()
        try:
            with showing_waits():
                status = cli.main(arguments, "acp-sandbox", standalone_mode=False)
            return status if isinstance(status, int) else 0
        except BrokenPipeError:
            return 128 + 13
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            raise SandboxError("system_error", f"{place}{error.strerror or error}.") from None
    except click.ClickException as error:
        error.show()
        if name == "run" and "--json" in arguments:
            importlib.import_module(f"{__name__}.run").print_usage_error(error)
        return OUR_FAILURE if name in _PASS_STATUS_THROUGH else error.exit_code
    except SandboxError as error:
        report(error)
        return OUR_FAILURE if name in _PASS_STATUS_THROUGH else error.exit_status
    except (click.Abort, KeyboardInterrupt):
        return INTERRUPTED


def main() -> None:
    gc.set_threshold(200_000)  # imports make many objects and no garbage
    sys.setswitchinterval(0.0005)  # a thread that imports must not hold up the event loop
    if sys.argv[1:2] in (["run"], ["exec"], ["serve"]) and sys.platform == "linux":
        from ..engines.docker.helper import start_helper

        start_helper()
    status = _status(sys.argv[1:])
    try:
        sys.stdout.flush()
        sys.stderr.flush()
    finally:
        # All is cleaned up by now, and a normal exit would wait for any thread that is stuck on a
        # frozen engine or a full pipe.
        os._exit(status)

"""Prints long output. On a terminal it has colour, and goes through the user's pager."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import IO

import click

from ..files.enclosing import passes_through, repositories_above
from ..report.lines import Line, rendered

no_pager_option = click.option("--no-pager", is_flag=True, help="Do not start a pager.")

# These are the statuses with which a shell says that it could not run a program.
_NOT_STARTED = (126, 127)


def show(
    lines: Callable[[], Iterable[Line]], *, paged: bool, workspace: Path | None = None
) -> None:
    """`workspace` is a folder that an agent wrote to, from which the pager must not come.

    The agent decides how many lines there are, so they are made only as they are read. `lines` is
    called a second time if the pager fails to start.
    """
    is_capable = sys.stdout.isatty() and os.environ.get("TERM", "") not in ("", "dumb")
    colour = is_capable and not os.environ.get("NO_COLOR")

    def write_to(output: IO[bytes]) -> None:
        output.writelines(rendered(line, colour=colour).encode() for line in lines())
        output.flush()

    if not (paged and is_capable and _page(write_to, workspace)):
        write_to(sys.stdout.buffer)


def _page(write_to: Callable[[IO[bytes]], None], workspace: Path | None) -> bool:
    """Returns once the user has left the pager. False if there is none."""
    env = _pagers_environment(workspace)
    command = env.get("PAGER", "less" if shutil.which("less", path=env["PATH"]) else "")
    if not command.strip():
        return False
    pager = subprocess.Popen(command, shell=True, stdin=subprocess.PIPE, env=env, cwd="/")
    assert pager.stdin
    # Ctrl-C is for the pager, which uses it to end a search. If we left, it would keep the screen.
    before = signal.signal(signal.SIGINT, signal.SIG_IGN)
    try:
        # The user may leave before the end.
        with contextlib.suppress(BrokenPipeError), pager.stdin:
            write_to(pager.stdin)
    finally:
        pager.wait()
        signal.signal(signal.SIGINT, before)
    return pager.returncode not in _NOT_STARTED


def _pagers_environment(workspace: Path | None) -> dict[str, str]:
    """Reading the agent's changes must not run one of them (G4)."""
    env = dict(os.environ)
    # Tools such as direnv put a project's `bin` on PATH, where the agent may have left a `less`.
    folders = env.get("PATH", os.defpath).split(os.pathsep)
    # With `--repo`, an agent that starts in the workspace can write the whole repository.
    roots = [workspace, *repositories_above(workspace)] if workspace else []
    safe = (name for name in folders if not passes_through(Path("/", name), roots))
    env["PATH"] = os.pathsep.join(safe)
    # This names a program to which `less` may hand the text first.
    env.pop("LESSOPEN", None)
    # R shows our colours. F and X, unless the user has options, leave a short text on the screen.
    env["LESS"] = f"-R {env.get('LESS', '-FX')}"
    return env

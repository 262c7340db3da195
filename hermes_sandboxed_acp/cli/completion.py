"""What the shell offers for Tab. Click speaks to bash, zsh and fish, and completes the options.

It reads only the user's config and our own state, and reaches no engine.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path

import click
from click.shell_completion import CompletionItem

from ..errors import SandboxError
from ..report import escaping
from .command_list import SUMMARIES

Offers = Callable[[click.Context, str], Iterator[CompletionItem]]

_MOST_RUNS = 20
_MOST_LOGS_READ = 200


def commands(typed: str) -> list[CompletionItem]:
    return [
        CompletionItem(name, help=summary)
        for name, summary in SUMMARIES.items()
        if name.startswith(typed)
    ]


def add_offers(command: click.Command) -> None:
    """Parameters are known by their names, so a new command completes them with no more said."""
    runs = _reviews if command.name in ("apply", "discard") else _runs
    offers: dict[str | None, Offers] = {"agent": _agents, "run": runs, "resume": runs}
    for parameter in command.params:
        if parameter.name in offers:
            parameter.type = _Offered(offers[parameter.name])


class _Offered(click.types.StringParamType):
    def __init__(self, offers: Offers) -> None:
        self._offers = offers

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        # An error would be printed into the line being typed. The command itself will report it.
        with contextlib.suppress(SandboxError, OSError):
            return list(self._offers(ctx, incomplete))
        return []


def _agents(ctx: click.Context, typed: str) -> Iterator[CompletionItem]:
    from ..config.loader import profile_names

    file = ctx.params.get("config")
    names = profile_names(file=file and file.expanduser(), hermes=bool(ctx.params.get("hermes")))
    return (CompletionItem(escaping.line(name)) for name in names if name.startswith(typed))


def _folders(ctx: click.Context) -> list[Path]:
    """The folder that the command is about, and those above it."""
    folder = Path(ctx.params.get("workspace") or ".").expanduser().resolve()
    return [folder, *folder.parents]


def _runs(ctx: click.Context, typed: str) -> Iterator[CompletionItem]:
    """The latest runs that worked on this folder."""
    from ..report.audit_log import read_log
    from ..report.run_list import users_logs

    folders = set(map(str, _folders(ctx)))

    def of_this_folder() -> Iterator[CompletionItem]:
        for path in itertools.islice(users_logs(), _MOST_LOGS_READ):
            with contextlib.suppress(SandboxError, OSError):  # One bad log spoils no other.
                starts = (record for record in read_log(path) if record.get("event") == "start")
                start = next(starts, {}) if path.stem.startswith(typed) else {}
                if start.get("workspace") in folders:
                    about = f"{start.get('agent') or start.get('image')}, {start.get('mode')}"
                    yield CompletionItem(path.stem, help=escaping.line(about))

    return itertools.islice(of_this_folder(), _MOST_RUNS)


def _reviews(ctx: click.Context, typed: str) -> Iterator[CompletionItem]:
    from ..files.changes.review_store import survey

    for folder in _folders(ctx):
        for review in reversed(survey(folder).reviews):
            if review.waits and review.name.startswith(typed):
                yield CompletionItem(review.name)

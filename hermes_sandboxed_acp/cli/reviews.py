"""The argument and the option by which `diff`, `apply` and `discard` name a review."""

from pathlib import Path

import click

from ..config.schema import Settings
from .options import folder_of

run_argument = click.argument("run", required=False)
workspace_option = click.option(
    "--workspace",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="The project's folder.  [default: .]",
)


def chosen_folder(settings: Settings, workspace: Path | None) -> Path:
    return (workspace or folder_of(settings)).resolve()

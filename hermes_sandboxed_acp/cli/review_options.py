"""The arguments and options by which `diff`, `apply` and `discard` name a review, or a part."""

import os
from collections.abc import Sequence
from pathlib import Path

import click

from ..config.schema import Settings
from ..errors import UsageError
from .options import folder_of

run_argument = click.argument("run", required=False)
workspace_option = click.option(
    "--workspace",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="The project's folder.  [default: .]",
)
ignored_option = click.option(
    "--ignored", is_flag=True, help="Include the new files that git ignores, such as dist/."
)


class CommandWithPaths(click.Command):
    """Passes what follows `--` as `paths`. Click would take the first of them for RUN."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        split = args.index("--") if "--" in args else len(args)
        paths = tuple(args[split + 1 :])
        # A script's empty variable must not come to mean the whole review.
        if split < len(args) and not (paths and all(paths)):
            ctx.fail("Name at least one path after `--`, and no empty one.")
        rest = super().parse_args(ctx, args[:split])
        ctx.params["paths"] = paths
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- PATH...]"]


def chosen_folder(settings: Settings, workspace: Path | None) -> Path:
    return (workspace or folder_of(settings)).resolve()


def paths_in(root: Path, paths: Sequence[str]) -> list[str]:
    """The user's paths as a review names them.

    They are relative to the current folder, or to `root` if the user stands outside it.
    """
    here = Path.cwd()
    starts = [here] if here.is_relative_to(root) else [here, root]
    return [_path_in(root, starts, path) for path in paths]


def _path_in(root: Path, starts: Sequence[Path], path: str) -> str:
    for start in starts:
        given = Path(os.path.normpath(start / path))
        # The way to the workspace may lead through a symlink. The path itself may also be one.
        for full in (given, given.parent.resolve() / given.name):
            if full.is_relative_to(root):
                return "/".join(full.relative_to(root).parts)
    raise UsageError("no_such_change", f"{path!r} is outside {root}.")

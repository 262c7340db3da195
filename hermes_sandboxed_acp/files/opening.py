"""Chooses how the workspace gets into the container."""

from collections.abc import Sequence
from pathlib import Path

from ..config.schema import Settings
from ..report.reporter import Reporter
from .location import check_location
from .workspace import Workspace


def open_workspace(
    settings: Settings,
    folder: Path | None,
    reporter: Reporter,
    *,
    shares_files: bool,
    sockets: Sequence[Path],
    conversation: str | None,
) -> Workspace:
    if folder is None:
        from .empty import EmptyWorkspace

        return EmptyWorkspace(settings, shares_files=shares_files)
    root = check_location(folder, sockets)
    if settings.workspace.mode == "review" or not shares_files:
        from .copy.workspace import CopiedWorkspace

        return CopiedWorkspace(settings, root, reporter, conversation=conversation)
    from .mount.workspace import MountedWorkspace

    return MountedWorkspace(settings, root, reporter)

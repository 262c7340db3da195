"""Chooses how the workspace gets into the container."""

from collections.abc import Sequence
from pathlib import Path

from ..config.schema import Settings
from ..journal import Journal
from .base import Workspace
from .location import check_location


def open_workspace(
    settings: Settings,
    folder: Path | None,
    journal: Journal,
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
        from .copied import CopiedWorkspace

        return CopiedWorkspace(settings, root, journal, conversation=conversation)
    from .mounted import MountedWorkspace

    return MountedWorkspace(settings, root, journal)

"""Adds the layers of config that belong to one workspace.

`run_policy` calls `in_workspace` for every front. `serve` calls it again once the editor has named
its folder.
"""

import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from ..config import remembered
from ..config.package_folder import package_folder
from ..config.schema import Settings
from ..errors import UsageError
from ..files.folders import workspace_root
from .project_trust import with_project_files


def in_workspace(settings: Settings, folder: Path) -> Settings:
    """The settings of a run that starts in `folder`. `settings` have no workspace's layers yet."""
    start = root = Path(os.path.realpath(folder))
    # The start of the sandbox says why a folder cannot be a workspace.
    with suppress(UsageError):
        root = workspace_root(settings, start)
    # The project's file is added last, since it is held against all that the user chose.
    settings = with_remembered(settings, tuple(dict.fromkeys((start, root))))
    return with_project_files(settings, root, start)


def with_remembered(settings: Settings, folders: tuple[Path, ...]) -> Settings:
    """Adds the hosts and the package grants that the user has allowed for these real paths."""
    for each in folders:
        remembered.read(each)  # A damaged record is an error now, and not a refusal later.
    settings = replace(settings, network=replace(settings.network, remembered_for=folders))
    if any(package_folder(each).exists() for each in folders):
        from ..packages.layer import with_packages

        settings = with_packages(settings)
    return settings

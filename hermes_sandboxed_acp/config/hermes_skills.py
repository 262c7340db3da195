"""Finds the folders of Hermes' skills, which an agent that may read them is also shown."""

import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from .schema import Settings

# Hermes keeps its record of installs here, and the skills that failed its scan.
_PRIVATE = ".hub"


def with_skill_folders(settings: Settings, document: Mapping[Any, Any], home: Path) -> Settings:
    """Notes Hermes' own folder of skills, and those that its config, `document`, adds."""
    block = document.get("skills")
    more = block.get("external_dirs") if isinstance(block, dict) else None
    written = ["skills", *(more if isinstance(more, list) else [more])]
    folders = tuple(
        str(home / os.path.expanduser(os.path.expandvars(entry.strip())))
        for entry in written
        if isinstance(entry, str) and entry.strip()
    )
    return replace(settings, hermes=replace(settings.hermes, skill_folders=folders))


def showing_skills(settings: Settings) -> Settings:
    """Hermes' prompt gives a skill's scripts by their paths on the host, so those must exist.

    They become ordinary read-only folders, in which secrets are hidden. An agent that may not call
    `skill_view` is not meant to read the skills, and is shown none.
    """
    from ..policy.commands.tool_calls import Forwarding  # Only Hermes' front gets here.

    hermes, workspace = settings.hermes, settings.workspace
    forwarding = Forwarding(hermes.forwarded_tools, (), role=hermes.role, inline_shell=False)
    folders = list(filter(os.path.isdir, hermes.skill_folders))
    if not (folders and forwarding.shows("skill_view")):
        return settings
    workspace = replace(
        workspace,
        read=(*workspace.read, *folders),
        hide=(*workspace.hide, *(f"{folder}/{_PRIVATE}" for folder in folders)),
    )
    return replace(settings, workspace=workspace)

"""Keeps each grant in our state, as `packages/KEY/TOOL.json`, where no agent can write."""

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from ..config.index_tokens import TokenSource
from ..config.package_folder import STATE_FOLDER, package_folder
from ..errors import UsageError
from ..policy.network.index_urls import endpoint_of
from ..state import state_folder, write_atomically
from .grant import Index, PackageGrant

FORMAT = 1


def read(workspaces: Iterable[Path]) -> dict[str, PackageGrant]:
    """Each tool's grant. Of two for one tool, the first workspace's wins. Raises UsageError."""
    grants: dict[str, PackageGrant] = {}
    for workspace in workspaces:
        for file in sorted(package_folder(workspace).glob("*.json")):
            with suppress(FileNotFoundError):  # It was forgotten just now.
                grants.setdefault(file.stem, _parse(file))
    return grants


def write(workspace: Path, tool: str, grant: PackageGrant) -> None:
    folder = state_folder(STATE_FOLDER, package_folder(workspace).name)
    record = {"format": FORMAT, "workspace": os.fspath(workspace), **asdict(grant)}
    write_atomically(folder / f"{tool}.json", json.dumps(record, indent=1).encode())


def forget(workspace: Path, tool: str) -> None:
    (package_folder(workspace) / f"{tool}.json").unlink(missing_ok=True)
    with suppress(OSError):  # It goes with the last grant.
        package_folder(workspace).rmdir()


def _parse(file: Path) -> PackageGrant:
    try:
        stored = json.loads(file.read_bytes())
        if stored["format"] != FORMAT:
            raise ValueError(f"its format is {stored['format']!r}, and this release knows {FORMAT}")
        indexes = tuple(
            Index(each["url"], tuple(each["places"]), each["token"] and TokenSource(*each["token"]))
            for each in stored["indexes"]
        )
        maps = (dict(stored[key]) for key in ("pins", "home_files", "kindred_files"))
        grant = PackageGrant(indexes, tuple(stored["files_from"]), *maps)
        for url in (*grant.places, *(index.url for index in indexes)):
            endpoint_of(url)
    except (ValueError, KeyError, TypeError) as error:
        raise UsageError(
            "bad_config",
            f"Cannot read the grant for {file.stem}, in {file}: {error}.",
            "If a later release wrote it, upgrade. Otherwise delete it, and run "
            f"`acp-sandbox allow --packages {file.stem}` again.",
        ) from None
    return grant

"""Answers to ACP file requests that do not depend on what the workspace holds."""

import os
from pathlib import Path

from ..policy.files.names import folded_name
from ..records import Denial


def relative(root: Path, path: str) -> str | None:
    """`path` within the workspace, or None if it is outside."""
    return (
        path[len(str(root)) + 1 :]
        if f"{path}/".startswith(f"{root}/") and ".." not in path.split("/")
        else None
    )


def outside(path: str) -> Denial:
    return Denial(
        "fs",
        path,
        "outside the workspace",
        "Copy the file into the workspace, or choose another workspace.",
    )


def by_hermes(path: str, *, write: bool) -> Denial | None:
    """What Hermes' own file tools refuse and no other rule does. Its home and the user's are never in a workspace."""
    if not write and folded_name(path) == ".envrc":
        return Denial(
            "fs", path, "hidden: Hermes treats .envrc as a secret", "Add it to `workspace.reveal`."
        )
    safe = [
        folder
        for folder in os.environ.get("HERMES_WRITE_SAFE_ROOT", "").split(os.pathsep)
        if folder
    ]
    if (
        write
        and safe
        and not any(
            Path(path).is_relative_to(os.path.realpath(os.path.expanduser(f))) for f in safe
        )
    ):
        return Denial(
            "fs", path, "outside HERMES_WRITE_SAFE_ROOT", "Add the workspace to that variable."
        )
    return None

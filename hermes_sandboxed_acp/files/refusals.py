"""The refusals of ACP file requests that do not depend on what the workspace holds."""

import os
import shlex
from pathlib import Path

from ..policy.files.names import folded_name
from ..records import Denial


def relative(root: Path, path: str) -> str | None:
    """`path` relative to the workspace, or None if it is outside. Only the text is looked at.

    >>> relative(Path("/p"), "/p/a/b"), relative(Path("/p"), "/p"), relative(Path("/p"), "/pq")
    ('a/b', '', None)
    """
    is_inside = f"{path}/".startswith(f"{root}/") and ".." not in path.split("/")
    return path[len(str(root)) + 1 :] if is_inside else None


def outside(path: str) -> Denial:
    remedy = "--read DIR (`workspace.read`) shows another folder, and --repo the whole repository."
    return Denial("fs", path, "outside the workspace", remedy)


def reveal_remedy(pattern: str) -> str:
    """hermes/remedies.py knows this wording, and leaves only the key."""
    return f"Use --reveal {shlex.quote(pattern)} (`workspace.reveal`)."


def by_hermes(path: str, *, write: bool) -> Denial | None:
    """What Hermes' own file tools refuse and none of our other rules does.

    Hermes also guards files in its own home and the user's, but neither is ever in a workspace.
    """
    if not write:
        if folded_name(path) != ".envrc":
            return None
        remedy = reveal_remedy(".envrc")
        return Denial("fs", path, "hidden: Hermes treats .envrc as a secret", remedy)
    listed = os.environ.get("HERMES_WRITE_SAFE_ROOT", "").split(os.pathsep)
    safe_roots = [os.path.realpath(os.path.expanduser(folder)) for folder in listed if folder]
    if safe_roots and not any(map(Path(path).is_relative_to, safe_roots)):
        remedy = "Add the workspace to that variable."
        return Denial("fs", path, "outside HERMES_WRITE_SAFE_ROOT", remedy)
    return None

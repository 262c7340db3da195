"""Decides whether the user's folder is mounted or copied, and opens that kind of workspace.

A mounted folder is fenced by further mounts: masks over its secrets, and read-only mounts over
what the host runs. A copy is fenced by leaving the secrets out, and by judging each change before
it reaches the host, so it asks nothing of the file system. The folder is therefore copied wherever
mounts cannot hold. Three probes find that out, the cheapest first:

1. The engine says whether it sees the same files as we do (`Engine.sharing`).
2. `copy_reason` looks at the folder on the host.
3. `mount/verification.py` looks at the mounts from inside, before anything untrusted runs.
"""

import importlib
import os
from collections.abc import Iterable
from pathlib import Path

from ..config.schema import Settings
from ..engines.base import Engine, Sharing
from ..errors import StartError
from ..report import escaping
from ..report.reporter import Reporter
from .folders import Shown
from .name_folding import folding_folder
from .workspace import Workspace

# A remote engine has no entry: the user chose it, and has nothing to be told or to mend.
_ENGINE_REASONS = {
    Sharing.UNSEEN: "the engine cannot see this folder or the sandbox's state folder as we do",
    Sharing.STALE: "the engine's view of the host's files lags behind, as through a VM's share",
}


class MountsCannotHold(StartError):
    """A container showed that mounts cannot fence this folder. The sandbox copies it instead."""

    def __init__(self, reason: str) -> None:
        super().__init__("mount_refused", f"Mounts cannot hold: {reason}.", "Use --mode review.")
        self.reason = reason


def copy_reason(root: Path, guarded: Iterable[str] = ()) -> str:
    """Why mounts cannot fence `root`, as far as the host alone can tell. Empty if they may.

    `guarded` are the hidden and protected paths, relative to `root`, if a scan has found them.
    """
    try:
        folder = folding_folder(root, guarded)
    except OSError:
        return ""  # The scan reports a folder that cannot be listed, with its remedy.
    return folding_reason(folder) if folder else ""


def folding_reason(folder: Path) -> str:
    return (
        f"the file system of {escaping.line(str(folder))} ignores case or Unicode form, "
        "so another spelling would open a hidden or protected file"
    )


def engine_reason(sharing: Sharing) -> str:
    """The same for an engine that does not share our files, if the user would not expect that."""
    return _ENGINE_REASONS.get(sharing, "")


def copy_notice(reason: str, mode: str) -> str:
    """What the user is told, once, when they asked for a mount and get a copy."""
    fate = "nothing is copied back" if mode == "readonly" else "changes are synced after each turn"
    return f"The agent works on a copy of the folder, and {fate}: {reason}."


def is_copied(mode: str, *, shares_files: bool) -> bool:
    return mode == "review" or not shares_files


def import_workspace(mode: str) -> None:
    """Load ahead of time what `open_workspace` will most likely need. It is "" for no folder."""
    if mode:
        importlib.import_module(
            f".{'copy' if mode == 'review' else 'mount'}.workspace", __package__
        )


def open_workspace(
    settings: Settings,
    folder: Shown | None,
    reporter: Reporter,
    *,
    shares_files: bool,
    shares_state: bool = False,
    read_folder: bool = False,
    keeper: Engine | None = None,
) -> Workspace:
    """`shares_files` is false where a probe has found that mounts cannot hold.

    `shares_state` says that even a copy can have folders of our state mounted into it.
    `keeper` is the engine, if a copy may be kept for the next run.
    """
    # Each kind is imported only when it is used, because imports are most of our start-up time.
    if folder is None:
        from .empty import EmptyWorkspace

        files = settings.environment.empty_workspace_files
        return EmptyWorkspace(files, settings.container.limits.memory, shares_files=shares_files)
    root, own = folder.root, folder.settings
    if own.mode == "direct" and not os.access(root, os.W_OK):
        reporter.tell(
            f"You cannot write to {escaping.line(str(root))}, so the agent's changes cannot be "
            "made there. Use --mode review to keep them, or --mode readonly."
        )
    config_file, env = settings.sources.config_file, settings.environment.env
    if is_copied(own.mode, shares_files=shares_files):
        from .copy.workspace import CopiedWorkspace

        return CopiedWorkspace(
            own,
            root,
            reporter,
            config_file=config_file,
            users_env=env,
            shares_state=shares_state,
            keeper=keeper if own.keep_copy else None,
            read_folder=read_folder,
        )
    from .mount.workspace import MountedWorkspace

    return MountedWorkspace(
        own,
        root,
        reporter,
        config_file=config_file,
        users_env=env,
        read_folder=read_folder,
    )

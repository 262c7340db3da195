"""Decides which of the folders under `--read` and `workspace.read` may be shown (G1).

Each must pass the same check as a workspace. It must also not be a way around a rule: a hidden
folder, a git directory, or the end of a symlink that an agent could have aimed.
"""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ..config.schema import Settings
from ..config.workspace import WorkspaceSettings
from ..errors import UsageError
from ..report import escaping
from .enclosing import repositories_above
from .location import LocationRefused, check_location


@dataclass
class ReadChoice:
    """All paths are real ones."""

    outside: list[Path] = field(default_factory=list)  # to be shown beside the workspace
    inside: list[Path] = field(default_factory=list)  # to be made read-only within it
    notes: list[str] = field(default_factory=list)


def choose_read_folders(
    settings: Settings, root: Path, sockets: Sequence[Path], editors_folders: Sequence[Path] | None
) -> ReadChoice:
    """`root` is the workspace. A folder that was typed as a flag and is refused raises."""
    choice = ReadChoice()
    flags = settings.sources.typed("workspace.read") or ()
    wanted = [Path(given) for given in settings.workspace.read]
    for given in wanted:
        is_flag = str(given) in flags
        try:
            folder = _checked(given, settings.workspace, root, sockets)
            if folder in root.parents:
                # Such a folder cannot be shown, but it allows what an editor asks for below it.
                asked = [
                    path
                    for path in editors_folders or ()
                    if _is_beside(path, root, folder)
                    and not hiding_rule(settings.workspace, path, folder)
                ]
                if not asked and (is_flag or editors_folders is None):
                    remedy = "Name the folders beside the workspace instead, or use --repo."
                    raise _refused(folder, "holds the workspace", remedy)
                wanted += asked
            elif folder == root and is_flag:
                raise _refused(folder, "is the workspace", "Use --mode readonly.")
            elif not folder.is_relative_to(root):
                choice.outside.append(folder)
                if Path(os.path.abspath(given)) != folder:
                    choice.notes.append(escaping.line(f"The agent finds {given} at {folder}."))
            elif is_flag:
                # A config key is not meant for the runs in which that folder is being worked on.
                choice.inside.append(folder)
        except UsageError as error:
            if is_flag:
                raise
            choice.notes.append(escaping.line(f"`workspace.read`: {error.message} {error.remedy}"))
    choice.outside = list(dict.fromkeys(choice.outside))
    return choice


def hiding_rule(settings: WorkspaceSettings, folder: Path, top: Path) -> str | None:
    """The rule that would hide `folder` in the workspace `top`, which lies above it."""
    # This import is slow, and most starts do not get here.
    from .scan.scanner import WorkspaceScanner

    return WorkspaceScanner(settings, top).hidden_rule(str(folder.relative_to(top)), True)


def _checked(given: Path, settings: WorkspaceSettings, root: Path, sockets: Sequence[Path]) -> Path:
    try:
        folder = check_location(given, sockets)
    except LocationRefused as error:
        name = Path(os.path.realpath(given))
        raise _refused(name, error.cause, "Name a project's own folder.") from None
    for link in symlinks_on_the_way(given):
        if root in link.parents or repositories_above(link):
            cause = f"leads through the symlink {link}, which an agent could have changed"
            raise _refused(given, cause, f"If you mean {folder}, name that.")
    if folder.is_relative_to(root) or folder in root.parents:
        return folder
    for top in (folder.parent, *repositories_above(folder)):
        if rule := hiding_rule(settings, folder, top):
            raise _refused(
                folder,
                f"is hidden ({rule})",
                "Give its full path to --reveal (`workspace.reveal`).",
            )
    for pattern in settings.hide:
        # With one name, as in `/tmp`, the pattern means a folder at the top of the workspace.
        full = Path(os.path.expanduser(pattern))
        if full.is_absolute() and full.parts[2:] and folder.is_relative_to(os.path.realpath(full)):
            raise _refused(folder, "is hidden (workspace.hide)", f"Take {pattern} off that list.")
    return folder


def _is_beside(path: Path, root: Path, holder: Path) -> bool:
    return holder in path.parents and not (path.is_relative_to(root) or path in root.parents)


def symlinks_on_the_way(path: Path) -> Iterator[Path]:
    """Each symlink that resolving `path` passes. The caller has seen that there is no loop."""
    for step in (path, *path.parents):
        if os.path.islink(step):
            link = Path(os.path.realpath(step.parent), step.name)
            yield link
            yield from symlinks_on_the_way(link.parent / os.readlink(link))


def _refused(folder: Path, cause: str, remedy: str) -> UsageError:
    return UsageError("read_refused", f"{folder} cannot be shown to the agent: it {cause}.", remedy)

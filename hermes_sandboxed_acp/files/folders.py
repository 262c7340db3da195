"""The one function that says which host folders a run shows, and under which patterns.

Started in `shop/packages/web`, a run gets:

    options             workspace           agent starts in     also readable
    none                shop/packages/web   shop/packages/web
    --repo              shop                shop/packages/web
    --read ../ui        shop/packages/web   shop/packages/web   shop/packages/ui

Every sandbox calls `choose_folders`, and so do `policy` and `doctor`. What a flag asks for and
cannot have is an error. A config key is shared by all projects, so there it is passed over, which
only ever shows the agent less.
"""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..config.schema import Settings
from ..config.workspace import WorkspaceSettings
from ..errors import UsageError
from ..policy.files import patterns
from ..policy.files.paths import ancestors
from ..report import escaping
from .enclosing import repositories_above, repository_of
from .location import check_location
from .read_choice import choose_read_folders, hiding_rule


@dataclass(frozen=True, eq=False)
class Shown:
    """A real path that may be shared, with settings whose patterns are relative to it."""

    root: Path
    settings: WorkspaceSettings


@dataclass(frozen=True)
class Folders:
    workspace: Shown
    start: Path  # where the agent starts: the workspace, or a folder in it
    read: tuple[Shown, ...] = ()  # None of these is, holds or lies in the workspace or another.
    left_out: Path | None = None  # the repository above the workspace, which `--repo` brings in
    notes: tuple[str, ...] = ()  # for the user

    def check_start(self) -> None:
        """For a later container: a switch of branches can have taken the package away."""
        if self.start != self.workspace.root and not self.start.is_dir():
            message = f"The agent cannot start in {self.start}, which no longer exists."
            raise UsageError(
                "workspace_refused", message, "Restore it, or start in another folder."
            )

    def hide_linked_secrets(self) -> None:
        """Call it before the folders are scanned. It blocks on the disk."""
        if self.read or self.left_out or self.start != self.workspace.root:
            from .linked_secrets import hide_linked_secrets

            hide_linked_secrets(self.start, [self.workspace, *self.read])


def choose_folders(
    settings: Settings,
    folder: Path,
    sockets: Sequence[Path] = (),
    editors_folders: Sequence[Path] | None = None,
) -> Folders:
    """The folders of a run that starts in `folder`. Raises UsageError.

    `editors_folders` are the additional directories that an editor asks for, if there is one.
    """
    start = check_location(folder, sockets)
    top = _repository(settings, start, sockets)
    root = top if settings.workspace.repo else start
    left_out = top if root != top and not os.path.lexists(start / ".git") else None
    notes = []
    if left_out:
        notes.append(
            f"Git will not work inside, as the repository begins at {escaping.line(str(top))}: "
            "--repo, or `workspace.repo: true` in the config, brings in all of it."
        )
    read = choose_read_folders(settings, root, sockets, editors_folders)
    own = _widened(settings.workspace, root, start)
    own = replace(own, protect=(*own.protect, *(_exactly(root, path) for path in read.inside)))
    return Folders(
        workspace=Shown(root, _with_rules_from_above(own, settings.workspace, root)),
        start=start,
        read=tuple(
            Shown(path, _for_reading(settings.workspace, path, read.outside))
            for path in read.outside
            if not any(above in read.outside for above in path.parents)
        ),
        left_out=left_out,
        notes=(*notes, *read.notes),
    )


def workspace_root(settings: Settings, folder: Path) -> Path:
    """The workspace that `choose_folders` gives, before an engine is asked. Raises UsageError."""
    start = check_location(folder)
    return _repository(settings, start, ()) if settings.workspace.repo else start


def _repository(settings: Settings, start: Path, sockets: Sequence[Path]) -> Path:
    """The workspace that `--repo` gives. Unless the flag was typed, it is `start` if none."""
    try:
        top = repository_of(start, sockets)
        if top != start:
            _check_start_in(top, start, settings.workspace)
    except UsageError:
        if settings.workspace.repo and settings.sources.typed("workspace.repo"):
            raise
        return start
    return top


def _check_start_in(top: Path, start: Path, settings: WorkspaceSettings) -> None:
    """With the repository as the workspace, the agent must still get the folder it starts in."""
    # This import is slow, and a start at the top of a repository does not get here.
    from .scan.scanner import WorkspaceScanner

    if rule := hiding_rule(settings, start, top):
        message = f"{start} is hidden in the repository {top} ({rule})."
        raise UsageError("workspace_refused", message, "Leave --repo out.")
    scanner = WorkspaceScanner(settings, top)
    if found := scanner.dependency_folder_around(str(start.relative_to(top))):
        message = f"With --repo the agent cannot start in the dependency folder {top / found}."
        remedy = f"Start in {(top / found).parent}, or leave --repo out to work on this folder."
        raise UsageError("workspace_refused", message, remedy)


def _widened(settings: WorkspaceSettings, root: Path, start: Path) -> WorkspaceSettings:
    """Patterns that were written for a package go on holding when its repository is shown."""
    if root == start:
        return settings
    way = _way(root, start)
    # Any folder at these depths may be a package, in which the user has had a file hidden before.
    any_package = ["/".join("*" * depth) for depth in range(1, len(way) + 1)]
    return replace(
        settings,
        path=_alias(root, start, settings.path),
        hide=patterns.also_in(settings.hide, any_package),
        reveal=patterns.also_in(settings.reveal, way),
        protect=patterns.also_in(settings.protect, way),
        unprotect=patterns.also_in(settings.unprotect, way),
        private=patterns.also_in(settings.private, way),
        include=patterns.also_in(settings.include, way),
        substitute=_substitutes_for_both(settings.substitute, root, start),
    )


def _substitutes_for_both(written: dict[str, str], root: Path, start: Path) -> dict[str, str]:
    """An entry holds wherever its source is: in the repository, in the package, or in both."""
    found = {}
    for path, source in written.items():
        folders = [folder for folder in (root, start) if os.path.lexists(folder / source)]
        for inner in (folder.relative_to(root) for folder in folders or [start]):
            found[str(inner / path)] = str(inner / source)
    return found


def _for_reading(
    settings: WorkspaceSettings, root: Path, named: Sequence[Path]
) -> WorkspaceSettings:
    """Exceptions were made for the project at hand, so only a full path reveals a file here."""
    inner = [step for path in named if root in path.parents for step in _way(root, path)]
    own = WorkspaceSettings(
        mode="readonly",
        undo=False,
        hide=patterns.also_in(settings.hide, inner),
        reveal=tuple(
            pattern
            for pattern in settings.reveal
            if pattern.startswith(("/", "~/"))
            and root in Path(os.path.realpath(os.path.expanduser(pattern))).parents
        ),
    )
    return _with_rules_from_above(own, replace(settings, protect=()), root)


def _with_rules_from_above(
    own: WorkspaceSettings, written: WorkspaceSettings, root: Path
) -> WorkspaceSettings:
    """Patterns that were written for a repository go on holding when a part of it is shown."""
    if not (written.hide or written.protect):
        return own
    for top in repositories_above(root):
        inner = str(root.relative_to(top))
        # These come first, so that the user's exceptions (`!`) still have the last word.
        own = replace(
            own,
            hide=(*patterns.seen_from(written.hide, inner), *own.hide),
            protect=(*patterns.seen_from(written.protect, inner), *own.protect),
        )
    return own


def _way(root: Path, folder: Path) -> list[str]:
    """A pattern for each folder from below `root` down to `folder`."""
    inner = patterns.literal(str(folder.relative_to(root)))
    return [*ancestors(inner), inner]


def _exactly(root: Path, folder: Path) -> str:
    return f"/{_way(root, folder)[-1]}/"


def _alias(root: Path, start: Path, given: str | None) -> str | None:
    """The path by which the user knows `root`, which their absolute symlinks may use."""
    up = os.path.relpath(root, start)
    known_as = given or os.environ.get("PWD")
    return known_as and os.path.normpath(os.path.join(known_as, up))

"""All that the agent sees of the host, as the guard and the approver ask about it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ..records import Denial
from ..report import escaping
from . import refusals
from .workspace import Workspace

_REVEAL = "Give its full path to --reveal (`workspace.reveal`)."


@dataclass(frozen=True)
class View:
    """The workspace and the read-only folders beside it. Each has the same path as on the host."""

    workspace: Workspace
    start: Path  # where the agent starts
    read: Sequence[Workspace] = ()
    left_out: Path | None = None  # the repository above the workspace

    @property
    def roots(self) -> list[Path]:
        return [self.workspace.root, *(folder.root for folder in self.read)]

    def refusal(self, path: str, *, write: bool) -> Denial | None:
        """Why an ACP file request for this absolute, normalised path is refused. It does no I/O."""
        for folder in self.read:
            if refusals.relative(folder.root, path) is None:
                continue
            if write:
                remedy = "To change it, use --repo or a --workspace that holds it."
                return Denial("fs", path, "read-only: workspace.read", remedy)
            denial = folder.refusal(path, write=False)
            return denial and replace(denial, remedy=_REVEAL)
        return self.workspace.refusal(path, write=write)

    def briefing(self) -> str:
        """What to tell the agent about its folders."""
        lines = []
        if self.start != self.workspace.root:
            lines.append(
                f"You start in {_shown(self.start)}. The workspace is the whole repository, "
                f"{_shown(self.workspace.root)}, and the paths below are relative to that."
            )
        lines.append(self.workspace.briefing())
        if self.left_out:
            lines.append(
                "Git does not work here, because only this folder of the repository is shown. "
                "Do not run `git init`; the user can bring the repository in with --repo."
            )
        if self.read:
            names = ", ".join(_shown(folder.root) for folder in self.read)
            lines.append(
                f"You may also read, but not change, these folders less their secrets: {names}."
            )
        return "\n".join(filter(None, lines))


def _shown(folder: Path) -> str:
    return escaping.line(str(folder))

"""Has the supervisor watch the mounts that hide and protect files, and reports a lost one.

The host can take a mount away at any time, by replacing, moving or deleting the file under it.
`guest/supervisor/mounts.py` explains how that is noticed. It kills every process at once, and the
channel then fails with `mount_lost`. So a turn ends as it does when its container dies: its
changes are in the workspace and are reported, and the next prompt gets a new container.

Only the mounts that keep a secret from the agent, or keep it from code that the host runs unasked,
are watched. Those on dependency folders do both.
"""

from collections.abc import Callable, Collection, Sequence
from pathlib import Path

from ...channel.host import Channel
from ...errors import AgentError, TransientStartError
from ...records import Denial
from ...report.reporter import Reporter

_NAMED = 5


async def watch_mounts(
    channel: Channel,
    root: Path,
    reporter: Reporter,
    *,
    hidden: Collection[str],
    protected: Collection[str],
    in_turn: Callable[[], bool],
    is_expected: Callable[[], bool],
) -> None:
    """Call this before anything untrusted runs. The paths are relative to `root`.

    `is_expected` says that we have stopped the agent ourselves, in order to delete such a file.
    """
    if not (hidden or protected):
        return
    # Inside a read-only folder, a file that loses its own mount is still read-only.
    outermost = [
        path
        for path in sorted(protected)
        if not any(str(folder) in protected for folder in Path(path).parents)
    ]

    def report(targets: Sequence[str], agent_was_running: bool) -> AgentError:
        paths = [str(Path(target).relative_to(root)) for target in targets]
        named = ", ".join(paths[:_NAMED])
        if len(paths) > _NAMED:
            named += f" and {len(paths) - _NAMED} more"
        cause = f"The sandbox lost its mount on {named}, which the host replaced, moved or deleted."
        if not agent_was_running or is_expected():
            return AgentError("mount_lost", cause, "Try again.")

        risk = "The agent was stopped at once, but may have read or changed what was there."
        if in_turn():
            # The denial makes `--strict` fail even if the agent's answer had already arrived.
            for path in paths:
                reporter.deny(Denial("fs", path, "its mount was lost", risk))
        else:
            # An agent's processes run on between turns, so the user is told then too.
            reporter.tell(f"{cause} {risk} The next prompt gets a new container.")
        remedy = (
            "Its work so far is in the workspace: send the prompt again. "
            "To edit such files during a turn, use --mode review."
        )
        return AgentError("mount_lost", f"{cause} {risk}", remedy)

    try:
        await channel.watch_mounts(
            [str(root / path) for path in sorted(hidden)],
            [str(root / path) for path in outermost],
            report,
        )
    except AgentError as error:
        if error.code == "mount_lost":
            raise TransientStartError("mount_changed", error.message, error.remedy) from None
        raise

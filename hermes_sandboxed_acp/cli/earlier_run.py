"""Which conversation `run --continue` and `run --resume RUN` mean, and what it brings along."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ..errors import UsageError
from ..turns import conversation_store
from ..turns.continuation import agent_name
from ..turns.conversation_store import MAX_AGE_DAYS, Record
from ..turns.run_policy import RunPolicy
from .options import Choices

# The keys of `run`'s conversations begin so. Hermes' have a history that only Hermes can carry on.
KEY_PREFIX = "run:"

_BY_STRICTNESS = ("direct", "review", "readonly")


class NoConversation(UsageError):
    def __init__(self, message: str, remedy: str) -> None:
        super().__init__("no_conversation", message, remedy)


def going_on(run: str | None, choices: Choices, argv: Sequence[str]) -> tuple[Record, RunPolicy]:
    """The conversation of `run`, or else this folder's latest, with the policy of its next turn."""
    policy = choices.policy("run", argv)
    assert policy.folder, "Only Hermes runs an agent without a folder."
    folder = policy.folder.resolve()
    record = _latest(folder, choices.agent) if run is None else _of_run(run, folder)
    if (inherited := _with_choices_of(record, choices, policy.settings.workspace.mode)) != choices:
        policy = inherited.policy("run", argv)
    if agent_name(policy.settings.profile) != record.agent:
        raise NoConversation(
            f"Run {record.runs[-1]} had another agent: {record.agent}.",
            "Go on with that agent, or start a new conversation.",
        )
    return record, policy


def _with_choices_of(record: Record, choices: Choices, configured_mode: str) -> Choices:
    """What is typed now wins. Without `--mode`, a turn is never less careful than the last one."""
    mode = max(record.mode, configured_mode, key=_BY_STRICTNESS.index)
    return replace(
        choices,
        agent=choices.agent or (record.agent if record.has_profile else None),
        mode=choices.mode or (mode if mode != configured_mode else None),
        repo=choices.repo or record.repo,
    )


def _of_runs(folder: Path | None) -> list[Record]:
    return [one for one in conversation_store.records(folder) if one.key.startswith(KEY_PREFIX)]


def _latest(folder: Path, agent: str | None) -> Record:
    here = _of_runs(folder)
    if found := [record for record in here if agent in (None, record.agent)]:
        return found[-1]
    if here:
        raise NoConversation(
            f"There is no conversation with {agent} in {folder}.",
            f"The latest is with {here[-1].agent}. Leave --agent out to go on with that one.",
        )
    raise NoConversation(
        f"There is no conversation to continue in {folder}.", "Leave --continue out to start one."
    )


def _of_run(run: str, folder: Path) -> Record:
    """`run` is the beginning of a run's id. It is never used as a path."""
    found = [one for one in _of_runs(None) if run and any(r.startswith(run) for r in one.runs)]
    if not found:
        raise NoConversation(
            f"No conversation is kept for the run {run!r}.",
            f"Those of `acp-sandbox run` are kept for {MAX_AGE_DAYS} days; "
            "`acp-sandbox log --list` names the runs.",
        )
    if len(found) > 1:
        names = ", ".join(record.runs[-1] for record in found[-10:])
        raise NoConversation(f"More than one run begins with {run!r}.", f"Name one of: {names}.")
    if (record := found[0]).folder != str(folder):
        raise NoConversation(
            f"Run {record.runs[-1]} worked in another folder: {record.folder}.",
            "Go there, or name it with --workspace.",
        )
    return record

"""The wording of what we tell the user after a turn, and the agent before its first."""

from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import TypeVar

from ..config.network import Credential
from ..config.schema import ProfileSettings
from ..records import Change, Denial
from . import escaping
from .denials import each_rule_first, omitted_by_kind

T = TypeVar("T")

# A notice lists this many denials of each kind, and this many flagged changes.
_SHOWN = 5
_MAX_TARGET = 160
_WHAT_WAS_REFUSED = {
    "network": "connection to",
    "fs": "access to",
    "git": "in git:",
    "permission": "permission for",
    "tool": "tool",
}


def turn_notice(changes: Sequence[Change] | None, denials: Sequence[Denial], run: str) -> str:
    """Say what was refused and what was flagged. After an uneventful turn this is empty."""
    lines = []
    omitted = omitted_by_kind(denials)
    for kind in _WHAT_WAS_REFUSED:
        of_this_kind = [denial for denial in denials if denial.kind == kind]
        unlisted = omitted.get(kind, 0)
        lines += _short_list(of_this_kind, attrgetter("rule"), _denial_line, run, unlisted)
    if lines:
        lines.insert(0, "The sandbox refused:")

    flagged = [change for change in changes or () if change.host_executable]
    if flagged:
        lines.append(
            "Your machine may run these changes unasked. Read them before you next use this folder:"
        )
        lines += _short_list(flagged, attrgetter("reason"), _change_line, run)
    return "\n".join(lines)


def _denial_line(denial: Denial) -> str:
    target = denial.target[:_MAX_TARGET]
    return f"{_WHAT_WAS_REFUSED[denial.kind]} {target} ({denial.rule}). {denial.remedy}"


def _change_line(change: Change) -> str:
    return f"{change.path} ({change.change}; {change.reason})"


def _short_list(
    items: Sequence[T],
    rule_of: Callable[[T], str],
    describe: Callable[[T], str],
    run: str,
    omitted: int = 0,
) -> list[str]:
    """Indented lines for a few items of different rules, and then the true count of the rest."""
    shown = each_rule_first(items, rule_of)[:_SHOWN] if len(items) > _SHOWN else items
    lines = [f"  {escaping.line(describe(item)).rstrip()}" for item in shown]
    rest = len(items) - len(shown) + omitted
    if rest:
        lines.append(f"  and {rest} more: see `acp-sandbox log {run}`")
    return lines


def sign_in_remedy(profile: ProfileSettings, credentials: Sequence[Credential]) -> str:
    """One sentence with each way in which this agent can be given credentials."""
    ways = [f"set {credential.env}" for credential in credentials]
    if profile.login.command:
        ways.append(f"run `acp-sandbox login {profile.agent}`")
    how = " or ".join(ways) or "name the variable that holds its key under `credentials`"
    return f"To sign in, {how}."


def briefing(about_workspace: str, allowed: Sequence[str], *, asks: bool = False) -> str:
    """What the agent is told about its limits, so that it does not waste a turn against them."""
    network = "There is no network."
    if allowed:
        network = f"Only these hosts are reachable: {', '.join(allowed)}."
    if asks:
        network = f"These hosts are reachable: {', '.join(allowed) or 'none yet'}. A connection to "
        network += "another waits while the user is asked, so give it a long time-out."
    sentences = (
        "[Sandbox] You are running in a container.",
        about_workspace,
        network,
        "If the task needs more, tell the user what is missing; do not work around the sandbox.",
    )
    return " ".join(filter(None, sentences))

"""What we tell the user after a turn, and the agent before its first."""

from collections.abc import Sequence

from ..config.schema import Settings
from ..records import Change, Denial
from . import escaping

_SHOWN = 5
_VERBS = {
    "network": "connection to",
    "fs": "access to",
    "permission": "permission for",
    "tool": "tool",
}


def _few(lines: Sequence[str]) -> list[str]:
    more = (
        [f"  and {len(lines) - _SHOWN} more: see `acp-sandbox log`"] if len(lines) > _SHOWN else []
    )
    return [f"  {line}" for line in lines[:_SHOWN]] + more


def turn_notice(changes: Sequence[Change] | None, denials: Sequence[Denial]) -> str:
    """One short text with every remedy, or nothing after an uneventful turn."""
    lines = []
    for kind, verb in _VERBS.items():
        refused = [
            escaping.line(f"{verb} {denial.target[:160]} ({denial.rule}). {denial.remedy}").rstrip()
            for denial in denials
            if denial.kind == kind
        ]
        lines += _few(refused)
    if lines:
        lines.insert(0, "The sandbox refused:")
    if flagged := [change for change in changes or () if change.host_executable]:
        lines.append(
            "Your machine may run these changes unasked. Read them before you next use this folder:"
        )
        lines += _few(
            [
                escaping.line(f"{change.path} ({change.change}; {change.reason})")
                for change in flagged
            ]
        )
    return "\n".join(lines)


def sign_in_remedy(settings: Settings) -> str:
    ways = [f"set {credential.env}" for credential in settings.environment.credentials]
    if settings.profile.login.command:
        ways.append(f"run `acp-sandbox login {settings.profile.agent}`")
    return f"To sign in, {' or '.join(ways) or 'name the variable that holds its key under `credentials`'}."


def briefing(about_workspace: str, allowed: Sequence[str]) -> str:
    network = (
        f"Only these hosts are reachable: {', '.join(allowed)}."
        if allowed
        else "There is no network."
    )
    advice = (
        "If the task needs more, tell the user what is missing; do not work around the sandbox."
    )
    return " ".join(
        filter(
            None, ("[Sandbox] You are running in a container.", about_workspace, network, advice)
        )
    )

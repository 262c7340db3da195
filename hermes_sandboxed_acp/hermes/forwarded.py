"""The one filter between the calls that an agent asks for and those that Hermes is given to run."""

from collections.abc import Iterable

from ..policy.commands.tool_calls import Call, Forwarding, Parsed
from ..policy.secrets.prompt_shield import masked_call_denial
from ..records import Denial, Json
from ..report import escaping
from ..report.reporter import Reporter
from .tool_history import call_row


def forward(parsed: Parsed, forwarding: Forwarding, reporter: Reporter) -> list[Json]:
    """The calls that Hermes may run, as entries of `tool_calls`. The others become denials."""
    outcomes: list[Call | Denial] = []
    for call in parsed.calls:
        outcomes += forwarding.decide(call)
    if parsed.malformed:
        outcomes.append(Denial("tool", "tool_call", "malformed call"))

    rows = []
    for outcome in outcomes:
        if isinstance(outcome, Denial):
            reporter.deny(outcome)
        elif denial := masked_call_denial(outcome.name, outcome.arguments):
            reporter.deny(denial)
        else:
            reporter.event("tool_call", kind="hermes", title=outcome.name, status="forwarded")
            rows.append(call_row(outcome.name, outcome.arguments))
    return rows


def correction(denials: Iterable[Denial]) -> str:
    """What the agent is told of its calls that were dropped. It is empty if none was."""
    dropped = [
        f"{escaping.line(denial.target)} ({denial.rule})"
        for denial in denials
        if denial.kind == "tool"
    ]
    if not dropped:
        return ""
    return (
        f"Hermes did not run these calls: {', '.join(dropped)}. Only well-formed calls to "
        "the listed tools are run. Go on without them, with your own tools if you have "
        "any, or say what you lack."
    )

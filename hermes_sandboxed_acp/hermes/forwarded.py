"""The one filter between the calls that an agent asks for and those that Hermes is given to run."""

from collections.abc import Iterable

from ..policy.commands.tool_calls import Call, Forwarding, Parsed
from ..policy.secrets.prompt_shield import masked_call_denial
from ..records import Denial, Json
from ..report import escaping
from ..report.reporter import Reporter
from .tool_history import call_row


def admit(call: Call, forwarding: Forwarding, reporter: Reporter) -> list[Json | Denial]:
    """Logs and returns an entry of `tool_calls`, or a denial, for each tool in `call`."""
    outcomes: list[Json | Denial] = []
    for outcome in forwarding.decide(call):
        if isinstance(outcome, Call):
            outcome = masked_call_denial(outcome.name, outcome.arguments) or outcome
        if isinstance(outcome, Denial):
            reporter.deny(outcome)
            outcomes.append(outcome)
        else:
            reporter.event("tool_call", kind="hermes", title=outcome.name, status="forwarded")
            outcomes.append(call_row(outcome.name, outcome.arguments))
    return outcomes


def forward(parsed: Parsed, forwarding: Forwarding, reporter: Reporter) -> list[Json]:
    """Those of the calls in a reply's text that Hermes may run."""
    outcomes = [outcome for call in parsed.calls for outcome in admit(call, forwarding, reporter)]
    if parsed.malformed:
        reporter.deny(Denial("tool", "tool_call", "malformed call"))
    return [outcome for outcome in outcomes if not isinstance(outcome, Denial)]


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

"""Answers `session/request_permission`, by turning the approver's decision into one of the options.

The approver says only yes or no. The agent offers a list of options with ids of its own, and we
never pick an "always" from it, because the agent would then stop asking.
"""

from collections.abc import Awaitable, Callable

from ..approvals.approver import Approver, Ask, Question
from ..records import Denial, Json
from ..report.reporter import Reporter
from .framing import objects, part

CANCELLED: Json = {"outcome": {"outcome": "cancelled"}}
_MAX_OPTIONS = 100


def _option(params: Json, kind: str) -> Json | None:
    """The answer that selects the option of this kind. Ids differ between agents; kinds do not."""
    options = objects(params, "options")[:_MAX_OPTIONS]
    ids = [option.get("optionId") for option in options]
    for option in options:
        # An id that two options share could make our "once" their "always".
        if option.get("kind") == kind and ids.count(option.get("optionId")) == 1:
            return {"outcome": {"outcome": "selected", "optionId": option.get("optionId")}}
    return None


def _allows(params: Json, answer: Json) -> bool:
    """Whether the editor's answer selects an option that lets the tool call run."""
    outcome = part(answer, "outcome")
    return outcome.get("outcome") == "selected" and any(
        option.get("optionId") == outcome.get("optionId")
        and option.get("kind") in ("allow_once", "allow_always")
        for option in objects(params, "options")
    )


async def answer_permission(
    params: Json,
    tool_call: Json,
    folder: str,
    approver: Approver,
    reporter: Reporter,
    ask: Ask | None,
    ask_client: Callable[[], Awaitable[Json]] | None,
) -> Json:
    """Return the result for a permission request.

    If the approver wants a person's answer, it gets one from `ask`, or from `ask_client` when
    there is an editor. The editor is shown the whole request, and the user's choice there goes back
    unchanged, even if it is an "always".
    """
    clients_answer: Json | None = None

    async def ask_through_client(_: Question) -> bool | None:
        nonlocal clients_answer
        assert ask_client
        clients_answer = await ask_client() or None
        return _allows(params, clients_answer) if clients_answer else None

    decision = await approver.decide(tool_call, ask_through_client if ask_client else ask, folder)
    if clients_answer:
        return clients_answer
    if decision.allowed:
        if once := _option(params, "allow_once"):
            return once
        remedy = (
            "The agent offered no way to allow it just once; under `serve` you can choose yourself."
        )
        reporter.deny(
            Denial("permission", str(tool_call.get("title")), "no-allow-once-option", remedy)
        )
    return _option(params, "reject_once") or CANCELLED

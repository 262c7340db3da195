"""Where the plugin hands over a chat request. This runs on the thread that made the request.

Hermes uses one provider for several purposes, and each gets only what it needs:

    a turn of the user's conversation       the workspace, and a person to ask
    a summary, the background review        a container of its own, with no files
    a title                                 no agent: it is made of the user's first words
    a smart approval                        no agent at all: the answer is always ESCALATE
"""

from collections.abc import Collection, Hashable
from dataclasses import replace
from typing import Any

from ..config.hermes import HermesSettings
from ..errors import SandboxError
from ..policy.commands.tool_calls import Forwarding
from ..records import Json
from ..turns.run_policy import prepare_folder, run_policy, side_request_policy
from . import asking, caller, host, side_requests
from .outgoing import safe_error, safe_text
from .pool import POOL, internal_error
from .replies import Answer, Reply, seconds
from .request import Request
from .screen import current_screen
from .transcript import Instructions, text_of


def begin(agent: str, provider_names: Collection[str], request: Json) -> Reply:
    """Start on `request`, the arguments of `chat.completions.create`. Placed plugins call this."""
    try:
        return _begin(agent, provider_names, request)
    except SandboxError as error:
        raise safe_error(error, host.home()) from None
    except (ValueError, TypeError) as error:
        raise internal_error(error) from None


def warm_up(agent: str, provider_names: Collection[str], terminal: Any) -> None:
    """Start the sandbox for the conversation that Hermes' terminal is about to have."""
    if not host.settings_for(agent).hermes.warm_start:
        return
    conversation = caller.first_session_id(terminal, terminal.session_id)
    origin = caller.Origin(conversation, is_review=False, in_terminal=True)
    request = {"model": terminal.model, "tools": host.tools_of(terminal)}
    turn = _prepared(agent, provider_names, request, origin)
    POOL.warm_up(_pool_key(turn, origin), turn)


def _begin(agent: str, provider_names: Collection[str], request: Json) -> Reply:
    origin = caller.origin_of(request)
    # A side request runs beside the user's turn and would find the same screen, so it gets none.
    screen = current_screen() if origin.is_for_user else None
    reply = Reply(_model_of(request), stream=bool(request.get("stream")), screen=screen)
    if is_approval_request(request):
        # Otherwise the agent would be the one to approve its own commands.
        reply.settle(Answer("ESCALATE"))
        return reply
    if title := side_requests.title_for(request):
        reply.settle(Answer(safe_text(title)))
        return reply

    prepared = _prepared(agent, provider_names, request, origin)
    turn = _within_budget(prepared, origin, reply) if origin.is_review else prepared
    if turn:
        POOL.submit(_pool_key(turn, origin) if origin.conversation else None, turn, reply)
    else:
        reply.settle(Answer(side_requests.NOTHING_TO_SAVE))
    return reply


def _prepared(
    agent: str, provider_names: Collection[str], request: Json, origin: caller.Origin
) -> Request:
    """The request, with all that has to be looked up on this thread."""
    home, environ = host.home(), host.environment()
    settings = host.settings_for(agent, environ)
    for_user = origin.is_for_user
    if for_user:
        policy = run_policy(settings, "hermes", host.working_folder())
        prepare_folder(policy)
    else:
        policy = side_request_policy(settings, "hermes")

    tools = _offered_tools(request, settings.hermes)
    forwarding = Forwarding(
        settings.hermes.forwarded_tools,
        {tool["name"] for tool in tools},
        role=settings.hermes.role,
        inline_shell=bool(host.setting("skills", "inline_shell")),
    )
    model = _model_of(request)
    # The vendors' own plugins take a provider's name, given as the model, to mean "no choice".
    is_default = model.lower() in ("default", agent.lower(), f"{agent}-acp", *provider_names)
    role = settings.hermes.role if for_user else "model"
    return Request(
        home=home,
        policy=policy,
        environ=environ,
        model=settings.turns.model if is_default else model,
        messages=list(request.get("messages") or ()),
        instructions=Instructions.of(role, tools, forwarding),
        forwarding=forwarding,
        timeout=settings.turns.timeout or seconds(request.get("timeout")),
        ask=asking.asker(settings.permissions.approvals.timeout) if for_user else None,
        for_user=for_user,
        in_terminal=origin.in_terminal,
        tools=tools,
        lasting_key=f"hermes:{home}:{origin.conversation}" if for_user else None,
    )


def _model_of(request: Json) -> str:
    return str(request.get("model") or "default")


def _pool_key(turn: Request, origin: caller.Origin) -> Hashable:
    # The background review carries its parent's id, and must not take over its parent's session.
    # The agent is no part of the key, so that after `/model` another one adds to the same review.
    return turn.home, turn.policy.folder, origin.conversation, origin.is_review


def _within_budget(review: Request, origin: caller.Origin, reply: Reply) -> Request | None:
    """The background review with only what it needs to see, or None if it is put off."""
    budget = side_requests.budget_of((review.home, origin.conversation))
    messages = budget.messages_for(
        review.messages, overhead=len(review.instructions.opening), is_asked_for=origin.is_asked_for
    )
    if messages is None:
        return None
    reply.after_last_answer(budget.finished)
    return replace(review, messages=messages)


def is_approval_request(request: Json) -> bool:
    """Hermes does not name the task, so this goes by the three answers that its prompt offers."""
    if request.get("tools") or caller.origin_of(request).conversation:
        return False
    system_rows = [row for row in request.get("messages") or () if row.get("role") == "system"]
    system_prompt = " ".join(map(text_of, system_rows))
    return all(word in system_prompt for word in ("APPROVE", "DENY", "ESCALATE"))


def _offered_tools(request: Json, settings: HermesSettings) -> list[Json]:
    """The name and parameters of each tool that Hermes offers in this request."""
    if settings.bare_prompt or request.get("tool_choice") == "none":
        return []
    return [tool["function"] for tool in request.get("tools") or () if "function" in tool]

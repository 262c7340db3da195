"""Where the plugin hands over a chat request. Runs on Hermes' thread, and sorts the request by its purpose."""

from collections.abc import Collection

from ..policy.commands.tool_calls import Forwarding
from ..records import Json
from ..turns.run_policy import prepare_folder, run_policy, side_request_policy
from . import caller, host
from .conversation import Request
from .pool import POOL
from .replies import Answer, Reply, seconds
from .transcript import Contract, text_of


def is_approval_request(request: Json) -> bool:
    """Hermes does not name the task, so this goes by the three words that any version of its prompt must offer."""
    instructions = " ".join(
        text_of(row) for row in request.get("messages") or () if row.get("role") == "system"
    )
    in_conversation = request.get("tools") or _origin(request).get("conversation")
    return not in_conversation and all(
        word in instructions for word in ("APPROVE", "DENY", "ESCALATE")
    )


def _origin(request: Json) -> Json:
    return (request.get("extra_body") or {}).get(caller.EXTRA_BODY_KEY) or {}


def begin(agent: str, provider_names: Collection[str], request: Json) -> Reply:
    model = str(request.get("model") or "default")
    reply = Reply(model, stream=bool(request.get("stream")))
    if is_approval_request(request):
        reply.settle(Answer("ESCALATE"))  # or the agent would approve its own commands
        return reply

    home, environ = host.home(), host.environment()
    settings = host.settings_for(agent, environ)
    conversation, is_review = (
        _origin(request).get("conversation"),
        bool(_origin(request).get("review")),
    )
    for_user = bool(conversation) and not is_review
    if for_user:
        policy = run_policy(settings, "hermes", host.working_folder())
        prepare_folder(policy)
    else:
        policy = side_request_policy(settings, "hermes")

    offered = (
        []
        if settings.hermes.bare_prompt or request.get("tool_choice") == "none"
        else request.get("tools") or []
    )
    tools = [tool["function"] for tool in offered if "function" in tool]
    forwarding = Forwarding(
        settings.hermes.forwarded_tools,
        {tool["name"] for tool in tools},
        role=settings.hermes.role,
        inline_shell=bool(host.setting("skills", "inline_shell")),
    )
    is_default = model.lower() in ("default", agent, f"{agent}-acp", *provider_names)
    turn = Request(
        home=home,
        policy=policy,
        environ=environ,
        model=settings.turns.model if is_default else model,
        messages=list(request.get("messages") or ()),
        contract=Contract.of(settings.hermes.role if for_user else "model", tools, forwarding),
        forwarding=forwarding,
        timeout=settings.turns.timeout or seconds(request.get("timeout")),
        ask=caller.asker(settings.permissions.approvals.timeout) if for_user else None,
        for_user=for_user,
    )
    # The background review carries its parent's id, and must not take over its parent's session.
    POOL.submit(
        (home, agent, policy.folder, conversation, is_review) if conversation else None,
        turn,
        reply,
    )
    return reply

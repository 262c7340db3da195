"""The provider `typesafe-jev`: Jev as the reviewer of Hermes' own smart approvals."""

import contextvars
import dataclasses
import logging
import threading

from ..approvals.smart_approval import read_messages, smart_approval
from ..errors import SandboxError
from ..records import Json
from . import host
from .replies import Answer, Reply, seconds

_log = logging.getLogger(__name__)


def _verdict(request: Json) -> str:
    """APPROVE, DENY or ESCALATE, which means that a person is asked.

    Any failure escalates. Were it raised, Hermes could ask the very model that is under review.
    """
    try:
        environ = host.environment()
        settings = host.settings_for(None, environ)
        reviewer = settings.permissions.reviewer
        # With no model named for the task, Hermes passes on that of the main conversation.
        model = str(request.get("model"))
        if "jev" in model:
            reviewer = dataclasses.replace(reviewer, model=model)
        return smart_approval(
            request["messages"],
            reviewer,
            environ=environ,
            timeout=seconds(request.get("timeout")),
            ca_bundle=settings.network.ca_bundle,
        )
    except Exception as error:
        _log.warning(
            "typesafe-jev escalates: %s", error, exc_info=not isinstance(error, SandboxError)
        )
        return "ESCALATE"


def begin(request: Json) -> Reply:
    """Start on a request, in a thread so that it can be cancelled. Placed plugins call this."""
    # This raises for any other task than an approval.
    read_messages(request.get("messages") or ())
    reply = Reply(str(request.get("model")), stream=bool(request.get("stream")))
    context = contextvars.copy_context()
    threading.Thread(
        target=lambda: reply.settle(Answer(context.run(_verdict, request))), daemon=True
    ).start()
    return reply

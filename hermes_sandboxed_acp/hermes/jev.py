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
    """A failure escalates. Were it raised, Hermes could put the question to the model that is asking."""
    try:
        environ = host.environment()
        settings = host.settings_for(None, environ)
        # With no model named for the task, Hermes passes on the main conversation's.
        model = str(request.get("model"))
        reviewer = (
            dataclasses.replace(settings.permissions.reviewer, model=model)
            if "jev" in model
            else settings.permissions.reviewer
        )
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
    read_messages(request.get("messages") or ())  # refuses any other task
    reply = Reply(str(request.get("model")), stream=bool(request.get("stream")))
    context = contextvars.copy_context()
    threading.Thread(
        target=lambda: reply.settle(Answer(context.run(_verdict, request))), daemon=True
    ).start()
    return reply

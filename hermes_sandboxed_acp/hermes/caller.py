"""Who is calling: the conversation, and the person who can be asked."""

import asyncio
import concurrent.futures
import contextvars
import logging
import threading
from typing import TYPE_CHECKING, Any

from ..records import Json

if TYPE_CHECKING:
    from ..approvals.approver import Ask, Question

EXTRA_BODY_KEY = "acp_sandbox"

_prompt: contextvars.ContextVar[Any] = contextvars.ContextVar(
    "hermes_approval_prompt", default=None
)


def note_caller(session_id: str | None) -> Json:
    """Runs on the conversation's own thread, the only one that has Hermes' prompt. The request runs on another."""
    from tools.skill_provenance import is_background_review
    from tools.terminal_tool import _get_approval_callback

    _prompt.set(_get_approval_callback())
    return {EXTRA_BODY_KEY: {"conversation": session_id, "review": is_background_review()}}


def _ask_hermes(question: "Question", seconds: int) -> bool | None:
    # Not `request_tool_approval`: that one says yes under --yolo, which `hermes -z` turns on, and remembers answers.
    from tools import approval_context, approval_prompt

    command = question.detail or question.title
    if approval_context._is_gateway_approval_context():
        consent = approval_prompt.request_elicitation_consent(
            command, question.title, timeout_seconds=seconds
        )
        return {"accept": True, "decline": False}.get(consent)
    if _prompt.get() is None or approval_context._no_user_can_answer():
        return None
    choice = approval_prompt.prompt_dangerous_approval(
        command,
        question.title,
        seconds,
        allow_permanent=False,
        allow_session=False,
        approval_callback=_prompt.get(),
    )
    return {"once": True, "session": True, "always": True, "deny": False}.get(choice)


def asker(timeout: float) -> "Ask":
    """Puts a question to whoever made the current request."""
    context = contextvars.copy_context()

    async def ask(question: "Question") -> bool | None:
        answer: concurrent.futures.Future[bool | None] = concurrent.futures.Future()
        answer.set_running_or_notify_cancel()

        def wait_for_person() -> None:
            try:
                answer.set_result(context.copy().run(_ask_hermes, question, max(1, int(timeout))))
            except Exception:
                logging.getLogger(__name__).exception("Hermes' approval prompt failed")
                answer.set_result(None)

        # A daemon, unlike an executor's thread, so that an open question does not hold up Hermes' exit.
        threading.Thread(target=wait_for_person, name="acp-sandbox-ask", daemon=True).start()
        return await asyncio.wrap_future(answer)

    return ask

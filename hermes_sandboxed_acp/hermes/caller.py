"""Finds out who made a request: which conversation it is in, and how to ask its user a question.

Hermes passes neither to a provider's client. But before each request it calls the provider's
`build_extra_body`, on the conversation's own thread, and sends the result along. `note_caller`
runs there, and `origin_of` reads its note from the request.
"""

import asyncio
import concurrent.futures
import contextvars
import logging
import threading
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ..records import Json
from .outgoing import safe_text

if TYPE_CHECKING:
    from ..approvals.approver import Ask, Question

_EXTRA_BODY_KEY = "acp_sandbox"

# Hermes keeps its terminal's prompt in a thread-local, which the request's worker thread lacks.
# Context variables do reach that thread.
_terminal_prompt: contextvars.ContextVar[Any] = contextvars.ContextVar(
    "hermes_approval_prompt", default=None
)


@dataclass(frozen=True)
class Origin:
    # Hermes' session id. A title or a summary has none.
    conversation: str | None
    # Whether this is Hermes' background review of that conversation.
    is_review: bool
    # Whether the reply is only printed, by Hermes' interactive terminal.
    in_terminal: bool


def note_caller(session_id: str | None) -> Json:
    """The `extra_body` of the coming request. Placed plugins call this."""
    from tools.skill_provenance import is_background_review
    from tools.terminal_tool import _get_approval_callback

    prompt = _get_approval_callback()
    _terminal_prompt.set(prompt)
    note = {
        "conversation": session_id,
        "review": is_background_review(),
        "terminal": _is_interactive_terminal(prompt),
    }
    return {_EXTRA_BODY_KEY: note}


def _is_interactive_terminal(prompt: object) -> bool:
    """Whether `prompt` is that of `hermes chat`, with a person in front of it.

    A reply there is not defused, so any doubt must give False. A subagent of the gateway has a
    prompt of another kind, and the output of `hermes chat -q` is often passed on to a chat.
    """
    from tools import approval_context

    is_the_terminals = str(getattr(prompt, "__module__", "")).startswith("hermes_cli.")
    return is_the_terminals and not approval_context._no_user_can_answer()


def origin_of(request: Json) -> Origin:
    note = (request.get("extra_body") or {}).get(_EXTRA_BODY_KEY) or {}
    return Origin(note.get("conversation"), bool(note.get("review")), bool(note.get("terminal")))


def asker(timeout: float) -> "Ask":
    """A function that puts a question to whoever made the current request."""
    context = contextvars.copy_context()

    async def ask(question: "Question") -> bool | None:
        answer: concurrent.futures.Future[bool | None] = concurrent.futures.Future()
        # A running future cannot be cancelled, so the thread can always set its result.
        answer.set_running_or_notify_cancel()

        def wait_for_person() -> None:
            try:
                answer.set_result(context.copy().run(_ask_hermes, question, max(1, int(timeout))))
            except Exception:
                logging.getLogger(__name__).exception("Hermes' approval prompt failed")
                answer.set_result(None)

        # Unlike an executor's thread, a daemon does not hold up Hermes' exit with an open question.
        threading.Thread(target=wait_for_person, name="acp-sandbox-ask", daemon=True).start()
        return await asyncio.wrap_future(answer)

    return ask


def _ask_hermes(question: "Question", seconds: int) -> bool | None:
    """The person's answer, or None if there is nobody to give one.

    Hermes' public `request_tool_approval` will not do. It remembers answers, and says yes under
    --yolo, which `hermes -z` turns on.
    """
    from tools import approval_context, approval_prompt

    command = question.detail or question.title
    if approval_context._is_gateway_approval_context():
        # Some platforms look for files to attach in every message, questions included.
        consent = approval_prompt.request_elicitation_consent(
            safe_text(command), safe_text(question.title), timeout_seconds=seconds
        )
        return {"accept": True, "decline": False}.get(consent)
    if _terminal_prompt.get() is None or approval_context._no_user_can_answer():
        return None
    choice = approval_prompt.prompt_dangerous_approval(
        command,
        question.title,
        seconds,
        allow_permanent=False,
        allow_session=False,
        approval_callback=_terminal_prompt.get(),
    )
    return {"once": True, "session": True, "always": True, "deny": False}.get(choice)

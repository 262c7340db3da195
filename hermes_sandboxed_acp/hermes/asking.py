"""Puts a question to the person behind a Hermes request, at its terminal or in a gateway's chat.

Hermes' public `request_tool_approval` will not do. It remembers answers, and says yes under
--yolo, which `hermes -z` turns on. So this uses the two prompts beneath it, which only report what
a person chose.
"""

import asyncio
import concurrent.futures
import contextvars
import logging
import shutil
import threading
from typing import TYPE_CHECKING, Any

from .outgoing import safe_text

if TYPE_CHECKING:
    from ..approvals.question import Answer, Ask, Question

# The prompts of these packages answer by themselves, as for `delegation.subagent_auto_approve`.
_AUTOMATIC = ("tools.", "agent.")
_ANSWERS: dict[str, "Answer"] = {"once": True, "session": "run", "always": "always", "deny": False}

# Hermes' panel is as wide as its longest line when wrapped at 60 columns, plus four.
_PANEL_MEASURE = 60
_NO_BREAK_SPACE = "\xa0"

# Hermes keeps its terminal's prompt in a thread-local, which the request's worker thread lacks.
# Context variables do reach that thread.
_prompt: contextvars.ContextVar[Any] = contextvars.ContextVar("hermes_prompt", default=None)


def note_prompt(prompt: object) -> None:
    """Call on the conversation's own thread, with the approval callback that Hermes has there."""
    _prompt.set(None if _module_of(prompt).startswith(_AUTOMATIC) else prompt)


def is_person_there() -> bool:
    """Whether someone can answer for the current request. Not under `-z`, `-q` or cron."""
    from tools import approval_context

    if approval_context._is_gateway_approval_context():
        return _gateway_chat() is not None
    return _prompt.get() is not None and not approval_context._no_user_can_answer()


def asker(timeout: float) -> "Ask":
    """A function that puts a question to whoever made the current request."""
    context = contextvars.copy_context()

    async def ask(question: "Question") -> "Answer":
        answer: concurrent.futures.Future[Answer] = concurrent.futures.Future()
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
        try:
            return await asyncio.wrap_future(answer)
        except asyncio.CancelledError:
            context.copy().run(_close_panel, question)
            raise

    return ask


def _ask_hermes(question: "Question", seconds: int) -> "Answer":
    """The person's answer, or None if there is nobody to give one."""
    from tools import approval_context, approval_prompt

    if not is_person_there():
        return None
    if approval_context._is_gateway_approval_context():
        return _ask_in_chat(question)
    choice = approval_prompt.prompt_dangerous_approval(
        *_for_prompt(question),
        seconds,
        allow_permanent=question.offers_always,
        allow_session=bool(question.scope),
        approval_callback=_prompt.get(),
    )
    return _ANSWERS.get(choice)


def _gateway_chat() -> Any:
    """The gateway's function that sends a question to this session's chat, if it has one."""
    from tools import approval, approval_context

    return approval._gateway_notify_cb(approval_context.get_current_session_key())


def _ask_in_chat(question: "Question") -> "Answer":
    from tools import approval_context, approval_gateway_wait

    # Some platforms look for files to attach in every message, questions included.
    request = {
        "command": safe_text(question.detail or question.title),
        "description": safe_text(_description(question)),
        "pattern_key": "acp_sandbox",
        "allow_session": bool(question.scope),
        "allow_permanent": question.offers_always,
    }
    session = approval_context.get_current_session_key()
    outcome = approval_gateway_wait._await_gateway_decision(session, _gateway_chat(), request)
    is_answered = outcome.get("resolved") and not outcome.get("cancelled")
    return _ANSWERS.get(outcome.get("choice")) if is_answered else None


def _description(question: "Question") -> str:
    """What Hermes' fixed choices mean here. It comes first, as a short terminal cuts the end."""
    meanings = []
    if question.is_about_host:
        meanings.append("Once: until this turn ends.")
    if question.scope:
        meanings.append(f"Session: {question.scope}, for this conversation.")
    if question.offers_always:
        meanings.append("Always: for this workspace.")
    return "\n".join([*meanings, question.title])


def _for_prompt(question: "Question") -> tuple[str, str]:
    """The two texts of a prompt, which Hermes calls the command and the description."""
    command, description = question.detail or question.title, _description(question)
    if not _module_of(_prompt.get()).startswith("hermes_cli."):
        return command, description
    width = min(_PANEL_MEASURE + 4, max(24, shutil.get_terminal_size((100, 20)).columns - 6))
    # A last line that cannot be broken makes the panel take exactly that width.
    description += "\n" + _NO_BREAK_SPACE * min(_PANEL_MEASURE, width - 1)
    command = as_panel_rows(command, width) if "\n" in command else command
    return command, as_panel_rows(description, width)


def as_panel_rows(text: str, width: int) -> str:
    """`text` as one line, which Hermes' wrapping at `width` breaks back into the original lines.

    The panel draws a line break as it is, so that the rest of a diff would land outside the frame.
    Here each line is padded to a whole row instead. A long one goes on in rows that begin with `↪`.
    """
    rows = []
    for line in text.expandtabs(4).split("\n"):
        # Each row ends in a space and begins with none, so the wrapping can break only between two.
        rows.append(line[: width - 1])
        rows += [f"↪{line[at : at + width - 2]}" for at in range(width - 1, len(line), width - 2)]
    starts = (row if row[:1].strip(" ") else _NO_BREAK_SPACE + row[1:] for row in rows)
    return "".join(row.ljust(width) for row in starts)


def _close_panel(question: "Question") -> None:
    """Takes a withdrawn question off the terminal, where it would block the user's next message."""
    from agent.redact import redact_sensitive_text

    terminal = getattr(_prompt.get(), "__self__", None)
    panel = getattr(terminal, "_approval_state", None)
    if panel and panel["command"] == redact_sensitive_text(_for_prompt(question)[0]):
        panel["response_queue"].put("deny")


def _module_of(prompt: object) -> str:
    return str(getattr(prompt, "__module__", ""))

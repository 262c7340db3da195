"""Finds out who made a request: which conversation it is in, and where its reply will show.

Hermes passes neither to a provider's client. But before each request it calls the provider's
`build_extra_body`, on the conversation's own thread, and sends the result along. `note_caller`
runs there, and `origin_of` reads its note from the request.
"""

from dataclasses import dataclass

from ..records import Json
from . import asking
from .screen import active_agent

_EXTRA_BODY_KEY = "acp_sandbox"


@dataclass(frozen=True)
class Origin:
    # Hermes' first session id for the conversation. A title or a summary has none.
    conversation: str | None
    # Whether this is Hermes' background review of that conversation.
    is_review: bool
    # Whether the reply is only printed, by Hermes' interactive terminal.
    in_terminal: bool
    # Whether the user has asked for this review, with `/refine`.
    is_asked_for: bool = False

    @property
    def is_for_user(self) -> bool:
        return bool(self.conversation) and not self.is_review


def note_caller(session_id: str | None) -> Json:
    """The `extra_body` of the coming request. Placed plugins call this."""
    from tools.skill_provenance import is_background_review
    from tools.terminal_tool import _get_approval_callback

    prompt = _get_approval_callback()
    asking.note_prompt(prompt)
    note = {
        "conversation": session_id and first_session_id(active_agent(), session_id),
        "review": is_background_review(),
        "asked_for": bool(getattr(active_agent(), "_review_attended", False)),
        "terminal": _is_interactive_terminal(prompt),
    }
    return {_EXTRA_BODY_KEY: note}


def first_session_id(owner: object, session_id: str) -> str:
    """Hermes may give a conversation a new id when it compresses it. `owner` has its database."""
    lineage = getattr(getattr(owner, "_session_db", None), "get_compression_lineage", None)
    return str(next(iter(lineage(session_id) if lineage else ()), session_id))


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
    flags = (bool(note.get(name)) for name in ("review", "terminal", "asked_for"))
    return Origin(note.get("conversation"), *flags)

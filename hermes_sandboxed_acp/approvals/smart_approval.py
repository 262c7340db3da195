"""Puts Jev in the place of the model that Hermes asks about the commands that it has flagged.

Hermes sends that model a chat of two messages and expects one word back. This module takes the
command and the policy out of the messages, and has them reviewed as an agent's command would be.
"""

import asyncio
import logging
import os
import threading
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

from ..config.approvals import Reviewer
from ..errors import UsageError
from ..policy.secrets.redaction import Redactor, host_secrets
from ..report.reporter import Reporter
from .jev import Jev

_POLICY_HEADING = "TRUSTED instructions, unlike the command text):\n"
_OPENING, _CLOSING = "<command>\n", "\n</command>"
_FIRST_USE = threading.Lock()


def read_messages(messages: Sequence[Mapping[str, Any]]) -> tuple[str, str]:
    """The command, and Hermes' `approvals.smart_policy`. Any other task is an error."""
    if [message.get("role") for message in messages] == ["system", "user"]:
        system, user = (_text_of(message.get("content")) for message in messages)
        # The first opening tag and the last closing tag are Hermes' own. Any between them belong
        # to the command, which must not be able to end itself early and hide the rest.
        command, closed, _ = user.partition(_OPENING)[2].rpartition(_CLOSING)
        if closed and "security reviewer" in system and "ESCALATE" in system:
            return command, system.partition(_POLICY_HEADING)[2].strip()
    raise UsageError(
        "not_an_approval",
        "The provider typesafe-jev only decides smart approvals; it cannot chat or do other tasks.",
        "Name it under auxiliary.approval.provider and nowhere else.",
    )


def _text_of(content: Any) -> str:
    """A message's content is either text or a list of parts."""
    if isinstance(content, list):
        return "".join(part.get("text", "") for part in content)
    return str(content)


def smart_approval(
    messages: Sequence[Mapping[str, Any]],
    reviewer: Reviewer,
    *,
    environ: Mapping[str, str] = os.environ,
    timeout: float | None = None,
    ca_bundle: str | None = None,
) -> str:
    """APPROVE, DENY or ESCALATE. Blocks, and may be called from any thread."""
    command, smart_policy = read_messages(messages)
    policy = "\n".join(filter(None, (reviewer.policy, smart_policy)))
    keys = tuple(
        (name, environ.get(name, "")) for name in ("TYPESAFE_API_KEY", "OPENROUTER_API_KEY")
    )
    with _FIRST_USE:
        loop = _loop()
        try:
            jev, reporter = _reviewer(reviewer, keys, ca_bundle)
        except ValueError as error:
            raise UsageError("bad_config", f"The address of typesafe-jev: {error}.") from None
    for secret in host_secrets(environ):
        reporter.redactor.add(secret)
    review = asyncio.run_coroutine_threadsafe(
        jev.review(command, policy, seconds=timeout), loop
    ).result()
    word = review.verdict.word
    reporter.event(
        "permission",
        kind="hermes",
        target=command,
        allowed={"APPROVE": True, "DENY": False}.get(word),
        rule=f"reviewer: {review.verdict.rule}",
        latency_ms=review.latency_ms,
        review=review.as_json(),
    )
    return word


@lru_cache(1)
def _loop() -> asyncio.AbstractEventLoop:
    """The connection belongs to one event loop, and Hermes calls from many threads."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="typesafe-jev", daemon=True).start()
    return loop


@lru_cache(None)
def _reviewer(
    reviewer: Reviewer, keys: tuple[tuple[str, str], ...], ca_bundle: str | None
) -> tuple[Jev, Reporter]:
    """One client for each configuration, so that its connection and its cache are used again."""
    reporter = Reporter(Redactor(), logging.getLogger(__name__).warning)
    return Jev(reviewer, dict(keys), reporter, ca_bundle), reporter

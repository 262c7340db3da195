"""The reporter, through which every part of a sandbox reaches the audit log and the user."""

import secrets
import time
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ..policy.secrets.redaction import Redactor
from ..records import Denial
from .audit_log import AuditLog
from .denials import MAX_DISTINCT, DenialCollector, Denials
from .told import is_news

# This many notices of one topic are shown in a turn. The rest are logged and counted.
MAX_NOTICES_OF_A_TOPIC = 20
MAX_NOTES_FOR_AGENT = 10
_MAX_DENIAL_TEXT = 500


def new_run_id() -> str:
    """An id that sorts by time, such as `20260101-120000-3fa9c1`."""
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"


class Reporter:
    """Takes a run's events, denials and notices, and redacts each before it is stored or shown.

    `show` puts a notice before the user. It must escape the text for the place where it goes.
    """

    def __init__(self, redactor: Redactor, show: Callable[[str], None] = lambda _: None) -> None:
        self.run_id = new_run_id()
        # Runs that are given the same name here add to the same review.
        self.conversation = self.run_id
        self.redactor = redactor
        self._show = show
        self._log = AuditLog(self.run_id, redactor)
        self._denials = DenialCollector(self._clean_denial_text)
        # The hashes of the notices so far, because each is given once in a run.
        self._told: set[int] = set()
        self._notices_this_turn: Counter[str] = Counter()
        self._for_agent: deque[str] = deque(maxlen=MAX_NOTES_FOR_AGENT)

    def event(self, event: str, /, **fields: Any) -> None:
        """Write one record to the audit log."""
        self._log.write(event, **fields)

    def deny(self, denial: Denial) -> None:
        """Log a refusal now, and keep it for the report at the end of the turn."""
        self.event("denial", kind=denial.kind, target=denial.target, rule=denial.rule)
        self._denials.add(denial)

    def take_denials(self) -> Denials:
        """Return the distinct denials since the last call, which marks the end of a turn."""
        self._count_unshown_notices()
        collected, self._denials = self._denials, DenialCollector(self._clean_denial_text)
        return collected.result()

    def tell(self, message: str, *, topic: str | None = None) -> None:
        """Show the user a notice, once in a run.

        A notice that the agent can provoke in endless variants must name its `topic`, such as
        "failed connections". Each topic has a limit of its own, and a notice without a topic has
        none, so a flood can push out only notices like itself.
        """
        if hash(message) in self._told:
            return
        if topic is None or len(self._told) < MAX_DISTINCT:
            self._told.add(hash(message))
        if topic is None:
            self.event("notice", message=message)
        else:
            self.event("notice", message=message, topic=topic)
            self._notices_this_turn[topic] += 1
            if self._notices_this_turn[topic] > MAX_NOTICES_OF_A_TOPIC:
                return
        self._show(self.redactor.redact(message))

    def tell_once(self, root: Path, message: str) -> None:
        """Show a standing warning the first time that it holds for the workspace at `root`.

        Every run logs it. What a turn did is no standing warning, and goes to `tell`.
        """
        if hash(message) in self._told:
            return
        if is_news(root, self.redactor.redact(message)):
            self.tell(message)
        else:
            self._told.add(hash(message))
            self.event("notice", message=message)

    def tell_agent(self, message: str) -> None:
        """Keep a note for the agent's next prompt."""
        if message not in self._for_agent:
            self._for_agent.append(message)

    def take_notes_for_agent(self) -> list[str]:
        notes, self._for_agent = self._for_agent, deque(maxlen=MAX_NOTES_FOR_AGENT)
        return list(map(self.redactor.redact, notes))

    def close(self) -> None:
        """End the run's log."""
        self._count_unshown_notices()
        self._log.close()

    def _count_unshown_notices(self) -> None:
        counts, self._notices_this_turn = self._notices_this_turn, Counter()
        for topic, count in counts.items():
            unshown = count - MAX_NOTICES_OF_A_TOPIC
            if unshown > 0:
                log = f"`acp-sandbox log {self.run_id}`"
                self._show(f"And {unshown:,} more about {topic}: see {log}.")

    def _clean_denial_text(self, text: str) -> str:
        # Redaction comes first, because the cut could leave half a key that it would not know.
        return self.redactor.redact(text)[:_MAX_DENIAL_TEXT]

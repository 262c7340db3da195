"""Where every part of a sandbox reports to: the audit log, the turn's denials and the user."""

import secrets
import time
from collections.abc import Callable
from typing import Any

from ..policy.secrets.redaction import Redactor
from ..records import Denial
from .audit_log import AuditLog

MAX_DENIALS_OF_A_KIND = 100
_MAX_TARGET = 500
_MAX_MESSAGES = 200  # an agent can provoke them


def new_run_id() -> str:
    return f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(3)}"


class Reporter:
    def __init__(self, redactor: Redactor, show: Callable[[str], None] = lambda _: None) -> None:
        self.run_id = new_run_id()
        self.redactor = redactor
        self._show = show
        self._log = AuditLog(self.run_id, redactor)
        self._denials: dict[str, dict[Denial, None]] = {}
        self._said: set[str] = set()

    def event(self, event: str, /, **fields: Any) -> None:
        self._log.write(event, **fields)

    def deny(self, denial: Denial) -> None:
        self.event("denial", kind=denial.kind, target=denial.target, rule=denial.rule)
        of_its_kind = self._denials.setdefault(denial.kind, {})
        if len(of_its_kind) < MAX_DENIALS_OF_A_KIND:
            target, remedy = (
                self.redactor.redact(part)[:_MAX_TARGET] for part in (denial.target, denial.remedy)
            )
            of_its_kind[Denial(denial.kind, target, denial.rule, remedy)] = None

    def take_denials(self) -> list[Denial]:
        """The distinct denials since the last call."""
        taken, self._denials = self._denials, {}
        return [denial for of_a_kind in taken.values() for denial in of_a_kind]

    def tell(self, message: str) -> None:
        """Say something to the user, once a run. The front makes it inert."""
        if message not in self._said and len(self._said) < _MAX_MESSAGES:
            self._said.add(message)
            self.event("notice", message=message)
            self._show(self.redactor.redact(message))

    def close(self) -> None:
        self._log.close()

"""Answers an agent's permission requests, and records why.

The steps come in a fixed order, and the first that has an answer decides:

    permission    deny rules    path policy, allow rules    reviewer    person    otherwise
    deny                                                                          no
    allow         used                                                            yes
    ask           used                                                  asked     no
    smart         used          used                        if set      asked     no
"""

import asyncio
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ..config.schema import PermissionSettings
from ..policy.commands.permissions import (
    Decision,
    Refusal,
    Request,
    by_deny_rules,
    by_smart_rules,
    read_request,
)
from ..policy.commands.repeats import repeats_of
from ..records import Denial, Json
from ..report.reporter import Reporter
from .person import Person, Unanswered
from .question import Ask, Question, question_for

if TYPE_CHECKING:
    from .jev import Jev

__all__ = ["Approver", "Ask", "Decision", "Question"]

# A command of more characters than this is parsed in a thread, so that it cannot stall the loop.
_QUICK_TO_PARSE = 1000
_MAX_TARGET = 10_000
_UNATTENDED = "Use `permission: allow`, or `permission: smart` with rules in approvals.allow."


class Approver:
    """Decides for one agent. `refusal` is its workspace's path policy."""

    def __init__(
        self,
        settings: PermissionSettings,
        root: Path,
        refusal: Refusal,
        reporter: Reporter,
        environ: Mapping[str, str],
        ca_bundle: str | None = None,
        person: Person | None = None,
    ) -> None:
        self._rules = settings.approvals
        self._reviewer = settings.reviewer
        self._ca_bundle = ca_bundle
        self._permission = settings.permission or "deny"
        self._root = str(root)
        self._refusal = refusal
        self._reporter = reporter
        self._environ = environ
        self._jev: Jev | None = None
        self._person = person or Person(self._rules.timeout)
        self._approved_for_run: set[bytes] = set()

    async def decide(self, tool_call: Json, ask: Ask | None, folder: str = "") -> Decision:
        """`ask` puts a question to a person, if the front has one. `folder` is the session's."""
        started = time.monotonic()
        request = read_request(tool_call, folder or self._root)
        evidence: Json = {}
        # This is what the audit log gets if the turn is cancelled before there is an answer.
        decision = Decision(False, "cancelled")
        try:
            if len(request.command or "") <= _QUICK_TO_PARSE:
                by_rules = self._by_rules(request)
            else:
                by_rules = await asyncio.to_thread(self._by_rules, request)
            decision = (
                by_rules
                or await self._by_reviewer(request, evidence)
                or await self._by_person(request, ask, folder or self._root)
            )
        finally:
            self._reporter.event(
                "permission",
                id=tool_call.get("toolCallId"),
                kind=request.kind,
                target=request.target,
                allowed=decision.allowed,
                rule=decision.rule,
                latency_ms=round((time.monotonic() - started) * 1000, 2),
                **evidence,
            )
        if not decision.allowed:
            self._reporter.deny(
                Denial("permission", request.target[:_MAX_TARGET], decision.rule, decision.remedy)
            )
        return decision

    async def close(self) -> None:
        jev, self._jev = self._jev, None
        if jev:
            await jev.close()

    def _by_rules(self, request: Request) -> Decision | None:
        """None leaves the request to the next step. An unknown `permission` denies."""
        if self._permission not in ("allow", "ask", "smart"):
            return Decision(False, "permission: deny", "Set `permission` to ask, smart or allow.")
        if denied := by_deny_rules(request, self._rules.deny):
            return denied
        if self._permission == "allow":
            # Otherwise an agent could pass every deny rule by leaving its command out.
            if self._rules.deny and request.kind == "execute" and request.command is None:
                return Decision(
                    False,
                    "approvals.deny: the request names no command to check",
                    "Use `permission: ask`.",
                )
            return Decision(True, "permission: allow")
        if self._permission == "smart":
            return by_smart_rules(request, self._rules.allow, self._refusal)
        return None

    async def _by_reviewer(self, request: Request, evidence: Json) -> Decision | None:
        """Adds the review to `evidence`, for the audit log, whatever its verdict."""
        reviewer = self._reviewer
        if self._permission != "smart" or not reviewer.provider or request.command is None:
            return None
        if self._jev is None:
            # The HTTP client is slow to import, and most runs have no reviewer.
            from .jev import Jev

            self._jev = Jev(reviewer, self._environ, self._reporter, self._ca_bundle)
        review = await self._jev.review(request.command, reviewer.policy)
        evidence["review"] = review.as_json()
        if review.verdict.word == "ESCALATE":
            return None
        return Decision(review.verdict.word == "APPROVE", f"reviewer: {review.verdict.rule}")

    async def _by_person(self, request: Request, ask: Ask | None, folder: str) -> Decision:
        repeats = repeats_of(request, folder)
        scope = repeats.described if repeats else ""
        async with self._person.attention:
            if repeats and repeats.key in self._approved_for_run:
                return Decision(True, "ask: approved earlier in this conversation")
            question = await asyncio.to_thread(
                question_for, request, self._reporter.redactor, scope
            )
            try:
                answer = await self._person.answer(question, ask, _UNATTENDED)
            except Unanswered as unanswered:
                return unanswered.decision
            if answer == "run" and repeats and question.scope:
                self._approved_for_run.add(repeats.key)
                return Decision(True, f"ask: approved for this conversation ({scope})")
        return Decision(True, "ask: approved") if answer else Decision(False, "ask: refused")

"""Answers an agent's permission requests, and records why."""

import asyncio
import time
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ..config.schema import Settings
from ..policy.commands.permissions import (
    Decision,
    Refusal,
    Request,
    by_deny_rules,
    by_smart_rules,
    read_request,
)
from ..records import Denial, Json
from ..report.reporter import Reporter
from .question import Ask, Question, question_for

if TYPE_CHECKING:
    from .jev import Jev

__all__ = ["Approver", "Ask", "Decision", "Question"]

_QUICK_TO_PARSE = 1000  # characters; longer commands are parsed off the event loop
_MAX_TARGET = 10_000
_UNATTENDED = "Use `permission: allow`, or `permission: smart` with rules in approvals.allow."


class Approver:
    def __init__(
        self,
        settings: Settings,
        permission: str,
        root: Path,
        refusal: Refusal,
        reporter: Reporter,
        environ: Mapping[str, str],
    ) -> None:
        self._settings = settings
        self._permission = permission
        self._root = str(root)
        self._refusal = refusal
        self._reporter = reporter
        self._environ = environ
        self._jev: Jev | None = None
        self._one_question = asyncio.Lock()

    async def decide(self, tool_call: Json, ask: Ask | None) -> Decision:
        started = time.monotonic()
        request = read_request(tool_call, self._root)
        evidence: Json = {}
        decision = Decision(False, "cancelled")
        try:
            is_quick = len(request.command or "") <= _QUICK_TO_PARSE
            ruled = (
                self._by_rules(request)
                if is_quick
                else await asyncio.to_thread(self._by_rules, request)
            )
            decision = (
                ruled
                or await self._by_reviewer(request, evidence)
                or await self._by_person(request, ask)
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
        if self._permission not in ("allow", "ask", "smart"):
            return Decision(False, "permission: deny", "Set `permission` to ask, smart or allow.")
        if denied := by_deny_rules(request, self._settings.permissions.approvals.deny):
            return denied
        if self._permission == "allow":
            if (
                self._settings.permissions.approvals.deny
                and request.kind == "execute"
                and request.command is None
            ):
                return Decision(
                    False,
                    "approvals.deny: the request names no command to check",
                    "Use `permission: ask`.",
                )
            return Decision(True, "permission: allow")
        if self._permission == "smart":
            return by_smart_rules(
                request, self._settings.permissions.approvals.allow, self._refusal
            )
        return None

    async def _by_reviewer(self, request: Request, evidence: Json) -> Decision | None:
        reviewer = self._settings.permissions.reviewer
        if self._permission != "smart" or not reviewer.provider or request.command is None:
            return None
        if self._jev is None:
            from .jev import Jev

            self._jev = Jev(
                reviewer, self._environ, self._reporter, self._settings.network.ca_bundle
            )
        review = await self._jev.review(request.command, reviewer.policy)
        evidence["review"] = review.as_json()
        if review.verdict.word == "ESCALATE":
            return None
        return Decision(review.verdict.word == "APPROVE", f"reviewer: {review.verdict.rule}")

    async def _by_person(self, request: Request, ask: Ask | None) -> Decision:
        answer = None
        if ask is not None:
            seconds = self._settings.permissions.approvals.timeout
            async with self._one_question:
                question = await asyncio.to_thread(question_for, request, self._reporter.redactor)
                try:
                    answer = await asyncio.wait_for(ask(question), seconds)
                except TimeoutError:
                    return Decision(
                        False,
                        f"ask: no answer in {seconds:g} s",
                        "Raise approvals.timeout for more time.",
                    )
        if answer is None:
            return Decision(False, "ask: nobody is there to answer", _UNATTENDED)
        return Decision(True, "ask: approved") if answer else Decision(False, "ask: refused")

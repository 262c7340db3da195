"""The hosts that a person allows while a sandbox runs: by `acp-sandbox allow`, or when asked.

Only a person answers. `permission`, its rules and the reviewer have no say here, because this is
the boundary itself and they are a second layer.

The agent decides when a question appears, so it could wear the person down. Hence there are few in
a turn, none between turns, when the user is typing something else, and a no lasts for the run.
"""

import asyncio
import time
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from ..config import remembered
from ..config.network import Network
from ..errors import UsageError
from ..policy.commands.permissions import Decision
from ..policy.network.hosts import Endpoint
from ..policy.network.unlisted import Ask
from ..records import Denial
from ..report.reporter import Reporter
from .person import Person, Unanswered

if TYPE_CHECKING:
    from .question import Answer

MAX_QUESTIONS = 10
# Each name that the container's resolver answers on approval costs it a dozen listeners.
MAX_NAMES = 25

_REFUSED = "ask: refused"
_WITHDRAWN = "ask: the turn ended before the answer"
_TOO_MANY = f"ask: {MAX_QUESTIONS} questions have been put in this turn"
_TOO_MANY_NAMES = f"ask: {MAX_NAMES} names were looked up in this turn"
_NEVER_DIALLED = "ask: it was looked up, but not dialled on a port that can be asked about"


@dataclass
class _Turn:
    """What lasts until no turn is under way. Under `serve`, turns that overlap share it."""

    questions: dict[Endpoint, asyncio.Task[Decision]] = field(default_factory=dict)
    allowed: dict[str, str] = field(default_factory=dict)
    # Once a question has gone unanswered, this is why, and the rest of the turn does not wait.
    unanswered: str = ""
    # The names that were looked up, each with what to report if no connection follows.
    names: dict[str, Denial | None] = field(default_factory=dict)


class HostApprover:
    """Implements the network's `AddedHosts` for one sandbox, through all of its containers."""

    def __init__(self, network: Network, person: Person, reporter: Reporter) -> None:
        self._network, self._person, self._reporter = network, person, reporter
        self._remembered_now = remembered.follow(network)
        self._allowed_for_run: dict[str, str] = {}
        self._refused: set[str] = set()
        self._turn: _Turn | None = None

    def added(self) -> dict[str, str]:
        """The entries that are allowed now besides `network.allow`, each with its rule."""
        stored = self._remembered_now()
        return {
            **(self._turn.allowed if self._turn else {}),
            **self._allowed_for_run,
            **{entry: f"`acp-sandbox allow` has {entry}" for entry in stored},
        }

    def begin_turn(self) -> None:
        self._turn = self._turn or _Turn()

    async def end_turn(self) -> None:
        """Withdraws the open questions, so that their refusals are in this turn's report."""
        turn, self._turn = self._turn, None
        if turn is None:
            return
        for denial in filter(None, turn.names.values()):
            self._reporter.deny(denial)
        if waiting := [task for task in turn.questions.values() if task.cancel()]:
            await asyncio.wait(waiting)

    async def ask(self, ask: Ask) -> Denial | None:
        """Waits for the answer. After a yes there is no denial, and `added` has the target."""
        turn, target = self._turn, ask.target
        if turn and target.host in turn.names:
            turn.names[target.host] = None
        question = turn.questions.get(target) if turn else None
        if question is None:
            if rule := self._reason_not_to_ask(target):
                return replace(ask.denial, rule=rule)
            assert turn
            question = turn.questions[target] = asyncio.create_task(self._decide(turn, target))
        # The question is a task of its own, since it outlasts a connection that gives up waiting.
        await asyncio.wait([question])
        decision = Decision(False, _WITHDRAWN) if question.cancelled() else question.result()
        return None if decision.allowed else replace(ask.denial, rule=decision.rule)

    def expect(self, ask: Ask, *, is_new: bool) -> Denial | None:
        """A name was looked up inside. No denial means that a connection to it will be held.

        A name `is_new` if none of its ports is allowed. The user hears of it even if no connection
        follows.
        """
        turn, host = self._turn, ask.target.host
        if rule := self._reason_not_to_ask(ask.target):
            return replace(ask.denial, rule=rule)
        assert turn
        if is_new and host not in turn.names:
            if len(turn.names) >= MAX_NAMES:
                return replace(ask.denial, rule=_TOO_MANY_NAMES)
            remedy = f"{ask.denial.remedy} For another port, write {host}:PORT."
            turn.names[host] = Denial("network", host, _NEVER_DIALLED, remedy)
        return None

    def _reason_not_to_ask(self, target: Endpoint) -> str:
        if target.host in self._refused:
            return _REFUSED
        if self._turn is None:
            return "ask: questions are put only during a turn"
        if self._turn.unanswered:
            return self._turn.unanswered
        if len(self._turn.questions) >= MAX_QUESTIONS:
            return _TOO_MANY
        # A question would show the secret, and a yes would send it out. Names are in lower case.
        redactor, host = self._reporter.redactor, target.host
        if redactor.find(host) or any(secret.lower() in host for secret in redactor.known):
            return "ask: the name holds a secret"
        return ""

    async def _decide(self, turn: _Turn, target: Endpoint) -> Decision:
        from .host_question import host_question  # Most runs ask nothing, and start sooner so.

        async with self._person.attention:
            # An answer may have come for another port while this question waited for its turn.
            if earlier := (_REFUSED if target.host in self._refused else turn.unanswered):
                return Decision(False, earlier)
            self._reporter.event("question", kind="network", target=str(target))
            started, decision = time.monotonic(), Decision(False, _WITHDRAWN)
            question = host_question(target, offers_always=bool(self._network.remembered_for))
            try:
                answer = await self._person.answer(question, self._person.ask, "")
                decision = self._act_on(answer, turn, target)
            except Unanswered as unanswered:
                decision, turn.unanswered = unanswered.decision, unanswered.decision.rule
            finally:
                self._reporter.event(
                    "answer",
                    kind="network",
                    target=str(target),
                    allowed=decision.allowed,
                    rule=decision.rule,
                    latency_ms=round((time.monotonic() - started) * 1000, 2),
                )
            return decision

    def _act_on(self, answer: "Answer", turn: _Turn, target: Endpoint) -> Decision:
        if not answer:
            self._refused.add(target.host)
            return Decision(False, _REFUSED)
        # This one is kept in the store alone, so that `allow --forget` takes it back.
        if answer == "always" and self._remember(target):
            return Decision(True, "ask: approved for this workspace")
        if answer is True:
            rule = turn.allowed[str(target)] = "ask: approved for this turn"
        else:
            rule = self._allowed_for_run[str(target)] = "ask: approved for this run"
        return Decision(True, rule)

    def _remember(self, target: Endpoint) -> bool:
        if not self._network.remembered_for:
            return False
        try:
            remembered.remember(self._network.remembered_for[0], [str(target)])
        except (UsageError, OSError) as error:
            self._reporter.tell(f"{target} is allowed for this run only. {error}")
            return False
        return True

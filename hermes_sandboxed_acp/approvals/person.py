"""The one way to a person, for questions about tools and about hosts alike."""

import asyncio
from typing import TYPE_CHECKING

from ..policy.commands.permissions import Decision

if TYPE_CHECKING:
    from .question import Answer, Ask, Question


class Unanswered(Exception):
    """Nobody gave an answer, which is a refusal for the reason in `decision`."""

    def __init__(self, decision: Decision) -> None:
        super().__init__(decision.rule)
        self.decision = decision


class Person:
    """Whoever answers for one sandbox. A front that has a way to ask sets `ask`."""

    def __init__(self, timeout: float) -> None:
        self.ask: Ask | None = None
        # Hold this around `answer`. With two questions on show, a yes could land on the other one.
        self.attention = asyncio.Lock()
        self._timeout = timeout

    async def answer(self, question: "Question", ask: "Ask | None", if_unattended: str) -> "Answer":
        """The person's yes or no. Raises Unanswered, with that remedy if nobody is there."""
        try:
            answer = await asyncio.wait_for(ask(question), self._timeout) if ask else None
        except TimeoutError:
            rule = f"ask: no answer in {self._timeout:g} s"
            raise Unanswered(
                Decision(False, rule, "Raise approvals.timeout for more time.")
            ) from None
        if answer is None:
            raise Unanswered(Decision(False, "ask: nobody is there to answer", if_unattended))
        return answer

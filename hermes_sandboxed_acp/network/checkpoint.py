"""Where the egress decision takes effect: the only place that logs a denial or raises `Refused`."""

import asyncio
from collections.abc import Sequence

from ..guest.supervisor.protocol import MAX_CONNECTIONS
from ..policy.network.decision import Allow, Attempt, Decision, EgressPolicy
from ..policy.network.hosts import HTTPS_PORT, Endpoint
from ..records import Denial
from ..report.reporter import Reporter

# A model request is held in memory to be checked. This many may be held at once, so that the
# agent's many connections cannot each make the host hold one of the largest size (G5).
_MAX_HELD_BODIES = 4


class Refused(Exception):
    """Ends a connection that the policy does not permit. The denial is already in the log."""

    def __init__(self, denial: Denial) -> None:
        super().__init__(f"{denial.target}: {denial.rule}. {denial.remedy}".strip())


class Checkpoint:
    """Asks the policy on behalf of all of one sandbox's connections."""

    def __init__(self, policy: EgressPolicy, reporter: Reporter) -> None:
        self.policy, self._reporter = policy, reporter
        self.body_slots = asyncio.Semaphore(_MAX_HELD_BODIES)
        self._parsing = asyncio.Lock()

    async def admit(self, attempt: Attempt) -> Allow:
        """Returns only if the attempt may go on. Raises Refused."""
        if attempt.body is None:
            return self._enforce(self.policy.decide(attempt))
        # A large body takes long enough to stall the other connections, so a thread reads it.
        # Parsed JSON is several times the size of its text, so only one is read at a time.
        async with self._parsing:
            return self._enforce(await asyncio.to_thread(self.policy.decide, attempt))

    def admit_addresses(self, target: Endpoint, addresses: Sequence[str]) -> list[str]:
        """Those of a target's addresses that may be dialled. Raises Refused if none may."""
        decisions = {
            address: self.policy.decide(Attempt(str(target), address=address))
            for address in addresses
        }
        usable = [address for address in decisions if isinstance(decisions[address], Allow)]
        if addresses and not usable:
            self._enforce(decisions[addresses[0]])
        return usable

    def note_lookup(self, name: str) -> None:
        """Reports a name that the container's resolver did not answer, so the user learns the flag.

        A lookup has no port, so the usual one is assumed.
        """
        self._log(self.policy.decide(Attempt(name, HTTPS_PORT)))

    def note_excess(self, limit: int) -> Refused:
        """Reports a connection that was turned away unread, because `limit` others are open."""
        remedy = "Have the program open fewer at once."
        if limit < MAX_CONNECTIONS:
            remedy = "To permit more, raise the host's limit on open files (ulimit -Hn)."
        denial = Denial("network", "any host", f"{limit} connections are open already", remedy)
        self._log(denial)
        return Refused(denial)

    def _enforce(self, decision: Decision) -> Allow:
        self._log(decision)
        if isinstance(decision, Denial):
            raise Refused(decision)
        return decision

    def _log(self, decision: Decision) -> None:
        """What is allowed is logged once for each connection, when `Link.close` knows its size."""
        denial = decision.removal if isinstance(decision, Allow) else decision
        if denial:
            self._reporter.deny(denial)

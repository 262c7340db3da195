"""Where the egress decision takes effect: the only place that logs a denial or raises `Refused`."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Protocol

from ..guest.supervisor.protocol import MAX_CONNECTIONS
from ..policy.network.decision import Allow, Attempt, Decision, EgressPolicy
from ..policy.network.hosts import HTTPS_PORT, Endpoint
from ..policy.network.unlisted import ASKED_PORTS, Ask
from ..records import Denial
from ..report.reporter import Reporter

# A model request is held in memory to be checked. This many may be held at once, so that the
# agent's many connections cannot each make the host hold one of the largest size (G5).
_MAX_HELD_BODIES = 4


class Refused(Exception):
    """Ends a connection that the policy does not permit. The denial is already in the log."""

    def __init__(self, denial: Denial) -> None:
        super().__init__(f"{denial.target}: {denial.rule}. {denial.remedy}".strip())


class AddedHosts(Protocol):
    """What a person allows while the sandbox runs. `approvals/hosts.py` describes each method."""

    def added(self) -> Mapping[str, str]: ...

    async def ask(self, ask: Ask) -> Denial | None: ...

    def expect(self, ask: Ask, *, is_new: bool) -> Denial | None: ...


class Checkpoint:
    """Asks the policy on behalf of all of one sandbox's connections."""

    def __init__(
        self, policy: EgressPolicy, reporter: Reporter, hosts: AddedHosts | None = None
    ) -> None:
        self._configured = self._current = policy
        self._reporter, self._hosts = reporter, hosts
        self._added: Mapping[str, str] = {}
        self.body_slots = asyncio.Semaphore(_MAX_HELD_BODIES)
        self._parsing = asyncio.Lock()

    @property
    def policy(self) -> EgressPolicy:
        """The policy of this moment, with the hosts that have been added. Do not keep it."""
        if self._hosts and (added := self._hosts.added()) != self._added:
            self._added, self._current = added, self._configured.with_hosts(added)
        return self._current

    async def admit(self, attempt: Attempt) -> Allow:
        """Returns only if the attempt may go on, which may take a person's yes. Raises Refused."""
        decision = await self._decide(attempt)
        if isinstance(decision, Ask) and self._hosts:
            # A yes only adds the host to the list. Every other check is still to be passed.
            decision = await self._hosts.ask(decision) or await self._decide(attempt)
        return self._enforce(decision)

    async def _decide(self, attempt: Attempt) -> Decision:
        if attempt.body is None:
            return self.policy.decide(attempt)
        # A large body takes long enough to stall the other connections, so a thread reads it.
        # Parsed JSON is several times the size of its text, so only one is read at a time.
        async with self._parsing:
            return await asyncio.to_thread(self.policy.decide, attempt)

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

    def note_lookup(self, name: str) -> tuple[list[int], list[int]]:
        """For a name that was looked up inside: its allowed ports, and those to be asked about.

        A name with neither is reported, so that the user learns how to allow it. A lookup has no
        port, so the usual one is assumed. Programs try names without a dot for many reasons.
        """
        policy = self.policy
        ports = [to.port for to in policy.reachable if to.covers(Endpoint(name, to.port))]
        decision = policy.decide(Attempt(name, HTTPS_PORT))
        attempts = (Attempt(name, port) for port in ASKED_PORTS if policy.asks)
        asked = [ask for ask in map(policy.decide, attempts) if isinstance(ask, Ask)]
        if asked and self._hosts:
            usual = decision if isinstance(decision, Ask) else asked[0]
            if not (denial := self._hosts.expect(usual, is_new=not ports)):
                return ports, [ask.target.port for ask in asked]
            decision = denial
        if not ports and "." in name:
            self._log(decision)
        return ports, []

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
        if isinstance(decision, Allow):
            return decision
        raise Refused(decision.denial if isinstance(decision, Ask) else decision)

    def _log(self, decision: Decision) -> None:
        """What is allowed is logged once for each connection, when `Link.close` knows its size."""
        if isinstance(decision, Ask):
            decision = decision.denial
        denial = decision.removal if isinstance(decision, Allow) else decision
        if denial:
            self._reporter.deny(denial)

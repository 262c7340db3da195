"""What becomes of a request to a URL at which a vendor hands out a login's tokens.

An agent that could sign in by itself would do so to an attacker's account, and store the workspace
there (G2). So outside `acp-sandbox login` such a request is never passed on, unless it carries the
user's own brokered key to a URL where that key decides the account. A request for a refresh only
prompts the host to make one of its own.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from .hosts import Endpoint
from .request import Objection, Request

Place = tuple[Endpoint, str]
# "issue": it is passed on, and its answer's tokens are replaced. "refresh": the host answers it.
TokenStep = Literal["", "issue", "refresh"]


@dataclass(frozen=True)
class TokenUrls:
    agent: str
    places: Sequence[Place]
    refresh_place: Place | None  # None unless a login is stored
    trade_place: Place | None  # where a bearer token, and so a key, is traded for tokens
    api_hosts: Sequence[Endpoint]
    is_signing_in: bool

    def step_of(
        self, target: Endpoint, request: Request, *, carries_key: bool
    ) -> TokenStep | Objection:
        """Another spelling of a path counts as undeclared, and tokens in its answer are masked."""
        place = target, request.bare_path
        if place in self.places:
            if not request.encrypted:
                return Objection("tokens are fetched only over TLS")
            if self.is_signing_in or (carries_key and place == self.trade_place):
                return "issue"
            if place == self.refresh_place:
                return "refresh"
        elif self.is_signing_in or not self._is_for_tokens_alone(target):
            return ""
        remedy = f"To sign in, run `acp-sandbox login {self.agent}`."
        return Objection("a sandbox may only ask for a refresh there", remedy)

    def _is_for_tokens_alone(self, target: Endpoint) -> bool:
        is_api = any(host.covers(target) for host in self.api_hosts)
        return not is_api and any(host == target for host, _ in self.places)

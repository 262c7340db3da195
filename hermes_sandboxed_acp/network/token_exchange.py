"""The token broker's part in one request to a vendor's host, and in the response to it."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from http import HTTPStatus
from typing import TYPE_CHECKING, Self

import h11

from ..policy.network.credentials import Grant, carried_by, grants_for
from ..policy.network.decision import Allow
from ..policy.network.request_rules import LOGIN
from ..policy.secrets.response_masking import ResponseMask
from .dialler import Dialler
from .http1 import HttpPeer
from .streams import Failure
from .token_refresh import MAX_ANSWER, ask_for_tokens

if TYPE_CHECKING:
    from .token_broker import TokenBroker

_JSON = b"application/json"


class TokenExchange:
    """`grants` are those of the host, with the newest access token in the login's."""

    def __init__(self, broker: "TokenBroker", grants: Sequence[Grant], allowed: Allow) -> None:
        assert allowed.request
        self._broker, self._allowed, self._token = broker, allowed, b""
        is_spent = any(grant.variable == LOGIN for grant in carried_by(grants, allowed.request))
        if is_spent and allowed.token_step != "refresh":
            self._token = broker.access_token()
            if not self._token:
                raise Failure(HTTPStatus.UNAUTHORIZED, "The login is gone. Sign in again.")
        self.grants = [
            replace(grant, key=self._token) if grant.variable == LOGIN else grant
            for grant in grants
        ]

    @classmethod
    def of(
        cls, broker: "TokenBroker | None", grants: Sequence[Grant], allowed: Allow
    ) -> Self | None:
        """None for a host that has nothing to do with a login."""
        of_host = grants_for(grants, allowed.target) if broker else []
        if broker and any(grant.variable == LOGIN for grant in of_host):
            return cls(broker, of_host, allowed)
        return None

    def mask(self, keys: set[bytes]) -> ResponseMask:
        is_declared = bool(self._allowed.token_step)
        return self._broker.mask(keys, self._allowed.target, expects_tokens=is_declared)

    def note_head(self, head: h11.Response, mask: ResponseMask) -> None:
        """Call it before any of a response goes on. Raises Failure."""
        headers = dict(head.headers)
        if headers.get(b"content-encoding", b"identity").lower() != b"identity":
            message = f"{self._allowed.target} compressed an answer, which could hide a token."
            raise Failure(HTTPStatus.BAD_GATEWAY, message)
        mask.expect_body(headers.get(b"content-type", b"").decode("latin-1").lower())
        if head.status_code == HTTPStatus.UNAUTHORIZED and self._token:
            self._broker.note_rejection(self._token)

    async def relay_tokens(self, server: HttpPeer, client: HttpPeer, mask: ResponseMask) -> None:
        """Passes on the answer of a token URL. Its headers stay out, as a cookie is a token too."""
        head, body = await server.receive_response(MAX_ANSWER)
        self.note_head(head, mask)
        if head.status_code == HTTPStatus.OK:
            body = mask.whole(self._broker.issue(body))
        else:
            body = b"".join([*mask.feed(body), *mask.flush()])
        await client.respond(head.status_code, _JSON, body)

    async def answer_refresh(self, client: HttpPeer, dialler: Dialler) -> None:
        ask = partial(ask_for_tokens, self._broker.settings, dialler, self._allowed)
        status, body = await self._broker.refresh(ask)
        await client.respond(status, _JSON, body)

"""Keeps a login's tokens on the host, and gives one sandbox stand-ins for them (G3).

    sign-in   The CLI gets stand-ins, and writes them to its files. We store those with the tokens.
    in use    Any stand-in of this sandbox's, as a bearer token, becomes the stored access token.
    refresh   The host asks the vendor, under a lock that all sandboxes share.

So nothing that a working agent writes or sends is ever stored, and it cannot replace the login.
"""

import asyncio
import json
import secrets
from collections.abc import Awaitable, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any, Protocol

from ..channel.home import is_below
from ..config.login import Login, place_of
from ..errors import AgentError, SandboxError, UsageError
from ..policy.bounded_json import parse_json
from ..policy.network.credentials import PLACEHOLDER, Grant
from ..policy.network.hosts import Endpoint, parse_rule
from ..policy.network.request_rules import LOGIN, RequestRule
from ..policy.network.token_urls import TokenUrls
from ..policy.secrets import stand_ins
from ..policy.secrets.token_masking import TokenMask
from ..records import Denial
from ..report.reporter import Reporter
from .streams import Failure

REFRESH_SECONDS = 60
_MOST_REMEMBERED = 200

# It takes a refresh token to the vendor, and gives the status and the body of the answer.
AskVendor = Callable[[str], Awaitable[tuple[int, bytes]]]


class Store(Protocol):
    """`agents/login_store.py` describes each method."""

    def read(self) -> dict[str, bytes]: ...

    def replace_file(self, name: str, old: bytes, new: bytes) -> bool: ...

    def refreshing(self) -> AbstractAsyncContextManager[None]: ...


class TokenBroker:
    """Without a `store`, it has only what this sandbox gets: by a sign-in, or for a key."""

    def __init__(self, agent: str, login: Login, store: Store | None, reporter: Reporter) -> None:
        self._agent, self._login, self.settings = agent, login, login.tokens
        self._store, self._reporter = store, reporter
        self._ending = f"{PLACEHOLDER}{secrets.token_hex(12)}"
        self._real: dict[str, str] = {}  # each token by its stand-in, the oldest first
        self._issued = ""  # the access token that this sandbox got last, if any
        # The stored access token of which the CLI has a stand-in, and one that the vendor refused.
        self._given = self._rejected = ""
        self._refresh: asyncio.Task[tuple[int, bytes]] | None = None

    def grant(self, model_posts: RequestRule | None) -> Grant:
        """Its `key` is to be filled in from `access_token`, for each request."""
        hosts, rules = tuple(map(parse_rule, self.settings.all_hosts)), self.settings.rules
        rules = (model_posts, *rules) if model_posts and rules else rules
        ending = self._ending.encode()
        return Grant(LOGIN, hosts, (b"authorization",), ending, b"", rules=rules)

    def urls(self) -> TokenUrls:
        tokens = self.settings
        place = place_of(tokens.refresh_url) if tokens.refresh_url else None
        return TokenUrls(
            self._agent,
            tokens.places,
            refresh_place=place if self._store else None,
            trade_place=place if tokens.refresh_as == "bearer" else None,
            api_hosts=list(map(parse_rule, tokens.hosts)),
            is_signing_in=self._login.is_signing_in,
        )

    def home_files(self) -> dict[str, bytes]:
        """The stored login with stand-ins. Raises UsageError."""
        documents = self._stored()
        self._given = self._tokens_in(documents).get(self.settings.access, "")
        if documents and not self._given:
            raise self._unusable(f"has no `{self.settings.access}`")
        return {
            name: self._with_stand_ins(document)
            for name, document in documents.items()
            if is_below(name, self._login.files)
        }

    def with_real_tokens(self, files: Mapping[str, bytes]) -> dict[str, bytes]:
        """The files that a sign-in wrote, as they are to be stored. Raises AgentError."""

        def restored(_: str, text: str) -> str:
            return self._real.get(text, text)

        try:
            documents = {name: parse_json(content) for name, content in files.items()}
        except ValueError:
            documents = {}
        if self._tokens_in(documents).get(self.settings.access) not in self._real:
            message = "The sign-in stored no token that came from one of `login.tokens.urls`."
            remedy = "Nothing was saved. Correct `login.tokens`, or set `login.mode: direct`."
            raise AgentError("login_failed", message, remedy)
        return {
            name: json.dumps(stand_ins.with_strings_replaced(document, restored)).encode()
            for name, document in documents.items()
        }

    def access_token(self) -> bytes:
        """The newest one, whichever sandbox has had it refreshed. Empty if there is none."""
        try:
            token = self._issued or self._tokens_in(self._stored()).get(self.settings.access, "")
        except UsageError as error:
            raise Failure(HTTPStatus.BAD_GATEWAY, str(error)) from None
        if token:
            self._stand_in_for(token)  # From now on it is masked and redacted.
        return token.encode()

    def note_rejection(self, token: bytes) -> None:
        self._rejected = token.decode()

    def mask(self, keys: set[bytes], target: Endpoint, *, expects_tokens: bool) -> TokenMask:
        """For one response of one of the vendor's hosts."""
        known = {stand_ins.secret_part(token).encode() for token in self._real.values()}
        rule = "a token in an answer from a path that is not declared was masked"
        denial = Denial("network", str(target), rule, "Add that URL to login.tokens.urls.")
        told = expects_tokens

        def tell_once() -> None:
            nonlocal told
            if not told:
                told = True
                self._reporter.deny(denial)

        return TokenMask(keys | known, self.settings.fields, tell_once)

    def issue(self, body: bytes) -> bytes:
        """A successful answer of a token URL, as the sandbox may have it. Raises Failure."""
        document = self._parsed_answer(body)
        self._issued = self._tokens_in(document).get(self.settings.access, self._issued)
        return self._with_stand_ins(document)

    async def refresh(self, ask: AskVendor) -> tuple[int, bytes]:
        """The status and the JSON for a CLI that wants new tokens. Raises Failure."""
        if not self._refresh or self._refresh.done():
            self._refresh = asyncio.create_task(self._refresh_once(ask))
        # A refresh token works once, so the answer must be stored even if the CLI has hung up.
        return await asyncio.shield(self._refresh)

    async def close(self) -> None:
        if self._refresh:
            await asyncio.gather(asyncio.shield(self._refresh), return_exceptions=True)

    async def _refresh_once(self, ask: AskVendor) -> tuple[int, bytes]:
        assert self._store
        try:
            async with asyncio.timeout(REFRESH_SECONDS), self._store.refreshing():
                return await self._refresh_unless_done(self._store, ask)
        except (OSError, SandboxError) as error:
            cause = str(error) or "There was no answer in time."
            message = f"The login of {self._agent} could not be refreshed. {cause}"
            raise Failure(HTTPStatus.BAD_GATEWAY, message) from None

    async def _refresh_unless_done(self, store: Store, ask: AskVendor) -> tuple[int, bytes]:
        names, files = self.settings, store.read()
        tokens, answer = self._tokens_in(self._stored()), {}
        if names.refresh not in tokens:
            return self._signed_out()
        # Any other access token is one that another sandbox has had refreshed in the meantime.
        if tokens.get(names.access) in (self._given, self._rejected):
            status, body = await ask(tokens[names.refresh])
            if status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNAUTHORIZED):
                return self._signed_out()
            answer = self._parsed_answer(body) if status == HTTPStatus.OK else {}
            if names.access not in (new := self._tokens_in(answer)):
                raise ConnectionError(f"The vendor's answer, of status {status}, has no token.")
            for name, old in files.items():
                await asyncio.to_thread(store.replace_file, name, old, self._updated(old, new))
            tokens |= new
        self._given = tokens.get(names.access, "")
        return HTTPStatus.OK, self._with_stand_ins(answer | tokens)

    def _signed_out(self) -> tuple[int, bytes]:
        self._reporter.tell(
            f"The login of {self._agent} has ended. Sign in again: acp-sandbox login {self._agent}"
        )
        return HTTPStatus.UNAUTHORIZED, b'{"error": "invalid_grant"}'

    def _updated(self, content: bytes, tokens: Mapping[str, str]) -> bytes:
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        field = self.settings.refreshed_at
        values = {field: now, **tokens} if field else dict(tokens)
        document = stand_ins.with_strings_replaced(parse_json(content), values.get)
        return json.dumps(document).encode()

    def _stored(self) -> dict[str, Any]:
        try:
            files = self._store.read() if self._store else {}
            return {name: parse_json(content) for name, content in files.items()}
        except ValueError:
            raise self._unusable("is not JSON") from None

    def _unusable(self, fault: str) -> UsageError:
        return UsageError(
            "bad_login",
            f"The stored login of {self._agent} {fault}, so it cannot be brokered.",
            f"Run `acp-sandbox login {self._agent}`, or set `login.mode: direct`.",
        )

    def _parsed_answer(self, body: bytes) -> dict[str, Any]:
        try:
            document = parse_json(body)
        except ValueError:
            document = None
        if not isinstance(document, dict):
            message = f"A token URL of {self._agent} answered with something other than JSON."
            raise Failure(HTTPStatus.BAD_GATEWAY, message)
        return document

    def _tokens_in(self, document: Any) -> dict[str, str]:
        return stand_ins.tokens_in(document, self.settings.fields)

    def _with_stand_ins(self, document: Any) -> bytes:
        safe = stand_ins.without_tokens(document, self.settings.fields, self._stand_in_for)
        return json.dumps(safe).encode()

    def _stand_in_for(self, token: str) -> str:
        for known, real in self._real.items():
            if real == token:
                return known
        made = stand_ins.stand_in(token, secrets.token_hex(4) + self._ending)
        self._real[made] = token
        if len(self._real) > _MOST_REMEMBERED:
            del self._real[next(iter(self._real))]
        else:
            self._reporter.redactor.add(stand_ins.secret_part(token))
        return made

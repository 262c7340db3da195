"""Which keys a request to a brokered host may carry, and where the real key goes.

The container holds a placeholder, and the proxy swaps the real key in (G3). Any other key is
refused, because with an attacker's key the allowed API would store the workspace in the attacker's
account (G2).
"""

import base64
import functools
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from .hosts import Endpoint
from .request import Headers, Objection, Request
from .request_rules import LOGIN, RequestRule, RuleList, key_named

USUAL_HEADERS = (b"authorization", b"x-api-key", b"x-goog-api-key")
PLACEHOLDER = "acp-sandbox-placeholder-"

_KEY_PARAMETERS = {"key", "$key", "api_key", "api-key", "apikey", "access_token"}
# A shorter value of `key` is more likely the name of an object than a credential.
_SHORTEST_KEY_PARAMETER = 20
_BEARER = re.compile(rb"bearer [\w.-]+", re.IGNORECASE)
_SCHEME = re.compile(rb"(bearer|basic|bot|[a-z-]{0,12}(?:token|key)) +(.+)", re.IGNORECASE)
# The user names that HTTP Basic may put before the key. The list is closed because some servers
# accept a token as the user name, where it could be someone else's.
_TOKEN_USERS = (
    b"",
    b"git",
    b"oauth2",
    b"token",
    b"__token__",
    b"x-access-token",
    b"x-token-auth",
    b"api",
)


@dataclass(frozen=True)
class Grant:
    """One credential as a sandbox has it."""

    variable: str
    hosts: tuple[Endpoint, ...]
    headers: tuple[bytes, ...]  # the only headers in which the key is sent
    inside: bytes = field(repr=False)  # what the container holds; in direct mode, the key itself
    key: bytes = field(repr=False)
    # The requests that may carry the key. With none, any request to its hosts may.
    rules: tuple[RequestRule, ...] = ()
    # A header and its whole value, for a client that sends no placeholder. The broker adds it to
    # each request that `rules` permit, and sends any other request on without it.
    signs: tuple[bytes, bytes] | None = field(default=None, repr=False)
    # Whether `signs` is also added to a request without TLS, as the user's own tool would do.
    plain_http: bool = False

    @functools.cached_property
    def _rule_list(self) -> RuleList:
        return RuleList(self.rules, self.variable)

    def limit_objection(self, target: Endpoint, request: Request) -> Objection | None:
        """What speaks against this request's carrying the key."""
        verdict = self._rule_list.judge(target, request)
        return verdict if isinstance(verdict, Objection) else None

    def may_sign(self, target: Endpoint, request: Request) -> bool:
        return (request.encrypted or self.plain_http) and self._rule_list.permits(target, request)

    @property
    def brokered(self) -> bool:
        return self.inside != self.key

    def real_value(self, value: bytes) -> bytes | None:
        """The header value to send, or None unless `value` is this credential and nothing else.

        >>> grant = Grant("KEY", (), (), inside=b"placeholder", key=b"secret")
        >>> grant.real_value(b"Bearer placeholder"), grant.real_value(b"theirs, placeholder")
        (b'Bearer secret', None)
        """
        if self.variable == LOGIN:  # Each of a login's stand-ins ends in `inside`.
            is_ours = value.endswith(self.inside) and _BEARER.fullmatch(value)
            return b"Bearer " + self.key if is_ours else None
        if value == self.inside:
            return self.key
        if match := _SCHEME.fullmatch(value):
            scheme, token = match.groups()
            for inside, real in zip(_spellings(self.inside), _spellings(self.key), strict=True):
                if token == inside:
                    return scheme + b" " + real
        return None


def _spellings(key: bytes) -> list[bytes]:
    """A key as it is, and in each way that HTTP Basic may carry it."""
    pairs = [key + b":", *(user + b":" + key for user in _TOKEN_USERS)]
    return [key, *map(base64.b64encode, pairs)]


def grants_for(grants: Iterable[Grant], target: Endpoint) -> list[Grant]:
    """All the credentials of a target if any of them is brokered, and otherwise none."""
    found = [grant for grant in grants if any(host.covers(target) for host in grant.hosts)]
    return found if any(grant.brokered for grant in found) else []


def key_objection(grants: Sequence[Grant], request: Request) -> Objection | None:
    """What speaks against the keys in a request, given `grants_for` its target."""
    variable = next((g.variable for g in grants if g.brokered and not g.signs), None)
    if variable is None:
        return None
    remedy = f"Send the value of ${variable} in its header, or give that credential `mode: direct`."
    if variable == LOGIN:
        remedy = "Send the token from the login's file, or set `login.mode: direct`."

    for name, value in parse_qsl(request.path.partition(b"?")[2].decode("latin-1")):
        is_key = name.lower() in _KEY_PARAMETERS and len(value) >= _SHORTEST_KEY_PARAMETER
        if is_key and not any(value.encode() == grant.inside for grant in grants):
            rule = f"the `{name}` parameter holds a key that is not this sandbox's"
            return Objection(rule, remedy)

    key_headers = set(USUAL_HEADERS).union(*(grant.headers for grant in grants))
    for header, content in request.headers:
        lower = header.lower()
        # Some servers read an underscore as a hyphen.
        if not content or key_headers.isdisjoint((lower, lower.replace(b"_", b"-"))):
            continue
        owner = next((grant for grant in grants if grant.real_value(content)), None)
        if owner is None:
            rule = f"the {lower.decode()} header holds a key that is not this sandbox's"
            return Objection(rule, remedy)
        if _is_swapped(owner, header, content) and not request.encrypted:
            return Objection(
                f"{key_named(owner.variable)} is sent only over TLS",
                "Use an https address, or give the credential `mode: direct`.",
            )
    return None


def limit_objection(
    grants: Sequence[Grant], target: Endpoint, request: Request
) -> Objection | None:
    """What the rules of the keys that would be swapped into a request have against it."""
    for grant in carried_by(grants, request):
        if objection := grant.limit_objection(target, request):
            return objection
    return None


def carried_by(grants: Sequence[Grant], request: Request) -> list[Grant]:
    """Those whose keys would be swapped into a request."""
    return [
        grant
        for grant in _swapping(grants)
        if any(_is_swapped(grant, header, content) for header, content in request.headers)
    ]


def insert_keys(grants: Sequence[Grant], headers: Headers) -> tuple[Headers, set[bytes]]:
    """The headers with real keys for placeholders, and the secrets to mask in the response.

    Call it only for a request that was allowed and that travels over TLS.
    """
    # Only this host's keys are masked. Any other server could time the mask to test guesses.
    secrets = {grant.key for grant in grants if grant.brokered}
    signed, swapping = [], _swapping(grants)
    for header, content in headers:
        for grant in swapping:
            if _is_swapped(grant, header, content) and (real := grant.real_value(content)):
                content = real
                secrets |= {spelling for spelling in _spellings(grant.key) if spelling in real}
                break
        signed.append((header, content))
    return signed, secrets


def add_signature(
    grants: Sequence[Grant], target: Endpoint, request: Request
) -> tuple[Headers, set[bytes]]:
    """The headers with the first fitting grant's `signs`, and the secrets to mask."""
    headers, secrets = request.headers, set()
    signature = None
    for grant in grants:
        if grant.signs is None:
            continue
        # A later response may quote an earlier request, so these are masked in every one.
        secrets |= {grant.key, grant.signs[1].rpartition(b" ")[2]}
        # The server would take the placeholder for a wrong token.
        headers = [(name, value) for name, value in headers if not grant.real_value(value)]
        if not signature and grant.may_sign(target, request):
            signature = grant.signs
    if signature:
        name, value = signature
        headers = [header for header in headers if header[0].lower() != name.lower()]
        headers.append((name, value))
    return headers, secrets


def _swapping(grants: Sequence[Grant]) -> list[Grant]:
    """Those whose placeholder can be replaced in some header."""
    return [grant for grant in grants if grant.headers]


def _is_swapped(grant: Grant, header: bytes, content: bytes) -> bool:
    """Whether this header holds the grant's placeholder where the real key would replace it."""
    in_place = grant.brokered and not grant.signs and header.lower() in grant.headers
    return in_place and grant.real_value(content) is not None

"""Where a brokered key takes the place of its placeholder, and which other keys are refused."""

import base64
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from urllib.parse import parse_qsl

from .hosts import Endpoint, Refused

Headers = list[tuple[bytes, bytes]]

USUAL_HEADERS = (b"authorization", b"x-api-key", b"x-goog-api-key")

_KEY_PARAMETERS = {"key", "$key", "api_key", "api-key", "apikey", "access_token"}
_SHORTEST_KEY_PARAMETER = 20
_SCHEME = re.compile(rb"(bearer|basic|bot|[a-z-]{0,12}(?:token|key)) +(.+)", re.IGNORECASE)
# A free user name could carry someone else's token, which some servers accept in that place.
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
    """One credential: what the container holds, and what its hosts are sent. The two are equal in direct mode."""

    variable: str
    hosts: tuple[Endpoint, ...]
    headers: tuple[bytes, ...]
    inside: bytes = field(repr=False)
    key: bytes = field(repr=False)

    @property
    def brokered(self) -> bool:
        return self.inside != self.key

    def real_value(self, value: bytes) -> bytes | None:
        """The header value to send, or None if `value` is not this credential and nothing else."""
        if value == self.inside:
            return self.key
        if match := _SCHEME.fullmatch(value):
            real = dict(zip(_spellings(self.inside), _spellings(self.key), strict=True)).get(
                match[2]
            )
            return real and match[1] + b" " + real
        return None


def _spellings(key: bytes) -> list[bytes]:
    """A key as it is, and as HTTP Basic carries it."""
    pairs = [key + b":", *(user + b":" + key for user in _TOKEN_USERS)]
    return [key, *map(base64.b64encode, pairs)]


def grants_for(grants: Iterable[Grant], target: Endpoint) -> list[Grant]:
    """The credentials of a target, if any of them is brokered."""
    found = [grant for grant in grants if any(rule.covers(target) for rule in grant.hosts)]
    return found if any(grant.brokered for grant in found) else []


def put_keys(
    grants: Sequence[Grant], target: Endpoint, path: bytes, headers: Headers, *, encrypted: bool
) -> tuple[Headers, set[bytes]]:
    """The headers to send, and the secret texts now in them. Raises Refused."""
    variable = next(grant.variable for grant in grants if grant.brokered)
    remedy = f"Send the value of ${variable} in its header, or give that credential `mode: direct`."
    for name, value in parse_qsl(path.partition(b"?")[2].decode("latin-1")):
        ours = any(value.encode() == grant.inside for grant in grants)
        if name.lower() in _KEY_PARAMETERS and len(value) >= _SHORTEST_KEY_PARAMETER and not ours:
            raise Refused(
                target, f"the `{name}` parameter holds a key that is not this sandbox's", remedy
            )
    guarded = {*USUAL_HEADERS, *(header for grant in grants for header in grant.headers)}
    sent, secrets = [], set()
    for header, content in headers:
        lower = header.lower()
        # Some servers read an underscore as a hyphen.
        if content and (lower in guarded or lower.replace(b"_", b"-") in guarded):
            matches = [(grant, real) for grant in grants if (real := grant.real_value(content))]
            if not matches:
                raise Refused(
                    target,
                    f"the {lower.decode()} header holds a key that is not this sandbox's",
                    remedy,
                )
            grant, real = matches[0]
            if grant.brokered and lower in grant.headers:
                if not encrypted:
                    remedy = "Use an https address, or give the credential `mode: direct`."
                    raise Refused(
                        target, f"the key in ${grant.variable} is sent only over TLS", remedy
                    )
                content = real
                secrets |= {spelling for spelling in _spellings(grant.key) if spelling in real}
        sent.append((header, content))
    return sent, secrets

"""Headers and parameters with which a server acts on another request than the one judged."""

import re
from urllib.parse import unquote_plus

from .json_filter import fold_key
from .request import Headers, Request

# They are written as `fold_key` gives them, since some servers read `_` in a name as `-`.
OVERRIDES = frozenset(
    {"method", "httpmethod", "xhttpmethod", "xhttpmethodoverride", "xmethodoverride"}
    | {"xoriginalurl", "xrewriteurl"}
)
# A server behind a reverse proxy may believe these too. No client of its own needs to send them.
_FROM_A_REVERSE_PROXY = frozenset(
    {"xoriginalmethod", "xforwardedmethod", "xoriginaluri", "xforwardeduri", "xforwardedprefix"}
    | {"xforwardedhost", "xoriginalhost", "xhost", "forwarded"}
)


def parameter_names(request: Request) -> list[str]:
    """Some servers also split a query at semicolons, so we do."""
    query = request.path.partition(b"?")[2].decode("latin-1")
    return [unquote_plus(pair.partition("=")[0]) for pair in re.split("[&;]", query) if pair]


def overriding_parameter(request: Request) -> str | None:
    """A parameter such as `_method`, in any spelling. A plain `method` is an ordinary one."""
    for name in parameter_names(request):
        # PHP reads `_method[]` and `_method%00x` as `_method`.
        folded = fold_key(re.split(r"[\[\0]", name)[0] or name)
        if "method" in folded and folded in OVERRIDES and name.lower() != "method":
            return name
    return None


def without_overrides(headers: Headers) -> Headers:
    dropped = OVERRIDES | _FROM_A_REVERSE_PROXY
    return [(name, value) for name, value in headers if fold_key(name.decode()) not in dropped]


def without_unreadable_upgrades(headers: Headers) -> Headers:
    """An upgrade such as h2c would hide later requests. Without the offer, HTTP/1.1 goes on."""
    return [
        (name, value)
        for name, value in headers
        if name.lower() != b"upgrade" or value.lower() == b"websocket"
    ]

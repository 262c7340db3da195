"""Puts a URL in the terms of the egress decision, for those who ask about one and send nothing."""

import string
from urllib.parse import quote

from .decision import Attempt
from .hosts import SCHEME_PORTS, split_url
from .request import Headers, Request

URL_SCHEMES = ("https", "http", "wss", "ws")


def attempt_for(method: str, url: str, headers: Headers | None = None) -> Attempt:
    """What the proxy would be asked if a client fetched `url`, whose scheme is in URL_SCHEMES.

    >>> attempt_for("GET", "https://docs.example/my page?q=1#top").request.path
    b'/my%20page?q=1'
    """
    scheme, authority, rest = split_url(url)
    # A client keeps the fragment to itself, and escapes what cannot stand in a request line.
    path = quote(rest.partition("#")[0], safe=string.punctuation, errors="surrogatepass")
    upgrade = [(b"Upgrade", b"websocket")] if scheme in ("ws", "wss") else []
    request = Request(
        method=method.encode(),
        path=(path if path.startswith("/") else f"/{path}").encode(),
        headers=[*(headers or []), *upgrade],
        encrypted=scheme in ("https", "wss"),
    )
    return Attempt(authority, SCHEME_PORTS[scheme], request=request)

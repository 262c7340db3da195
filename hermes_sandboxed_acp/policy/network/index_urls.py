"""The addresses of package indexes, and the places that a grant for one lets an agent read.

A place is a URL whose path is a pattern of `network.rules`: `https://mirror.example/npm/**`.
"""

import re
from collections.abc import Iterable
from urllib.parse import unquote

from .hosts import SCHEME_PORTS, Endpoint, parse_endpoint, split_url
from .request_rules import RequestRule
from .url_paths import glob_matches, read_path

# These characters need no quoting in any tool's settings, and none means anything in a pattern.
_PLAIN_PATH = re.compile(r"(/[A-Za-z0-9._~%+@:=!-]*)*")
# A segment that differs from file to file: a number, a part of a hash, or a long id.
_VARYING = re.compile(r"[0-9a-fA-F][0-9a-fA-F-]*|[\w=-]{40,}")


def split_login(url: str) -> tuple[str, str]:
    """The URL without its `user:password@`, and that part.

    >>> split_login("https://me:p@ss@mirror.example/@scope")
    ('https://mirror.example/@scope', 'me:p@ss')
    """
    scheme, authority, rest = split_url(url)
    login, _, host = authority.rpartition("@")
    return (f"{scheme}://{host}{rest}", login) if scheme else (url, "")


def endpoint_of(url: str) -> Endpoint:
    """Raises ValueError, whose text never quotes the URL, as that may hold a password."""
    scheme, authority, _ = split_url(url)
    if scheme not in ("http", "https"):
        raise ValueError("it is not an http or https address")
    return parse_endpoint(authority.rpartition("@")[2], SCHEME_PORTS[scheme])


def origin_of(url: str) -> str:
    """The scheme, host and port, in one spelling. Raises ValueError."""
    scheme, endpoint = split_url(url)[0], endpoint_of(url)
    usual = endpoint.port == SCHEME_PORTS[scheme]
    return f"{scheme}://{endpoint._replace(port=0) if usual else endpoint}"


def path_of(url: str) -> str:
    return split_url(url)[2]


def place_below(url: str) -> str:
    """All that lies below `url`. Raises ValueError.

    >>> place_below("https://Mirror.example:443/npm/")
    'https://mirror.example/npm/**'
    """
    origin, path = origin_of(url), path_of(url).rstrip("/")
    if not _is_plain(path):
        raise ValueError("it has a query, or an unusual character or segment in its path")
    return f"{origin}{path}/**"


def place_like(file_url: str, package: str) -> str:
    """Where other packages' files lie, judging by one of `package`. Raises ValueError.

    The place is kept narrow, because a file host is often a cloud's storage, which anyone can rent
    a folder of.

    >>> place_like("https://files.example/packages/3f/9a/left-1.0.whl?signed=1", "left")
    'https://files.example/packages/*/*/**'
    >>> place_like("https://git.example/projects/12/npm/@corp/left/-/left-1.0.tgz", "@corp/left")
    'https://git.example/projects/*/npm/**'
    """
    folders = re.split(r"[?#]", path_of(file_url))[0].split("/")[1:-1]
    pattern = ""
    for folder in folders:
        if unquote(folder) in (package, *package.split("/")):
            break
        is_fixed = _is_plain(f"/{folder}") and not _VARYING.fullmatch(folder)
        pattern += f"/{folder}" if is_fixed else "/*"
    return f"{origin_of(file_url)}{pattern}/**"


def covers(place: str, url: str) -> bool:
    """Whether the proxy would let `url` through for this place."""
    try:
        path = read_path(re.split(r"[?#]", path_of(url))[0])
        return origin_of(url) == origin_of(place) and glob_matches(path_of(place), path)
    except ValueError:
        return False


def reading_rule(host: Endpoint, paths: Iterable[str]) -> RequestRule:
    """All that installing needs. Uploading, publishing and signing in take other methods."""
    return RequestRule(str(host), ("GET", "HEAD"), tuple(dict.fromkeys(paths)), layer="packages")


def _is_plain(folder: str) -> bool:
    """Whether this path can stand in a pattern, and every server reads it in the same way."""
    try:
        read_path(f"{folder}/")
    except ValueError:
        return False
    return bool(_PLAIN_PATH.fullmatch(folder))

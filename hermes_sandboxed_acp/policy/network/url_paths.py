"""Reads a URL's path in the one way that every server does, or not at all; and matches globs.

A rule for `/public/**` is worthless if `/public/../admin`, `/public/..;/admin` or
`/public/%252e%252e/admin` matches it. Servers differ in what they decode, merge and cut off, so no
normal form is safe for all of them. Hence nothing is rewritten: a path that could be read in two
ways is refused, and any other is forwarded byte for byte.
"""

import functools
import re
import unicodedata
from urllib.parse import quote, unquote

MAX_PATH = 8 << 10

# In a path that was read, this stands for `%2F`. A real NUL is refused, so it means nothing else.
_ESCAPED_SLASH = "\0"
# npm asks for the package `@scope/name` as `/@scope%2Fname`, and its servers read that as a slash.
_NPM_SCOPE = re.compile(r"(/(?:@|%40)[^/\0]+)\0")
_BAD_ESCAPE = re.compile(r"%(?![0-9A-Fa-f]{2})")
_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
# No client needs to escape these, and some servers choose a route before they decode them.
_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9._-]")
# To some servers these separate segments, end the path, or start an escape in a second decoding.
_SYNTAX = re.compile(r"[\\;%?#\x00-\x1f\x7f-\x9f]")
_WILDCARD = re.compile(r"((?<=/)\*\*/|\*\*|\*)")
_END_OF_SEGMENT = re.compile(r"[/\0]|\Z")
_END_OF_PLAIN_SEGMENTS = re.compile(r"\0|\Z")


def read_path(sent: str) -> str:
    """The decoded form of a path without its query. Raises ValueError with what is ambiguous.

    >>> read_path("/files/caf%C3%A9%2B1.txt"), read_path("/@scope%2fname")
    ('/files/café+1.txt', '/@scope/name')
    """
    if len(sent) > MAX_PATH:
        raise ValueError(f"it is longer than {MAX_PATH} bytes")
    if not sent.startswith("/"):
        raise ValueError("it does not start with a slash")
    if not sent.isascii() or _BAD_ESCAPE.search(sent):
        raise ValueError("it is not escaped properly")
    for escape in _ESCAPE.findall(sent):
        if _NEVER_ESCAPED.match(unquote(escape)):
            raise ValueError(f"it has {escape} for `{unquote(escape)}`")
    try:
        decoded = unquote(sent, errors="strict")
    except UnicodeDecodeError:
        raise ValueError("its escapes are not UTF-8") from None
    if found := _SYNTAX.search(decoded):
        raise ValueError(f"it has the character {found[0]!a}")
    if not decoded.isascii() and any(map(_looks_like_syntax, set(decoded))):
        raise ValueError("it has a Unicode form of a dot, a slash or another separator")
    if "//" in decoded:
        raise ValueError("it has an empty segment")
    # Windows drops spaces from the end of a name, so `.. ` is a dot segment there.
    if any(segment and not segment.strip(". ") for segment in decoded.split("/")):
        raise ValueError("it has a dot segment")
    return unquote(_with_slashes_read(sent))


def check_glob(glob: str) -> None:
    """Raises ValueError for a glob that could match no path that `read_path` accepts."""
    example = quote(glob.replace("*", "x"), safe="/%")
    read_path(f"/{example}" if glob.startswith("**") else example)


def glob_matches(glob: str, path: str) -> bool:
    """Whether a path from `read_path` matches. `*` stays within a segment, and `**` crosses them.

    Neither matches an escaped slash, which is one segment to some servers and two to others. A glob
    has to spell it out. The time is linear in the path, where a regular expression would backtrack.

    >>> [glob_matches("/a/*/c", path) for path in ("/a/b/c", "/a/b/b/c", read_path("/a/b%2Fb/c"))]
    [True, False, False]
    """
    # These are all the positions in the path at which the pieces so far can end, in order.
    ends = [0]
    for piece in _pieces(glob):
        if piece == "*":
            ends = _run_on(path, ends, _END_OF_SEGMENT)
        elif piece == "**":
            ends = _run_on(path, ends, _END_OF_PLAIN_SEGMENTS)
        elif piece == "**/":
            # These are whole segments, or none: `/a/**/b` matches `/a/b` too.
            ends = _run_on(path, ends, _END_OF_PLAIN_SEGMENTS)
            ends = [end for end in ends if path[end - 1] == "/"]
        elif text := unquote(piece):
            ends = [end + len(text) for end in ends if path.startswith(text, end)]
    return len(path) in ends


@functools.cache
def _pieces(glob: str) -> list[str]:
    """Wildcards, and the texts between them. Those stay escaped, so that `%2A` is no wildcard."""
    return _WILDCARD.split(_with_slashes_read(glob))


def _run_on(path: str, starts: list[int], barrier: re.Pattern[str]) -> list[int]:
    """Every position from each start up to the next barrier."""
    ends: list[int] = []
    for start in starts:
        if not ends or start > ends[-1]:
            stop = barrier.search(path, start)
            assert stop  # Each barrier also matches at the end.
            ends += range(start, stop.start() + 1)
    return ends


def _with_slashes_read(text: str) -> str:
    marked = text.replace("%2F", _ESCAPED_SLASH).replace("%2f", _ESCAPED_SLASH)
    return _NPM_SCOPE.sub(r"\1/", marked) if _ESCAPED_SLASH in marked else marked


def _looks_like_syntax(character: str) -> bool:
    """Some servers normalise Unicode, which turns a full-width dot or slash into the real one."""
    plain = unicodedata.normalize("NFKC", character)
    return plain != character and bool("." in plain or "/" in plain or _SYNTAX.search(plain))

"""What a secret looks like, and where such shapes are in a text.

Every pattern starts with a literal, so it is compiled and run only if the literal occurs, and none backtracks: an
attempt either fails within a few characters or consumes what it has read.
"""

import re
from collections.abc import Iterator
from functools import cache
from itertools import repeat
from typing import NamedTuple

Span = tuple[int, int, str]  # start, end, kind


class _Shape(NamedTuple):
    kind: str
    literal: str
    rest: str  # its one group is the secret; without a group the whole match is
    check: str = ""  # must match at the secret's start, to tell it from a name, slug or sample in the same place


def _key(kind: str, prefix: str, body: str, check: str = "") -> _Shape:
    """A vendor's prefix at the start of a word, or straight after an escaped line break."""
    literal = re.escape(prefix)
    return _Shape(kind, prefix, rf"(?=[\w.=+/-]{{12}})(?<![^\W_]{literal}(?<!\\[nrt]{literal})){body}", check)


# Words joined as in an identifier or a path, with a number between them at most twice: `oauth2_client.s3Token`.
_WORDS = r"(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}(?![a-z])|(?<![A-Za-z0-9])[A-Za-z](?![A-Za-z])|[_./-])++"
_NAME = rf"{_WORDS}(?:[0-9]{{1,3}}+(?:{_WORDS})?+){{0,2}}+\Z"
# No name, and with a digit before a letter or capitals inside a word, as generated text all but always has.
_GENERATED = rf"(?![a-z_.-]*+\Z)(?!{_NAME})[\w.=+/~-]{{0,48}}?(?:[0-9][A-Za-z]|[a-z][A-Z]{{2}})"
_LONG_OR_GENERATED = rf"(?=.{{32}})[^A-Z]*+[A-Z]|{_GENERATED}"
_NO_SAMPLE = r"(?=\W*+\w)(?!(?i:password|passwd|pass|pwd|pw|secret|token|x+)\Z)"
_PASSWORD = (
    r"""(?:(?<=["'])|(?<=PASSWORD=)|(?<=PASSWD=))(?![$%/~]|[A-Za-z_.:*?-]++\Z|\W*+\Z)"""  # literal, no mere word
    rf"|(?=.{{10}})(?:{_GENERATED})"
)
_ASSIGNED = r"""\\?["']?\]?[ \t]{0,4}+(?::=|=>|[:=])[ \t]{0,4}+"""
_FIELD_VALUE = _ASSIGNED + r"""(?:\\?["'])?+([\w.+/~-]{16,}+={0,2}+)(?![(\[])"""

_KEYS = (
    _key("api_key", "sk-", r"[\w-]{20,}+", _LONG_OR_GENERATED),
    _key("junie_key", "perm-", r"[\w.=+/-]{20,}+", _LONG_OR_GENERATED),
    _key("junie_key", "perm:", r"[\w.=+/-]{20,}+", _LONG_OR_GENERATED),
    _key("cursor_key", "key_", r"[0-9a-f]{64}"),
    _key("cursor_key", "crsr_", r"[A-Za-z0-9]{32,}+"),
    _key("github_token", "github_pat_", r"\w{22,}+"),
    _key("gitlab_token", "glpat-", r"[\w.-]{20,}+"),
    _key("aws_key", "AKIA", r"[A-Z0-9]{16}\b"),
    _key("aws_key", "ASIA", r"[A-Z0-9]{16}\b"),
    _key("google_key", "AIza", r"[\w-]{30,}+"),
    _key("google_token", "ya29.", r"[\w.-]{20,}+"),
    _key("slack_token", "xox", r"[abeprs]-[A-Za-z0-9-]{10,}+"),
    _key("stripe_key", "sk_", r"(?:live|test)_[A-Za-z0-9]{16,}+"),
    _key("stripe_key", "rk_live_", r"[A-Za-z0-9]{16,}+"),
    _key("npm_token", "npm_", r"[A-Za-z0-9]{36,}+"),
    _key("pypi_token", "pypi-AgE", r"[\w-]{40,}+"),
    _key("huggingface_token", "hf_", r"[A-Za-z0-9]{34,}+"),
    _key("xai_key", "xai-", r"[A-Za-z0-9]{40,}+"),
    _key("groq_key", "gsk_", r"[A-Za-z0-9]{40,}+"),
    _Shape("github_token", "gh", r"[opsur]_[A-Za-z0-9]{36,}+"),
    _Shape(
        "jwt",
        "eyJ",
        r"(?<![^\Wnrt]eyJ)(?<![nrt]eyJ(?<!\\.eyJ))(?<![\w-]-eyJ)[\w-]{8,}+\.[\w-]{2,}+\.[\w-]*+",
    ),
    _Shape("uri_password", "://", r"""[^\s:/@"'<>]{0,128}+:(?![$<{%*\[])([^\s/"'<>]{1,256})@""", _NO_SAMPLE),
    _Shape(
        "private_key",
        "-----BEGIN ",
        r"""[A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----((?:[\w+/=\s\\:,"'.#>*()]++|-(?!----))++)""",
    ),
)

# Matched against the text in lower case.
_FIELDS = (
    _Shape("header", "bearer ", r"([\w.+/~-]{16,}+={0,2}+)", _GENERATED),
    _Shape("authorization", "authorization", _ASSIGNED + r"""(?:\\?["'])?+(?:basic|token) ([\w+/-]{8,}+={0,2}+)"""),
    _Shape("field", "token", _FIELD_VALUE, _GENERATED),
    _Shape("field", "secret", _FIELD_VALUE, _GENERATED),
    _Shape(
        "field",
        "key",
        r"(?=[\\\"'\] \t:=])(?:(?<=apikey)|(?<=api[_-]key)|(?<=(?:access|secret).key)|(?<=(?:access|secret)key)"
        r"|(?<=private.key)|(?<=(?:private|account)key))" + _FIELD_VALUE,
        _GENERATED,
    ),
    _Shape("password", "passw", r"(?:or)?d" + _ASSIGNED + r"""(?:\\?["'])?+([^\s"'\\,;()<>{}\[\]]{6,}+)""", _PASSWORD),
)

# One search clears most of the short texts of a log; on a long one, a `find` for each literal is faster.
_SHORT = 200
_ANY_LITERAL = "|".join(re.escape(shape.literal.lower()) for shape in (*_KEYS, *_FIELDS))


@cache
def _compiled(pattern: str) -> re.Pattern[bytes]:
    return re.compile(pattern.encode())


def spans(text: str) -> Iterator[Span]:
    """Where `text` holds something shaped like a secret. Spans come unordered and may overlap."""
    narrow = text.encode("ascii", "replace")  # one byte a character, so offsets hold, in lower case too
    if len(narrow) < _SHORT and not _compiled(_ANY_LITERAL).search(narrow.lower()):
        return
    for shapes, haystack in ((_KEYS, narrow), (_FIELDS, narrow.lower())):
        for kind, literal, rest, check in shapes:
            first = haystack.find(literal.encode())
            if first < 0:
                continue
            pattern, passes = _compiled(re.escape(literal) + rest), _compiled(check).match
            places = map(re.Match.span, pattern.finditer(haystack, first), repeat(pattern.groups))
            if kind == "private_key":
                yield from (span for start, end in places for span in _key_block(narrow, start, end))
            else:
                yield from ((start, end, kind) for start, end in places if not check or passes(narrow, start, end))


def _key_block(text: bytes, start: int, end: int) -> Iterator[Span]:
    """The encoded part of a block, whole or cut short. Code that merely names the markers has none."""
    body = text[start:end]
    if not _compiled(r"(?<![A-Za-z0-9+/])[A-Za-z0-9+/]{40}").search(body):
        return
    if not text.startswith(b"-----END", end):
        body = body[: max(line.end() for line in _compiled(r"[A-Za-z0-9+/=]{40,}+").finditer(body))]
    yield start + len(body) - len(body.lstrip()), start + len(body.rstrip()), "private_key"

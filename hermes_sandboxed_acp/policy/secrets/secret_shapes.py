"""What a secret looks like, and where such shapes are in a text.

The patterns are PCRE2's, whose JIT passes over near misses several times faster than `re`. Each starts with a
literal, and none backtracks: an attempt either fails within a few characters or skips what it has read.
"""

import contextlib
import re
from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

_MARK = b"\xff"  # which no ASCII text holds
_SHORT = 20_000  # up to here, looking for a shape's literal costs less than compiling its pattern


class _Shape(NamedTuple):
    kind: str
    literal: str  # in lower case: a text without it has no such secret
    before: str
    secret: str
    check: str = ""  # must match in the secret alone, to tell it from a name, slug or sample in the same place


def _key(kind: str, prefix: str, body: str, check: str = "") -> _Shape:
    """A vendor's prefix at the start of a word, or straight after an escaped line break."""
    literal = re.escape(prefix)
    secret = rf"{literal}(?=[\w.=+/-]{{12}})(?<![^\W_]{literal}(?<!\\[nrt]{literal})){body}"
    return _Shape(kind, prefix.lower(), "", secret, check)


def _field(kind: str, name: str, between: str, secret: str, check: str = "") -> _Shape:
    """A value that is known by the name before it, in any case."""
    return _Shape(kind, name, f"(?i:{name}{between})", secret, check)


# Words joined as in an identifier or a path, with a number between them at most twice: `oauth2_client.s3Token`.
_WORDS = r"(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}(?![a-z])|(?<![A-Za-z0-9])[A-Za-z](?![A-Za-z])|[_./-])++"
_NAME = rf"{_WORDS}(?:[0-9]{{1,3}}+(?:{_WORDS})?+){{0,2}}+\z"
# No name, and with a digit before a letter or capitals inside a word, as generated text all but always has.
_GENERATED = rf"(?![a-z_.-]*+\z)(?!{_NAME})[\w.=+/~-]{{0,48}}?(?:[0-9][A-Za-z]|[a-z][A-Z]{{2}})"
_LONG_OR_GENERATED = rf"(?=.{{32}})[^A-Z]*+[A-Z]|{_GENERATED}"
_NO_SAMPLE = r"(?=\W*+\w)(?!(?i:password|passwd|pass|pwd|pw|secret|token|x++)\z)"
_PASSWORD = (
    r"""(?:(?<=["'])|(?<=PASSWORD=)|(?<=PASSWD=))(?![$%/~]|[A-Za-z_.:*?-]++\z|\W*+\z)"""  # literal, no mere word
    rf"|(?=.{{10}})(?:{_GENERATED})"
)
_ASSIGNED = r"""\\?["']?\]?[ \t]{0,4}+(?::=|=>|[:=])[ \t]{0,4}+(?:\\?["'])?+"""
_VALUE = r"[\w.+/~-]{16,}+={0,2}+"
_NO_CALL = _VALUE + r"(*SKIP)(?![(\[])"
_OF_SECRETS = (
    r"(?<=apikey|api[_-]key|access.key|secret.key|private.key|accesskey|secretkey|privatekey|accountkey)"
    + _ASSIGNED
)

# A private key's body may be quoted, escaped, commented out or part of a diff. One that is cut short ends with its
# last line of base64, and code that merely names the markers has no such line.
_PUNCTUATION = r"""[_\\:,"'.#>*()]|-(?!----)"""
_WHOLE_BODY = rf"(?:\s*+(?:[A-Za-z0-9+/=]++|{_PUNCTUATION}))++(?=\s*+-----END)"
_CUT_BODY = rf"(?:(?:[A-Za-z0-9+/=]{{0,39}}+(?:\s|{_PUNCTUATION}))*+[A-Za-z0-9+/=]{{40,}}+)++"
_HAS_BASE64 = r"(?:[A-Za-z0-9+/]{0,39}+[^A-Za-z0-9+/])*+[A-Za-z0-9+/]{40}"

_SHAPES = (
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
    _Shape("github_token", "gh", "", r"gh[opsur]_[A-Za-z0-9]{36,}+"),
    _Shape(
        "jwt",
        "eyj",
        "",
        r"eyJ(?<![^\Wnrt]eyJ)(?<![nrt]eyJ(?<!\\.eyJ))(?<![\w-]-eyJ)[\w-]{8,}+\.[\w-]{2,}+\.[\w-]*+",
    ),
    _Shape(
        "uri_password",
        "://",
        r"""://[^\s:/@"'<>]{0,128}+:(?![$<{%*\[])""",
        r"""[^\s/"'<>]{1,256}(?=@)""",
        _NO_SAMPLE,
    ),
    _Shape(
        "private_key",
        "-----begin ",
        r"-----BEGIN [A-Z0-9 ]{0,24}PRIVATE KEY(?: BLOCK)?-----\s*+",
        f"(?>{_WHOLE_BODY}|{_CUT_BODY})",
        _HAS_BASE64,
    ),
    _field("header", "bearer ", "", _VALUE, _GENERATED),
    _field(
        "authorization", "authorization", _ASSIGNED + "(?:basic|token) ", r"[\w+/-]{8,}+={0,2}+"
    ),
    _field("field", "token", _ASSIGNED, _NO_CALL, _GENERATED),
    _field("field", "secret", _ASSIGNED, _NO_CALL, _GENERATED),
    _field("field", "key", _OF_SECRETS, _NO_CALL, _GENERATED),
    _field(
        "password", "passw", "(?:or)?d" + _ASSIGNED, r"""[^\s"'\\,;()<>{}\[\]]{6,}+""", _PASSWORD
    ),
)


@cache
def _compiled(shape: _Shape) -> Any:
    import pcre2  # late: most commands redact nothing that holds a shape's literal

    # `scs` matches within what the group has captured.
    checked = f"(?:(*scs:(1){shape.check})|(*SKIP)(*FAIL))" if shape.check else ""
    pattern = pcre2.compile(rf"{shape.before}\K({shape.secret}){checked}".encode(), jit=False)
    with contextlib.suppress(
        pcre2.LibraryError
    ):  # a system may forbid executable memory, and then it is only slower
        pattern.jit_compile()
    return pattern


def shaped_secrets(text: str, most: int) -> Iterator[tuple[str, list[int]]]:
    """For each shape in `text`, its kind and the start and end of each secret in turn, up to `most` of them."""
    narrow = text.encode("ascii", "replace")  # one byte a character, so offsets hold
    lowered = narrow.lower() if len(narrow) < _SHORT else None
    for shape in _SHAPES:
        if (lowered is None or shape.literal.encode() in lowered) and (
            edges := _edges(shape, narrow, most)
        ):
            yield shape.kind, edges


def _edges(shape: _Shape, text: bytes, most: int) -> list[int]:
    import pcre2

    try:
        if not _compiled(shape).search(text):
            return []
        marked = _compiled(shape).sub(_MARK + b"$0" + _MARK, text)
    except pcre2.LibraryError:  # it gives up on one candidate of many megabytes
        return [0, len(text)]
    # Measured in bulk, because hostile text makes any step per secret the whole cost.
    return list(accumulate(map(len, marked.split(_MARK, 2 * most)[:-1])))

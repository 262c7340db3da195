"""Finds the secrets in a text by their shape: an issuer's prefix, or the name in front of a value.

The text may be many megabytes long and made by the agent to be slow, which decides the design:

* The patterns are PCRE2's, whose JIT passes over near misses several times faster than `re`.
* Each shape has a pattern of its own that starts with a literal, which the JIT finds with vector
  instructions. One pattern with all shapes as alternatives gets no such help, and is slower.
* No pattern backtracks. An attempt either fails within a few characters or skips what it has read.

For readers who know only `re`: `++` and `{n,}+` never give back what they matched, `\\K` leaves
what came before it out of the match, and after `(*SKIP)` a failed attempt resumes at that point.
"""

import contextlib
import re
from collections.abc import Collection, Iterator
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

from .key_formats import KEY_FORMATS

# Secrets are bracketed with this byte to measure them. No ASCII text holds it.
_MARK = b"\xff"
# Up to this length, looking for a shape's literal costs less than compiling its pattern.
_SHORT_TEXT = 20_000
# From this length on, it pays to compile a pattern even for an exact value.
_LONG_TEXT = 500_000
# The shortest text that any shape fits is `://:x@`.
_SHORTEST_MATCH = 6


class _Shape(NamedTuple):
    kind: str
    # A text that lacks this, once it is in lower case, has no secret of this shape.
    literal: str
    # The pattern of what must come before the secret, and stays.
    before: str
    secret: str
    # This must match within the secret alone. It tells a secret from a name or a sample.
    check: str = ""


class _Group(NamedTuple):
    """Shapes that a long text is searched for only if it matches `gate`, when there is one."""

    gate: str
    shapes: list[_Shape]


# Telling generated text from names.

# These are words joined as in an identifier or a path.
_WORDS = r"(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}(?![a-z])|(?<![A-Za-z0-9])[A-Za-z](?![A-Za-z])|[_./-])++"
# A name is words with at most two numbers among them, such as `oauth2_client.s3Token`.
_NAME = rf"{_WORDS}(?:[0-9]{{1,3}}+(?:{_WORDS})?+){{0,2}}+\z"
# Generated text is no name, and nearly always has a digit before a letter or capitals in mid-word.
_GENERATED = rf"(?![a-z_.-]*+\z)(?!{_NAME})[\w.=+/~-]{{0,48}}?(?:[0-9][A-Za-z]|[a-z][A-Z]{{2}})"
_LONG_OR_GENERATED = rf"(?=.{{32}})[^A-Z]*+[A-Z]|{_GENERATED}"
# Documentation writes `user:password@host`.
_NOT_A_SAMPLE = r"(?=\W*+\w)(?!(?i:password|passwd|pass|pwd|pw|secret|token|x++)\z)"
# A password that a person chose need not look generated. It counts if it is a literal, in quotes or
# after `PASSWORD=`, that is not a variable, a path or a plain word.
_PASSWORD = (
    r"""(?:(?<=["'])|(?<=PASSWORD=)|(?<=PASSWD=))(?![$%/~]|[A-Za-z_.:*?-]++\z|\W*+\z)"""
    rf"|(?=.{{10}})(?:{_GENERATED})"
)

# Values that are known by the name before them.

# This is what stands between a name and its value: `": "`, ` = '`, `'] => b"`, `: str = "`, the `>`
# of an XML element, or the `" value="` of an XML attribute. A quote may be escaped.
_ASSIGNED = (
    r"""(?:\\?["']?\]?[ \t]{0,32}+(?::=|=>|: ?str(?:ing)? ?=|[:=])[ \t]{0,32}+|>|" value=)"""
    r"""(?:\\?[br]?["'`])?+"""
)
_VALUE = r"[\w.+/~-]{16,}+={0,2}+"
# In `token = make_token_v2(user)`, what follows the name is code.
_VALUE_BUT_NO_CALL = _VALUE + r"(*SKIP)(?![(\[])"
_PASSWORD_VALUE = r"""[^\s"'`\\,;()<>{}\[\]]{6,}+"""
# Most things called `key` are not secret, so the word before it decides. A constant or variable in
# capitals, such as `MAILER_KEY`, counts unless it says that it is of a harmless sort.
_SECRET_SORTS_OF_KEY = (
    "api|app|access|account|admin|auth|client|consumer|encryption|license|master|private|secret"
    "|service|shared|signing|subscription"
)
_IS_SECRET_KEY = (
    rf"(?:(?<=(?:{_SECRET_SORTS_OF_KEY})[_. -]?key)"
    r"|(?<=(?-i:_KEY))(?<!PUBLIC_KEY|PUB_KEY|PUBLISHABLE_KEY|SITE_KEY|CACHE_KEY|GPG_KEY))"
)
# The look ahead comes first because it is cheap, and rules out nearly every `key` in a program.
_AFTER_SECRET_KEY = (
    rf"(?:[_-]?base)?(?={_ASSIGNED}[\w.+/~-]{{16}})(?:(?<=base)|{_IS_SECRET_KEY}){_ASSIGNED}"
)

# Private keys. The body may be quoted, escaped, commented out or part of a diff.

_PUNCTUATION = r"""[_\\:,"'.#>*()]|-(?!----)"""
_WHOLE_BODY = rf"(?:\s*+(?:[A-Za-z0-9+/=]++|{_PUNCTUATION}))++(?=\s*+-----END)"
# A key that is cut short ends with its last line of base64, so that no prose goes with it.
_CUT_BODY = rf"(?:(?:[A-Za-z0-9+/=]{{0,39}}+(?:\s|{_PUNCTUATION}))*+[A-Za-z0-9+/=]{{40,}}+)++"
# Code that merely names the BEGIN and END lines has no line of base64 between them.
_HAS_BASE64 = r"(?:[A-Za-z0-9+/]{0,39}+[^A-Za-z0-9+/])*+[A-Za-z0-9+/]{40}"


def _field(kind: str, name: str, between: str, secret: str, check: str = "") -> _Shape:
    """The shape of a value that follows `name`, which may be in any case."""
    return _Shape(kind, name, f"(?i:{re.escape(name)}{between})", secret, check)


_UNPREFIXED_SHAPES = [
    _Shape("github_token", "gh", "", r"gh[opsur]_[A-Za-z0-9]{36,}+"),
    # The looks behind accept a JWT at the start of a word, or after an escaped line break.
    _Shape(
        "jwt",
        "eyj",
        "",
        r"eyJ(?<![^\Wnrt]eyJ)(?<![nrt]eyJ(?<!\\.eyJ))(?<![\w-]-eyJ)[\w-]{8,}+\.[\w-]{2,}+\.[\w-]*+",
    ),
    # The digits before the colon are the bot's id, which is public.
    _Shape("telegram_token", ":aa", "", r":AA(?<=[0-9]{8}:AA)[\w-]{32,}+"),
    _Shape(
        "uri_password",
        "://",
        r"""://[^\s:/@"'<>]{0,128}+:(?![$<{%*\[])""",
        r"""[^\s/"'<>]{1,256}(?=@)""",
        _NOT_A_SAMPLE,
    ),
    # Whoever has the URL of a Slack, Discord or Teams webhook can post to it.
    _Shape(
        "webhook_url",
        "hook",
        r"hook(?:s\.slack\.com/[a-z]{8,9}/|s/(?<=/api/webhooks/)[0-9]{17,20}/|b2/(?<=/webhookb2/))",
        r"[\w/@-]{40,}+",
        _GENERATED,
    ),
    # This is the signature of an Azure shared access URL.
    _Shape("signed_url", "sig=", r"sig=(?<=[?&;]sig=)", r"[A-Za-z0-9%+/]{40,}+=?+"),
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
    _field("field", "auth", "(?:orization)?+" + _ASSIGNED, _VALUE_BUT_NO_CALL, _GENERATED),
    _field("field", "token", _ASSIGNED, _VALUE_BUT_NO_CALL, _GENERATED),
    # The JIT finds the last four letters of `secret` much faster than the first ones.
    _field("field", "cret", "(?<=secret)" + _ASSIGNED, _VALUE_BUT_NO_CALL, _GENERATED),
    _field("field", "key", _AFTER_SECRET_KEY, _VALUE_BUT_NO_CALL, _GENERATED),
    # This covers `password`, `passwd`, `passphrase` and `DB_PASS`, but not `bypass`.
    _field(
        "password",
        "pass",
        "(?:w(?:or)?d|phrase|(?<=_pass))" + _ASSIGNED,
        _PASSWORD_VALUE,
        _PASSWORD,
    ),
]


def _starts_word(literal: str) -> str:
    """Placed after a prefix, this requires that it start a word or follow an escaped line break."""
    return rf"(?<![^\W_]{literal}(?<!\\[nrt]{literal}))"


@cache
def _groups() -> list[_Group]:
    """All shapes, with the many prefixes that end in `_` or in `-` behind one gate for each.

    A gate finds its separator and looks behind it for a prefix, as in
    `_(?:(?<=hf_)BODY|(?<=npm_)BODY)`. For a text with no such key, that one pass replaces dozens.
    """
    ungated = _Group("", list(_UNPREFIXED_SHAPES))
    shapes: dict[str, list[_Shape]] = {"_": [], "-": []}
    # For each separator, the alternatives by the character before it.
    alternatives: dict[str, dict[str, list[str]]] = {"_": {}, "-": {}}
    for kind, prefixes, body, fits_names in KEY_FORMATS:
        for prefix in prefixes.split():
            literal, separator = re.escape(prefix), prefix[-1]
            secret = rf"{literal}(?=[\w.=+/-]{{12}}){_starts_word(literal)}{body}"
            check = _LONG_OR_GENERATED if fits_names else ""
            shape = _Shape(kind, prefix.lower(), "", secret, check)
            if separator in shapes:
                shapes[separator].append(shape)
                alternative = f"(?<={literal}){_starts_word(literal)}{body}"
                alternatives[separator].setdefault(prefix[-2], []).append(alternative)
            else:
                ungated.shapes.append(shape)

    # Each of these prefixes has two letters or digits before its separator, and a body of at least
    # twenty characters. Testing that first spares most separators the list of alternatives.
    plausible = r"(?=[\w.=+/-]{20})(?<=[A-Za-z0-9]{2}.)"
    groups = [ungated]
    for separator, members in shapes.items():
        # One test of the character before the separator passes over several alternatives.
        branches = [
            f"(?<={character}.)(?:{'|'.join(its_alternatives)})"
            for character, its_alternatives in alternatives[separator].items()
        ]
        groups.append(_Group(f"{separator}{plausible}(?:{'|'.join(branches)})", members))
    return groups


@cache
def _compiled(pattern: str) -> Any:
    # The import is late because most commands redact nothing that holds a shape's literal.
    import pcre2

    compiled = pcre2.compile(pattern.encode(), jit=False)
    # A system may forbid executable memory. Matching then gives the same results, more slowly.
    with contextlib.suppress(pcre2.LibraryError):
        compiled.jit_compile()
    return compiled


def _pattern(shape: _Shape) -> str:
    # `(*scs:(1)...)` matches within what the first group has captured, which is the secret.
    checked = f"(?:(*scs:(1){shape.check})|(*SKIP)(*FAIL))" if shape.check else ""
    return rf"{shape.before}\K({shape.secret}){checked}"


def shaped_secrets(text: str, most: int) -> Iterator[tuple[str, list[int]]]:
    """For each shape in `text`, yield its kind and the start and end of up to `most` secrets.

    "a=hf_… b=hf_…" gives ("huggingface_token", [2, 39, 42, 79]).
    """
    if len(text) < _SHORTEST_MATCH:
        return
    # With one byte for each character, an offset in these bytes is also one in the text.
    narrow = text.encode("ascii", "replace")
    for shape in _shapes_worth_trying(narrow):
        edges = _edges(shape, narrow, most)
        if edges:
            yield shape.kind, edges


def values_in(text: str, values: Collection[str]) -> list[str]:
    """Those of the exact values that occur in the text."""
    if values and len(text) >= _LONG_TEXT:
        # The JIT rules a value out several times faster than `in` does.
        narrow = text.encode("ascii", "replace")
        values = [value for value in values if _compiled(_start_of(value)).search(narrow)]
    return [value for value in values if value in text]


def _start_of(value: str) -> str:
    """A pattern for a value's first characters, as they are in a text narrowed to ASCII."""
    return "".join(rf"\x{byte:02x}" for byte in value[:32].encode("ascii", "replace"))


def _shapes_worth_trying(text: bytes) -> list[_Shape]:
    """Rule out most shapes by a test that is cheaper than their patterns."""
    if len(text) < _SHORT_TEXT:
        # Searching in `str` has less overhead for each call than searching in `bytes`.
        lowered = text.lower().decode()
        return [shape for literal, shape in _literals() if literal in lowered]
    shapes = []
    for gate, members in _groups():
        if not gate or _compiled(gate).search(text):
            shapes += members
    return shapes


@cache
def _literals() -> list[tuple[str, _Shape]]:
    return [(shape.literal, shape) for group in _groups() for shape in group.shapes]


def _edges(shape: _Shape, text: bytes, most: int) -> list[int]:
    import pcre2

    pattern = _compiled(_pattern(shape))
    try:
        if not pattern.search(text):
            return []
        marked = pattern.sub(_MARK + b"$0" + _MARK, text)
    except pcre2.LibraryError:
        # The matcher gives up on a candidate of many megabytes. All the text then counts as secret.
        return [0, len(text)]
    # The lengths of the pieces between the marks add up to the edges. Hostile text has so many
    # secrets that a step in Python for each would be the whole cost.
    return list(accumulate(map(len, marked.split(_MARK, 2 * most)[:-1])))

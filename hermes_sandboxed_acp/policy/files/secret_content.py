"""Whether a file's content is a secret, where its name leaves that open.

How much it takes depends on what the name says that the file is:

    settings        any value for a telling name    `password: hunter`
    translation     a value that is no word         `password: hunter22`
    source code     a long generated literal        `val apiKey = "9f2c…"`
"""

import codecs
import re

from .names import fold

_PRIVATE_KEY = (
    rb"PRIVATE KEY(?: BLOCK)?-----|AGE-SECRET-KEY-|PuTTY-User-Key-File|OpenVPN Static key"
    # In DER, a key of PKCS #1, PKCS #8 or SEC 1 is a sequence that opens with version 0 or 1.
    rb"|\A\x30(?:\x82..|\x81.|.)\x02\x01[\x00\x01][\x02\x04\x30]"
)
# Code that reads keys names their first line too, but has no base64 after it.
_KEY_WITH_BODY = rb"(?s)PRIVATE KEY(?: BLOCK)?-----.{0,200}?[A-Za-z0-9+/]{60}"
# The whole file is one long token.
_BARE_KEY = rb"\A\s*[A-Za-z0-9+/=_-]{24,}\s*\Z"
_TELLING_NAME = (
    rb"(?im)(?:token|_auth|authident|passw(?:or)?d|secret"
    rb"""|(?:api|access|secret|private)[_-]?key|key-data)["']?"""
)
_ASSIGNED = rb"""[ \t]{0,8}[:=][ \t]{0,8}["']?"""
_ASSIGNED_SECRET = (
    # A key with a telling name is given a value that is neither a variable nor a placeholder,
    _TELLING_NAME
    + _ASSIGNED
    + rb"""(?![$<%{]|var\.|your|changeme|xxx|true\b|false\b|null\b)[^\s"',]{4}"""
    # or a URL has a password in it.
    + rb"|://[^\s/:@]{1,200}:(?!\$)[^\s/@]{1,200}@"
)
_ASSIGNED_NON_WORD = _TELLING_NAME + _ASSIGNED + rb"(?=[\w+/!#@.-]{0,99}[0-9])[\w+/!#@.=-]{7}"
# A type or a call may stand between the name and the literal, as in `key: String = "…"`.
_ASSIGNED_LITERAL = _TELLING_NAME + rb"""[ \t\w:=>,(@\]]{1,24}["']([\w+/=.-]{20,400})["']"""
_GENERATED = rb"[0-9][A-Za-z]+[0-9]+[A-Za-z]+[0-9]"

_SOURCE_EXTENSIONS = (
    "py pyi pyx js jsx mjs cjs ts tsx mts cts coffee vue svelte astro go rs rb java kt kts scala "
    "groovy clj cljs cs fs vb razor cshtml swift m mm c h cc cpp cxx hh hpp hxx zig nim dart php "
    "pl pm lua r jl ex exs erl hrl hs ml mli elm sol proto graphql gql sql"
)
# Documents, styles, pictures and what a compiler makes.
_OTHER_EXTENSIONS = (
    "md mdx rst adoc html htm css scss sass less xaml storyboard xib svg png jpg jpeg gif webp ico "
    "map flow pyc pyo pyd so dylib dll node wasm class jar o a rlib beam mo"
)
SOURCE_ENDINGS = tuple(f".{extension}" for extension in _SOURCE_EXTENSIONS.split())
NEVER_SECRET_ENDINGS = tuple(f".{extension}" for extension in _OTHER_EXTENSIONS.split())

_TRANSLATION = (
    # It is in a folder for translations or for one language,
    r"(?:^|/)(?:_?locales?|i18n|l10n|intl|langs?|languages|translations?|messages|en(?:[_-]..)?)/"
    # or its name says so.
    r"|[._-]en(?:[_-]..)?\.\w+$|\.(?:pot?|xlf|xliff|arb|ftl|strings)$"
)


def holds_secret(path: str, content: bytes) -> bool:
    """Whether a file with an ambiguous name holds a private key or a token."""
    path, content = fold(path), as_utf8(content)
    if path.endswith(SOURCE_ENDINGS):
        literals = re.findall(_ASSIGNED_LITERAL, content)
        keys = (each for each in literals if b"example" not in each.lower())
        return bool(re.search(_KEY_WITH_BODY, content)) or any(
            re.search(_GENERATED, key) for key in keys
        )
    if re.search(_PRIVATE_KEY, content, re.DOTALL):
        return True
    if path.endswith((".pem", ".asc")):
        return False  # These are certificates and signatures, whose comments may say anything.
    assigned = _ASSIGNED_NON_WORD if _is_translation(path) else _ASSIGNED_SECRET
    return bool(re.search(_BARE_KEY, content) or re.search(assigned, content))


def as_utf8(content: bytes) -> bytes:
    """Without a byte order mark. Windows' tools also save text as UTF-16."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16", "replace").encode()
    return content.removeprefix(codecs.BOM_UTF8)


def _is_translation(path: str) -> bool:
    """`lang/.npmrc` is no translation, so the kind of file counts too."""
    kinds = r"/[^/.][^/]*\.(?:json[c5]?|ya?ml|properties|pot?|xlf|xliff|arb|ftl|strings)$"
    return bool(re.search(kinds, f"/{path}") and re.search(_TRANSLATION, path))

"""Which committed files are shown although their names say that they are secret.

There are two kinds: a test's fixture, and an environment file without a secret-looking value. The
content here is always that of a commit. files/git/public_versions.py says which commits count.
"""

import re
from collections.abc import Iterator

from ..secrets.key_formats import KEY_FORMATS
from ..secrets.secret_shapes import shaped_secrets
from .names import fold
from .paths import is_environment_file
from .secret_content import as_utf8

MAX_BYTES = 256 << 10

_TEST_FOLDER = (
    r"(?:^|/)(?:(?:[^/]*[._-])?_*(?:tests?|fixtures?)_*|test[_-]?(?:data|fixtures|resources|certs"
    r"|keys)|(?:android|integration)test|spec|e2e)/"
)
# `deploy/test/` has the real keys of a system that is called "test".
_DEPLOYMENT = (
    r"(?:^|/)\.?(?:envs?|environments?|stages?|overlays|deploy\w*|infra\w*|terraform|k8s|helm"
    r"|clusters?|inventor(?:y|ies)|config|secrets)/(?:[^/]*[._-])?test/|\.tf(?:state|vars)"
)
_ISSUED = {row.kind for row in KEY_FORMATS} | {"telegram_token", "webhook_url"}
_LFS_POINTER = b"version https://git-lfs"

_ASSIGNMENT = r"(?:export\s+)?([A-Za-z_][\w.-]*)\s*[=:]\s*(.*)"
_TELLING_NAME = r"(?i)key|token|secret|pass|pwd|(?:^|_)(?:pw|pin|pat|sk)(?:_|$)|auth|cred|salt|priv"
# `TOKEN_URL` and `PASSWORD_MIN_LENGTH` are about a secret, and are none.
_ABOUT_A_SECRET = (
    r"(?i)_(?:ur[li]|host|domain|port|path|file|dir|ttl|timeout|length|header|provider|driver)$"
)
_PLACEHOLDER = r"(?i)|true|false|null|none|\$\{?\w+\}?|<[\w -]*>|x+|!?change_?me!?|your[a-z_-]+"
_SECRET_LOOKING = (
    # A URL has a password or token in it,
    r"://(?![^\s/:@]*:(?:\$\{?\w+\}?|!?(?i:change_?me)!?)@)[^\s/@]+@"
    r"|(?i:(?:key|token|secret|password|pwd|sig)=)(?!\$)[^\s&;]"
    # or something is too long for a word or a number, or mixes the two.
    r"|[A-Za-z]{24}|[0-9]{10}|(?=[A-Za-z0-9]{8})(?:[A-Za-z]+[0-9]|[0-9]+[A-Za-z])"
)
_PLAIN_VALUE = (
    r"(?i)|true|false|yes|no|on|off|[0-9]{1,5}|dev(?:elopment)?|prod(?:uction)?|test|local|debug"
    r"|info|warn(?:ing)?|error|(?:\w{2,10}://)?(?:localhost|127\.0\.0\.1|0\.0\.0\.0)(?::[0-9]+)?/?"
)


def is_fixture(path: str) -> bool:
    """`path` is relative to the repository, whose own place says nothing."""
    path = fold(path)
    return bool(re.search(_TEST_FOLDER, path)) and not re.search(_DEPLOYMENT, path)


def may_be_public(path: str) -> bool:
    """False if no content makes this path's file public."""
    return is_environment_file(path.rpartition("/")[2]) or is_fixture(path)


def is_public(path: str, content: bytes) -> bool:
    """Whether this content may be shown, given that the user has committed it at `path`."""
    if len(content) > MAX_BYTES or content.startswith(_LFS_POINTER):
        return False
    if is_fixture(path):
        # A key that a vendor has issued works outside the tests too.
        text = as_utf8(content).decode(errors="replace")
        return _ISSUED.isdisjoint(kind for kind, _ in shaped_secrets(text, 1))
    return may_be_public(path) and not any(map(_looks_secret, _lines(content)))


def adds_nothing(path: str, committed: bytes, content: bytes) -> bool:
    """Whether `content` gives away no more than `committed` does.

    A secret can look like any word, so a line that nobody has committed must be plainly harmless.
    """
    if not content or committed in (content, content.replace(b"\r\n", b"\n")):
        return True
    if not is_environment_file(path.rpartition("/")[2]):
        return False
    return all(map(_is_plain, set(_lines(content)).difference(_lines(committed))))


def _lines(content: bytes) -> Iterator[str]:
    lines = as_utf8(content).decode(errors="replace").splitlines()
    return filter(None, map(str.strip, lines))


def _looks_secret(line: str) -> bool:
    """A line that was commented out is judged too. One that cannot be understood is a secret."""
    if not (found := re.fullmatch(_ASSIGNMENT, line.lstrip("# \t"))):
        return not line.startswith("#") or bool(re.search(_SECRET_LOOKING, line))
    name, rest = found.groups()
    if re.search(_SECRET_LOOKING, rest):
        return True
    is_telling = re.search(_TELLING_NAME, name) and not re.search(_ABOUT_A_SECRET, name)
    return bool(is_telling) and not re.fullmatch(_PLACEHOLDER, _value(rest))


def _is_plain(line: str) -> bool:
    found = re.fullmatch(_ASSIGNMENT, line.lstrip("# \t"))
    return bool(
        found and re.fullmatch(_PLAIN_VALUE, found[2].strip("\"'")) and not _looks_secret(line)
    )


def _value(rest: str) -> str:
    """What follows the `=`, without its quotes or a comment."""
    quoted = re.fullmatch(r"""(["'])(.*?)\1(?:\s+#.*)?""", rest)
    return quoted[2] if quoted else re.split(r"\s#\s", f" {rest}")[0].strip()

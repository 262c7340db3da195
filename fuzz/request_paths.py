"""A request that the rules permit is forwarded as it came, and no server reads it as another."""

import posixpath
import re
import unicodedata
from urllib.parse import unquote, unquote_to_bytes

from hermes_sandboxed_acp.policy.network.decision import Allow, Attempt, EgressPolicy
from hermes_sandboxed_acp.policy.network.request import Request
from hermes_sandboxed_acp.policy.network.request_rules import RequestRule

GLOBS = ("/public/**", "/users/*/avatar", "/**/*.tgz")
# The same paths, written without our matcher.
PERMITTED = re.compile(r"/public/.*|/users/[^/]*/avatar|/(.*/)?[^/]*\.tgz", re.DOTALL)
SEEDS = [
    b"/public/a",
    b"/public/@scope%2fname?x=/../",
    b"/users/me/avatar",
    b"/a/caf%C3%A9.tgz",
    b"/public/../admin",
    b"/public/%2e%2E/admin",
    b"/public/..;/admin",
    b"/public/..%5cadmin",
    b"/public/@a%2F..%2F..%2Fadmin",
    b"/public/%252e%252e/admin",
    b"/public/%c0%ae%c0%ae/admin",
    b"/public/%EF%BC%8E%EF%BC%8E/admin",
    b"/users/@a%2Fb/avatar",
    b"/users//avatar",
    b"/admin%00.tgz",
    b"/admin%3f.tgz",
    b"/admin#.tgz",
]

_POLICY = EgressPolicy(["a.example"], rules=[RequestRule("a.example", ("GET",), GLOBS)])


def _resolve(path):
    return posixpath.normpath(path) + "/" * path.endswith("/")


def _accept_overlong_utf8(path):
    def shortest(pair):
        return b"%%%02x" % ((pair[0][0] & 1) << 6 | pair[0][1] & 0x3F)

    found = re.sub(rb"[\xc0\xc1][\x80-\xbf]", shortest, unquote_to_bytes(path))
    return unquote(found.decode(errors="replace"))


# Each is something that some server does to a path before it chooses what to serve.
_HABITS = (
    unquote,
    _resolve,
    _accept_overlong_utf8,
    lambda path: re.sub("/+", "/", path),
    lambda path: re.sub(";[^/]*", "", path),
    lambda path: re.split("[?#\0]", path)[0],
    lambda path: re.sub(" +(?=/|$)", "", path),
    lambda path: path.replace("\\", "/"),
    lambda path: unicodedata.normalize("NFKC", path),
)


def readings(target):
    """What a request's target can become, by any of those habits in any order."""
    found = {target.decode("latin-1").partition("?")[0]}
    for _ in range(4):
        found |= {habit(path) for path in found for habit in _HABITS}
    return found


def check_request_paths(data):
    """The judged path is forwarded, and is a permitted one however a server reads it."""
    decision = _POLICY.decide(Attempt("a.example:443", request=Request(b"GET", data)))
    if not isinstance(decision, Allow):
        return False
    assert (decision.request.method, decision.request.path) == (b"GET", data)
    for path in readings(data):
        # A server that leaves an npm scope's slash escaped takes it for the same package.
        assert PERMITTED.fullmatch(re.sub(r"(/(?:@|%40)[^/]*?)%2[fF]", r"\1/", path)), path
    return True

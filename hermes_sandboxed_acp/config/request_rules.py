"""Parses the entries of `network.rules` and of a credential's `rules`."""

import re
from typing import Any

from ..policy.network.hosts import parse_rule
from ..policy.network.request_rules import ANY_PROTOCOL, METHOD, WEBSOCKET, RequestRule
from ..policy.network.url_paths import check_glob
from .values import Parser, choice, list_of, text

_KEYS = ("host", "methods", "paths", "protocols")
_EXAMPLE = '{host: docs.example, methods: [GET], paths: ["/guide/**"]}'


def host_rule(value: Any) -> RequestRule:
    rule = _rule(value)
    if not rule.host:
        raise ValueError(f"each rule needs a `host`, as in {_EXAMPLE}")
    return rule


def key_rule(value: Any) -> RequestRule:
    """A credential's rule. Without a host, it holds on all of the credential's."""
    rule = _rule(value)
    if ANY_PROTOCOL in rule.protocols:
        raise ValueError("a key is brokered only in HTTP/1; for others, give it `mode: direct`")
    return rule


def _rule(value: Any) -> RequestRule:
    if isinstance(value, RequestRule):
        return value
    if not isinstance(value, dict):
        raise ValueError(f"expected rules such as {_EXAMPLE}")
    for key in value:
        if key not in _KEYS:
            raise ValueError(f"a rule has no key {key!r}; its keys are {', '.join(_KEYS)}")
    rule = RequestRule(
        host=_host(value["host"]) if "host" in value else "",
        methods=_members(value, "methods", method_name),
        paths=_members(value, "paths", _glob),
        protocols=_members(value, "protocols", choice(WEBSOCKET, ANY_PROTOCOL)),
    )
    if ANY_PROTOCOL in rule.protocols and (rule.methods or rule.paths):
        raise ValueError(
            "with `protocols: [any]` nothing is read, so the rule can have no methods or paths"
        )
    return rule


def _members(rule: dict[str, Any], key: str, parse: Parser) -> tuple[str, ...]:
    """A key that is left out matches everything, so an empty one must not pass for left out."""
    if key not in rule:
        return ()
    if rule[key] in (None, "", []):
        raise ValueError(f"`{key}` is empty; list some, or leave the key out")
    return tuple(dict.fromkeys(list_of(parse)(rule[key])))


def _host(value: Any) -> str:
    if isinstance(value, list):
        raise ValueError("a rule has one `host`; write a rule for each")
    if re.search(r"[^/:]/[^/]", text(value)):
        raise ValueError(f"{value!r} has a path; put that under `paths`")
    return str(parse_rule(text(value), scheme_sets_port=False))


def method_name(value: Any) -> str:
    if not METHOD.fullmatch(method := text(value).strip().upper()):
        raise ValueError(
            f"expected methods such as [GET, HEAD], not {value!r}; for any, leave `methods` out"
        )
    return method


def _glob(value: Any) -> str:
    glob = text(value).strip()
    if not glob.startswith(("/", "**")):
        raise ValueError(f"a path starts with a slash, as in /guide/**, unlike {value!r}")
    if "?" in glob:
        raise ValueError(f"rules do not look at the query, so leave it out of {value!r}")
    if re.search(r"[{}]|, */|\s/", glob):
        raise ValueError(
            f"{value!r} is not one path; list each, and write * for a part that varies"
        )
    try:
        check_glob(glob)
    except ValueError as error:
        raise ValueError(f"no request could match the path {value!r}: {error}") from None
    return glob

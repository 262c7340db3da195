"""Rules by method and path, which narrow an allowed host or limit what a brokered key can do.

Rules only permit. Those of one layer add up: a request needs to match one of them. Layers do not
add up: a request must pass every layer that has a rule for its host. So a project's file, or
`allow --packages`, can never widen what the user's own rules narrowed.
"""

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple
from urllib.parse import quote

from .hosts import Endpoint, allow_remedy, parse_rule
from .overrides import overriding_parameter
from .request import Objection, Request
from .url_paths import glob_matches, read_path

RuleLayer = Literal["user", "project", "packages"]

WEBSOCKET, ANY_PROTOCOL = "websocket", "any"
METHOD = re.compile(r"[A-Z][A-Z_-]{0,31}")

_LAYER_NAMES: dict[RuleLayer, str] = {
    "user": "",
    "project": " in the project's file",
    "packages": " from `allow --packages`",
}
_MAX_PATH_SHOWN = 200


@dataclass(frozen=True)
class RequestRule:
    """One entry of `network.rules`, or of a credential's `rules`."""

    # As in a host list. No port means every port. A credential's rule may leave it empty.
    host: str = ""
    # In upper case. With none, any method matches.
    methods: tuple[str, ...] = ()
    # Globs, without a query. With none, any path matches, and so it need not be read.
    paths: tuple[str, ...] = ()
    # WEBSOCKET lets a matching request upgrade. ANY_PROTOCOL leaves the host's port unread.
    protocols: tuple[str, ...] = ()
    # Who wrote it; this is no key of the config. A rule of `packages` also allows its host, and
    # holds only while `network.allow` does not cover that host.
    layer: RuleLayer = "user"

    def __str__(self) -> str:
        """The rule as it is written in YAML."""
        host = json.dumps(self.host) if self.host.startswith(("*", "[")) else self.host
        parts = {
            "host": host,
            "methods": self.methods and f"[{', '.join(self.methods)}]",
            "paths": self.paths and json.dumps(self.paths),
            "protocols": self.protocols and f"[{', '.join(self.protocols)}]",
        }
        return "{" + ", ".join(f"{key}: {value}" for key, value in parts.items() if value) + "}"


class _Layer(NamedTuple):
    """The rules that one layer has for one target."""

    name: RuleLayer
    rules: list[RequestRule]


# This stands for a brokered login wherever a key is known by its variable.
LOGIN = "its login"


def key_named(variable: str) -> str:
    return "the login's token" if variable == LOGIN else f"the key in ${variable}"


class RuleList:
    """`network.rules`, or with a `variable` the rules of the credential that it holds."""

    def __init__(self, rules: Iterable[RequestRule], variable: str = "") -> None:
        self._variable = variable
        self._rules = [(rule.host and parse_rule(rule.host), rule) for rule in rules]

    def narrows(self, target: Endpoint) -> bool:
        """Whether the requests to this target have to be read."""
        return bool(self._layers(target))

    def judge(self, target: Endpoint, request: Request) -> Objection | list[str]:
        """Why the request is refused, or else the rule by which each layer permits it."""
        permitting = []
        for layer in self._layers(target):
            rule = _permitting(layer, request)
            if rule is None:
                return self._objection(layer, target, request)
            permitting.append(f"{self._name(layer)} has {rule}")
        return permitting

    def permits(self, target: Endpoint, request: Request) -> bool:
        """As `judge`, for a caller that tells nobody why."""
        return all(_permitting(layer, request) for layer in self._layers(target))

    def protocol_objection(self, target: Endpoint, cause: str) -> Objection | None:
        """For a connection that is not HTTP/1, and so has no requests that we could judge."""
        for layer in self._layers(target):
            wanted = RequestRule(str(target), protocols=(ANY_PROTOCOL,))
            rule = f"{cause}, so {self._name(layer)} cannot be checked"
            return Objection(rule, self._remedy(layer, target, wanted, "all on that port"))
        return None

    def _layers(self, target: Endpoint) -> list[_Layer]:
        layers: dict[RuleLayer, list[RequestRule]] = {}
        for host, rule in self._rules:
            if not host or host.covers(target):
                layers.setdefault(rule.layer, []).append(rule)
            elif self._variable:
                # A key that has rules is not free on those of its hosts that they leave out.
                layers.setdefault(rule.layer, [])
        return [
            _Layer(name, rules)
            for name, rules in layers.items()
            if not any(ANY_PROTOCOL in rule.protocols for rule in rules)
        ]

    def _name(self, layer: _Layer) -> str:
        key = f"the rules for {key_named(self._variable)}" if self._variable else "network.rules"
        return key + _LAYER_NAMES[layer.name]

    def _objection(self, layer: _Layer, target: Endpoint, request: Request) -> Objection:
        """Says why no rule matched, and gives the narrowest one that would."""
        method, path = request.method.decode(), request.bare_path
        methods: tuple[str, ...] = (method,)
        # The agent chose the path, so a star in it must not become a wildcard in the remedy.
        paths: tuple[str, ...] = (quote(path, safe="/%@:+="),)
        if len(path) > _MAX_PATH_SHOWN:
            path, paths = path[:_MAX_PATH_SHOWN] + "...", ()
        cause = ""
        try:
            read_path(request.bare_path)
        except ValueError as error:
            cause, paths = f": servers may read the path in two ways, as {error}", ()
        if unclear := _unclear_method(request):
            cause, methods = f": {unclear}", ()
        protocols = (WEBSOCKET,) if request.wants_websocket else ()
        called = f"a WebSocket at {path}" if protocols else f"{method[:_MAX_PATH_SHOWN]} {path}"
        # Without a port, a new rule would narrow the ports that so far have none.
        any_port = any(rule.host and not parse_rule(rule.host).port for rule in layer.rules)
        host = str(target._replace(port=0) if any_port else target)
        wanted = RequestRule("" if self._variable else host, methods, paths, protocols)
        # The user must see it if the agent has asked in a way that only a wide rule would permit.
        what = "it" if methods and paths else "it, and much more"
        rule = f"nothing in {self._name(layer)} permits {called}{cause}"
        return Objection(rule, self._remedy(layer, target, wanted, what))

    def _remedy(self, layer: _Layer, target: Endpoint, wanted: RequestRule, what: str) -> str:
        if layer.name == "packages":
            return f"The host is allowed for installing only. {allow_remedy(target)}"
        entry, key = str(wanted), "network.rules"
        if self._variable == LOGIN:
            key = "this agent's login.tokens.rules"
        elif self._variable:
            entry, key = f"{{env: {self._variable}, rules: [{wanted}]}}", "this agent's credentials"
        return f"To permit {what}, add {entry} to {key}{_LAYER_NAMES[layer.name]}."


def hosts_opened_by(rules: Sequence[RequestRule]) -> list[str]:
    """The hosts that `allow --packages` allows, as further entries for an allow list."""
    return list(dict.fromkeys(rule.host for rule in rules if rule.layer == "packages"))


def _permitting(layer: _Layer, request: Request) -> RequestRule | None:
    """The layer's first rule that the request matches."""
    try:
        path = read_path(request.bare_path)
    except ValueError:
        path = None
    return next((rule for rule in layer.rules if _matches(rule, request, path)), None)


def _matches(rule: RequestRule, request: Request, path: str | None) -> bool:
    """`path` is None if it could be read in two ways."""
    if request.wants_websocket and WEBSOCKET not in rule.protocols:
        return False
    if rule.paths and not (path and any(glob_matches(glob, path) for glob in rule.paths)):
        return False
    if not rule.methods:
        return True
    return request.method.decode() in rule.methods and not _unclear_method(request)


def _unclear_method(request: Request) -> str | None:
    """Why the request may do more than its method says, if so."""
    if not METHOD.fullmatch(request.method.decode()):
        return "the method is not a word in upper case"
    if overriding_parameter(request):
        return "a parameter such as `_method` overrides the method"
    # It is an upload under the name of a read. A server that ignores it may also take it for a
    # second request.
    if request.method in (b"GET", b"HEAD") and request.has_body:
        return "it has a body"
    return None

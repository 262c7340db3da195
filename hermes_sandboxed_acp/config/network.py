"""The `network` and `credentials` keys, and the parsers of their values."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..policy.network.hosts import HTTPS_PORT, is_address, normalise_address, parse_rule
from ..policy.network.json_filter import ITSELF, FieldRule, compile_pattern
from ..policy.network.request_rules import RequestRule
from .index_tokens import IndexToken
from .request_rules import host_rule, key_rule
from .values import additive, boolean, choice, list_of, mapping, scalar, section, text, variable

_HEADER_NAME = re.compile(r"[a-z0-9_-]+")
# A key in one of these would change where a request goes or where it ends.
_FRAMING_HEADERS = ("host", "connection", "content-length", "transfer-encoding", "upgrade")
_PLACE = re.compile(r"\w+(\.\w+)*(\.\*)?", re.ASCII)


def allowed_host(value: Any) -> str:
    """An entry of an allow list in its one spelling, which leaves out port 443."""
    rule = parse_rule(text(value))
    return str(rule._replace(port=0) if rule.port == HTTPS_PORT else rule)


def _host_on_any_port(value: Any) -> str:
    return str(parse_rule(text(value), scheme_sets_port=False))


def _published_port(value: Any) -> str:
    from ..policy.network.published_ports import parse_published  # It loads the egress policy.

    if isinstance(value, dict):
        raise ValueError("expected HOST_PORT:PORT, with no space after the colon")
    return str(parse_published(text(value)))


def _pinned_name(value: Any) -> str:
    rule = parse_rule(text(value), scheme_sets_port=False)
    if rule.port or rule.host.startswith("*") or is_address(rule.host):
        raise ValueError(
            f"expected one name without a port, as in `model.test: 127.0.0.1`, not {value!r}"
        )
    return rule.host


def _address(value: Any) -> str:
    written = text(value).strip()
    try:
        return normalise_address("127.0.0.1" if written.lower() == "localhost" else written)
    except ValueError:
        raise ValueError(
            f"expected an IP address without a port, such as 127.0.0.1, not {value!r}"
        ) from None


def _header_name(value: Any) -> str:
    name = text(value).strip().lower().removesuffix(":")
    if not _HEADER_NAME.fullmatch(name) or name in _FRAMING_HEADERS:
        raise ValueError(
            "expected only the name of the header that carries the key, such as Authorization"
        )
    return name


def _prefix(value: Any) -> str:
    if not re.fullmatch(r"[\w.-]{1,40}", prefix := text(value), re.ASCII):
        raise ValueError("expected the first few letters of a key, such as sk-")
    return prefix


def _path_glob(value: Any) -> str:
    if not (glob := text(value)).startswith(("/", "**/")) or "?" in glob:
        raise ValueError(f"expected a path without a query, such as /v1/files, not {value!r}")
    return glob


def _place(value: Any) -> str:
    if not _PLACE.fullmatch(place := text(value)):
        raise ValueError(f"expected JSON keys between dots, such as source.url, not {value!r}")
    return place


def _pattern(value: Any) -> str:
    try:
        return compile_pattern(text(value)).pattern
    except re.error as error:
        raise ValueError(f"{value!r} is not a regular expression: {error}") from None


def _field_rule(value: Any) -> FieldRule:
    """`{at: PLACES, unless: {FIELD: PATTERN}}`. A bare pattern is for the value itself."""
    if not isinstance(value, dict) or "at" not in value or value.keys() - {"at", "unless"}:
        raise ValueError("expected `at` and perhaps `unless`, as in {at: tools, unless: {type: x}}")
    unless = value.get("unless", {})
    if isinstance(unless, dict):
        fields = [(_place(name), _pattern(pattern)) for name, pattern in unless.items()]
    else:
        fields = [(ITSELF, _pattern(unless))]
    return FieldRule(list_of(_place)(value["at"]), tuple(fields))


@dataclass(frozen=True)
class VendorApiSettings:
    """A profile's description of its vendor's API, by which hosted tools are kept out of requests.

    `policy/network/vendor_api.py` applies the paths, and `json_filter.py` the rules for the JSON.
    """

    # The variables of the credentials whose hosts serve this API.
    credentials: tuple[str, ...] = additive(variable)
    # The shipped profiles whose vendors' APIs it serves too. Their paths and rules are added.
    like: tuple[str, ...] = additive(choice("claude", "codex", "gemini"))
    # The paths whose JSON is filtered, and the query parameters that they may have.
    model_requests: tuple[str, ...] = additive(_path_glob)
    parameters: tuple[str, ...] = additive(text)
    # The paths whose bodies are streamed unread.
    uploads: tuple[str, ...] = additive(_path_glob)
    # Values that are taken out.
    remove: tuple[FieldRule, ...] = additive(_field_rule)
    # URLs that the vendor would fetch. The list item around each is taken out.
    url_sources: tuple[FieldRule, ...] = additive(_field_rule)
    # Values for which the whole request is refused, since it means nothing without them.
    refuse: tuple[FieldRule, ...] = additive(_field_rule)
    # Places that no rule looks into, such as a tool's schema, where any key may occur.
    skip: tuple[str, ...] = additive(_place)
    # Variables that the agent gets while these rules are in force, to turn its hosted tools off.
    env: dict[str, str] = mapping(variable, text)


@dataclass(frozen=True)
class Network:
    """Where the container may connect."""

    allow: tuple[str, ...] = additive(allowed_host)
    deny: tuple[str, ...] = additive(_host_on_any_port)
    # What a host on neither list gets: a refusal, or a question to a person.
    unlisted: str = scalar(choice("deny", "ask"), "deny")
    # Names that are pinned to an address, which may then be a private one.
    hosts: dict[str, str] = mapping(_pinned_name, _address)
    # Ports in the container that the host's 127.0.0.1 leads to, each as [HOST_PORT:]PORT.
    publish: tuple[str, ...] = additive(_published_port)
    ca_bundle: str | None = scalar(text)
    # Whether the model's vendor may fetch URLs and call MCP servers for the agent.
    hosted_tools: str = scalar(choice("deny", "allow"), "deny")
    vendor_api: VendorApiSettings = section(VendorApiSettings)
    # Each narrows an allowed host to the requests that match one of its rules.
    rules: tuple[RequestRule, ...] = additive(host_rule)
    # This is no key. It has the real folders whose remembered hosts are allowed too: the one where
    # the agent starts, and then the repository that `--repo` brings in. See `remembered.py`.
    remembered_for: tuple[Path, ...] = ()
    # Nor is this a key. It says where the tokens of `allow --packages` are read from.
    index_tokens: tuple[IndexToken, ...] = ()


@dataclass(frozen=True)
class Credential:
    """A key in the host's environment, and the hosts that may be sent it."""

    env: str = scalar(variable)
    hosts: tuple[str, ...] = additive(_host_on_any_port)
    mode: str = scalar(choice("broker", "direct"), "broker")
    header: str | None = scalar(_header_name)
    # What the placeholder starts with, for a CLI that checks the shape of its key.
    prefix: str = scalar(_prefix, "")
    # The agent also gets the value on its command line, after this argument.
    flag: str | None = scalar(text)
    # Variables that the agent gets only along with this credential.
    with_env: dict[str, str] = mapping(variable, text)
    # A turn needs one of the required credentials, or a login.
    required: bool = scalar(boolean, False)
    # The requests that may carry the key, if it is brokered. With none, any request may.
    rules: tuple[RequestRule, ...] = additive(key_rule)

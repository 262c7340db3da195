"""Sets the credential broker up: reads the keys, makes their placeholders, and builds its rules."""

import os
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from ..config.loader import shipped_vendor_api
from ..config.network import Credential, Network, VendorApiSettings
from ..errors import UsageError
from ..policy.network.credentials import PLACEHOLDER, USUAL_HEADERS, Grant
from ..policy.network.hosts import Endpoint, allow_remedy, parse_rule
from ..policy.network.json_filter import JsonFilter
from ..policy.network.request_rules import RequestRule
from ..policy.network.vendor_api import VendorApi


def read_grants(
    credentials: Iterable[Credential], environ: Mapping[str, str], allowed: Sequence[Endpoint]
) -> list[Grant]:
    """A grant for each credential that is set on the host. Raises UsageError."""
    grants = []
    for credential in credentials:
        key = inside = environ.get(credential.env, "")
        if not key.strip():
            continue
        hosts = _hosts_of(credential)
        if credential.mode == "broker":
            key = key.strip()  # A key that was read from a file often ends in a line break.
            inside = f"{credential.prefix}{PLACEHOLDER}{secrets.token_hex(12)}"
            _check_brokerable(credential.env, key, hosts, allowed)
        headers = (credential.header.lower().encode(),) if credential.header else USUAL_HEADERS
        values = os.fsencode(inside), os.fsencode(key)
        grants.append(Grant(credential.env, hosts, headers, *values, rules=credential.rules))
    return grants


def model_posts(network: Network) -> RequestRule | None:
    """The rule for the paths that `vendor_api` lists, if it lists any."""
    paths = [path for api in _apis(network) for path in (*api.model_requests, *api.uploads)]
    return RequestRule(methods=("POST",), paths=tuple(paths)) if paths else None


def with_model_paths(network: Network, credentials: Iterable[Credential]) -> list[Credential]:
    """Lets a vendor's key that has rules also POST to the paths that `vendor_api` lists.

    So the inference paths are listed once, and one line of config adds a gateway's own. Raises
    UsageError for rules that could not be enforced.
    """
    settings, posts = network.vendor_api, model_posts(network)
    limited = []
    for credential in credentials:
        if credential.env in settings.credentials:
            # Its rules come from the profile, so `mode: direct` is a choice to do without them.
            if posts and credential.rules:
                credential = replace(credential, rules=(posts, *credential.rules))
        elif credential.rules and credential.mode == "direct":
            raise UsageError(
                "bad_config",
                f"The credential {credential.env} has `rules`, which hold only for a brokered key.",
                "Give it `mode: broker`, or narrow its hosts with network.rules instead.",
            )
        limited.append(credential)
    return limited


def vendor_api_for(
    network: Network,
    credentials: Iterable[Credential],
    grants: Iterable[Grant],
    login_hosts: Sequence[Endpoint] = (),
) -> VendorApi | None:
    """The rules against hosted tools, or None if they are off or their hosts are not brokered.

    They follow the credential's hosts, so they also cover a company's gateway that is added there.
    """
    settings = network.vendor_api
    hosts = list(login_hosts) if model_posts(network) else []
    for credential in credentials:
        if credential.env in settings.credentials:
            hosts += _hosts_of(credential)
    brokered = [host for grant in grants if grant.brokered for host in grant.hosts]
    if network.hosted_tools == "allow" or not any(_overlaps(host, brokered) for host in hosts):
        return None
    apis = _apis(network)
    filters = [
        (api.model_requests, JsonFilter(api.remove, api.url_sources, api.refuse, api.skip))
        for api in apis
    ]
    uploads = [path for api in apis for path in api.uploads]
    return VendorApi(hosts, filters, uploads, [name for api in apis for name in api.parameters])


def _apis(network: Network) -> list[VendorApiSettings]:
    return [network.vendor_api, *map(shipped_vendor_api, network.vendor_api.like)]


def _hosts_of(credential: Credential) -> tuple[Endpoint, ...]:
    return tuple(parse_rule(host, scheme_sets_port=False) for host in credential.hosts)


def _overlaps(host: Endpoint, entries: Iterable[Endpoint]) -> bool:
    """Whether any target is covered both by `host` and by one of the entries.

    Either may be a wildcard or have no port, so names and ports are compared in both directions.
    """
    for entry in entries:
        port = host.port or entry.port
        ours, theirs = Endpoint(host.host, port), Endpoint(entry.host, entry.port or port)
        if ours.covers(theirs) or theirs.covers(ours):
            return True
    return False


def _check_brokerable(
    variable: str, key: str, hosts: Sequence[Endpoint], allowed: Sequence[Endpoint]
) -> None:
    """Stops the launch for a mistake that would otherwise show as a puzzling 401 or 403."""
    if not hosts:
        raise UsageError(
            "bad_config",
            f"The credential {variable} is brokered, but names no hosts.",
            "List them under its `hosts`, or give it `mode: direct`.",
        )
    for host in hosts:
        if not _overlaps(host, allowed):
            message = f"The credential {variable} is for {host}, which is not allowed."
            raise UsageError("bad_config", message, allow_remedy(host))
    if not (key.isascii() and key.isprintable()):
        raise UsageError(
            "bad_config",
            f"${variable} holds a line break or another character that an HTTP header "
            "cannot carry.",
            "Set it to the key alone, or give the credential `mode: direct`.",
        )

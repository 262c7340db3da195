"""Turns the configured credentials and the host's environment into what the container and the servers get."""

import os
import secrets
from collections.abc import Iterable, Mapping

from ..config.network import Credential
from ..errors import UsageError
from ..policy.network.credentials import USUAL_HEADERS, Grant
from ..policy.network.hosts import Endpoint, HostPolicy, allow_remedy, parse_rule


def read_grants(
    credentials: Iterable[Credential], environ: Mapping[str, str], policy: HostPolicy
) -> list[Grant]:
    grants = []
    for credential in credentials:
        if not (key := environ.get(credential.env, "")).strip():
            continue
        hosts = tuple(parse_rule(host, scheme_sets_port=False) for host in credential.hosts)
        inside = key
        if credential.mode == "broker":
            key, inside = key.strip(), f"acp-sandbox-placeholder-{secrets.token_hex(12)}"
            _check_brokerable(credential.env, key, hosts, policy)
        headers = (credential.header.lower().encode(),) if credential.header else USUAL_HEADERS
        grants.append(Grant(credential.env, hosts, headers, os.fsencode(inside), os.fsencode(key)))
    return grants


def _check_brokerable(
    variable: str, key: str, hosts: tuple[Endpoint, ...], policy: HostPolicy
) -> None:
    if not hosts:
        remedy = "List them under its `hosts`, or give it `mode: direct`."
        raise UsageError(
            "bad_config", f"The credential {variable} is brokered, but names no hosts.", remedy
        )
    for host in hosts:
        if not any(
            host.covers(rule) or rule.covers(host._replace(port=host.port or rule.port))
            for rule in policy.allow
        ):
            message = f"The credential {variable} is for {host}, which is not allowed."
            raise UsageError("bad_config", message, allow_remedy(host))
    if not (key.isascii() and key.isprintable()):
        message = (
            f"${variable} holds a line break or another character that an HTTP header cannot carry."
        )
        raise UsageError(
            "bad_config", message, "Set it to the key alone, or give the credential `mode: direct`."
        )

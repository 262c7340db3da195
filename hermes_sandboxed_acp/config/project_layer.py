"""Adds a project's entries to the user's settings, without weakening anything that the user set.

hide, protect, deny       add up
rules                     are a layer of their own, which a request must pass as well
permission, mode          count only where they are stricter
reveal, unprotect         lift only the built-in rules, never the user's patterns
allow                     adds up, but opens no more of a credential's host or a package index
env, substitute, limits   fill in only what the user and the agent's profile left open
"""

import dataclasses
import functools
from collections.abc import Iterable
from typing import Any

from ..policy.files.paths import PathRules
from ..policy.network.hosts import HTTPS_PORT, Endpoint, parse_rule
from ..policy.network.request_rules import hosts_opened_by
from .layers import Layer, with_layer, with_warnings
from .project_file import Entry
from .project_keys import STRICTNESS
from .schema import Settings

# The user's own lists of these names would lift the user's `hide` and `protect` too.
_KEPT_APART = {"workspace.reveal": "project_reveal", "workspace.unprotect": "project_unprotect"}
_MAPS = ("env", "workspace.substitute")


def with_project_entries(settings: Settings, entries: Iterable[Entry], source: str) -> Settings:
    """`settings` with those entries that are for their agent, and to which nothing objects."""
    layer, warnings = Layer(source, "", None), []
    for entry in _for_agent(entries, settings.profile.agent):
        if not (reason := objection(entry, settings)):
            _add(layer.values, entry)
        elif entry.key == "network.allow":
            # The agent would be refused a host that the file names, with no hint of the cause.
            warnings.append(f"{source}: {entry.value} is left out, as {reason}.")
    if settings.profile.image and any(key.startswith("build.") for key in layer.values):
        warnings.append(f"{source}: the image {settings.profile.image} gets no `build.packages`.")
    apart = {name: layer.values.pop(key, ()) for key, name in _KEPT_APART.items()}
    settings = with_warnings(with_layer(settings, layer), warnings)
    if not any(apart.values()):
        return settings
    origins = {f"workspace.{name}": [(source, patterns)] for name, patterns in apart.items()}
    return dataclasses.replace(
        settings,
        workspace=dataclasses.replace(settings.workspace, **apart),
        sources=dataclasses.replace(settings.sources, origins=settings.sources.origins | origins),
    )


def objection(entry: Entry, settings: Settings) -> str:
    """Why this entry does not count under the user's `settings`, or "" if it does."""
    key, value = entry.key, entry.value
    if order := STRICTNESS.get(key):
        section = settings.permissions if key == "permission" else settings
        held = _value_of(section, key)
        is_stricter = order.index(value) > order.index(held)
        return "" if is_stricter else f"it is no stricter than `{held}`"
    if key.startswith("limits.") and settings.sources.set_by_user(key):
        return "your own limit is lower" if value > _value_of(settings.container, key) else ""
    if key == "network.allow" and (variable := _credential_behind(value, settings)):
        return f"it would be sent your {variable}"
    if key == "network.allow" and _opens_a_package_index(value, settings):
        return "`allow --packages` keeps that host read-only"
    if key == "env" and value[0] in _variables_in_use(settings):
        return "your config or the agent's profile sets it"
    if key == "env" and _is_the_agents_own(value[0], settings):
        return "it configures the agent's own program"
    if key == "workspace.substitute":
        workspace, path = settings.workspace, value[0]
        if path in workspace.substitute or PathRules(reveal=workspace.reveal).revealed(path, False):
            return "you have revealed or substituted that file"
    return ""


def _for_agent(entries: Iterable[Entry], agent: str | None) -> list[Entry]:
    """For a scalar, or a name in a map, the agent's own block replaces the common one."""
    latest: dict[object, Entry] = {}
    for entry in entries:
        if entry.agent in ("", agent):
            member = entry.value[0] if entry.key in _MAPS else entry.value
            latest[entry.key, None if _is_scalar(entry.key) else member] = entry
    return list(latest.values())


def _is_scalar(key: str) -> bool:
    return key in STRICTNESS or key.startswith("limits.")


def _add(values: dict[str, Any], entry: Entry) -> None:
    key, value = entry.key, entry.value
    if key == "network.rules":
        # Within one layer rules add up, so among the user's this one would permit more.
        value = dataclasses.replace(value, layer="project")
    if _is_scalar(key):
        values[key] = value
    elif key in _MAPS:
        values[key] = values.get(key, {}) | dict([value])
    else:
        values[key] = (*values.get(key, ()), value)


def _value_of(section: object, dotted_key: str) -> Any:
    return functools.reduce(getattr, dotted_key.split("."), section)


def _variables_in_use(settings: Settings) -> set[str]:
    """A profile's variables switch off telemetry, hosted tools and the project's own hooks."""
    given = settings.environment
    return {
        *given.env,
        *given.pass_env,
        *given.untrusted_project.env,
        *(name for key in given.credentials for name in (key.env, *key.with_env)),
        *settings.network.vendor_api.env,
    }


def _is_the_agents_own(variable: str, settings: Settings) -> bool:
    """A CLI names its variables after itself or its vendor, as it does its key.

    One of them could move its settings into the project, or its endpoint to another host.
    """
    keys = [
        credential.env for credential in settings.environment.credentials if credential.required
    ]
    names = {key.partition("_")[0] for key in keys} | {(settings.profile.agent or "-").upper()}
    return not names.isdisjoint(variable.upper().split("_"))


def _credential_behind(entry: str, settings: Settings) -> str | None:
    """The credential that the broker would add on a host or port that only `entry` allows.

    A credential for `*.corp.example` goes only as far as the allow list, and the user may rely on
    that.
    """
    wanted = _allowed(entry)
    for credential in settings.environment.credentials:
        for host in credential.hosts:
            name, port = parse_rule(host, scheme_sets_port=False)
            keyed = Endpoint(name, port or wanted.port)
            shared = wanted if keyed.covers(wanted) else keyed if wanted.covers(keyed) else None
            if shared and not any(_allowed(own).covers(shared) for own in settings.network.allow):
                return credential.env
    return None


def _opens_a_package_index(entry: str, settings: Settings) -> bool:
    """The rules of `allow --packages` hold only while no allow list covers their host.

    Every port counts, since the grant may pin the name to an address of the user's own network.
    """
    wanted = _allowed(entry)._replace(port=0)
    return any(wanted.covers(parse_rule(host)) for host in hosts_opened_by(settings.network.rules))


def _allowed(entry: str) -> Endpoint:
    name, port = parse_rule(entry)
    return Endpoint(name, port or HTTPS_PORT)

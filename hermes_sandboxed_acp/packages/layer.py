"""Turns a workspace's package grants into layers of config, so `policy` shows what is enforced."""

from collections.abc import Mapping
from dataclasses import replace

from ..config.index_tokens import IndexToken
from ..config.layers import Layer, with_layer
from ..config.schema import Settings
from ..policy.network.hosts import Endpoint
from ..policy.network.index_urls import endpoint_of, origin_of, path_of, reading_rule
from ..policy.network.request_rules import RequestRule
from ..sandbox.caches import CACHE_SETTINGS
from ..sandbox.tool_defaults import with_tool_files
from . import store
from .grant import PackageGrant

_SOURCE = "allow --packages"


def with_packages(settings: Settings) -> Settings:
    """Adds the grants of the settings' workspace. The config's own pins and `home_files` win."""
    grants = store.read(settings.network.remembered_for)
    own_paths = {path for grant in grants.values() for path in grant.home_files}
    defaults = with_tool_files({}) | {path: text.decode() for path, text in CACHE_SETTINGS.items()}
    for tool, grant in grants.items():
        kindred = {
            path: text for path, text in grant.kindred_files.items() if path not in own_paths
        }
        home_files = {
            path: defaults.get(path, "") + text
            for path, text in (kindred | grant.home_files).items()
            if path not in settings.environment.home_files
        }
        pins = {name: pin for name, pin in grant.pins.items() if name not in settings.network.hosts}
        block = {"network": {"rules": _rules(grant), "hosts": pins}, "home_files": home_files}
        settings = with_layer(settings, Layer(f"{_SOURCE} {tool}", "", block))
    tokens = dict.fromkeys(token for grant in grants.values() for token in _tokens(grant))
    # One host may serve several indexes, one below another. The broker takes the first that fits.
    ordered = tuple(sorted(tokens, key=lambda token: -len(token.url)))
    return replace(settings, network=replace(settings.network, index_tokens=ordered))


def configured(settings: Settings, key: str) -> Mapping[str, str]:
    """The map under `key`, without what grants have added to it."""
    origins = settings.sources.origins.get(key, ())
    layers = (entries for source, entries in origins if not source.startswith(_SOURCE))
    return {name: value for entries in layers for name, value in entries.items()}


def _rules(grant: PackageGrant) -> list[RequestRule]:
    paths: dict[Endpoint, list[str]] = {}
    for place in grant.places:
        paths.setdefault(endpoint_of(place), []).append(path_of(place))
    return [reading_rule(host, paths[host]) for host in paths]


def _tokens(grant: PackageGrant) -> list[IndexToken]:
    """A token is for the places on its index's own host, and never for a second host."""
    tokens = []
    for index in grant.indexes:
        places = (*index.places, *grant.files_from)
        own = [path_of(place) for place in places if origin_of(place) == origin_of(index.url)]
        # A rule without paths would match every path.
        if index.token and own:
            tokens.append(IndexToken(index.url, index.token, tuple(dict.fromkeys(own))))
    return tokens

"""Checks one layer of config against the schema, and merges layers into Settings.

A checked layer is a flat map of dotted keys, such as `{"network.allow": ("docs.example",)}`. A
key's `rules` are the metadata of its field in the schema: its parser and its way of merging, or
else the dataclass of its nested block.
"""

import dataclasses
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import Any

from ..errors import UsageError
from .schema import COMMAND_LINE, Settings, Sources

# The names that the vendors' own Hermes plugins have for our keys.
_SPELLINGS = {"brave_mode": "brave"}


def near_miss(word: object, candidates: Iterable[str], cutoff: float = 0.8) -> str | None:
    """The candidate of which `word` is probably a misspelling, if any."""
    import difflib

    matches = difflib.get_close_matches(
        str(word).strip().lower().replace("-", "_"), list(candidates), 1, cutoff
    )
    return matches[0] if matches else None


def _keys(schema: type) -> dict[str, Mapping[str, Any]]:
    """The keys that may be written in one block, with each one's rules."""
    keys: dict[str, Mapping[str, Any]] = {}
    for field in dataclasses.fields(schema):
        if "group" in field.metadata:
            keys |= _keys(field.metadata["group"])
        elif field.metadata:
            keys[field.name] = field.metadata
    return keys


def dotted_keys(schema: type = Settings) -> Iterable[str]:
    """Every key, by its full name."""
    for name, rules in _keys(schema).items():
        if "section" in rules:
            yield from (f"{name}.{key}" for key in dotted_keys(rules["section"]))
        else:
            yield name


def full_key_for(word: object) -> str | None:
    """The nested key that a misplaced one probably means: `network.deny` for `deny`."""
    return next((key for key in dotted_keys() if word in (key, *key.split("."))), None)


def nested(dotted: Mapping[str, Any]) -> dict[str, Any]:
    """Flags as they would be written in a file: `{"a.b": 1}` becomes `{"a": {"b": 1}}`."""
    tree: dict[str, Any] = {}
    for key, value in dotted.items():
        *sections, name = key.split(".")
        branch = tree
        for part in sections:
            branch = branch.setdefault(part, {})
        branch[name] = value
    return tree


@dataclasses.dataclass
class Layer:
    """One block of keys. Making it checks the block, and fills `values`."""

    # A file, a profile, a variable or the command line.
    source: str
    # Where the block stands in that source, as in `acp_sandbox.agents.junie.`.
    prefix: str
    block: Any
    # A vendor's block also holds keys that are not ours, so there an unknown one is only a warning.
    tolerant: bool = False
    values: dict[str, Any] = dataclasses.field(init=False)
    warnings: list[str] = dataclasses.field(default_factory=list)

    def __post_init__(self) -> None:
        self.values = self._parse(Settings, self.block, self.prefix, self.tolerant)

    def _error(
        self, where: str, cause: object, remedy: str = "See docs/configuration.md."
    ) -> UsageError:
        return UsageError(
            "bad_config", f"{self.source}: {where.rstrip('.') or 'the top level'}: {cause}.", remedy
        )

    def _parse(
        self, schema: type, block: Any, where: str, tolerant: bool = False
    ) -> dict[str, Any]:
        if not isinstance(block, dict | None):
            raise self._error(where, "expected `key: value` pairs")
        keys = _keys(schema)
        values: dict[str, Any] = {}
        for written, value in (block or {}).items():
            name = _SPELLINGS.get(written) or str(written)
            rules = keys.get(name)
            if rules is None:
                self._unknown(written, keys, where, tolerant)
            elif "section" in rules:
                inner = self._parse(rules["section"], value, f"{where}{name}.")
                values |= {f"{name}.{key}": item for key, item in inner.items()}
            elif value is None or value == "":
                # A key without a value leaves the earlier layer's in force.
                continue
            elif "items" in rules:
                # This is `credentials`, the one list whose entries are blocks.
                items = value if isinstance(value, list) else [value]
                values[name] = [
                    self._parse(rules["items"], item, f"{where}{name}.") for item in items
                ]
                if not all("env" in item for item in values[name]):
                    raise self._error(
                        where + name, "each entry needs `env`, the name of its variable"
                    )
            else:
                try:
                    values[name] = rules["parse"](value)
                except (ValueError, OverflowError) as error:
                    raise self._error(where + written, error) from None
        return values

    def _unknown(self, written: object, keys: Iterable[str], where: str, tolerant: bool) -> None:
        """Raise for an unknown key. One that looks like ours is an error even if `tolerant`."""
        meant = full_key_for(written) or near_miss(written, keys)
        if tolerant and not meant:
            self.warnings.append(
                f"{self.source}: {where}{written} is not a key of the sandbox, and is ignored."
            )
            return
        meant = meant or near_miss(written, keys, 0.5)
        remedy = f"Did you mean `{meant}`?" if meant else f"The keys here are: {', '.join(keys)}."
        raise self._error(f"{where}{written}", "unknown key", remedy)


def _merged(rules: Mapping[str, Any], values: list[Any]) -> Any:
    """One key's value, from its value in each layer that sets it, earliest first."""
    if rules["merge"] == "replace":
        return values[-1]
    if rules["merge"] == "map":
        return dict(chain.from_iterable(value.items() for value in values))
    items = list(chain.from_iterable(values))
    if rules["merge"] == "add":
        return tuple(dict.fromkeys(items))
    # Credentials with the same variable merge key by key, so that a user can change a profile's.
    by_variable: dict[str, list[dict[str, Any]]] = {}
    for item in items:
        by_variable.setdefault(item["env"], []).append(item)
    return tuple(
        rules["items"](**_arguments(rules["items"], entries)) for entries in by_variable.values()
    )


def _arguments(schema: type, layers: list[dict[str, Any]], prefix: str = "") -> dict[str, Any]:
    """The arguments with which to make `schema`. A key that no layer sets keeps its default."""
    arguments = {}
    for field in dataclasses.fields(schema):
        name, rules = field.name, field.metadata
        if "group" in rules:
            arguments[name] = rules["group"](**_arguments(rules["group"], layers, prefix))
        elif "section" in rules:
            arguments[name] = rules["section"](
                **_arguments(rules["section"], layers, f"{prefix}{name}.")
            )
        elif values := [layer[prefix + name] for layer in layers if prefix + name in layer]:
            arguments[name] = _merged(rules, values)
    return arguments


def merge(layers: list[Layer], config_file: str | None = None) -> Settings:
    """The settings that `layers` make, earliest first, with a record of who set what."""
    origins: dict[str, list[tuple[str, Any]]] = {}
    for layer in layers:
        source = f"{layer.source}: {layer.prefix.rstrip('.')}" if layer.prefix else layer.source
        for key, value in layer.values.items():
            origins.setdefault(key, []).append((source, value))
    warnings = tuple(chain.from_iterable(layer.warnings for layer in layers))
    arguments = _arguments(Settings, [layer.values for layer in layers])
    return Settings(**arguments, sources=Sources(origins, warnings, config_file))


def with_layer(settings: Settings, layer: Layer) -> Settings:
    """`settings` with one more layer, which comes after the files and before variables and flags.

    This is for the layers that belong to a workspace, which `serve` and Hermes learn late.
    """
    origins = dict(settings.sources.origins)
    for key, value in layer.values.items():
        earlier = origins.get(key, [])
        later = [origin for origin in earlier if _is_given_at_start(origin[0])]
        origins[key] = [*earlier[: len(earlier) - len(later)], (layer.source, value), *later]
    changed = {key: [value for _, value in origins[key]] for key in layer.values}
    sources = dataclasses.replace(settings.sources, origins=origins)
    merged: Settings = _merged_again(settings, changed)
    return dataclasses.replace(merged, sources=sources)


def with_warnings(settings: Settings, warnings: Iterable[str]) -> Settings:
    sources = settings.sources
    return dataclasses.replace(
        settings, sources=dataclasses.replace(sources, warnings=(*sources.warnings, *warnings))
    )


def _is_given_at_start(source: str) -> bool:
    """Whether the layer of this name is a variable or the command line."""
    return source == COMMAND_LINE or source.startswith("$")


def _merged_again(section: Any, values: Mapping[str, list[Any]], prefix: str = "") -> Any:
    """`section`, with each key of `values` merged anew from its value in each layer."""
    changes = {}
    for field in dataclasses.fields(section):
        name, rules = field.name, field.metadata
        if "group" in rules or "section" in rules:
            inner = prefix if "group" in rules else f"{prefix}{name}."
            changes[name] = _merged_again(getattr(section, name), values, inner)
        elif prefix + name in values:
            changes[name] = _merged(rules, values[prefix + name])
    return dataclasses.replace(section, **changes)

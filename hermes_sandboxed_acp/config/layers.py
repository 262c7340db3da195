"""Checks one layer of config against the schema, and merges layers into Settings."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

from ..errors import UsageError
from .schema import Settings, Sources

_SPELLINGS = {"brave_mode": "brave"}


def near_miss(word: object, candidates: Iterable[str], cutoff: float = 0.8) -> str | None:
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
    for name, rules in _keys(schema).items():
        yield from (
            (f"{name}.{key}" for key in dotted_keys(rules["section"]))
            if "section" in rules
            else [name]
        )


def home_of(word: object) -> str | None:
    """The nested key that a misplaced one probably means: `network.deny` for `deny`."""
    return next((key for key in dotted_keys() if word in (key, *key.split("."))), None)


def nested(dotted: Mapping[str, Any]) -> dict[str, Any]:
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
    source: str  # a file, a profile, a variable or the command line
    prefix: str  # where the block stands in it
    block: Any
    tolerant: bool = False  # a vendor's block also holds keys that are not ours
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
            if (rules := keys.get(name)) is None:
                self._unknown(written, keys, where, tolerant)
            elif "section" in rules:
                inner = self._parse(rules["section"], value, f"{where}{name}.")
                values |= {f"{name}.{key}": item for key, item in inner.items()}
            elif value is None or value == "":
                continue
            elif "items" in rules:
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
        meant = near_miss(written, keys) or home_of(written)
        if tolerant and not meant:
            self.warnings.append(
                f"{self.source}: {where}{written} is not a key of the sandbox, and is ignored."
            )
            return
        meant = meant or near_miss(written, keys, 0.5)
        remedy = f"Did you mean `{meant}`?" if meant else f"The keys here are: {', '.join(keys)}."
        raise self._error(f"{where}{written}", "unknown key", remedy)


def _merged(rules: Mapping[str, Any], values: list[Any]) -> Any:
    if rules["merge"] == "replace":
        return values[-1]
    if rules["merge"] == "map":
        return {key: item for value in values for key, item in value.items()}
    items = [item for value in values for item in value]
    if rules["merge"] == "add":
        return tuple(dict.fromkeys(items))
    by_variable: dict[str, list[dict[str, Any]]] = {}
    for item in items:
        by_variable.setdefault(item["env"], []).append(item)
    return tuple(
        rules["items"](**_arguments(rules["items"], entries)) for entries in by_variable.values()
    )


def _arguments(schema: type, layers: list[dict[str, Any]], prefix: str = "") -> dict[str, Any]:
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
    origins: dict[str, list[tuple[str, Any]]] = {}
    for layer in layers:
        source = f"{layer.source}: {layer.prefix.rstrip('.')}" if layer.prefix else layer.source
        for key, value in layer.values.items():
            origins.setdefault(key, []).append((source, value))
    warnings = tuple(warning for layer in layers for warning in layer.warnings)
    arguments = _arguments(Settings, [layer.values for layer in layers])
    return Settings(**arguments, sources=Sources(origins, warnings, config_file))

"""Merges two versions of a JSON or TOML file of settings, key by key.

    profile   {"telemetry": {"enabled": false}, "theme": "dark"}
    user      {"telemetry": {"target": "local"}, "theme": "light"}
    merged    {"telemetry": {"enabled": false, "target": "local"}, "theme": "light"}

Tables merge. Any other value, a list too, replaces the earlier one.
"""

import json
import re
from collections.abc import Iterator

from ..errors import UsageError
from ..records import Json

# Gemini allows comments in its JSON. A string is matched too, so that a `//` in it is left alone.
_STRING_OR_COMMENT = r'(?s)("(?:[^"\\]|\\.)*+")|//[^\n]*|/\*.*?\*/'


def can_merge(path: str) -> bool:
    return path.endswith((".json", ".toml"))


def merge_settings(path: str, earlier: str, later: str) -> tuple[str, list[str]]:
    """The merged text, and the dotted keys of `earlier` whose value is now another."""
    before = _parse(path, earlier)
    merged = _merged(before, _parse(path, later))
    changed = list(_changed_keys(before, merged))
    if path.endswith(".json"):
        return json.dumps(merged, indent=2) + "\n", changed
    import tomli_w

    return tomli_w.dumps(merged), changed


def _parse(path: str, text: str) -> Json:
    text = text.removeprefix("\N{BYTE ORDER MARK}")
    try:
        if path.endswith(".toml"):
            import tomllib

            return tomllib.loads(text)
        # A comment leaves its line breaks, so that an error names the right line.
        bare = re.sub(_STRING_OR_COMMENT, lambda it: it[1] or "\n" * it[0].count("\n"), text)
        settings = json.loads(bare) if bare.strip() else {}
        if not isinstance(settings, dict):
            raise ValueError("it must be an object, in braces")
        return settings
    except (ValueError, RecursionError) as error:
        kind = path.rpartition(".")[2].upper()
        raise UsageError(
            "bad_config",
            f"home_files: {path} is not valid {kind}: {error}.",
            "It is merged with the profile's file of that name, so it must be.",
        ) from None


def _merged(earlier: Json, later: Json) -> Json:
    merged = earlier | later
    for key in earlier.keys() & later.keys():
        if isinstance(earlier[key], dict) and isinstance(later[key], dict):
            merged[key] = _merged(earlier[key], later[key])
    return merged


def _changed_keys(before: Json, after: object) -> Iterator[str]:
    for key, value in before.items():
        now = after.get(key) if isinstance(after, dict) else None
        if isinstance(value, dict):
            yield from (f"{key}.{inner}" for inner in _changed_keys(value, now))
        elif now != value:
            yield key

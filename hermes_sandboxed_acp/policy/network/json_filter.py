"""Takes out of a model request whatever would have the vendor reach the network.

The code knows no vendor. A profile names places in the JSON, each as the last keys on the way
there: `tools` is any member of that name, at any depth, and `source.url` is a `url` directly
inside a `source`. A final `*` is any key. Three choices keep another spelling from slipping by:

- A place matches at any depth, so a request that is nested in a batch is filtered like any other.
- Lists are not part of a place, so `"tools": [X]`, `"tools": [[X]]` and `"tools": X` all put X at
  `tools`. Google's parser does take a single value for a list.
- Keys are compared without case and punctuation, so `urlContext` is `url_context`.

Rules say what may stay, not what must go, so a tool that a vendor adds later is taken out too.
"""

import functools
import re
import string
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

Place = tuple[str, ...]

# In a rule's `unless`, this stands for the value itself rather than for one of its fields.
ITSELF = "."

_MAX_DEPTH = 100
_NOT_LETTER_OR_DIGIT = bytes(range(128)).translate(
    None, (string.ascii_lowercase + string.digits).encode()
)
# The agent chooses keys and types, so a denial quotes them only if they look like plain names.
_QUOTABLE = re.compile(r"[A-Za-z0-9_-]{1,40}")

# `_visit` returns one of these in place of a value. The first takes out that value. The second
# takes out the nearest list item around it, such as the whole image block that holds a URL.
_REMOVE_VALUE, _REMOVE_ITEM = object(), object()


@dataclass(frozen=True)
class FieldRule:
    """Applies to a value `at` one of these places, `unless` every field matches its pattern.

    A field that is missing counts as empty text. With no `unless`, the rule always applies.
    """

    at: tuple[str, ...]
    unless: tuple[tuple[str, str], ...] = ()

    def applies_to(self, value: Any) -> bool:
        exempt = (_field_matches(value, name, pattern) for name, pattern in self.unless)
        return not (self.unless and all(exempt))


def fold_key(key: str) -> str:
    """The form in which names are compared: `urlcontext` for `URL_Context`."""
    # A regular expression would take seconds over a key of many megabytes, and would keep the
    # interpreter's lock from the event loop all that time.
    return key.casefold().encode("ascii", "ignore").translate(None, _NOT_LETTER_OR_DIGIT).decode()


@functools.cache
def compile_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.ASCII | re.DOTALL | re.IGNORECASE)


@functools.cache
def _keys_of(dotted: str) -> Place:
    """The folded keys of a place or field that a profile names."""
    if dotted == ITSELF:
        return ()
    return tuple(key if key == "*" else fold_key(key) for key in dotted.split("."))


def _field_matches(value: Any, dotted_name: str, pattern: str) -> bool:
    """A field of an unexpected shape never matches, so it never earns an exemption."""
    for wanted in _keys_of(dotted_name):
        if value is None:
            break
        if not isinstance(value, dict):
            return False
        value = next((item for key, item in value.items() if fold_key(key) == wanted), None)
    text = "" if value is None else value
    return isinstance(text, str) and bool(compile_pattern(pattern).fullmatch(text))


class _Places:
    """Finds the rules for a place by its last keys, in a time that their number does not affect."""

    def __init__(self, rules: Iterable[FieldRule]) -> None:
        self._by_ending: dict[Place, list[FieldRule]] = {}
        for rule in rules:
            for dotted in rule.at:
                self._by_ending.setdefault(_keys_of(dotted), []).append(rule)
        self._lengths = {len(ending) for ending in self._by_ending}
        self._last_keys = {ending[-1] for ending in self._by_ending}

    def apply_to(self, place: Place, value: Any) -> bool:
        """Whether any of the rules applies to this value at this place."""
        if self._last_keys.isdisjoint((place[-1], "*")):
            return False
        for length in self._lengths:
            for ending in (place[-length:], (*place[-length:-1], "*")):
                for rule in self._by_ending.get(ending, ()):
                    if rule.applies_to(value):
                        return True
        return False


class JsonFilter:
    """One vendor's rules for a request's JSON. `config.network.VendorApiSettings` explains each."""

    def __init__(
        self,
        remove: Iterable[FieldRule],
        url_sources: Iterable[FieldRule],
        refuse: Iterable[FieldRule],
        skip: Iterable[str],
    ) -> None:
        self._remove, self._url_sources = _Places(remove), _Places(url_sources)
        self._refuse, self._skip = _Places(refuse), _Places([FieldRule(tuple(skip))])

    def apply(self, document: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
        """The document as it may be sent, and a name for each thing that was taken out.

        Raises ValueError if it must be refused.

        >>> hosted = FieldRule(at=("tools",), unless=(("type", "function"),))
        >>> tools = [{"type": "function"}, {"type": "web_search"}]
        >>> JsonFilter([hosted], [], [], []).apply({"tools": tools})
        ({'tools': [{'type': 'function'}]}, ['tools: web_search'])
        """
        removed: list[str] = []
        kept = self._visit_object(document, (), removed, depth=0)
        if kept is _REMOVE_ITEM:
            raise ValueError(f"`{removed[-1]}` cannot be taken out of it")
        return ({} if kept is _REMOVE_VALUE else kept), removed

    def _visit(self, value: Any, key: str, place: Place, removed: list[str], depth: int) -> Any:
        """What is left of one value, which stands under `key` or in a list under it."""
        if depth > _MAX_DEPTH:
            raise ValueError("it is nested too deeply")
        if value is None:
            return None
        if isinstance(value, list):
            items = [self._visit(item, key, place, removed, depth + 1) for item in value]
            kept = [item for item in items if item not in (_REMOVE_VALUE, _REMOVE_ITEM)]
            # Vendors reject an empty list of tools, so a list that we emptied goes too.
            return _REMOVE_VALUE if value and not kept else kept

        if self._refuse.apply_to(place, value):
            raise ValueError(f"`{_name_of(key, value)}` cannot be taken out of it")
        if self._remove.apply_to(place, value):
            removed.append(_name_of(key, value))
            return _REMOVE_VALUE
        if isinstance(value, dict):
            return self._visit_object(value, place, removed, depth)
        if self._url_sources.apply_to(place, value):
            removed.append(_name_of(key, value))
            return _REMOVE_ITEM
        return value

    def _visit_object(
        self, members: dict[str, Any], place: Place, removed: list[str], depth: int
    ) -> Any:
        """What is left of an object. One that we emptied goes too, as an emptied list does."""
        folded_keys = [fold_key(key) for key in members]
        if len(set(folded_keys)) != len(members):
            raise ValueError("it holds one JSON key in two spellings")
        kept, holds_url = {}, False
        for folded, (key, value) in zip(folded_keys, members.items(), strict=True):
            inner = (*place, folded)
            if not self._skip.apply_to(inner, value):
                value = self._visit(value, key, inner, removed, depth + 1)
            if value is _REMOVE_ITEM:
                holds_url = True
            elif value is not _REMOVE_VALUE:
                kept[key] = value
        if holds_url:
            return _REMOVE_ITEM
        return _REMOVE_VALUE if members and not kept else kept


def _name_of(key: str, value: Any) -> str:
    """What a denial calls a value: its key, and its `type` if it has one."""
    kind = value.get("type") if isinstance(value, dict) else None
    names = [name for name in (key, kind) if isinstance(name, str) and _QUOTABLE.fullmatch(name)]
    return ": ".join(names) or "a field"

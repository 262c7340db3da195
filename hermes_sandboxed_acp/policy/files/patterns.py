"""Rewrites the user's gitignore patterns for a workspace that begins higher or lower.

A pattern with a slash, such as `config/local.yml`, is relative to one folder. In a monorepo the
user may have written it for a package or for the repository, and it must hold whichever of the two
is shown. A pattern without a slash matches at any depth, and needs no rewriting.
"""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

from .names import fold, fold_letters


def literal(path: str) -> str:
    """A pattern's text that matches this path and no other."""
    return re.sub(r"([\\*?\[\] ])", r"\\\1", path)


def also_in(patterns: Sequence[str], folders: Sequence[str]) -> tuple[str, ...]:
    """`patterns`, each followed by its form for each of the `folders`, which are patterns too.

    The order is kept because the last match wins.

    >>> also_in(["*.log", "!/keep.log"], ["web"])
    ('*.log', '!/keep.log', '!/web/keep.log')
    """
    found = []
    for pattern in patterns:
        found.append(pattern)
        if path := _anchored_path(pattern.removeprefix("!")):
            sign = "!" if pattern.startswith("!") else ""
            found += [f"{sign}/{folder}/{path}" for folder in folders]
    return tuple(found)


def seen_from(patterns: Sequence[str], folder: str) -> tuple[str, ...]:
    """What `patterns` match inside `folder`, relative to it. Exceptions (`!`) are left out.

    >>> seen_from(["packages/*/local.yml", "docs/draft.md"], "packages/web")
    ('/local.yml',)
    """
    found: list[str] = []
    for pattern in patterns:
        if not pattern.startswith("!") and (path := _anchored_path(pattern)):
            slash = "/" if path.endswith("/") else ""
            rests = _rests(path.rstrip("/").split("/"), folder.split("/"))
            found += [f"/{'/'.join(rest)}{slash}" for rest in rests if rest not in ([], ["**"])]
    return tuple(dict.fromkeys(found))


def _anchored_path(pattern: str) -> str:
    """The pattern without its leading `/` or `./`, or "" if it is relative to no folder."""
    if "/" not in pattern.rstrip("/ ") or pattern.startswith(("~/", "#")):
        return ""
    return pattern.removeprefix("./").lstrip("/")


def _rests(parts: list[str], names: list[str]) -> Iterator[list[str]]:
    """What can be left of a pattern's `parts` once they have matched all of `names`."""
    if not names:
        yield parts
    elif parts[:1] == ["**"]:
        yield from _rests(parts, names[1:])
        yield from _rests(parts[1:], names)
    elif parts and fnmatchcase(fold(names[0]), _for_fnmatch(fold_letters(parts[0]))):
        yield from _rests(parts[1:], names[1:])


def _for_fnmatch(part: str) -> str:
    """Git escapes a character with a backslash, and `fnmatch` with brackets."""
    return re.sub(r"\\([*?\[])|\\(.)", lambda found: found[2] or f"[{found[1]}]", part)

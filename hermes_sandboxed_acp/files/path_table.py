"""A mapping from paths to plain values that stays small and compares quickly.

A `dict` takes about 400 bytes for each file of a project, and a sandbox needs several. This one
keeps each folder's values as a few byte strings, which takes a fifth of that. Copies share those
strings, so to copy a table or to compare two costs one step for each folder, not for each file.

    "src/"  ->  [Page(first="a.py", names="a.py/b.py/...", values=b"..."), Page(first="m.py", ...)]

A value is anything that `marshal` takes, apart from None. A subclass can convert richer ones.
"""

import functools
import marshal
from bisect import bisect_right
from collections.abc import ItemsView, Iterable, Iterator, Mapping, MutableMapping, ValuesView
from itertools import islice
from operator import itemgetter
from typing import Any, Self, TypeVar

V = TypeVar("V")

# The first name, all names joined by slashes, and their values. A lookup unpacks one page.
Page = tuple[str, str, bytes]

_PAGE_LENGTH = 64
_FOLDERS_IN_A_PART = 100
_MOST_UNPACKED = 4096
# Later versions note which objects are shared, so that equal values could give different bytes.
_MARSHAL_VERSION = 2


class PathTable(MutableMapping[str, V]):
    """It lists folders in the order in which they first got a path, and each one's names sorted."""

    def __init__(self, items: Mapping[str, V] | Iterable[tuple[str, V]] = ()) -> None:
        self._pages: dict[str, tuple[Page, ...]] = {}  # by the folder's path with its last slash
        # Single writes wait here, by folder and name. None stands for a removal.
        self._unpacked: dict[str, dict[str, Any]] = {}
        self._writes = 0
        self.update(items)

    @staticmethod
    def _to_plain(value: Any) -> Any:
        return value

    @staticmethod
    def _from_plain(plain: Any) -> Any:
        return plain

    def get(self, path: str, default: Any = None) -> Any:
        plain = self._plain_at(path)
        return default if plain is None else self._from_plain(plain)

    def __getitem__(self, path: str) -> V:
        if (value := self.get(path)) is None:
            raise KeyError(path)
        return value  # type: ignore[no-any-return]

    def __contains__(self, path: object) -> bool:
        return isinstance(path, str) and self._plain_at(path) is not None

    def __setitem__(self, path: str, value: V) -> None:
        self._write(path, self._to_plain(value))

    def update(self, items: Any = (), /) -> None:  # type: ignore[override]
        """The inherited one would look each path up in a table that it is given."""
        for path, value in items.items() if isinstance(items, Mapping) else items:
            self[path] = value

    def __delitem__(self, path: str) -> None:
        if path not in self:
            raise KeyError(path)
        self._write(path, None)

    def __iter__(self) -> Iterator[str]:
        for prefix, pages in self._packed().items():
            for _, names, _ in pages:
                yield from map(prefix.__add__, names.split("/"))

    def __len__(self) -> int:
        return sum(page[1].count("/") + 1 for pages in self._packed().values() for page in pages)

    def __bool__(self) -> bool:
        return bool(self._packed())

    def __eq__(self, other: object) -> bool:
        if isinstance(other, PathTable):
            return self._packed() == other._packed()
        return super().__eq__(other)

    def items(self) -> ItemsView[str, V]:
        return _Items(self)

    def values(self) -> ValuesView[V]:
        return _Values(self)

    def copy(self) -> Self:
        twin = type(self)()
        twin._pages = self._packed().copy()
        return twin

    def differing(self, before: "PathTable[V]") -> list[str]:
        """The paths that are new or changed since `before`, and then those that are gone."""
        now, then = self._packed(), before._packed()
        changed: list[str] = []
        gone: list[str] = []
        for prefix, pages in now.items():
            if pages != then.get(prefix):
                new, old = _contents(pages), _contents(then.get(prefix, ()))
                changed += [prefix + name for name in new if new[name] != old.get(name)]
                gone += [prefix + name for name in old if name not in new]
        for prefix, pages in then.items():
            if prefix not in now:
                gone += [prefix + name for name in _contents(pages)]
        return changed + gone

    def folders(self) -> list[str]:
        """Those that hold a path directly. The empty path is the top."""
        return [prefix[:-1] for prefix in self._packed()]

    def in_folder(self, folder: str) -> dict[str, V]:
        """What lies directly in a folder, by name."""
        plain = self._plain_in(folder)
        if self._from_plain is PathTable._from_plain:
            return plain
        return dict(zip(plain, map(self._from_plain, plain.values()), strict=True))

    def names_in(self, folder: str) -> list[str]:
        pages = self._packed().get(_prefix(folder), ())
        return [name for _, names, _ in pages for name in names.split("/")]

    def below(self, folder: str) -> list[str]:
        """Every path in a folder, at any depth, in a table that has the folders themselves too."""
        found, pages = [folder], self._packed()
        for path in found:  # The list grows as it is read.
            prefix = _prefix(path)
            for _, names, _ in pages.get(prefix, ()):
                found += map(prefix.__add__, names.split("/"))
        return found[1:]

    def set_folder(
        self, folder: str, by_name: Mapping[str, V], like: "PathTable[V] | None" = None
    ) -> None:
        """Replaces what lies directly in a folder. If `like` has the same, the two share it."""
        self._packed()
        if self._to_plain is not PathTable._to_plain:
            by_name = dict(zip(by_name, map(self._to_plain, by_name.values()), strict=True))
        prefix = _prefix(folder)
        self._pack(prefix, by_name)
        theirs = None if like is None else like._packed().get(prefix)
        if theirs and theirs == self._pages.get(prefix):
            self._pages[prefix] = theirs

    def dumps(self) -> Iterator[bytes]:
        """In parts, for a cache of our own. Only the same version of Python need load them."""
        folders = iter(self._packed().items())
        while some := list(islice(folders, _FOLDERS_IN_A_PART)):
            yield marshal.dumps(some)

    @classmethod
    def loads(cls, parts: Iterable[bytes], like: "PathTable[V] | None" = None) -> Self:
        """It shares with `like` the memory of each folder that is the same in both."""
        table, known = cls(), like._packed() if like else {}
        for part in parts:
            for prefix, pages in marshal.loads(part):
                table._pages[prefix] = known[prefix] if known.get(prefix) == pages else pages
        return table

    def _plain_in(self, folder: str) -> dict[str, Any]:
        return _contents(self._packed().get(_prefix(folder), ()))

    def _plain_at(self, path: str) -> Any:
        cut = path.rfind("/") + 1
        prefix, name = path[:cut], path[cut:]
        if name in (unpacked := self._unpacked.get(prefix, {})):
            return unpacked[name]
        if not (pages := self._pages.get(prefix)):
            return None
        page = pages[bisect_right(pages, name, key=itemgetter(0)) - 1]
        return _opened(page).get(name)

    def _write(self, path: str, plain: Any) -> None:
        cut = path.rfind("/") + 1
        self._unpacked.setdefault(path[:cut], {})[path[cut:]] = plain
        self._writes += 1
        if self._writes > _MOST_UNPACKED:
            self._packed()

    def _packed(self) -> dict[str, tuple[Page, ...]]:
        """The pages, with every write in them."""
        if self._unpacked:
            for prefix, written in self._unpacked.items():
                merged = _contents(self._pages.get(prefix, ())) | written
                self._pack(prefix, {name: v for name, v in merged.items() if v is not None})
            self._unpacked, self._writes = {}, 0
        return self._pages

    def _pack(self, prefix: str, plain: Mapping[str, Any]) -> None:
        names, pages = sorted(plain), []
        for start in range(0, len(names), _PAGE_LENGTH):
            some = names[start : start + _PAGE_LENGTH]
            values = marshal.dumps(list(map(plain.__getitem__, some)), _MARSHAL_VERSION)
            pages.append((some[0], "/".join(some), values))
        if not pages:
            self._pages.pop(prefix, None)
        elif (packed := tuple(pages)) != self._pages.get(prefix):  # A copy may share the old ones.
            self._pages[prefix] = packed


class _Items(ItemsView[str, V]):
    _mapping: PathTable[V]

    def __iter__(self) -> Iterator[tuple[str, V]]:
        return zip(self._mapping, self._mapping.values(), strict=True)


class _Values(ValuesView[V]):
    _mapping: PathTable[V]

    def __iter__(self) -> Iterator[V]:
        convert = self._mapping._from_plain
        for pages in self._mapping._packed().values():
            for _, _, values in pages:
                plain = marshal.loads(values)
                yield from plain if convert is PathTable._from_plain else map(convert, plain)


def _prefix(folder: str) -> str:
    return f"{folder}/" if folder else ""


def _contents(pages: Iterable[Page]) -> dict[str, Any]:
    contents: dict[str, Any] = {}
    for _, names, values in pages:
        contents.update(zip(names.split("/"), marshal.loads(values), strict=True))
    return contents


@functools.lru_cache(maxsize=128)
def _opened(page: Page) -> dict[str, Any]:
    """Paths are mostly looked up folder by folder, so the last few pages stay unpacked."""
    return _contents([page])

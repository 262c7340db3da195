"""The packs of a repository's commits without their secret blobs, kept in our state between runs.

There is one store for each repository and set of hide rules, and runs take turns at it by flock.
No container sees it: each gets hard links to its packs, so it can be changed or removed at will.

The store is a stack of layers. Each has some commits, and what they add to the layers below. So:

    new commits                   are pushed as a layer, at a cost that does not depend on the rest
    a long first build            goes on from the last layer that was finished
    commits that no ref reaches   are popped, and what is left of those layers is pushed again
    many small layers             are popped, and pushed again as one
"""

import fcntl
import json
import os
import shutil
import threading
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from ...state import folder_key, state_folder, state_home, write_atomically
from . import history_search
from .history_rules import HistoryRules
from .history_search import Version
from .history_source import Format, Objects, PackIndex, Stopped

FORMAT = 1
MAX_UNUSED_DAYS = 30
MAX_STORES_OF_A_REPOSITORY = 3

_FULL_LAYER = 10_000  # commits
_MAX_SMALL_LAYERS = 12
# People rewrite their newest commits, so those get layers of their own, which are cheap to pop.
_NEWEST_LAYERS = (500, 20)
_LOCK_POLL_SECONDS = 0.05


class Layer(NamedTuple):
    pack: str
    commits: int
    heads: list[str]  # They reach every commit of this layer and of those below it.


class Store:
    """Use it only within `locked`."""

    def __init__(self, folder: Path, common: Path, form: Format) -> None:
        self.objects, self.packs = folder / "objects", folder / "objects/pack"
        self.scratch = folder / "scratch"
        self.layers: list[Layer] = []
        # A blob stays secret even once the commit that had it at a hidden path has gone.
        self.secret_blobs: set[str] = set()
        self.secret_paths: set[str] = set()
        self._record, self._common, self._format = folder / "store.json", common, form
        shutil.rmtree(self.scratch, ignore_errors=True)  # A killed run leaves its drafts there.
        self.scratch.mkdir(exist_ok=True)
        self.packs.mkdir(parents=True, exist_ok=True)
        self._load()

    @property
    def heads(self) -> list[str]:
        return self.layers[-1].heads if self.layers else []

    def follow(self, host: Objects, rules: HistoryRules, tips: set[str]) -> None:
        """Makes the store hold just what the commits `tips` reach."""
        while self.layers and not _all_reached(host, self.heads, tips):
            self.layers.pop()
        self._pop_small_layers()
        # Git would walk all the way down to an old tag to learn that we have it.
        indexes = [PackIndex(self.packs / layer.pack, self._format) for layer in self.layers]
        if new := [tip for tip in tips if not any(tip in index for index in indexes)]:
            oldest_first = ("--parents", "--date-order", "--reverse")
            for rows in _in_layers(host.walk(new, self.heads, *oldest_first)):
                self._push(host, rules, {row[0]: row[1:] for row in map(str.split, rows)})
        self._save()

    def withhold(self, host: Objects, secrets: Collection[Version]) -> None:
        """Notes these secrets, and takes out of the layers any that came in by another path."""
        new = {blob for _, blob in secrets} - self.secret_blobs - {self._format.blob_id(b"")}
        paths = {path for path, _ in secrets} - self.secret_paths
        if not new and not paths:
            return
        for position, layer in enumerate(self.layers):
            index = PackIndex(self.packs / layer.pack, self._format)
            if any(blob in index for blob in new):
                (pack,) = host.pack([each for each in index if each not in new], self.packs)
                self.layers[position] = layer._replace(pack=pack)
        self.secret_blobs |= new
        self.secret_paths |= paths
        self._save()

    def _push(
        self, host: Objects, rules: HistoryRules, parents: Mapping[str, Sequence[str]]
    ) -> None:
        versions = history_search.in_commits(host, parents)
        self.withhold(host, history_search.secret_blobs(host, rules, versions))
        heads = {*self.heads, *parents}.difference(*parents.values())
        listed = host.walk(heads & parents.keys(), self.heads, "--objects")
        wanted = [line for line in listed if line.partition(" ")[0] not in self.secret_blobs]
        # Where commits have wrong dates, git may list some that we have, and then none of theirs.
        for pack in host.pack(wanted, self.packs):
            self.layers.append(Layer(pack, len(parents), sorted(heads)))
        self._save()

    def _pop_small_layers(self) -> None:
        """Each layer that stays is far bigger than those above it, so few commits move often."""
        small = 0
        while small < len(self.layers) and self.layers[-1 - small].commits < _FULL_LAYER:
            small += 1
        if small <= _MAX_SMALL_LAYERS:
            return
        popped = 0
        while small > _MAX_SMALL_LAYERS // 2 or (small and self.layers[-1].commits <= popped):
            popped += self.layers.pop().commits
            small -= 1

    def _load(self) -> None:
        """The store is only a cache, so whatever is wrong with it is built again."""
        with suppress(OSError, ValueError, KeyError, TypeError):
            stored = json.loads(self._record.read_bytes())
            if stored["format"] != FORMAT:
                return
            self.secret_blobs, self.secret_paths = set(stored["blobs"]), set(stored["paths"])
            if stored["shallow"] == self._format.shallow:
                for layer in map(Layer._make, stored["layers"]):
                    for ending in (".pack", ".idx"):
                        os.stat(self.packs / f"{layer.pack}{ending}")
                    self.layers.append(layer)

    def _save(self) -> None:
        stored = {
            "format": FORMAT,
            "repository": str(self._common),
            "shallow": self._format.shallow,
            "layers": self.layers,
            "blobs": sorted(self.secret_blobs),
            "paths": sorted(self.secret_paths),
        }
        write_atomically(self._record, json.dumps(stored).encode())
        current = {layer.pack for layer in self.layers}
        for file in self.packs.iterdir():
            if file.stem not in current:
                file.unlink()


@contextmanager
def locked(common: Path, key: str, form: Format, stop: threading.Event) -> Iterator[Store]:
    """The store of the git directory `common`, for the rules with this `key`."""
    name = f"{folder_key(common)}-{form.algorithm}-{key}"
    while True:
        folder = state_folder("history", name)
        with _lock(folder) as held:
            if held:
                is_new = not (folder / "store.json").exists()
                store = Store(folder, common, form)
                os.utime(folder)
                if is_new:
                    prune()
                yield store
                return
        if stop.wait(_LOCK_POLL_SECONDS):
            raise Stopped


def prune(everything: bool = False) -> int:
    """Removes the stores that are past their age or number, or whose repository is gone.

    One that is being updated stays. Returns how many were removed.
    """
    used: dict[Path, float] = {}
    for folder in (state_home() / "history").glob("*"):
        with suppress(OSError):
            used[folder] = folder.stat().st_mtime
    newer: list[str] = []
    removed = 0
    for folder in sorted(used, key=used.__getitem__, reverse=True):
        repository = folder.name.partition("-")[0]
        too_old = time.time() - used[folder] > MAX_UNUSED_DAYS * 86400
        too_many = newer.count(repository) >= MAX_STORES_OF_A_REPOSITORY
        newer.append(repository)
        if everything or too_old or too_many or _is_orphan(folder):
            with _lock(folder) as held:
                if held:
                    shutil.rmtree(folder, ignore_errors=True)
                    removed += 1
    return removed


def _is_orphan(folder: Path) -> bool:
    try:
        return not os.path.isdir(json.loads((folder / "store.json").read_bytes())["repository"])
    except (OSError, ValueError, KeyError, TypeError):
        return False


@contextmanager
def _lock(folder: Path) -> Iterator[bool]:
    """False if another process has the folder, or has just removed it."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    except (FileNotFoundError, NotADirectoryError):
        yield False
        return
    try:
        held = False
        with suppress(BlockingIOError, FileNotFoundError):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            held = os.path.samestat(os.fstat(descriptor), folder.stat())
        yield held
    finally:
        os.close(descriptor)


def _all_reached(host: Objects, heads: Collection[str], tips: set[str]) -> bool:
    moved = set(heads) - tips
    if len(host.describe(moved)) < len(moved):
        return False
    return not moved or not host.walk(moved, tips, "--max-count=1")


def _in_layers(commits: list[str]) -> list[list[str]]:
    newest = [len(commits) - count for count in _NEWEST_LAYERS if len(commits) > 2 * count]
    starts = [*range(0, newest[0] if newest else len(commits), _FULL_LAYER), *newest]
    return [commits[start:end] for start, end in zip(starts, [*starts[1:], None], strict=False)]

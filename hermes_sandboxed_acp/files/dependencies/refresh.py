"""Brings into a copy what the host has changed in its own folder since the last refresh.

The host's folder is compared with its own earlier listing, never with the copy:

    on the host, a path     in the copy it is
    is new or changed       replaced by the host's
    has gone                removed
    is as it was            left alone, so whatever the agent installed stays
"""

import errno
import re
import shutil
import threading
from collections.abc import Collection, Mapping
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from ...guest.environments import INSTALL_MARKS, python_version
from ...policy.files.paths import within
from ...report.waits import waiting
from .. import nofollow
from ..walk import SIZE, Entry
from .host_listing import list_folder
from .store import StoredCopy
from .withheld import Secrets
from .writer import CopyWriter

_DIST_INFO = re.compile(r"(.*/site-packages)/([^/-]+)-[^/]+\.dist-info")
_MAX_CONFIG_BYTES = 1 << 16


class Refreshed(NamedTuple):
    """The paths in the lists are relative to the dependency folder."""

    has_changed: bool = False
    withheld: Collection[str] = ()
    unreadable: Collection[str] = ()


def refresh(
    copy: StoredCopy, secrets: Secrets, owner: tuple[int, int], stop: threading.Event
) -> Refreshed:
    """Raises OSError or UsageError. A refresh that fails or is stopped is done again next time."""
    source = copy.root / copy.path
    facts, old = copy.load_listing()
    version = _python_of(source)
    if version and _python_of(copy.folder) not in ("", version, facts.get("python")):
        return Refreshed()  # The agent made it anew for another Python, which these files break.

    is_whole = facts.get("owner") == list(owner) and not _was_emptied(copy.folder, source)
    same_rules = facts.get("rules") == secrets.fingerprint()
    if is_whole and same_rules and old.is_current(source):
        return Refreshed(False, facts["withheld"], facts["unreadable"])

    new, entries, unreadable = list_folder(source)
    earlier = old.by_path()
    changed = {p for p, now in new.by_path().items() if not is_whole or earlier.get(p) != now}
    changed.update(path for path in facts.get("unreadable", ()) if path in entries)
    was_withheld = set(facts.get("withheld", ()))
    withheld = secrets.among(copy.path, entries, changed if same_rules else entries, was_withheld)
    freed = was_withheld - withheld
    to_put = [
        path
        for path in entries
        if (path in changed or (freed and within(path, freed) is not None))
        and within(path, withheld) is None
    ]
    to_remove = (earlier.keys() - entries.keys()) | (withheld - was_withheld)
    to_remove |= _other_versions(copy.folder, to_put, entries)
    _check_room(copy.folder, sum(entries[path][SIZE] for path in to_put))

    nofollow.open_up(copy.folder)
    copying = waiting("Copying the dependencies", len(to_put))
    with copying as wait, closing(CopyWriter(source, copy.folder, owner)) as writer:
        for path in to_remove:
            if within(path.rpartition("/")[0], to_remove) is None:
                writer.remove(path)
        for path in to_put:
            if stop.is_set():
                return Refreshed()
            wait.advance()
            try:
                writer.put(path, entries[path])
            except PermissionError:
                unreadable.add(path)
    facts = {
        "owner": owner,
        "python": version,
        "rules": secrets.fingerprint(),
        "withheld": sorted(withheld),
        "unreadable": sorted(unreadable),
    }
    copy.save_listing(facts, new)
    return Refreshed(bool(to_put or to_remove), withheld, unreadable)


def _python_of(folder: Path) -> str:
    config = nofollow.read_file(folder / "pyvenv.cfg", _MAX_CONFIG_BYTES) or b""
    return python_version(config.decode(errors="replace"))


def _was_emptied(copy: Path, source: Path) -> bool:
    """An `npm ci` with no network clears the folder and then fails. The host's is the way back."""
    names, hosts = nofollow.names_in(copy), nofollow.names_in(source)
    had_a_mark = not INSTALL_MARKS.isdisjoint(hosts)
    return bool(hosts) and (not names or (had_a_mark and INSTALL_MARKS.isdisjoint(names)))


def _other_versions(copy: Path, arriving: Collection[str], hosts: Mapping[str, Entry]) -> set[str]:
    """The agent's records of Python packages that the host's version now overwrites.

    pip would otherwise find two versions of one package installed.
    """
    packages: dict[str, set[str]] = {}
    for path in arriving:
        if path.endswith(".dist-info") and (match := _DIST_INFO.fullmatch(path)):
            packages.setdefault(match[1], set()).add(match[2])
    present = (f"{site}/{name}" for site in packages for name in nofollow.names_in(copy / site))
    return {
        path
        for path in present
        if (match := _DIST_INFO.fullmatch(path))
        and match[2] in packages[match[1]]
        and path not in hosts
    }


def _check_room(copy: Path, needed: int) -> None:
    """Reviews and undo records share this disk, and unlike a copy they cannot be made again."""
    if needed > shutil.disk_usage(copy).free // 2:
        raise OSError(errno.ENOSPC, "it would take over half of the free disk space")

"""Fills the new HOME: the host's files, and a link to each cache that is kept."""

from __future__ import annotations

import os
import stat

from .protocol import ZONES


def write_home_files(home: str, files: dict[str, str]) -> None:
    for name, content in files.items():
        path = os.path.join(home, name)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        mode = 0o700 if content.startswith("#!") else 0o600
        with open(os.open(path, os.O_WRONLY | os.O_CREAT, mode), "wb") as file:
            file.write(content.encode("latin-1"))  # JSON carried one character for each byte.


def offer_time_zone(home: str, files: dict[str, str]) -> None:
    """TZDIR hides the image's own zones, so it is set only if they lack the host's."""
    for zone in (name.removeprefix(ZONES) for name in files if name.startswith(ZONES)):
        if not os.path.exists(os.path.join(os.environ.get("TZDIR", "/usr/share/zoneinfo"), zone)):
            os.environ["TZDIR"] = os.path.join(home, ZONES)


def link_caches(home: str, kept: str, caches: list[str]) -> None:
    """Call it after the files are written, so that none of them is written into a cache."""
    for name in caches:
        link = os.path.join(home, name)
        try:
            folder = kept
            for part in ("", *name.split("/")):
                folder = os.path.join(folder, part)
                make_usable_folder(folder)
            os.makedirs(os.path.dirname(link), exist_ok=True)
            os.symlink(folder, link)
        except OSError:
            pass  # The disk is full, or HOME has a file there. Programs work without a cache.


def make_usable_folder(path: str) -> None:
    """An earlier agent may have left anything there, such as a link to a folder of settings."""
    if os.path.lexists(path) and not stat.S_ISDIR(os.lstat(path).st_mode):
        os.unlink(path)
    os.makedirs(path, exist_ok=True)
    if not os.access(path, os.R_OK | os.W_OK | os.X_OK):
        os.chmod(path, 0o700)

"""Keeps uv from building a project again only because its files are in a copy.

uv notes the change time of a project's manifests and the birth time of its `src`. Both are new in
every copy, and a build needs a package index. So the note is brought up to date, for as long as
the manifests hold what they held when we first saw it.
"""

from __future__ import annotations

import glob
import hashlib
import json
import os
import subprocess
from urllib.parse import unquote

from .text_files import read, rewrite

_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
_OUR_KEY = "acp-sandbox-manifests"  # uv passes over it, and drops it when it builds.


def fit_uv(environment: str) -> None:
    pattern = f"{glob.escape(environment)}/lib/*/site-packages/*.dist-info/direct_url.json"
    for origin in glob.glob(pattern):
        url = json.loads(read(origin))["url"]
        path = f"{os.path.dirname(origin)}/uv_cache.json"
        if url.startswith("file://") and (text := read(path)):
            note = json.loads(text)
            if restamp(note, unquote(url.removeprefix("file://"))):
                rewrite(path, text, json.dumps(note))


def restamp(note: dict[str, object], project: str) -> bool:
    manifests = list(filter(os.path.isfile, (f"{project}/{name}" for name in _MANIFESTS)))
    digest = hashlib.sha256(ascii(list(map(read, manifests))).encode()).hexdigest()
    if not manifests or note.setdefault(_OUR_KEY, digest) != digest:
        return False
    changed = as_uv_time(max(os.stat(manifest).st_ctime_ns for manifest in manifests))
    folders = note.get("directories")
    if note.get("timestamp") != changed and isinstance(folders, dict):
        for name in folders:
            folders[name] = birth_or_inode(f"{project}/{name}")
    note["timestamp"] = changed
    return True


def birth_or_inode(folder: str) -> dict[str, int] | int | None:
    if not os.path.isdir(folder):
        return None
    # Python's own `stat` has no birth time on Linux.
    said = subprocess.run(["stat", "-c", "%.9W", folder], capture_output=True, text=True).stdout
    digits = said.strip().replace(".", "")
    return as_uv_time(int(digits)) if digits.strip("0").isdecimal() else os.stat(folder).st_ino


def as_uv_time(nanoseconds: int) -> dict[str, int]:
    seconds, rest = divmod(nanoseconds, 10**9)
    return {"secs_since_epoch": seconds, "nanos_since_epoch": rest}

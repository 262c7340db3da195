"""The container's side of the dependency copies. The host's side is files/dependencies/.

It reads a JSON object and prints one:

    {"fit": [FOLDER]}          points each copy at the image's Python and the container's pnpm
                               store, and prints {FOLDER: VERSION} where that Python is lacking
    {"keep": {FOLDER: PLACE}}  copies each folder that a package manager installed to its place,
                               and prints the list of those

It runs nothing that is in a copy. Doing this inside means that a symlink there leads to nothing of
the host's.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys

from .text_files import read, rewrite
from .uv_records import fit_uv

# A package manager leaves one of these at the top of a folder that it has installed.
INSTALL_MARKS = frozenset(
    {
        "pyvenv.cfg",
        "conda-meta",
        ".package-lock.json",
        ".modules.yaml",
        ".yarn-integrity",
        ".yarn-state.yml",
    }
)
_PNPM_STORE = "~/.local/share/pnpm/store"
_VERSION_LINE = re.compile(r"^(version(?:_info)? *= *)(\d+\.\d+).*", re.MULTILINE)


def python_version(pyvenv_cfg: str) -> str:
    """The first two numbers, as in `3.11`, which are all that must agree. Or else ""."""
    match = _VERSION_LINE.search(pyvenv_cfg)
    return match[2] if match else ""


def is_installed(folder: str) -> bool:
    """Whether a package manager made it. One that was written by hand is a part of the project."""
    with contextlib.suppress(OSError):
        names = os.listdir(folder)
        if ".bin" in names or not INSTALL_MARKS.isdisjoint(names):
            return True
        # In a pnpm workspace, a package's own folder holds only links.
        paths = [f"{folder}/{name}" for name in names if not name.startswith("@")]
        for scope in (f"{folder}/{name}" for name in names if name.startswith("@")):
            paths += [f"{scope}/{name}" for name in os.listdir(scope)]
        return bool(paths) and all(map(os.path.islink, paths))
    return False


def full_version(python: str) -> str:
    if os.path.realpath(python) == os.path.realpath(sys.executable):
        return sys.version.split()[0]
    return subprocess.run([python, "--version"], capture_output=True, text=True).stdout.split()[1]


def fit_python(folder: str) -> str:
    """Returns the environment's version of Python if the image lacks it."""
    config = read(f"{folder}/pyvenv.cfg")
    if not (version := python_version(config)):
        return ""
    # The lib folder has the interpreter's whole name, such as `pypy3.10` or `python3.13t`.
    names = [name for name in os.listdir(f"{folder}/lib") if version in name]
    if not (python := next(filter(None, map(shutil.which, names)), "")):
        own = os.path.realpath(f"{folder}/bin/python")
        return "" if os.path.basename(own) in names and os.path.exists(own) else version
    for name in {"python", "python3", f"python{version}"}:
        link = f"{folder}/bin/{name}"
        if os.path.realpath(link) != os.path.realpath(python):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(link)
            os.symlink(python, link)
    fitted = re.sub(r"(?m)^home *=.*", lambda _: f"home = {os.path.dirname(python)}", config)
    # uv throws an environment away if the third number differs from its interpreter's.
    full = full_version(python)
    rewrite(f"{folder}/pyvenv.cfg", config, _VERSION_LINE.sub(lambda m: m[1] + full, fitted))
    return ""


def fit_pnpm(folder: str) -> None:
    """pnpm refuses to add to a folder that names another store than its own."""
    record, store = read(f"{folder}/.modules.yaml"), os.path.expanduser(_PNPM_STORE)
    line = r"""(?m)^( *"?storeDir"?: *["']?)/.*(/v\d+["']?,?)$"""
    rewrite(f"{folder}/.modules.yaml", record, re.sub(line, lambda m: m[1] + store + m[2], record))


def fit(folders: list[str]) -> dict[str, str]:
    lacking = {}
    for folder in folders:
        # A copy that its agent has broken is no reason to refuse the start.
        with contextlib.suppress(Exception):
            fit_pnpm(folder)
            if version := fit_python(folder):
                lacking[folder] = version
            fit_uv(folder)
    return lacking


def keep(places: dict[str, str]) -> list[str]:
    installed = [folder for folder in places if is_installed(folder)]
    for folder in installed:
        subprocess.run(["cp", "-a", "--", folder, places[folder]], check=True)
    return installed


if __name__ == "__main__":
    request = json.load(sys.stdin)
    print(json.dumps(fit(request["fit"]) if "fit" in request else keep(request["keep"])))

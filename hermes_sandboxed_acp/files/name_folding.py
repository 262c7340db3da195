"""Finds out whether a file system opens one file under several names.

A mask or a read-only mount sits on one name. Where `.ENV` opens `.env`, as on a Mac's disk, a
Windows drive under WSL or an SMB share, the other spelling can lead past the mount to the real
file. The probes here only look names up, so they write nothing and work on a read-only folder.
"""

import itertools
import os
import unicodedata
from collections.abc import Iterable
from pathlib import Path

_KELVIN_SIGN = "\u212a"  # Every Unicode normal form turns it into the letter K.
_ZERO_WIDTH_NON_JOINER = "\u200c"  # HFS+ and ext4's casefold skip it.
_FULL_WIDTH_OFFSET = 0xFEE0  # The compatibility forms turn a full-width letter into ASCII.
_SAMPLED_NAMES = 8


def other_spellings(name: str) -> list[str]:
    """One variant of `name` for each way in which some file system folds names.

    For `.env` they include `.ENV` (case), `.env.` (Windows drops a last dot) and `.env` with an
    invisible character after it. For `café` they include its decomposed form.
    """
    spellings = {
        name.swapcase(),
        unicodedata.normalize("NFC", name),
        unicodedata.normalize("NFD", name),
        name.replace("K", _KELVIN_SIGN),
        "".join(chr(ord(c) + _FULL_WIDTH_OFFSET) if "a" <= c <= "z" else c for c in name),
        name + _ZERO_WIDTH_NON_JOINER,
        name + ".",
    }
    return sorted(spellings - {name})


def folding_folder(root: Path, paths: Iterable[str] = ()) -> Path | None:
    """A folder that folds names: `root`, or one on the way to any of the relative `paths`.

    Each folder is asked for itself, because folding can be set for a single folder (ext4, NTFS),
    and another file system can be mounted anywhere below `root`.
    """
    with os.scandir(root) as listing:
        probes = [root / entry.name for entry in itertools.islice(listing, _SAMPLED_NAMES)]
    # An empty folder has no name to try. Its own name stands in, if that is on the same disk.
    if not probes and not root.is_mount() and _opens_under_another_name(root):
        return root
    for path in paths:
        steps = Path(path).parts
        probes += [root.joinpath(*steps[:depth]) for depth in range(1, len(steps) + 1)]
    for probe in dict.fromkeys(probes):
        if _opens_under_another_name(probe):
            return probe.parent
    return None


def _opens_under_another_name(path: Path) -> bool:
    found = {name for name in other_spellings(path.name) if os.path.lexists(path.parent / name)}
    if not found:
        return False
    try:
        # A spelling that the folder lists is a file of its own, as `makefile` beside `Makefile`.
        return bool(found - set(os.listdir(path.parent)))
    except OSError:
        return True

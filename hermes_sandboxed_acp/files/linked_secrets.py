"""Hides a secret that has a second name in another of a run's folders (G1).

A scan sees one folder. If the workspace has `.env -> ../config/dev.txt` and `--read ../config` is
given, neither scan alone finds anything to hide. So such files are found here, before the scans,
and added to the record of `scan/hidden_targets.py`, which each scan obeys.
"""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from stat import S_ISDIR

from ..policy.files.paths import holds_secret
from . import nofollow
from .enclosing import repositories_above
from .folders import Shown
from .scan import hidden_targets
from .scan.hard_links import hard_links_to
from .scan.scanner import WorkspaceScanner
from .scan.symlinks import SymlinkResolver
from .walk import MODE

_MAX_BYTES_SEARCHED = 1 << 20


def hide_linked_secrets(start: Path, shown: Sequence[Shown]) -> None:
    # What an earlier run hid in the package stays hidden in the repository, and the reverse.
    earlier = {start, *(top for each in shown for top in repositories_above(each.root))}
    secrets = {
        root / path: rule for root in earlier for path, rule in hidden_targets.load(root).items()
    }
    if shown[1:]:
        scanners = [WorkspaceScanner(each.settings, each.root) for each in shown]
        for scanner in scanners:
            scanner.scan()
        secrets |= dict(_hard_links(scanners)) | dict(_symlink_targets(scanners))
    for root in (each.root for each in shown):
        stored = hidden_targets.load(root)
        here = {
            str(path.relative_to(root)): rule
            for path, rule in secrets.items()
            if root in path.parents
        }
        if here.keys() - stored.keys():
            hidden_targets.save(root, here | stored)


def _hard_links(scanners: Sequence[WorkspaceScanner]) -> Iterator[tuple[Path, str]]:
    hidden = {f"{s.root}/{path}": rule for s in scanners for path, rule in s.tree.hidden.items()}
    entries = {f"{s.root}/{path}": entry for s in scanners for path, entry in s.tree.linked.items()}
    return ((Path(path), rule) for path, rule in hard_links_to(hidden, entries).items())


def _symlink_targets(scanners: Sequence[WorkspaceScanner]) -> Iterator[tuple[Path, str]]:
    for scanner in scanners:
        tree, rules = scanner.tree, scanner.rules
        for link in filter(rules.may_apply, filter(tree.is_link, tree.entries)):
            if not (end := _follow(scanner, link, scanners)):
                continue
            other, path = end
            is_folder = S_ISDIR(other.tree.entries[path][MODE])
            is_secret = rules.hidden(link, is_folder) or (
                rules.ambiguous(link) and not is_folder and _holds_secret(link, other.root / path)
            )
            if other is not scanner and is_secret:
                yield other.root / path, f"target of the symlink {scanner.root / link}"


def _follow(
    scanner: WorkspaceScanner, link: str, scanners: Sequence[WorkspaceScanner]
) -> tuple[WorkspaceScanner, str] | None:
    """The folder in which a symlink ends, and the path there. Nothing outside them is looked at."""
    place = scanner.root / link
    for _ in scanners:
        passed = SymlinkResolver(scanner.root, None).on_the_way_to(place)
        if not passed or passed[-1] not in scanner.tree.entries:
            return None
        last = scanner.root / passed[-1]
        if (target := nofollow.link_target(last)) is None:
            return scanner, passed[-1]
        place = Path(os.path.normpath(last.parent / target))
        scanner = next((other for other in scanners if other.root in place.parents), scanner)
    return None


def _holds_secret(name: str, file: Path) -> bool:
    content = nofollow.read_file(file, _MAX_BYTES_SEARCHED, truncate=True)
    return content is None or holds_secret(name, content)

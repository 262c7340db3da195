"""Finds the secret-named files that hold nothing but a public version of themselves.

The repository may be one that an agent made. So the file is compared with the blob's content, never
with its id: whoever forged the blob knew the content already.
"""

import os
import threading
from collections.abc import Collection, Iterator
from contextlib import suppress
from pathlib import Path

from ...errors import SandboxError
from ...policy.files import committed
from ...policy.files.paths import PathRules, ancestors
from .. import nofollow
from ..git import repositories
from .tree import Tree


def as_committed(root: Path, rules: PathRules, tree: Tree, paths: Collection[str]) -> set[str]:
    """Those of the regular files `paths` that may be shown. If git fails, none is."""
    by_checkout: dict[Path, dict[str, tuple[str, bytes]]] = {}
    checkouts = {dotgit.removesuffix(".git").rstrip("/") for dotgit in tree.repositories}
    enclosing = [dotgit.parent for dotgit in repositories.enclosing(root)]
    for path in paths:
        around = [root / folder for folder in ("", *ancestors(path)) if folder in checkouts]
        for checkout in (enclosing + around)[-1:]:
            name = str((root / path).relative_to(checkout))
            if not committed.may_be_public(name):
                continue
            content = nofollow.read_file(root / path, committed.MAX_BYTES)
            # An ordinary `.env` ends here, so most starts run no git for this.
            if content is not None and committed.is_public(name, content):
                by_checkout.setdefault(checkout, {})[name] = (path, content)
    shown: set[str] = set()
    for checkout, files in by_checkout.items():
        with suppress(SandboxError, OSError):
            for name, in_head in _public_in_head(root, rules, checkout, files):
                path, content = files[name]
                if committed.adds_nothing(name, in_head, content):
                    shown.add(path)
    return shown


def _public_in_head(
    root: Path, rules: PathRules, checkout: Path, names: Collection[str]
) -> Iterator[tuple[str, bytes]]:
    # These imports are slow, and most scans do not get here.
    from ..git import history_source, public_versions
    from ..git.reading import read_host

    top = root if checkout.is_relative_to(root) else checkout
    dotgit = os.path.relpath(checkout / ".git", top)
    if not (repository := repositories.locate(top, dotgit)):
        return
    objects = history_source.object_folder(top, rules, repository, dotgit.removesuffix(".git"))
    if not (head := read_host(top, repository, with_index=False).position.commit):
        return
    form = history_source.Format.of(repository)
    with history_source.reading(top, repository, form, objects, None, threading.Event()) as git:
        versions = public_versions.versions_at(git, [head], names)
        for (name, _), content in public_versions.public_among(git, repository, versions):
            yield name, content

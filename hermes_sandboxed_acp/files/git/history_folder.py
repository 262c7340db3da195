"""Fills the object folder of one private directory. It ends up with:

- links to the store's packs, which have the commits;
- a pack of what no commit has, such as tags and staged files;
- a placeholder for each secret blob;
- perhaps a pack of what the user's repository has dropped since the agent was given it;
- perhaps the list of filtered files (`history_filters.py`).

The agent's git may be reading the folder, so everything new is there before anything old goes.
"""

import errno
import hashlib
import os
import re
import shutil
import threading
import zlib
from collections.abc import Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from stat import S_ISREG
from typing import NamedTuple

from ...policy.files.paths import holds_secret, is_environment_example
from ...report import escaping
from ...state import state_home, write_atomically
from .. import nofollow
from ..scan.scanner import WorkspaceScanner
from ..staging import make_readable_folder
from . import history_search, history_source, history_store, public_versions
from .history_filters import FilteredFiles
from .history_rules import HistoryRules
from .history_search import Version
from .history_source import Format, HistoryUnavailable, Objects, PackIndex, Stopped
from .history_store import Store
from .launcher import GitFailed, GitMissing
from .repositories import Repository
from .update import GitState, Staged

_EMPTY_BLOB = zlib.compress(b"blob 0\0")
_OBJECT_ID = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_SUBMODULE = 0o160000
_MAX_TWIN_BYTES = 64 << 20


class Filled(NamedTuple):
    omitted: list[str]
    shown: list[str]  # secret blobs that are given all the same, being public or a visible file's
    paths: list[str]
    public: list[str]  # those of `paths` that are tracked, and have a public version
    empty: str  # the id of the empty blob
    keeps: bool  # whether there is a pack of dropped objects
    complete: bool  # whether every filtered file could be listed


class FolderFiller:
    def __init__(
        self,
        scanner: WorkspaceScanner,
        repository: Repository,
        prefix: str,
        rules: HistoryRules,
        stop: threading.Event,
    ) -> None:
        self._scanner, self._repository, self._prefix = scanner, repository, prefix
        self._rules, self._stop = rules, stop
        self._checkout, self._format = scanner.root / prefix, Format.of(repository)

    def fill(
        self,
        folder: Path,
        tips: Collection[str],
        state: GitState,
        *,
        shown_before: Collection[str],
        keep: bool,
    ) -> Filled:
        common, root, rules = self._repository.common, self._scanner.root, self._scanner.rules
        if self._rules.all_hidden:
            remedy = (
                "Delete its `.git` file, or show that folder with --reveal (`workspace.reveal`)."
            )
            raise HistoryUnavailable(self._checkout, "it is that of a hidden folder", remedy)
        try:
            source = history_source.object_folder(root, rules, self._repository, self._prefix)
            with (
                history_store.locked(common, self._rules.key, self._format, self._stop) as store,
                self._reading(source, store) as host,
            ):
                others = self._update_store(host, store, tips, state)
                shown = set(self._twins(store.secret_blobs, state, shown_before))
                shown |= self._examples(host, store.secret_blobs, state)
                public = self._public(host, store.secret_paths, state)
                shown |= store.secret_blobs & {blob for _, blob in public}
                omitted = store.secret_blobs - shown
                packs = [store.packs / layer.pack for layer in store.layers]
                rest = sorted(host.describe((others | shown) - omitted))
                packs += [store.scratch / name for name in host.pack(rest, store.scratch)]
                kept = self._dropped(folder, store, packs, omitted) if keep else []
                filtered = FilteredFiles(
                    self._scanner, self._repository, self._prefix, folder / "filtered"
                )
                wanted = filtered.update(host, state, omitted, keep)
                wanted.update(self._add_files(folder, [*packs, *kept], omitted))
                for file in sorted(set(folder.glob("*/*")) - wanted):
                    file.unlink()
                paths, empty = sorted(store.secret_paths), self._format.blob_id(b"")
                flags = (bool(kept), filtered.is_complete)
                tracked = sorted({path for path, _ in public if path in state.index})
                return Filled(sorted(omitted), sorted(shown), paths, tracked, empty, *flags)
        except (GitFailed, OSError, Stopped) as error:
            raise HistoryUnavailable(self._checkout, *_cause_and_remedy(error)) from None

    def _update_store(
        self, host: Objects, store: Store, tips: Collection[str], state: GitState
    ) -> set[str]:
        """Returns the objects that are needed and are not in the store. Some may be secret."""
        found = host.describe([f"{tip}^{{}}" for tip in tips if _OBJECT_ID.fullmatch(tip)])
        peeled = {name.partition("^")[0]: target for name, target in found.items()}
        commits = {target.id for target in peeled.values() if target.type == "commit"}
        store.follow(host, self._rules, commits)

        # Besides commits, a ref can lead to a tag, a tree or a blob.
        other_tips = {tip for tip, to in peeled.items() if to.id != tip or to.type != "commit"}
        trees = {target.id for target in peeled.values() if target.type == "tree"}
        head = state.position.commit if state.position.commit in commits else ""
        if self._format.partial and head:
            # It fetches the files of an old commit when that is checked out, after we packed it.
            trees.update(tree.id for tree in host.describe([f"{head}^{{tree}}"]).values())
        paths, needed = host.beyond_head(self._repository.own, head)
        staged = {path: state.index.get(path, ()) for path in paths}
        versions = set(_regular_files(staged))
        versions.update(*(history_search.in_tree(host, tree) for tree in trees))
        store.withhold(host, history_search.secret_blobs(host, self._rules, versions))

        needed.update(e.object_id for es in staged.values() for e in es if e.mode != _SUBMODULE)
        if other_tips:
            needed.update(host.walk(other_tips, commits, "--objects", "--no-object-names"))
        if trees:
            needed.update(host.walk(trees, (), "--objects", "--no-object-names"))
        with self._reading(store.objects, store) as stored:
            return stored.lacking(needed)

    def _twins(
        self, secret: set[str], state: GitState, shown_before: Collection[str]
    ) -> Iterator[str]:
        """The secret blobs that a visible file has too, as after `cp .env.example .env`.

        The index alone proves nothing, since an agent can stage any id under any name. The file
        must have that content, and then the agent can read it anyway.
        """
        for path, blob in _regular_files(state.index) if secret else ():
            if blob not in secret or self._rules.hidden_by_name(path):
                continue
            inner, scanner = self._prefix + path, self._scanner
            if scanner.hidden_rule(inner) or scanner.dependency_index.find(inner):
                continue
            content = nofollow.read_file(self._checkout / path, _MAX_TWIN_BYTES) or b""
            if self._rules.ambiguous(path) and holds_secret(path, content):
                continue
            as_committed = (content, content.replace(b"\r\n", b"\n"), _lfs_pointer(content))
            if blob in shown_before or blob in map(self._format.blob_id, as_committed):
                yield blob

    def _examples(self, host: Objects, secret: set[str], state: GitState) -> set[str]:
        """The secret blobs that a local branch has as its `.env.example`, which is public.

        Without them, a switch to that branch would empty the file.
        """
        examples = [
            path
            for path in (state.index if secret else ())
            if "env" in path
            and path.isprintable()
            and is_environment_example(path.rpartition("/")[2])
            and not self._rules.hidden_by_name(path)
        ]
        branches = [tip for name, tip in state.refs.items() if name.startswith("refs/heads/")]
        found = host.describe({f"{tip}:{path}" for tip in branches for path in examples})
        return secret & {about.id for about in found.values()}

    def _public(
        self, host: Objects, secret_paths: Collection[str], state: GitState
    ) -> set[Version]:
        """The committed fixtures and harmless environment files of every branch."""
        paths = [path for path in secret_paths if self._rules.allows_public_versions(path)]
        versions = public_versions.versions_at(
            host, public_versions.first_tips(state, paths), paths
        )
        found = public_versions.public_among(host, self._repository, versions)
        return {version for version, _ in found}

    def _dropped(
        self, folder: Path, store: Store, packs: list[Path], omitted: set[str]
    ) -> list[Path]:
        """A pack of what the folder would lose if it had only `packs`, apart from secrets."""
        had = {file.stem for file in (folder / "pack").glob("*.idx")}
        stale = had - {pack.name for pack in packs}
        dropped = {each for name in stale for each in self._index(folder / "pack" / name)}
        if dropped:
            arriving = (self._index(pack) for pack in packs if pack.name not in had)
            dropped.difference_update(omitted, *arriving)
        if not dropped:
            return []
        with self._reading(folder, store) as old:
            return [store.scratch / name for name in old.pack(sorted(dropped), store.scratch)]

    def _add_files(self, folder: Path, packs: list[Path], omitted: set[str]) -> Iterator[Path]:
        """Makes each placeholder and link that is missing, and yields them all."""
        for blob in (self._format.blob_id(b""), *omitted):
            yield (file := folder / blob[:2] / blob[2:])
            if not file.exists():
                make_readable_folder(file.parent)
                write_atomically(file, _EMPTY_BLOB, 0o444)
        for pack in packs:
            yield from self._link(pack, folder / "pack")

    def _link(self, pack: Path, into: Path) -> Iterator[Path]:
        if self._format.partial:
            # This tells git that what the pack refers to may be missing.
            yield (marker := into / f"{pack.name}.promisor")
            write_atomically(marker, b"", 0o444)
        for ending in (".pack", ".idx"):
            source, target = Path(f"{pack}{ending}"), into / f"{pack.name}{ending}"
            yield target
            if not target.exists():
                try:
                    os.link(source, target)
                except OSError:  # Some file systems have no hard links.
                    Path(shutil.copy(source, into / ".draft")).replace(target)

    def _index(self, pack: Path) -> PackIndex:
        return PackIndex(pack, self._format)

    def _reading(self, objects: Path, store: Store) -> AbstractContextManager[Objects]:
        root, repository = self._scanner.root, self._repository
        return history_source.reading(
            root, repository, self._format, objects, store.scratch, self._stop
        )


def _regular_files(index: Mapping[str, Staged]) -> Iterator[Version]:
    for path, entries in index.items():
        for entry in entries:
            if S_ISREG(entry.mode):
                yield path, entry.object_id


def _lfs_pointer(content: bytes) -> bytes:
    oid = f"oid sha256:{hashlib.sha256(content).hexdigest()}"
    return f"version https://git-lfs.github.com/spec/v1\n{oid}\nsize {len(content)}\n".encode()


def _cause_and_remedy(error: Exception) -> tuple[str, str]:
    if isinstance(error, Stopped):
        return "the run was stopped", "The next run goes on from there."
    if isinstance(error, GitMissing):
        return error.said, "Install git."
    said = error.said if isinstance(error, GitFailed) else str(error)
    if (
        any(os.strerror(code) in said for code in (errno.ENOSPC, errno.EDQUOT))
        or "diskspace" in said
    ):
        remedy = "Make room, with `acp-sandbox prune` for one, or set ACP_SANDBOX_HOME."
        return f"the disk of {escaping.line(str(state_home()))} is full", remedy
    last_line = escaping.line(said.rpartition("\n")[2]).rstrip(".")
    return last_line, "See whether `git fsck` finds a fault there."

"""Lists what the host's filters, such as Git LFS and git-crypt, make of which blob.

The container has no such program, so `guest/git_filter.py` answers git from this list. It is a
folder of files named BLOB-SHA256, each with the content that is checked out for that blob. Content
for which there is no room is only named, with the ending `.unkept`.

Content comes only from visible files of the checkout, and from the LFS store for the visible files
of the index and of local branches. No key is ever read.
"""

import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG

from .. import nofollow
from ..changes.host_files import open_file
from ..scan.scanner import WorkspaceScanner
from ..staging import make_readable_folder
from . import history_search, settings
from .history_source import Objects
from .index_edit import edited_index
from .launcher import git_over
from .repositories import Repository, read_text
from .update import GitState

MAX_BYTES_KEPT = 256 << 20

_MAX_BRANCHES = 100
_MAX_POINTER = 200


class FilteredFiles:
    def __init__(
        self, scanner: WorkspaceScanner, repository: Repository, prefix: str, folder: Path
    ) -> None:
        self._scanner, self._repository, self._prefix = scanner, repository, prefix
        self._checkout, self._folder = scanner.root / prefix, folder
        self._listed: dict[str, Path] = {}  # by blob
        self._earlier = {file.name.partition("-")[0]: file for file in folder.glob("*-*")}
        self._room = MAX_BYTES_KEPT
        self.is_complete = True  # False if a refresh of the user's index may tell us more.

    def update(self, host: Objects, state: GitState, omitted: set[str], keep: bool) -> set[Path]:
        """Adds what is new, and returns the files that are to stay."""
        earlier = self._earlier
        for blob, base, path, digest in self._sources(host, state):
            if blob in omitted or blob in self._listed:
                continue
            if blob in earlier:
                self._count(blob, earlier[blob])
            else:
                with suppress(FileNotFoundError, PermissionError):
                    self._add(blob, base, path, digest)
        for blob in earlier.keys() - omitted - self._listed.keys() if keep else ():
            if earlier[blob].stat().st_size <= self._room:
                self._count(blob, earlier[blob])
        return set(self._listed.values())

    def _sources(self, host: Objects, state: GitState) -> Iterator[tuple[str, Path, str, str]]:
        """Each blob, with the folder and the path of its content, and its SHA-256 if known."""
        config = settings.host_config(self._scanner, self._repository, self._prefix)
        if not (names := settings.filter_names(config)):
            return
        users, info = config.attributes(), read_text(self._repository.common / "info/attributes")
        tracked = [path for path in state.index if path.endswith(".gitattributes")]
        texts = (users, info, *(read_text(self._checkout / path) for path in tracked))
        filtered: dict[str, bool] = {}
        if any("filter=" in text for text in texts):
            filtered = dict(self._filtered(state, names, users, info))
        blobs = {path: state.index[path][0].object_id for path in filtered}
        for path, is_unchanged in filtered.items():
            if is_unchanged or blobs[path] in self._earlier:
                yield blobs[path], self._checkout, path, ""
            else:
                self.is_complete = False
        store = self._repository.common / "lfs/objects"
        if "lfs" in names and nofollow.is_folder(store):
            branches = [tip for name, tip in state.refs.items() if name.startswith("refs/heads/")]
            head = state.position.commit
            elsewhere = history_search.differences(host, head, branches[:_MAX_BRANCHES])
            unlisted = {*blobs.values(), *(blob for _, blob in elsewhere)} - self._listed.keys()
            for blob, digest in _lfs_pointers(host, unlisted):
                yield blob, store, f"{digest[:2]}/{digest[2:4]}/{digest}", digest

    def _filtered(
        self, state: GitState, names: list[str], users: str, info: str
    ) -> Iterator[tuple[str, bool]]:
        """Each visible file that has one of these filters, and whether it is as in the index.

        We cannot run the filter either, so only the index's stat data can vouch for a file.
        """
        root = self._scanner.root
        index, written = edited_index(root, self._repository, {})
        with git_over(root, self._repository) as git:
            (git.folder / "index").write_bytes(index)
            # Git would distrust the files of the index's last second. We compare finer times below.
            os.utime(git.folder / "index", (written // 10**9 + 2,) * 2)
            (git.folder / "info").mkdir()
            (git.folder / "info/attributes").write_bytes(os.fsencode(info))
            (git.folder / "attributes").write_bytes(os.fsencode(users))
            ask = ("-c", f"core.attributesFile={git.folder}/attributes", "check-attr", "--cached")
            paths = os.fsencode("".join(f"{path}\0" for path in state.index))
            fields = os.fsdecode(git.run(*ask, "--stdin", "-z", "filter", given=paths)).split("\0")
            compare = ("-c", "core.fileMode=false", "diff-files", "--ignore-submodules")
            env = {"GIT_WORK_TREE": str(self._checkout)}
            changed = set(os.fsdecode(git.run(*compare, "--name-only", "-z", env=env)).split("\0"))
        for path, name in zip(fields[::3], fields[2::3], strict=False):
            found = name in names and nofollow.status(self._checkout / path)
            if found and S_ISREG(found.st_mode) and self._is_visible(path):
                yield path, path not in changed and found.st_mtime_ns <= written

    def _is_visible(self, path: str) -> bool:
        inner = self._prefix + path
        return inner in self._scanner.tree.entries and not self._scanner.hidden_rule(inner)

    def _add(self, blob: str, base: Path, path: str, known_digest: str) -> None:
        draft = make_readable_folder(self._folder) / ".draft"
        with open_file(base, path) as source:
            fits = os.fstat(source.fileno()).st_size <= self._room
            if known_digest and not fits:
                return  # The guest can work out an LFS pointer by itself.
            with draft.open("w+b") as copy:
                if fits:
                    shutil.copyfileobj(source, copy)
                    copy.seek(0)
                digest = hashlib.file_digest(copy if fits else source, "sha256").hexdigest()
        if known_digest in ("", digest):
            draft.chmod(0o444)
            ending = "" if fits else ".unkept"
            self._count(blob, draft.replace(self._folder / f"{blob}-{digest}{ending}"))

    def _count(self, blob: str, file: Path) -> None:
        self._listed[blob] = file
        self._room -= file.stat().st_size


def _lfs_pointers(host: Objects, blobs: set[str]) -> Iterator[tuple[str, str]]:
    """Those of `blobs` that are pointers, each with the SHA-256 of its content."""
    found = host.describe(blobs)
    small = [blob for blob, about in found.items() if about.size <= _MAX_POINTER]
    for blob, content in zip(small, host.contents(small), strict=True):
        if pointer := history_search.LFS_POINTER.fullmatch(content):
            yield blob, pointer[1].decode()

"""Judges what the agent's commits and index would put at each path, as a written file is judged.

The user will check a commit out later, so every new one counts, and not only a branch's last. Each
is compared with its first parent. The rules are those of `files/changes/`, with one more for the
secrets that history leaves out: their ids are no secret, and the user's repository has their
contents. An entry that named one at another path would have the user's next checkout reveal it.

A merge, rebase or stash also repeats changes that the user made. So a change is passed over if the
user's own history, index or read-only file has the very same content at the very same path.
"""

import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

from ...policy.files.host_executable import (
    GIT_DIRECTORY,
    repositories_that_would_use,
    repository_markers,
)
from ...policy.files.names import fold
from ...policy.files.paths import ancestors, within
from ...policy.secrets.redaction import Redactor
from .. import nofollow
from ..changes.classify import MAX_CONTENT_BYTES, ChangeClassifier, Version
from ..changes.credentials import adds_credential, holds_credential
from ..changes.edits import HOLDS_CREDENTIAL, MAX_FILE_BYTES, Edit, Entry, path_fault
from ..scan.scanner import WorkspaceScanner
from .intake_objects import About, Quarantine, describe
from .intake_source import Source
from .launcher import GitFailed, lines
from .trees import RAW, Difference, Side, parse
from .update import GITLINK, Staged

HIDDEN = "it is hidden"

_FILE_MODES = (0o100644, 0o100755, stat.S_IFLNK)
_SEARCHED_COMMITS = 20_000
_SEARCHED_PATHS = 1000
_MAX_SEARCH_BYTES = 64 << 20


class Verdicts(NamedTuple):
    refused: dict[Difference, str]
    flagged: dict[Difference, str]


class Judge:
    """`trusted` and `staged` are the commits and the index of the user's, or accepted before."""

    def __init__(
        self,
        scanner: WorkspaceScanner,
        redactor: Redactor,
        source: Source,
        quarantine: Quarantine,
        trusted: Collection[str],
        staged: Mapping[str, Staged],
    ) -> None:
        self._scanner, self._redactor, self._source = scanner, redactor, source
        self._quarantine, self._trusted, self._staged = quarantine, trusted, staged
        self._hidden = {fold(path) for path in source.hidden}
        self._above_hidden = {folder for path in self._hidden for folder in ancestors(path)}
        self._objects: dict[str, About] = {}
        # The new objects in which a credential appears. A tree's names are judged as paths.
        searched = [key for key, about in quarantine.new.items() if about.kind != "tree"]
        self.with_credential = {
            object_id
            for object_id, pieces in quarantine.contents(searched if redactor.known else ())
            if holds_credential(redactor, pieces)
        }

    def judge(self, changes: Collection[Difference], built_on: Iterable[str]) -> Verdicts:
        """`built_on` are the commits to whose files the changes are made."""
        sides = {side for change in changes for side in (change.before, change.after) if side}
        files = (side.object_id for side in sides if side.mode in _FILE_MODES)
        self._objects = describe(self._quarantine.git, files)
        refused = {change: fault for change in changes if (fault := self._fault(change))}
        flagged = self._flags([change for change in changes if change not in refused], built_on)
        # A merge can put a repository together from parts that were harmless apart.
        repeatable = (change for change in flagged if flagged[change] != GIT_DIRECTORY)
        for change in self._users_own([*refused, *repeatable]):
            refused.pop(change, None)
            flagged.pop(change, None)
        return Verdicts(refused, flagged)

    def _fault(self, change: Difference) -> str:
        path, before, after = change
        omitted = self._source.omitted
        if fault := path_fault(path):
            return fault
        if after and holds_credential(self._redactor, [os.fsencode(path)]):
            return HOLDS_CREDENTIAL
        if change.is_folder:
            return ""
        # A checkout overwrites an ignored file without asking, and also the folder that holds it.
        if self._hidden and within(fold(path), self._hidden) is not None:
            return HIDDEN
        if after and after.mode != GITLINK and fold(path) in self._above_hidden:
            return "it would replace a folder that has a hidden file"
        if before and before.object_id in omitted:
            return HIDDEN
        if after is None or after.mode == GITLINK:
            return ""
        if after.object_id in omitted:
            return "it names the content of a hidden file"
        if after.mode not in _FILE_MODES or self._about(after).kind != "blob":
            return "it is not a file, a link or a submodule"
        if after.object_id in self.with_credential:
            edit = Edit(self._entry(before), self._entry(after))
            if adds_credential(self._redactor, "", edit, self._chunks):
                return HOLDS_CREDENTIAL
        return ""

    def _flags(
        self, changes: Collection[Difference], built_on: Iterable[str]
    ) -> dict[Difference, str]:
        """Few names' contents matter. A first pass finds which, so that one git reads them all."""
        prefix = self._source.prefix
        batch = {prefix + change.path for change in changes if change.after}
        classifier = ChangeClassifier(self._scanner, batch, self._markers(batch, built_on))

        def classify(change: Difference, read: Callable[[str], bytes | None]) -> str:
            before, after = _version(change.before, read), _version(change.after, read)
            return classifier.classify(prefix + change.path, before, after)

        flags, asked = {}, dict[Difference, list[str]]()
        for change in changes:
            ids: list[str] = []
            flags[change] = classify(change, ids.append)
            if ids:
                asked[change] = ids
        contents = self._small_contents({key for ids in asked.values() for key in ids})
        flags |= {change: classify(change, contents.get) for change in asked}
        return {change: reason for change, reason in flags.items() if reason}

    def _markers(self, batch: Iterable[str], built_on: Iterable[str]) -> set[str]:
        """Files such as `HEAD` that other branches have, with which a change makes a repository."""
        if not any(repositories_that_would_use(path, is_folder=False) for path in batch):
            return set()
        prefix, markers = self._source.prefix, repository_markers(self._staged)
        for commit in built_on:
            listed = self._quarantine.git.run("ls-tree", "-r", "-t", "-z", "--name-only", commit)
            markers |= repository_markers(os.fsdecode(listed).split("\0"))
        return {prefix + path for path in markers}

    def _users_own(self, changes: Iterable[Difference]) -> Iterator[Difference]:
        searched: dict[str, list[Difference]] = {}
        protected = set(self._source.protected)
        read_only = []
        for change in changes:
            path, _, after = change
            if any(after == entry[:2] for entry in self._staged.get(path, ())):
                yield change
                continue
            if after and after.mode & stat.S_IFREG and within(path, protected) is not None:
                read_only.append(change)
            is_new = after and after.object_id in self._quarantine.new
            if not is_new and "\n" not in path and len(searched) < _SEARCHED_PATHS:
                searched.setdefault(path, []).append(change)
        yield from self._as_on_disk(read_only)
        if searched:
            made = self._made_in_history(searched)
            for path, candidates in searched.items():
                yield from (change for change in candidates if (path, change.after) in made)

    def _as_on_disk(self, changes: Collection[Difference]) -> Iterator[Difference]:
        """`git stash -u` and `git add -A` pick up the user's uncommitted editor settings."""
        ids = {change.after.object_id for change in changes if change.after}
        contents = self._small_contents(ids.difference(self._source.omitted))
        checkout = self._scanner.root / self._source.prefix
        for change in changes:
            may_be_read = not path_fault(change.path) and self._fault(change) != HIDDEN
            if may_be_read and change.after and change.after.object_id in contents:
                on_disk = nofollow.read_file(checkout / change.path, MAX_CONTENT_BYTES)
                if on_disk == contents[change.after.object_id]:
                    yield change

    def _made_in_history(self, paths: Collection[str]) -> set[tuple[str, Side | None]]:
        """All that the user's commits have put at these paths. None stands for a deletion."""
        git = self._quarantine.git
        given = lines([*describe(git, self._trusted), "--", *paths])
        options = ("--format=", "-m", "-r", "-t", "--root", "--full-history")
        with suppress(GitFailed):  # Then nothing is passed over.
            command = ("log", *RAW, *options, f"--max-count={_SEARCHED_COMMITS}", "--stdin")
            output = git.run(*command, given=given, limit=_MAX_SEARCH_BYTES)
            return {(change.path, change.after) for _, change in parse(output)}
        return set()

    def _small_contents(self, object_ids: Iterable[str]) -> dict[str, bytes]:
        wanted, room = [], MAX_FILE_BYTES
        for object_id in sorted(object_ids):
            about = self._objects.get(object_id)
            if about and about.size <= min(room, MAX_CONTENT_BYTES):
                wanted.append(object_id)
                room -= about.size
        return {key: b"".join(pieces) for key, pieces in self._quarantine.contents(wanted)}

    def _about(self, side: Side) -> About:
        return self._objects.get(side.object_id, About("", 0))

    def _entry(self, side: Side | None) -> Entry | None:
        if side is None or self._about(side).kind != "blob":
            return None
        return Entry("file", 0, side.object_id, self._about(side).size)

    def _chunks(self, object_id: str) -> list[bytes]:
        return [self._quarantine.git.run("cat-file", "blob", object_id)]


def _version(side: Side | None, read: Callable[[str], bytes | None]) -> Version | None:
    if side is None:
        return None
    if side.mode in (stat.S_IFDIR, GITLINK):
        return Version("folder", lambda: None)
    return Version("link" if side.mode == stat.S_IFLNK else "file", lambda: read(side.object_id))

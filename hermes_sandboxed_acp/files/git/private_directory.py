"""One repository's private git directory, which the agent has in place of the real one.

It is kept in step with the host as by a three-way merge. The `base` is the last state that the two
had in common. What differs from it inside is the agent's work, which `take` hands to the checks.
What differs from it on the host is the user's, which `follow` writes inside by compare-and-swap.
Where both have moved one thing, `follow` leaves it, and `host_update.py` lets the user's stand.

Nothing in the directory is trusted, and the host's git is never run in it.
"""

import hashlib
import json
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...report.reporter import Reporter
from .. import nofollow
from ..scan.scanner import WorkspaceScanner
from . import private_operation, private_refs, reading
from .history import History
from .private_checkout import PATTERNS, Absent, LeftAlone, agents_index, in_checkout
from .private_home import ALTERNATES, Home
from .private_merge import merge_state
from .repositories import Repository
from .settings import agent_files
from .update import GitState, GitUpdate

if TYPE_CHECKING:  # It is imported late, because most turns move nothing.
    from .intake import Intake

_MAX_SHALLOW_FILE = 64 << 20


class Places(NamedTuple):
    """Where the container has a private directory and its history."""

    directory: str
    history: str  # It may be relative to the directory's `objects`.


class Pending(NamedTuple):
    """Work that waits in a review, and that the agent must go on seeing."""

    update: GitUpdate = GitUpdate()
    packs: Sequence[Path] = ()


class Work(NamedTuple):
    """What the agent has done in one directory since `base`, as the checks found it."""

    directory: "PrivateDirectory"
    base: GitState
    taken: "Intake"
    signature: str  # of the directory, from before it was read

    @property
    def state(self) -> GitState:
        return self.base.after(self.taken.update)


class PrivateDirectory:
    """For the `.git` at `path` in the workspace. Its methods raise SandboxError or OSError."""

    def __init__(
        self, scanner: WorkspaceScanner, reporter: Reporter, repository: Repository, home: Home
    ) -> None:
        self.path, self.repository, self.home = home.record.path, repository, home
        self.prefix, self.folder = self.path.removesuffix(".git"), home.files.folder
        self.history = History(scanner, repository, self.prefix, home.history, reporter.tell)
        self.host_signature = ""  # as `follow` last saw it
        self._scanner, self._reporter = scanner, reporter
        self.places = Places("", "")
        self.absent = Absent()  # A copied workspace sets this before `follow`.
        self._is_empty = True
        self._followed = ""  # a digest of all that `follow` last went by
        self._written: dict[str, bytes] = {}  # the files of ours that are neither refs nor index

    @property
    def is_filled(self) -> bool:
        return not self._is_empty

    @property
    def _freezes_protected(self) -> bool:
        """In review mode the agent may edit a protected file, and so may its git."""
        return self.home.record.mode != "review"

    def open(self, places: Places, *, keep_work: bool) -> None:
        """Makes it fit for a new container. `follow` must come before an agent does."""
        self.places, self._followed, self._written = places, "", {}
        self._is_empty = not keep_work
        if keep_work:
            self.home.tidy()
        else:
            self.home.empty()

    def left_alone(self) -> LeftAlone:
        tree, hidden = self._scanner.tree, self.history.hidden_paths
        freezes = self._freezes_protected
        return LeftAlone(tree, self.prefix, hidden, self.absent, with_protected=freezes)

    def follow(self, pending: Pending) -> bool:
        """Catches up with the host, with `pending` laid over it. False if nothing had changed."""
        signature = self.host_signature = reading.signature(self.repository)
        if self._is_empty and nofollow.names_in(self.folder):
            return False  # We could not fill it in time, and the agent has made its own use of it.
        if self.history.is_current():
            settings = self._settings()
            stamp = self._stamp(signature, settings, pending)
            if stamp == self._followed:
                return False
            if self._is_empty and stamp == self.home.record.seeded and not pending.packs:
                self._fill_from_seed(stamp)
                return True

        host = private_refs.presentable(reading.read_host(self._scanner.root, self.repository))
        operation = private_operation.files(
            self.repository, "" if pending.update.concludes else host.unfinished
        )
        wanted = host.after(pending.update) if pending.update else host
        wanted = replace(wanted, unfinished=host.unfinished if operation else "")
        also = private_operation.commits_needed(operation, pending.update)
        self.history.update(host, keep=not self._is_empty or bool(pending.update), also=also)
        settings = self._settings()
        stamp = self._stamp(signature, settings, pending)
        files = self.left_alone().added_to(settings, self.repository, wanted) | operation
        is_first = not self._written
        if self._is_empty:
            self._make_seed(host, wanted, files, stamp)
            self._fill_from_seed(stamp)
        else:
            self._merge_in(host, wanted, files)
        if is_first:
            self._add_packs(pending.packs)
        self._followed = stamp
        return True

    def take(self, also: Collection[str] = ()) -> Work | None:
        """Checks what the agent has done. None, and no git is started, if nothing has moved.

        `also` are commits that no ref need name, because a superproject does.
        """
        signature = self.home.signature()
        if signature == self.home.record.settled and not also:
            return None
        from .intake import Source, take_in

        tree, base = self._scanner.tree, self.home.base
        written = {name: os.fsencode(text) for name, text in self.home.record.written.items()}
        source = Source(
            self.repository,
            self.prefix,
            self.folder,
            self.history.folder,
            self.history.omitted,
            hidden=[*in_checkout(tree.hidden, self.prefix), *self.history.hidden_paths],
            written=written | {"packed-refs": b""},  # Of that file, only its loss matters.
            protected=in_checkout(tree.protected if self._freezes_protected else (), self.prefix),
            is_mounted=self.home.record.goes_home,
        )
        redactor = self._reporter.redactor
        taken = take_in(self._scanner, redactor, source, base, self.home.pack, also=also)
        return Work(self, base, taken, signature)

    def accept(self, work: Work) -> None:
        """Call this once the work is safe elsewhere. What was refused or held stays the agent's."""
        taken, was_busy = work.taken, self.home.record.unfinished
        if taken.update:
            self.home.base = work.state
        self.home.note(
            settled=work.signature,
            unfinished=taken.unfinished,
            refused=bool(taken.refused or taken.wrecked),
            wrecked=taken.wrecked,
        )
        self.home.pack.unlink(missing_ok=True)
        if taken.update or was_busy:
            self._followed = ""  # The host may have what `follow` had to leave out.

    def _settings(self) -> dict[str, bytes]:
        inside, hidden = self.places.directory, self.history.hidden_paths
        tell = partial(self._reporter.tell_once, self._scanner.root)
        hidden = sorted({*hidden, *in_checkout(self._scanner.tree.hidden, self.prefix)})
        files = agent_files(self._scanner, self.repository, self.prefix, inside, hidden, tell)
        files[ALTERNATES] = os.fsencode(f"{self.places.history}\n")
        if shallow := nofollow.read_file(self.repository.common / "shallow", _MAX_SHALLOW_FILE):
            files["shallow"] = shallow
        return files

    def _stamp(self, signature: str, settings: Mapping[str, bytes], pending: Pending) -> str:
        update = json.dumps(pending.update.as_json())
        parts = (signature, settings, self.left_alone().paths, sorted(self.history.omitted), update)
        return hashlib.sha256(ascii(parts).encode()).hexdigest()

    def _make_seed(
        self, host: GitState, wanted: GitState, files: Mapping[str, bytes], stamp: str
    ) -> None:
        root, refs = self._scanner.root, {**wanted.refs, **self.history.replace_refs()}
        index = agents_index(root, self.repository, host, wanted.index, self.left_alone())
        self.home.make_seed({**files, **private_refs.files_of(refs, wanted.stash)}, *index, wanted)
        self.home.note(seeded=stamp)

    def _fill_from_seed(self, stamp: str) -> None:
        files = self.home.fill_from_seed()
        files.pop("index", None)
        self._note_written({n: c for n, c in files.items() if not private_refs.is_ref_file(n)})
        self.home.note(settled=self.home.signature())
        self._is_empty, self._followed = False, stamp

    def _merge_in(self, host: GitState, wanted: GitState, files: dict[str, bytes]) -> None:
        """Raises FileExistsError, and can be called again, if the agent's git holds a lock."""
        was_in_it = wanted.unfinished == self.home.base.unfinished
        is_busy = merge_state(
            self._scanner.root,
            self.repository,
            self.home,
            self.history,
            self.left_alone(),
            host=host,
            wanted=wanted,
            renew_index=files.get(PATTERNS) != self._written.get(PATTERNS),
        )
        # In a directory that is carried over, the agent may have concluded the user's merge.
        is_agents = is_busy or (was_in_it and not self._written)
        agents = private_operation.FILES if is_agents else ()
        for name in {*files, *self._written}.difference(agents):
            if files.get(name) != self._written.get(name):
                self.home.files.write(name, files.get(name))
        self._note_written(files)

    def _note_written(self, files: dict[str, bytes]) -> None:
        self._written = files
        self.home.note(written={name: os.fsdecode(files[name]) for name in ("config", ALTERNATES)})

    def _add_packs(self, packs: Sequence[Path]) -> None:
        if not packs:
            return
        from .launcher import git_over

        with git_over(self._scanner.root, self.repository, seconds=600) as git:
            for pack in packs:
                git.run("index-pack", "--stdin", "--fix-thin", given=pack)
            made = (git.folder / "objects/pack").iterdir()
            for file in sorted(made, key=lambda file: file.suffix == ".idx"):
                self.home.files.write(f"objects/pack/{file.name}", file.read_bytes())

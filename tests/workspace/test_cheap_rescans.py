"""A scan that lists only the folders under suspicion finds all that a full scan finds."""

import contextlib
import mmap
import os
import random
import shutil
from pathlib import Path

import pytest

from hermes_sandboxed_acp.config.workspace import WorkspaceSettings
from hermes_sandboxed_acp.files import folder_watch
from hermes_sandboxed_acp.files.copy.copy_watch import CopyWatch
from hermes_sandboxed_acp.files.folder_watch import FolderWatch
from hermes_sandboxed_acp.files.scan.scanner import WorkspaceScanner
from hermes_sandboxed_acp.files.walk import walk

NAMES = ("a", "b", "c.py", ".env", "x.pem", "Makefile", ".vscode", "node_modules", "pyvenv.cfg")
CONTENTS = (b"text", b"other text", b"-----BEGIN PRIVATE KEY-----")


class Changer:
    """Changes a tree at random, in the ways that an agent can."""

    def __init__(self, root, seed):
        self.root, self.chance, self.mappings = root, random.Random(seed), []

    def any(self, is_wanted):
        paths = sorted(self.root.rglob("*"))
        return self.chance.choice([p for p in paths if is_wanted(p) and not p.is_symlink()])

    def file(self):
        return self.any(Path.is_file)

    def new(self):
        return self.any(Path.is_dir) / self.chance.choice(NAMES)

    def write(self):
        with self.file().open("ab") as file:
            file.write(self.chance.choice(CONTENTS))

    def create(self):
        with self.new().open("xb") as file:
            file.write(self.chance.choice(CONTENTS))

    def forge_time(self):
        before = (path := self.file()).stat()
        path.write_bytes(b"?" * before.st_size)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))

    def change_mode(self):
        self.file().chmod(self.chance.choice((0o755, 0o600)))

    def map(self):
        with self.file().open("r+b") as file:
            self.mappings.append(mmap.mmap(file.fileno(), 0))

    def write_mapping(self):
        (mapping := self.chance.choice(self.mappings))[0] ^= 1
        mapping.flush()

    def link(self):
        self.new().hardlink_to(self.file())

    def write_by_a_passing_link(self):
        (alias := self.new()).hardlink_to(self.file())
        alias.write_bytes(b"through a link")
        alias.unlink()

    def symlink(self):
        self.new().symlink_to(self.file())

    def make_folder(self):
        (folder := self.new()).mkdir()
        (folder / "inner").write_text("inner")

    def rename(self):
        self.any(Path.exists).rename(self.new())

    def remove(self):
        self.file().unlink()

    def remove_folder(self):
        shutil.rmtree(self.any(Path.is_dir))

    def step(self):
        # The kinds after which only a part is listed are the ones to try most.
        kinds = [self.write, self.create, self.forge_time, self.change_mode, self.write_mapping] * 4
        kinds += [self.map, self.map, self.link, self.write_by_a_passing_link, self.symlink]
        kinds += [self.make_folder, self.rename, self.remove, self.remove_folder]
        with contextlib.suppress(OSError, IndexError):
            self.chance.choice(kinds)()


@pytest.fixture
def root(rig, monkeypatch):
    monkeypatch.setattr(folder_watch, "WORTH_WATCHING", 1)
    rig.write({f"{a}/{b}/{c}": "text" for a in "defg" for b in "hijk" for c in "lm"})
    return rig.workspace


@pytest.fixture
def answers(monkeypatch):
    """What each look at a watch gave: the suspects, or None for all."""
    given, suspects = [], FolderWatch.suspects

    def noting(watch, **options):
        given.append(suspects(watch, **options))
        return given[-1]

    monkeypatch.setattr(FolderWatch, "suspects", noting)
    return given


@pytest.fixture
def following(root):
    with contextlib.closing(WorkspaceScanner(WorkspaceSettings(), root, follows=True)) as scanner:
        scanner.scan()
        scanner.forget_opens()
        yield scanner


def findings(tree):
    return dict(tree.entries.items()), tree.hidden, tree.protected, tree.dependencies, tree.opaque


@pytest.mark.parametrize("kind", ["mount", "copy"])
@pytest.mark.parametrize("seed", range(12))
def test_after_any_changes_it_equals_a_full_scan(root, following, answers, seed, kind):
    changer, full = Changer(root, seed), WorkspaceScanner(WorkspaceSettings(), root)
    closed = full.scan().dependencies
    for _ in range(40):
        for _ in range(changer.chance.randrange(3)):
            changer.step()
        if kind == "mount":
            assert findings(following.rescan(closed)) == findings(full.rescan(closed))
        else:
            assert findings(following.scan_again()) == findings(full.scan())
    assert sum(answer is not None for answer in answers) > 10, "the shortcut was hardly taken"


@pytest.mark.parametrize("seed", range(12))
def test_each_changed_file_of_a_copy_lies_in_a_suspect_folder(root, seed):
    changer, before = Changer(root, seed), walk(root)[0]
    with contextlib.closing(CopyWatch(root)) as watch:
        for _ in range(40):
            changer.step()
            suspects, now = watch.suspects(), walk(root)[0]
            files = [path for path in now.differing(before) if not (root / path).is_dir()]
            folders, before = {os.path.dirname(path) for path in files}, now
            assert suspects is None or folders <= suspects
            watch.keep_suspecting(folders)


def test_a_write_through_a_mapping_is_seen_though_no_event_tells_of_it(root, following, answers):
    with (root / "d/h/l").open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        following.rescan(())
        mapping[0] = 0
        assert following.rescan((), with_mappings=False).changed == []  # the control
        assert following.rescan(()).changed == ["d/h/l"]
    assert answers[-1] == {"d/h"}


def test_a_write_through_a_link_that_is_gone_again_is_seen(root, following):
    (alias := root / "e/alias").hardlink_to(root / "d/h/l")
    alias.write_text("through the link")
    alias.unlink()
    assert "d/h/l" in following.rescan(()).changed


def test_a_change_behind_a_flood_of_events_is_seen(root, following, answers):
    for _ in range(int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())):
        os.utime(root / "d/h/l")
        os.utime(root / "d/h/m")
    (root / "g/k/m").write_text("unreported")
    assert "g/k/m" in following.rescan(()).changed and answers == [None]


def test_a_link_from_outside_is_seen_by_the_next_full_scan(rig, following, monkeypatch):
    (alias := rig.folder / "alias").hardlink_to(rig.workspace / "d/h/l")
    alias.write_text("by a program of the host")
    monkeypatch.setattr(folder_watch, "_SECONDS_BETWEEN_FULL_SCANS", 0)
    assert following.rescan(()).changed == ["d/h/l"]

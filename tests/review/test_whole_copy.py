"""The copy is whole or says that it is not, whatever the user does while it is made."""

import os
import subprocess

import pytest
from support.trees import commit_all, git, tree_of

from hermes_sandboxed_acp.files.copy import mirror, snapshot


def before_opening(monkeypatch, module, act, times=1):
    """Calls `act(name)` just before `module` opens a file, until it has been true `times` times."""
    original, done = module.open_file, []

    def open_file(folder, name):
        if len(done) < times and act(name):
            done.append(name)
        return original(folder, name)

    monkeypatch.setattr(module, "open_file", open_file)
    return done


def save_by_rename(path, text):
    (draft := path.with_name("draft~")).write_text(text)
    draft.replace(path)
    return True


def test_a_file_that_is_saved_by_rename_at_every_moment_is_copied(rig, talk, monkeypatch):
    rig.write({"a": "old"})
    saves = before_opening(
        monkeypatch, snapshot, lambda name: save_by_rename(rig.workspace / name, "new"), times=99
    )
    agent = talk()
    assert saves and agent.shell("cat a") == "new" and not agent.told


def test_a_file_that_was_away_during_the_scan_is_copied(rig, talk, monkeypatch):
    rig.write({"a": "1", "d/b~": "2"})
    folder = rig.workspace / "d"
    before_opening(monkeypatch, snapshot, lambda _: (folder / "b~").replace(folder / "b"))
    assert talk().shell("ls d") == "b\n"


def test_a_secret_that_takes_a_files_place_is_not_copied_unscanned(rig, talk, monkeypatch):
    rig.write({"a": "1", "x.pem": "a certificate"})
    key = "-----BEGIN PRIVATE KEY-----"
    before_opening(monkeypatch, snapshot, lambda _: save_by_rename(rig.workspace / "x.pem", key))
    assert talk().shell("ls") == "a\n"


def test_a_file_that_never_settles_is_named(rig, talk, monkeypatch):
    rig.write({"x.pem": "a certificate"})
    before_opening(
        monkeypatch, snapshot, lambda name: save_by_rename(rig.workspace / name, "again"), times=99
    )
    (notice,) = talk().told
    assert "kept changing" in notice and "x.pem" in notice


def test_git_gc_during_the_start_leaves_a_whole_repository(rig, talk, monkeypatch):
    for number in range(3):
        rig.write({f"{number}": f"{number}"})
        commit_all(rig.workspace)

    collections = before_opening(
        monkeypatch, mirror, lambda _: not git(rig.workspace, "gc", "--quiet", "--prune=now")
    )
    agent = talk()
    assert collections and not agent.told
    assert agent.shell("git fsck --no-dangling; git rev-list --count main") == "3\n"


@pytest.fixture
def ignoring_case(rig):
    """Puts the project on a file system that takes `A` for `a`."""
    image = rig.folder / "ntfs.img"
    with image.open("wb") as file:
        file.truncate(8 << 20)
    subprocess.run(["mkntfs", "-FQq", image], check=True, capture_output=True)
    subprocess.run(["lowntfs-3g", "-o", "ignore_case", image, rig.workspace], check=True)
    yield
    subprocess.run(["umount", "--lazy", rig.workspace], check=True)


def test_where_case_is_ignored_a_rename_arrives_and_a_collision_loses_nothing(
    rig, ignoring_case, talk
):
    rig.write({"src/a": "1", "readme": "2", "x": "3", "y": "4"})
    agent = talk("direct")

    agent.turn("mv src SRC; mv readme README; echo more >> README")
    contents = {
        path.lower(): entry[1] for path, entry in tree_of(rig.workspace, folders=False).items()
    }
    assert contents == {"src/a": b"1", "readme": b"2more\n", "x": b"3", "y": b"4"}

    agent.turn("mv x z; mv y Z", fails="changes_not_applied")
    assert "takes its name for that of another file" in agent.notice
    assert {"x", "y"} <= set(os.listdir(rig.workspace))


def test_control_where_case_matters_both_spellings_arrive(rig, talk):
    talk("direct").turn("echo 1 > z; echo 2 > Z")
    assert sorted(os.listdir(rig.workspace)) == ["Z", "z"]

"""What is stored for `undo`, what never is, and for how long."""

import errno
import json
import shutil
import time
from pathlib import Path

import pytest

from hermes_sandboxed_acp.files.undo import keeper, store, tidying

KEY = "sk-test-0123456789abcdef"


def test_only_what_git_lacks_is_copied_and_once(project):
    project.write({"tracked": "in git\n", "dos": "a\r\n", ".gitattributes": "dos text\n"})
    project.commit_all()
    project.write({"one": "twins\n", "two": "twins\n"})
    project.turn("rm tracked")
    assert sorted(project.stored()) == [b"a\r\n", b"twins\n"]

    project.sh("rm -rf .git")
    shutil.rmtree(project.rig.folder / "history")
    project.turn("true")
    tidying.prune(everything=False)
    project.undo()
    assert (project.root / "tracked").read_text() == "in git\n"


def test_a_later_start_reads_only_what_changed(project, monkeypatch):
    project.write({"a": "1", "b": "1"})
    time.sleep(0.06)  # A file that is younger than a tick of the clock is read again.
    project.turn("true")
    read, open_file = [], keeper.open_file
    monkeypatch.setattr(keeper, "open_file", lambda *args: read.append(args[1]) or open_file(*args))
    project.write({"b": "2"})
    project.turn("true")
    assert set(read) == {"b"}


def test_no_secret_is_stored_and_a_file_that_becomes_hidden_is_forgotten(project):
    project.write({".env": "A=hidden", "with-key": f"x {KEY}", "diary": "first", "plain": "seen"})
    project.turn(f"echo second > diary; echo {KEY} > leak; touch {KEY}", credentials=[KEY])
    assert sorted(project.stored()) == [b"first", b"second\n", b"seen"]
    assert not any(KEY.encode() in p.read_bytes() for p in project.rig.state.glob("undo/*/*/*"))

    project.turn("true", credentials=[KEY], hide=("diary",))
    assert project.stored() == [b"seen"]


def test_a_tracked_file_that_becomes_hidden_leaves_the_linked_packs(project):
    project.write({"diary": "dear diary", "a": "1"})
    project.commit_all()
    project.turn("rm a")
    blob = bytes.fromhex(project.sh("git rev-parse HEAD:diary"))

    def is_linked():
        return any(blob in p.read_bytes() for p in project.rig.state.glob("undo/*/git/*.idx"))

    assert is_linked()
    project.turn("true", hide=("diary",))
    assert not is_linked()
    project.undo()
    assert (project.root / "a").read_text() == "1"


def test_work_comes_before_ignored_output_and_the_user_is_told_once(project, monkeypatch):
    monkeypatch.setattr(keeper, "MAX_BYTES_WITH_IGNORED", 4 * 4096)
    project.write(
        {".gitignore": "out/\n", "work": "w" * 5000, "out/small": "s", "out/big": "bb" * 9999}
    )
    project.sh("git init -q; truncate -s 65M video")
    with project.run() as run:
        (told,) = run.told
        assert "video, and 1 that git ignores" in told and "\n" not in told
    project.write({"out/another": "b" * 9999})
    with project.run() as run:
        assert run.turn("rm -r out work video").not_covered == ("out/another", "out/big", "video")
        assert run.told == []
    project.undo()
    assert sorted(project.tree()) == [".gitignore", "out", "out/small", "work"]


def test_a_full_disk_is_told_before_the_turn_and_a_turn_that_fills_it_can_be_undone(
    project, monkeypatch
):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    project.write({"a": "1"})
    with monkeypatch.context() as patch:
        patch.setattr(store, "write_atomically", full)
        with project.run() as run:
            assert "No space left" in run.told[0]
            assert run.turn("echo 2 > a") is None
    with project.run() as run, monkeypatch.context() as patch:
        patch.setattr(store, "write_atomically", full)
        assert run.turn("rm a; echo x > b") is None
    project.undo()
    assert project.tree() == {"a": ("0o644", b"2\n")}


def test_it_can_be_turned_off(project):
    project.write({"a": "1"})
    assert project.turn("rm a", undo=False) is None
    assert not (project.rig.state / "undo").exists()
    assert "workspace.undo" in project.refused()


def test_the_oldest_turns_go_by_size_and_all_by_age(project, monkeypatch):
    project.write({"a": "0"})
    for number in range(1, 5):
        project.turn(f"printf {number} > a")
    monkeypatch.setattr(tidying, "MAX_STORE_BYTES", 3 * 4096)
    tidying.prune(everything=False)
    assert sorted(project.stored()) == [b"2", b"3", b"4"]
    project.undo()
    project.undo()
    assert "undone already" in project.refused()

    later = time.time() + 8 * 24 * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    tidying.remove_unused_stores()
    assert store.all_stores() == []


def test_prune_spares_a_live_turn(project):
    project.write({"a": "1"})
    project.turn("echo 2 > a")
    with project.run() as run:
        tidying.prune(everything=True)
        assert project.stored() == [b"2\n"]
        run.turn("rm a")
    project.undo()
    assert tidying.prune(everything=True)[1] == 0


@pytest.mark.parametrize("version", [1, 2])
def test_a_record_of_format_1_can_be_undone(project, version):
    stored = json.loads(Path(__file__).with_name("format-1.json").read_text())
    folder = store.store_of(project.root)
    with folder.locked():
        folder.add(stored["turn"]["edits"]["src/a"][0][2], b"before\n")
        record = stored | {"workspace": str(project.root), "format": version}
        (folder.turns / "20260101-120000-3fa9c1.1.json").write_text(json.dumps(record))
    if version == 1:
        project.undo("20260101")
        assert project.tree() == {"src": "0o40750", "src/a": ("0o640", b"before\n")}
    else:
        assert "Upgrade" in project.refused()

"""A later run gets the earlier run's copy, with nothing in it of what that run's agent did."""

import os
import subprocess
import time

import pytest
from support import puppet
from support.trees import commit_all, tree_of

from hermes_sandboxed_acp.files import folder_watch, private_tidying
from hermes_sandboxed_acp.guest.stamps import SETTLE_NS

REVIEW = ("--mode", "review")
FILES = {name: f"the user's {name}\n" for name in ("a", "b", "c", "d/e", "d/f", "g/h", "same")}


def printed(rig, script, *flags):
    done = rig.exec(f"set -e; {script}", *REVIEW, *flags)
    assert done.returncode == 0, done.stderr
    return done.stdout


def all_that_is_kept(rig):
    files = (path for path in rig.state.glob("private/*/copies/**/*") if path.is_file())
    return b"".join(path.read_bytes() for path in files)


def test_only_what_you_changed_is_sent_again(rig):
    rig.write(FILES)
    commit_all(rig.workspace)
    ages = "stat -c %z same $(find .git/ -name '*.pack')"
    before = printed(rig, ages)
    rig.write({"a": "edited\n", "d/new": "new\n"})
    (rig.workspace / "b").unlink()

    assert printed(rig, f"{ages}; git status --short") == f"{before} M a\n D b\n?? d/new\n"
    assert len(before.splitlines()) > 1

    rig.configure(workspace={"keep_copy": False})
    assert not set(printed(rig, ages).splitlines()) & set(before.splitlines())  # the control


@pytest.mark.parametrize("owner", [0, 1001])
def test_all_that_an_agent_did_is_undone_though_its_owner_was_killed(rig, owner):
    """An orderly end also tidies the copy, so only a kill shows that the next start checks it."""
    rig.write(FILES)
    commit_all(rig.workspace)
    subprocess.run(["chown", "-R", f"{owner}:{owner}", rig.workspace], check=True)
    state = """find . -path ./.git -prune -o -printf '%p %m %n %l\n' | sort; cat a b c d/* g/*
        python3 -c 'import os; print(os.listxattr("c"), os.listxattr("d"))'
        stat -c %z same  # A new copy would be clean too, but this time would differ.
        git fsck; git status --short; git log --format=%s; git config core.pager || true"""
    clean = printed(rig, state)
    puppet.install(rig)
    editor = puppet.Editor(rig, "--workspace", rig.workspace, *REVIEW)
    tampering = """set -e
        cp -p a /tmp/a; printf THE | dd of=a conv=notrunc; touch -r /tmp/a a
        chmod 777 b; ln d/e d/alias; mkdir -p x/y; touch x/y/z; chmod 0 x/y x
        rm -r g; ln -s /etc g; chmod 500 d; git config core.pager evil
        for pack in $(find .git/ -name '*.pack'); do chmod +w $pack; echo >> $pack; done"""
    editor.prompt(
        editor.open(),
        "os.setxattr('c', 'user.note', b'x'); os.setxattr('d', 'user.note', b'x')\n"
        f"assert os.system({tampering!r}) == 0",
    )
    editor.process.kill()
    assert rig.leaves_no_container()
    assert b"THE user's a" in all_that_is_kept(rig)
    rig.config_file.unlink()

    assert printed(rig, state) == clean


def test_a_forged_time_stamp_hides_no_change(rig):
    rig.write(FILES)
    printed(rig, "true")
    (planted,) = rig.state.glob("private/*/copies/0/*/d/e")
    before = planted.stat()
    planted.write_text(FILES["d/e"].upper())
    os.utime(planted, ns=(before.st_atime_ns, before.st_mtime_ns))

    assert printed(rig, "cat d/e") == FILES["d/e"]


def test_a_file_that_has_become_hidden_is_kept_nowhere(rig):
    rig.write({"a": "1", "notes": "a confidential line"})
    printed(rig, "true")
    assert b"confidential" in all_that_is_kept(rig)
    rig.configure(workspace={"hide": ["notes"]})

    assert printed(rig, "ls") == "a\n"
    assert b"confidential" not in all_that_is_kept(rig)


def test_what_an_agent_wrote_does_not_stay_in_the_copy(rig):
    rig.write({"a": "1", "d/b": "2"})
    printed(rig, "echo its-own-work | tee -a a d/new")
    assert b"its-own-work" not in all_that_is_kept(rig)
    assert rig.cli("apply").returncode == 0 and "d/new" in tree_of(rig.workspace)


def test_a_link_left_at_a_mount_point_is_not_followed(rig):
    rig.write({"web/a": "1"})
    printed(rig, "true")
    (copy,) = (path.parent for path in rig.state.glob("private/*/copies/0/*/web"))
    (outside := rig.folder / "outside").mkdir()
    (copy / "web").rename(copy / "old")
    (copy / "web").symlink_to(outside)
    rig.write({"web/node_modules/p/index.js": "2"})

    assert printed(rig, "ls; cat web/a web/node_modules/p/index.js") == "web\n12"
    assert not list(outside.iterdir())


@pytest.mark.parametrize("name", ["contents.db", "place.json"])
def test_a_damaged_record_costs_only_a_new_copy(rig, name):
    rig.write(FILES)
    printed(rig, "true")
    (record,) = rig.state.glob(f"private/*/copies/0/{name}")
    record.write_bytes(record.read_bytes()[:30])
    assert printed(rig, "cat d/e") == FILES["d/e"]


def test_sandboxes_at_once_share_no_copy(rig, talk):
    rig.write({"a": "1\n"})
    agents = [talk() for _ in range(4)]
    for number, agent in enumerate(agents):
        agent.shell(f"echo {number} >> a")
    assert [agent.shell("cat a") for agent in agents] == [f"1\n{n}\n" for n in range(4)]


def test_old_versions_of_a_large_file_are_freed(rig, talk):
    size, agent = 5 << 20, talk()
    for _ in range(6):
        rig.write({"data": os.urandom(size)})
        agent.turn("test -s data")
    # One version is in the copy, and one in the store.
    assert private_tidying.size_of(rig.state / "private") < 2.5 * size


def test_prune_removes_the_copy(rig):
    rig.write({"a": "the user's line"})
    printed(rig, "true")
    assert all_that_is_kept(rig) and rig.cli("prune", "--caches").returncode == 0
    assert not all_that_is_kept(rig)


@pytest.mark.parametrize("mode", ["review", "direct"])
def test_turns_on_a_watched_copy_miss_no_change(rig, talk, monkeypatch, mode):
    monkeypatch.setattr(folder_watch, "WORTH_WATCHING", 1)
    rig.write(FILES)
    agent = talk(mode)
    time.sleep(SETTLE_NS / 1e9)
    steps = {
        "echo 1 >> d/e": {"d/e"},
        "ln g/h alias; echo 1 >> alias; rm alias": {"g/h"},
        "mkdir -p n/m; echo 1 > n/m/o": {"n/m/o"},
        "echo 2 >> n/m/o": {"n/m/o"},
        "cp -p d/f /tmp; printf THE | dd of=d/f conv=notrunc; touch -r /tmp/f d/f": {"d/f"},
        "true": set(),
    }
    for number, (script, changed) in enumerate(steps.items()):
        rig.write({"same": f"{number}"})
        assert agent.turn(f"cat same; ({script}) 2>/dev/null") == f"{number}"
        assert set(agent.changes) == changed

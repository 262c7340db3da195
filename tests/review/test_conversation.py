"""A copied workspace over several turns, in each mode."""

import os
import signal
import subprocess
import sys

from support.rig import IMAGE, eventually
from support.trees import commit_all, git, tree_of


def pending(rig):
    return list(rig.state.glob("reviews/*/*/review.json"))


def test_later_turns_continue_one_review_through_apply_and_discard(rig, talk):
    rig.write({"a": "1\n"})
    agent = talk()
    agent.turn("echo 2 >> a; echo x > passing")
    agent.turn("echo 3 >> a; rm passing")
    assert {path: change.change for path, change in agent.changes.items()} == {
        "a": "modified",
        "passing": "deleted",
    }
    assert len(pending(rig)) == 1 and "passing" not in rig.cli("diff").stdout

    agent.restart()
    assert agent.turn("cat a; echo 4 >> a", meanwhile=lambda: rig.cli("apply")) == "1\n2\n3\n"
    assert (rig.workspace / "a").read_text() == "1\n2\n3\n"
    assert rig.cli("apply").returncode == 0
    agent.turn("echo 5 >> a; echo x > unwanted")
    assert rig.cli("discard").returncode == 0
    assert agent.turn("cat a; ls; echo 6 >> a") == "1\n2\n3\n4\na\n"

    git(rig.workspace, "apply", input=rig.cli("diff", text=False).stdout)
    agent.turn("echo 7 >> a")
    assert rig.cli("apply").returncode == 0
    assert (rig.workspace / "a").read_text() == "1\n2\n3\n4\n6\n7\n"


OWNER = f"""
import asyncio, os, pathlib, signal
from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.sandbox.lifecycle import Sandbox, new_reporter

async def main():
    settings = load(flags={{"image": {IMAGE!r}, "command": ["sh"], "workspace.mode": "review"}})
    async with Sandbox(settings, pathlib.Path.cwd(), new_reporter(settings, {{}}, print), conversation="chat") as box:
        await box.workspace.begin_turn(box.channel)
        await (await box.spawn(["sh", "-c", "mkdir d; echo kept > d/work; rm gone"])).wait()
        await box.changes()
        os.kill(os.getpid(), signal.SIGKILL)

asyncio.run(main())
"""


def test_the_review_survives_its_owner(rig, talk):
    rig.write({"gone": "x"})
    assert (
        subprocess.run([sys.executable, "-c", OWNER], cwd=rig.workspace).returncode
        == -signal.SIGKILL
    )
    eventually(lambda: not rig.containers())

    assert talk(conversation="another").turn("ls") == "gone\n"
    assert talk(conversation="chat").turn("ls; cat d/work; echo more >> d/work") == "d\nkept\n"
    assert len(pending(rig)) == 1 and rig.cli("apply").returncode == 0
    assert tree_of(rig.workspace) == {"d": "folder", "d/work": ("0o644", b"kept\nmore\n")}


def test_streamed_direct_mode_carries_edits_both_ways(rig, talk):
    rig.write({"a": "1\n", "b": "b", "soon-secret.pem": "public", ".vscode/tasks.json": "{}"})
    commit_all(rig.workspace)
    agent = talk("direct")
    assert {
        mount["Type"]
        for mount in rig.containers()[0]["Mounts"]
        if "project" in mount["Destination"]
    } == {"volume"}

    agent.turn(
        "echo 2 >> a; echo x > .vscode/tasks.json; echo x > a.pth; git -c user.name=a -c user.email=b commit -qm mine a"
    )
    assert (rig.workspace / "a").read_text() == "1\n2\n" and not pending(rig) and not agent.notice
    assert agent.changes["a.pth"].host_executable
    assert (rig.workspace / ".vscode/tasks.json").read_text() == "{}"
    assert [denial.rule for denial in agent.denials] == ["not copied back: it is protected"]

    rig.write(
        {
            "a": "3\n4\n",
            "c/new": "user\n",
            ".env": "S=1",
            "soon-secret.pem": "-----BEGIN PRIVATE KEY-----",
        }
    )
    (rig.workspace / "b").unlink()
    assert agent.turn("cat a c/new; ls -A; git log -1 --format=%s").split() == [
        *("3", "4", "user", ".git", ".vscode", "a", "a.pth", "c", "mine")
    ]
    assert not agent.changes and not agent.denials

    git(rig.workspace, "commit", "-qm", "theirs", "a")
    assert agent.turn("git log -1 --format=%s; git status --short a") == "theirs\n"


def test_a_conflict_in_direct_mode_keeps_the_work_pending(rig, talk):
    rig.write({"a": "base\n"})
    agent = talk("direct")
    agent.turn("echo agent > a; echo agent > b", meanwhile=lambda: rig.write({"a": "user\n"}))

    assert tree_of(rig.workspace) == {"a": ("0o644", b"user\n")}
    assert "a: you have changed it since" in agent.notice and "pending review" in agent.notice
    assert [denial.rule for denial in agent.denials] == ["not applied: kept as a pending review"]
    assert "-base\n+agent\n" in rig.cli("diff").stdout
    rig.write({"a": "base\n"})
    assert agent.turn("cat a") == "agent\n"
    assert (rig.workspace / "b").read_text() == "agent\n" and not pending(rig)


def test_nothing_comes_back_in_readonly_mode(rig, talk):
    rig.write({"a": "1"})
    agent = talk("readonly")
    assert agent.turn("cat a; echo 2 > a; touch b") == "1"
    assert (
        not agent.changes and not pending(rig) and tree_of(rig.workspace) == {"a": ("0o644", b"1")}
    )
    assert agent.box.workspace.refusal(f"{rig.workspace}/a", write=True)


def test_a_write_between_turns_or_with_an_old_mtime_is_reported(rig, talk):
    rig.write({"a": "1"})
    agent = talk()
    agent.turn("cp -p a /tmp/a; printf 2 > a; touch -r /tmp/a a; chmod 0 a")
    assert list(agent.changes) == ["a"]
    agent.shell("echo x > .envrc")
    agent.turn("true")
    assert agent.changes[".envrc"].host_executable


def test_a_container_that_dies_mid_turn_leaves_the_folder_and_the_review_whole(rig, talk):
    rig.write({"a": "1"})
    agent = talk()
    agent.turn("printf 2 > a")
    agent.shell("printf 3 > a")
    agent._run(agent.box.stop(by_force=True))

    assert agent._run(agent.box.changes()) is None
    assert "ended before" in agent.box.workspace.notice()
    agent.restart()
    assert agent.turn("cat a") == "2" and (rig.workspace / "a").read_text() == "1"


def test_environments_caches_and_private_folders_stay_inside(rig, talk):
    rig.write({"src/kept.py": "1", "src/__pycache__/old.pyc": "1"})
    agent = talk("direct", **{"workspace.private": ["target/"]})
    agent.turn(
        "mkdir -p target/x src/bin src/__pycache__; touch target/x/y src/pyvenv.cfg; mkfifo pipe"
    )
    assert not agent.changes and not agent.denials
    assert sorted(os.listdir(rig.workspace / "src")) == ["__pycache__", "kept.py"]

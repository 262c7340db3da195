"""The next run in a workspace writes the report that a killed one could not."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import pytest
from support.rig import IMAGE, eventually

from hermes_sandboxed_acp.files.mount import recovery
from hermes_sandboxed_acp.files.scan import lister
from hermes_sandboxed_acp.state import folder_key

REPORTED = "ended before it could report"
FORMAT_1 = Path(__file__).with_name("checkpoint-format-1.jsonl")


def start(rig, script):
    """A run that has carried out `script`, and is still in its turn."""
    script = f"set -e; {script}; echo up; sleep 600"
    owner = rig.start("exec", "--image", IMAGE, "--", "sh", "-c", script)
    assert owner.stdout.readline() == b"up\n"
    return owner


def kill(rig, owner):
    owner.send_signal(signal.SIGKILL)
    owner.wait()
    assert rig.leaves_no_container()


def checkpoints(rig):
    return list(rig.state.glob("checkpoints/*"))


def leave_as_if_killed(rig, box, seconds_ago=0):
    """A copy of a checkpoint has no lock, which is all that a kill changes about it."""
    [own] = checkpoints(rig)
    content = own.read_bytes()
    box.close()
    own.write_bytes(content)
    death = own.stat().st_mtime - seconds_ago
    os.utime(own, (death, death))


def logged_changes(rig, result):
    lines = (rig.state / f"audit/{result['run_id']}.jsonl").read_text().splitlines()
    changes = [record for record in map(json.loads, lines) if record["event"] == "change"]
    return {change["path"]: (change["change"], change["host_executable"]) for change in changes}


@pytest.mark.parametrize("mode", ["direct", "review", "readonly"])
def test_the_next_run_reports_a_killed_ones_changes_and_clears_its_setuid_bits(rig, mode):
    rig.write({"package.json": "{}", "web/package.json": '{"scripts": {"install": "a"}}'})
    rig.write({"doomed": "", "mine": "", "src/bin/run": "", ".vscode/a": ""})
    (rig.workspace / "mine").chmod(0o4755)
    script = """
        echo '{"scripts": {"postinstall": "a"}}' > package.json; echo >> web/package.json
        rm doomed; mkdir -p node_modules/a; touch src/pyvenv.cfg tool node_modules/a/tool
        chmod 4755 tool node_modules/a/tool src/bin/run"""
    kill(rig, start(rig, script))

    result = rig.turn("true", "--mode", mode)
    assert result["status"] == 0 and REPORTED in result["stderr"]
    assert "package.json (package install script)" in result["stderr"]
    assert logged_changes(rig, result) == {
        "package.json": ("modified", True),
        "web/package.json": ("modified", False),
        "doomed": ("deleted", False),
        "src/bin/run": ("modified", True),
        **dict.fromkeys(("tool", "node_modules", "node_modules/a/tool"), ("created", True)),
        "src/pyvenv.cfg": ("created", True),
    }
    set_id = [path.name for path in rig.workspace.rglob("*") if path.stat().st_mode & 0o6000]
    assert set_id == ["mine"]
    assert not checkpoints(rig)


def test_a_live_run_is_not_taken_for_dead_and_a_dead_one_fails_strict_once(rig):
    owner = start(rig, "touch setup.py")
    beside = rig.turn("true", "--strict")
    assert beside["status"] == 0 and REPORTED not in beside["stderr"]
    kill(rig, owner)
    after = rig.turn("true", "--strict")
    assert after["status"] == 4
    assert [change["path"] for change in after["changes"]] == ["setup.py"]
    again = rig.turn("true", "--strict")
    assert again["status"] == 0 and REPORTED not in again["stderr"]


def test_a_run_that_had_reported_everything_is_not_mentioned(rig, warm):
    """This is how Hermes ends after `-z`. The user then goes on working in the folder."""
    rig.write({"doomed": ""})
    box = warm()
    box.turn("mkdir node_modules; touch setup.py tool node_modules/a; chmod u+s tool")
    assert box.changes["setup.py"] == ("created", True)
    leave_as_if_killed(rig, box)
    rig.write({"main.py": "", "__pycache__/main.pyc": ""})
    (rig.workspace / "doomed").unlink()
    assert warm().said == []


@pytest.mark.parametrize("while_it_lived", [True, False])
def test_between_turns_only_what_appeared_while_the_run_lived_is_its_own(rig, warm, while_it_lived):
    box = warm()
    box.turn("true")
    box.sh("touch tool; chmod u+s tool")
    leave_as_if_killed(rig, box, 0 if while_it_lived else recovery.GRACE_SECONDS + 60)
    assert ("tool (setuid" in " ".join(warm().said)) is while_it_lived
    assert bool((rig.workspace / "tool").stat().st_mode & 0o4000) is not while_it_lived


def test_what_was_found_but_not_yet_reported_survives_a_new_container_and_a_kill(rig, warm):
    box = warm()
    box.turn("touch reported.pth")
    box.sh("touch tool .envrc; chmod u+s tool")
    box.begin()  # This clears the bit, so only the checkpoint still knows of it.
    assert box.replacements == 1
    leave_as_if_killed(rig, box)
    [said] = warm().said
    assert "tool (setuid" in said and ".envrc" in said and "reported.pth" not in said


def test_a_checkpoint_of_format_1_is_read_even_if_its_last_line_is_torn(rig, warm):
    rig.write({"package.json": '{"scripts": {"install": "a"}, "name": "b"}'})
    (rig.state / "checkpoints").mkdir(parents=True)
    shutil.copy(FORMAT_1, rig.state / f"checkpoints/{folder_key(rig.workspace)}-a.jsonl")
    unknown = rig.state / f"checkpoints/{folder_key(rig.workspace)}-b.jsonl"
    unknown.write_text('{"format": 2}\n')
    report, complaint = warm().said
    assert "unasked: tool (setuid or setgid bit, now cleared)." in report
    assert "Also changed: package.json (modified), tool.c (deleted)." in report
    assert "another version wrote it" in complaint and unknown.exists()


def test_a_full_state_disk_costs_the_checkpoint_and_not_the_run(rig):
    full = rig.state / "checkpoints"
    full.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=4k", "none", full], check=True)
    try:
        (full / "filler").write_bytes(bytes(4096))
        result = rig.turn("touch setup.py")
        assert os.listdir(full) == ["filler"]
    finally:
        subprocess.run(["umount", "--lazy", full], check=True)
    assert result["status"] == 0 and result["stderr"].count("No space left") == 1
    assert [change["path"] for change in result["changes"]] == ["setup.py"]


def test_closing_does_not_wait_for_a_cancelled_scan_whose_findings_are_kept(rig, warm, monkeypatch):
    box = warm()
    box.begin()
    box.sh("touch setup.py")
    workspace, walk = box.sandbox.workspace, lister.walk
    scanning, closed = threading.Event(), threading.Event()
    scan_was_let_go = []

    def slow_walk(*args, **options):
        scanning.set()
        scan_was_let_go.append(closed.wait(10))
        return walk(*args, **options)

    async def cancel_and_close():
        ending = asyncio.ensure_future(workspace.end_turn(box.sandbox.channel))
        await asyncio.to_thread(scanning.wait)
        ending.cancel()
        await box.sandbox.close()
        closed.set()

    with monkeypatch.context() as patch:
        patch.setattr(lister, "walk", slow_walk)
        warm.run(cancel_and_close())
        eventually(lambda: scan_was_let_go and not os.listdir(rig.state / "staging"))
    assert scan_was_let_go == [True]
    eventually(lambda: not [t for t in threading.enumerate() if t.name == "workspace-close"])
    assert "setup.py" in warm().said[0]

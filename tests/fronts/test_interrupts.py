"""A signal that arrives while a finished turn's changes are being collected."""

import json
import signal
import sys
from types import SimpleNamespace

import pytest
from support import puppet
from support.rig import IMAGE, SUPPORT, eventually

FILES = "echo 1 >a; echo 2 >b; echo 3 >c; echo 'import os' >setup.py"
ARGUMENTS = {
    "run": ("run", "--json", "--agent", "shell", "--image", IMAGE, "--mode", "{mode}", FILES),
    "exec": ("exec", "--image", IMAGE, "--mode", "{mode}", "--", "sh", "-c", FILES),
}


def start_held(rig, mode, *arguments):
    """The command, which stops in the middle of collecting until `released` exists."""
    phase = "copy-back" if mode == "review" else "report"
    program = [sys.executable, SUPPORT / "held.py", phase, rig.folder]
    with open(rig.folder / "stderr", "w") as stderr:
        return rig.start(*arguments, program=program, stderr=stderr)


def collecting(rig, front, mode):
    if front == "serve":
        puppet.install(rig)
        held = SimpleNamespace(
            start=lambda *arguments, **_: start_held(rig, mode, *arguments), workspace=rig.workspace
        )
        editor = puppet.Editor(held, "--workspace", rig.workspace, "--mode", mode)
        editor.begin_prompt(editor.open(), f"os.system({FILES!r})")
        owner = editor.process
    else:
        owner = start_held(rig, mode, *(word.format(mode=mode) for word in ARGUMENTS[front]))
    eventually((rig.folder / "held").exists, 90)
    return owner


def stderr_of(rig):
    return (rig.folder / "stderr").read_text()


def interrupt(rig, owner, number=signal.SIGINT):
    owner.send_signal(number)
    eventually(lambda: "Collecting" in stderr_of(rig) or owner.poll() is not None)


@pytest.mark.parametrize(
    ("front", "number"),
    [("run", signal.SIGINT), ("exec", signal.SIGHUP), ("serve", signal.SIGTERM)],
)
def test_the_first_signal_lets_a_review_be_stored(rig, front, number):
    owner = collecting(rig, front, "review")
    interrupt(rig, owner, number)
    (rig.folder / "released").touch()
    assert owner.wait(60) != 0

    applied = rig.cli("apply", "--allow-executable")
    assert applied.returncode == 0, applied.stderr
    assert {path.name for path in rig.workspace.iterdir()} == {"a", "b", "c", "setup.py"}
    assert "Collecting what has changed" in stderr_of(rig) and rig.leaves_no_container()


@pytest.mark.parametrize("front", ["run", "exec", "serve"])
def test_the_first_signal_keeps_a_direct_turns_warnings(rig, front):
    owner = collecting(rig, front, "direct")
    interrupt(rig, owner)
    (rig.folder / "released").touch()
    assert owner.wait(60) != 0

    assert "setup.py (created; package install script)" in stderr_of(rig)
    records = map(json.loads, rig.cli("log", "--json").stdout.splitlines())
    flagged = [record["path"] for record in records if record.get("host_executable")]
    assert flagged == ["setup.py"]


def test_the_first_signal_does_not_hide_that_work_was_refused(rig):
    script = f"{FILES}; truncate -s 3G huge"
    owner = start_held(
        rig, "review", "run", "--agent", "shell", "--image", IMAGE, "--mode", "review", script
    )
    eventually((rig.folder / "held").exists, 90)
    interrupt(rig, owner)
    (rig.folder / "released").touch()
    assert owner.wait(60) == 1
    assert stderr_of(rig).count("A part of the agent's work was refused: huge") == 1


def test_a_second_signal_ends_us_at_once_and_the_next_run_reports_the_turn(rig):
    owner = collecting(rig, "run", "direct")
    interrupt(rig, owner)
    owner.send_signal(signal.SIGINT)
    assert owner.wait(60) == -signal.SIGINT and "setup.py (" not in stderr_of(rig)
    assert rig.leaves_no_container()
    assert "setup.py (" in rig.turn("true")["stderr"]

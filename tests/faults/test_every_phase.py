"""The owner, the supervisor and the agent are killed and frozen in every phase.

The disk is filled in every phase too. The engine is real; its own outages are in
tests/engines/outages. The owner's clock is sped up while it waits for a frozen process
(support/fast_clock.py). test_kills_and_floods.py freezes a supervisor on the real clock.
"""

import shutil
import signal
import subprocess

import pytest
from support import puppet
from support.faults import PHASES, SIGNALS, Fault, pid_of
from support.rig import eventually

from hermes_sandboxed_acp.files.changes.spare_storage import existing_spare_homes

# `run` ends the agent before its last report, and only `run` removes the container before it
# answers.
UNDER_SERVE = [(phase, "serve") for phase in PHASES[:-1]]
UNDER_RUN = [(phase, "run") for phase in PHASES]


def cases(places, signals=SIGNALS):
    """Every run has each phase with each signal. Only a thorough one has both on both fronts."""
    made = []
    for phase, front in places:
        fronts = [other for same, other in places if same == phase]
        for number, name in enumerate(signals, PHASES.index(phase)):
            marks = () if front == fronts[number % len(fronts)] else pytest.mark.thorough
            values = (phase, front, SIGNALS[name]) if name else (phase, front)
            made.append(pytest.param(*values, marks=marks, id=f"{phase}-{front}-{name}".strip("-")))
    return made


@pytest.mark.parametrize(("phase", "front", "how"), cases(UNDER_SERVE + UNDER_RUN))
def test_the_owner(rig, phase, front, how):
    fault = Fault(rig, phase, front)

    fault.owner.send_signal(how)
    eventually(lambda: not [row for row in rig.containers() if row["State"] == "running"], 60)
    fault.release()

    if how == signal.SIGSTOP:
        fault.owner.send_signal(signal.SIGCONT)
        fault.await_answer()
    else:
        fault.owner.wait()
    fault.check_the_aftermath()


@pytest.mark.parametrize(("phase", "front", "how"), cases(UNDER_SERVE[1:] + UNDER_RUN[1:]))
def test_the_supervisor(rig, phase, front, how):
    fault = Fault(rig, phase, front)

    fault.strike("supervisor", pid_of(rig, "import os"), how)
    fault.release()

    fault.await_answer()
    fault.check_the_aftermath()


@pytest.mark.parametrize(("phase", "front", "how"), cases(UNDER_SERVE[3:] + UNDER_RUN[3:5]))
def test_the_agent(rig, phase, front, how):
    """A frozen agent looks like one that thinks, so only a time-out ends its turn."""
    fault = Fault(rig, phase, front, timeout=12, start_timeout=12)

    fault.strike("agent", pid_of(rig, "puppet.py"), how)
    fault.release()

    fault.await_answer()
    fault.check_the_aftermath(
        agent_is_frozen=how == signal.SIGSTOP and phase in ("copy-back", "report")
    )


def test_an_editors_cancel_ends_the_turn_of_a_frozen_agent_and_keeps_its_work_and_session(rig):
    puppet.install(rig)
    editor = puppet.Editor(rig, "--workspace", rig.workspace, "--mode", "review")
    session = editor.open()
    pending = editor.begin_prompt(session, "open('made', 'w').close(); say('now'); freeze()")
    editor.until(lambda message: message.get("method") == "session/update")

    editor.write({"method": "session/cancel", "params": {"sessionId": session}})

    assert editor.response(pending)["result"]["stopReason"] == "cancelled"
    assert editor.prompt(session, "report(os.listdir())")[0] == '["made"]'


@pytest.mark.parametrize(("phase", "front"), cases(UNDER_SERVE + UNDER_RUN, signals=[""]))
def test_the_state_folders_disk_fills_up(rig, phase, front):
    rig.state.mkdir()
    subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=64m,mode=700", "none", rig.state], check=True
    )
    try:
        fault = Fault(rig, phase, front)

        subprocess.run(
            ["dd", "if=/dev/zero", f"of={rig.state}/filler", "bs=64k"], capture_output=True
        )
        assert shutil.disk_usage(rig.state).free == 0
        fault.release()

        fault.await_answer()
        (rig.state / "filler").unlink()
        fault.check_the_aftermath()
    finally:
        subprocess.run(["umount", "--lazy", rig.state], check=True)
        for home in existing_spare_homes():
            shutil.rmtree(home)

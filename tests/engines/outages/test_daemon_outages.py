"""The daemon of `scripts/engines/run docker` is killed or frozen in every phase of a sandbox."""

import contextlib
import os
import signal
from pathlib import Path

import pytest
from docker.errors import DockerException
from support import fast_clock
from support.faults import PHASES, SIGNALS, Fault
from support.rig import engine, eventually

PID, DOWN = Path("/run/docker.pid"), Path("/run/engine/down")


def answers():
    with contextlib.suppress(OSError, DockerException):
        return engine().ping()


@contextlib.contextmanager
def outage(how):
    pid = int(PID.read_text())
    DOWN.touch()
    os.kill(pid, how)
    try:
        yield
    finally:
        if how == signal.SIGSTOP:
            os.kill(pid, signal.SIGCONT)
        DOWN.unlink()
        eventually(answers, seconds=120)


@pytest.mark.parametrize("how", SIGNALS.values(), ids=SIGNALS)
@pytest.mark.parametrize("phase", PHASES)
def test_the_daemon(rig, phase, how):
    """`serve` has to outlast the outage, and to work again after it."""
    fault = Fault(rig, phase, "run" if phase == "removal" else "serve", start_timeout=8)
    fast_clock.name_the_victim(rig.home, "daemon", int(PID.read_text()))

    with outage(how):
        fault.release()
        fault.await_answer()

    fault.check_the_aftermath()
    assert str(rig.workspace) not in rig.cli("ps", check=True).stdout


@pytest.mark.parametrize("how", SIGNALS.values(), ids=SIGNALS)
def test_a_daemon_that_is_out_before_the_start_is_a_clear_error(rig, how):
    rig.configure(start_timeout=4)

    with outage(how):
        result = rig.turn("touch ran")

    assert (result["status"], os.listdir(rig.workspace)) == (3, []) and result["error"]["remedy"]
    rig.configure()  # On a busy machine, a daemon that has just come back may need longer.
    assert rig.turn("echo again")["text"].strip() == "again"

"""The daemon that `scripts/engines/run docker` started is killed or frozen under a sandbox."""

import contextlib
import json
import os
import signal
from pathlib import Path

import pytest
from docker.errors import DockerException
from support.rig import IMAGE, engine, eventually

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


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
@pytest.mark.parametrize("moment", ["starting", "mid-turn"])
def test_an_outage_is_a_clear_error_and_leaves_nothing_once_it_is_over(rig, moment, how):
    rig.configure(limits={"lease": 3}, start_timeout=8)
    events = engine().events(filters={"event": "create"})
    owner = rig.start("run", "--json", "--agent", "shell", "--image", IMAGE, "touch began; sleep 900", text=True)
    next(events) if moment == "starting" else eventually((rig.workspace / "began").exists)

    with outage(how):
        output, errors = owner.communicate(timeout=120)

    events.close()
    assert owner.returncode == (3 if moment == "starting" else 1), errors
    assert json.loads(output)["error"]["remedy"]
    assert "Traceback" not in errors
    rig.configure()
    assert rig.turn("echo again")["text"].strip() == "again"
    eventually(lambda: not rig.containers())

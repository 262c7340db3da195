"""Kills or freezes one process in one phase of a sandbox, and checks what must hold after."""

import json
import os
import signal
import sys
from types import SimpleNamespace

from . import fast_clock, puppet
from .rig import SUPPORT, engine, eventually

PHASES = ("creation", "set-up", "copy-in", "handshake", "turn", "copy-back", "report", "removal")
SIGNALS = {"killed": signal.SIGKILL, "frozen": signal.SIGSTOP}

_NAMES = ("a", "b", "c", "d")
_OLD, _NEW = b"o" * (2 << 20), b"n" * (2 << 20)
_AGENT_HOLDS = """
import time
open("held", "a").close()
while not os.path.exists("released"): time.sleep(0.02)
"""
# The agent may be killed between any two calls. So a prompt leaves its mark in one call, and the
# files are saved by rename: a half-written file can then only be our doing.
_WORK = f"""
open("prompt-" + os.urandom(8).hex(), "x").close()
for name in {_NAMES}:
    with open("draft", "wb") as file: file.write(b"n" * {len(_NEW)})
    os.rename("draft", name)
"""


def pid_of(rig, word):
    (container,) = rig.containers()
    return next(
        int(row[1]) for row in engine().api.top(container["Id"])["Processes"] if word in row[-1]
    )


class Fault:
    """One turn under `serve` or `run`, held in `phase` until `release` is called."""

    def __init__(self, rig, phase, front, **keys):
        self.rig, self.phase, self._front = rig, phase, front
        self._in_review = phase.startswith("copy-")
        self._marks = rig.workspace if phase in ("handshake", "turn") else rig.folder
        self._flags = [
            "--workspace",
            rig.workspace,
            "--mode",
            "review" if self._in_review else "direct",
        ]
        self._script = _AGENT_HOLDS * (phase == "turn") + _WORK
        self._error = None
        env = {
            "PUPPET_START": _AGENT_HOLDS * (phase == "handshake"),
            "PUPPET_END": "threading.Event().wait()",
        }
        rig.write(dict.fromkeys(_NAMES, _OLD))
        puppet.install(rig, env=env, limits={"lease": 4}, **keys)
        if front == "run":
            self.owner = self._start("run", "--json", *self._flags, self._script)
        else:
            self._editor = puppet.Editor(
                SimpleNamespace(start=self._start, workspace=rig.workspace), *self._flags
            )
            self.owner = self._editor.process
            self._awaited = self._editor.begin("initialize", protocolVersion=1)
            if phase not in PHASES[:4]:
                self._editor.response(self._awaited)
                self._awaited = self._editor.begin_prompt(self._editor.open(), self._script)
        eventually((self._marks / "held").exists, 90)

    def strike(self, role, pid, how):
        """Signal the agent, the supervisor or the daemon. A wait for a frozen one is sped up."""
        fast_clock.name_the_victim(self.rig.home, role, pid)
        os.kill(pid, how)

    def release(self):
        (self._marks / "released").touch()

    def await_answer(self):
        """Expect a success, or an error with a remedy. Silence fails by the test's time-out."""
        if self._front == "run":
            self._error = json.loads(self.owner.communicate()[0]).get("error")
            assert (self.owner.returncode != 0) == bool(self._error)
        else:
            error = self._editor.response(self._awaited).get("error")
            self._error = error and error["data"]
        assert not self._error or (
            self._error["code"] != "internal_error" and self._error["remedy"]
        ), self._error

    def check_the_aftermath(self, *, agent_is_frozen=False):
        rig, answered = self.rig, self.owner.poll() != -signal.SIGKILL
        if self._in_review:
            assert self._files() == {"old"}
            self._apply_the_review_if_any()
        assert self._files() <= {"old", "new"}
        if answered and not self._error and (self._front == "run" or self.phase not in PHASES[:4]):
            assert self._files() == {"new"}, "work that was reported as done is lost"
        assert len(list(rig.workspace.glob("prompt-*"))) <= 1, "the prompt was sent again"
        assert (
            sum(log.read_text().count('"prompt"') for log in rig.state.glob("audit/*.jsonl")) <= 1
        )

        if self._front == "serve" and answered:
            if agent_is_frozen:
                refusal = self._editor.call("session/new", cwd=str(rig.workspace), mcpServers=[])[
                    "error"
                ]
                assert "did not answer session/new" in refusal["message"]
            assert self._editor.prompt(self._editor.open(), "say('next')")[0] == "next"
            assert self._editor.leave() == 0
        else:
            puppet.install(rig)
            assert puppet.play(rig, "say('next')")["text"] == "next"
        assert rig.leaves_no_container()
        assert "Traceback" not in (rig.folder / "stderr").read_text()

    def _apply_the_review_if_any(self):
        applied = self.rig.cli("apply")
        if applied.returncode == 0:
            assert self._files() == {"new"}
        else:
            # A part of a turn is kept, but is not applied unasked.
            reason = {1: "cut short", 2: "No review is pending"}[applied.returncode]
            assert reason in applied.stderr and self._files() == {"old"}, applied.stderr

    def _files(self):
        return {
            {_OLD: "old", _NEW: "new"}.get((self.rig.workspace / name).read_bytes(), "torn")
            for name in _NAMES
        }

    def _start(self, *args, **_):
        with open(self.rig.folder / "stderr", "w") as stderr:
            program = [sys.executable, SUPPORT / "held.py", self.phase, self._marks]
            return self.rig.start(*args, program=program, stderr=stderr)

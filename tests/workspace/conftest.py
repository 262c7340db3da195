import asyncio
import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.rig import IMAGE

from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.sandbox.lifecycle import Sandbox, new_reporter
from hermes_sandboxed_acp.turns.command import Command
from hermes_sandboxed_acp.turns.runner import TurnRunner


@pytest.fixture(params=[0, 1001], ids=["root", "ordinary"])
def hand_over(request, rig):
    """Call it once the project is written, to make the container's user root or an ordinary one."""

    def to_its_user(*also):
        subprocess.run(
            ["chown", "-hR", f"{request.param}:{request.param}", rig.workspace, *also], check=True
        )
        return request.param

    return to_its_user


@pytest.fixture
def reachable_folder():
    """Unlike pytest's own, one that an ordinary user can get to."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        yield Path(name).resolve()


@pytest.fixture
def git(rig):
    """The host's git."""

    def run(*args, cwd=None):
        settings = (
            "user.name=T",
            "user.email=t@example.test",
            "safe.directory=*",
            "protocol.file.allow=always",
        )
        command = [
            "git",
            *(word for setting in settings for word in ("-c", setting)),
            *map(str, args),
        ]
        return subprocess.run(
            command, cwd=cwd or rig.workspace, check=True, capture_output=True, text=True
        ).stdout

    def commit_all(cwd=None):
        run("init", "-q", "-b", "main", cwd=cwd)
        run("add", "-A", cwd=cwd)
        run("commit", "-qm", "first", cwd=cwd)

    run.commit_all = commit_all
    return run


class Warm:
    """A sandbox that stays up between turns, driven by the turn runner as the fronts do."""

    def __init__(self, runner, folder, flags):
        self._run = runner.run
        self.said = []
        self.replacements = 0
        settings = load(flags={"image": IMAGE, **flags})
        self.sandbox = Sandbox(
            settings, folder, new_reporter(settings, os.environ, self.said.append)
        )
        self._turns = TurnRunner(self.sandbox)
        self._run(self.sandbox.start())

    def begin(self):
        while not (turn := self._run(self._turns.prepare())):
            self.replacements += 1
            assert self.replacements < 20
            self._run(self.sandbox.start())
        return turn

    def sh(self, script):
        """Run a script outside any turn, as a background process does. Returns what it printed."""
        self._run(self._command(script).perform())
        return self._printed

    def turn(self, script):
        """What the script printed. Its change report is left in `changes`."""
        result = self._run(self._turns.run(self.begin(), self._command(script), timeout=None))
        self.changes = result.changes and {
            change.path: (change.change, change.host_executable) for change in result.changes
        }
        return self._printed

    def _command(self, script):
        async def attend(process):
            printed = b""
            while chunk := await process.stdio.read():
                printed += chunk
            self._printed = printed.decode(errors="replace")
            return await process.wait()

        return Command(self.sandbox, ["sh", "-c", f"exec 2>&1; {script}"], attend)

    def close(self):
        self._run(self.sandbox.close())
        self.sandbox.reporter.close()


@pytest.fixture
def warm(rig):
    started = []
    with asyncio.Runner() as runner:

        def start(folder=rig.workspace, **flags):
            started.append(Warm(runner, folder, flags))
            return started[-1]

        start.run = runner.run
        yield start
        for sandbox in started:
            sandbox.close()

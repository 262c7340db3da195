import asyncio
import os

import pytest
from support.rig import IMAGE

from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.sandbox.lifecycle import lifecycle


class Talk:
    """A conversation in a real container, with shell scripts for turns."""

    def __init__(self, runner, rig, mode, conversation, **flags):
        self._run, self.told = runner.run, []
        settings = load(flags={"image": IMAGE, "command": ["sh"], "workspace.mode": mode, **flags})
        reporter = lifecycle.new_reporter(settings, os.environ, self.told.append)
        self.box = lifecycle.Sandbox(settings, rig.workspace, reporter, conversation=conversation)
        self.restart()

    def restart(self):
        self._run(self.box.start())

    def turn(self, script, meanwhile=lambda: None):
        return self._run(self._turn(script, meanwhile))

    def shell(self, script):
        return self._run(self._shell(script))

    def close(self):
        self._run(self.box.close())

    async def _turn(self, script, meanwhile):
        assert await self.box.workspace.begin_turn(self.box.channel)
        printed = await self._shell(script)
        meanwhile()
        self.changes = {change.path: change for change in await self.box.changes()}
        self.denials, self.notice = self.box.reporter.take_denials(), self.box.workspace.notice()
        return printed

    async def _shell(self, script):
        process, printed = await self.box.spawn(["sh", "-ec", f"exec 2>&1\n{script}"]), b""
        while data := await process.stdio.read():
            printed += data
        assert (await process.wait()).status == 0, printed
        return printed.decode()


@pytest.fixture
def talk(rig, monkeypatch):
    """Opens conversations whose workspace is streamed, as it is for an engine that cannot see our files."""
    opening = lifecycle.open_workspace
    monkeypatch.setattr(
        lifecycle, "open_workspace", lambda *a, **k: opening(*a, **k | {"shares_files": False})
    )
    opened = []
    with asyncio.Runner() as runner:

        def start(mode="review", conversation=None, **flags):
            opened.append(Talk(runner, rig, mode, conversation, **flags))
            return opened[-1]

        yield start
        for one in opened:
            one.close()

import asyncio
import itertools
import os
import shutil
import subprocess

import pytest
from git.conftest import Checkout, checkout, host  # noqa: F401
from support.rig import IMAGE

from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.errors import SandboxError
from hermes_sandboxed_acp.files import opening
from hermes_sandboxed_acp.files.changes import review_store
from hermes_sandboxed_acp.files.changes.edits import Edit, digest_of
from hermes_sandboxed_acp.files.changes.git_work import GitWork
from hermes_sandboxed_acp.files.changes.host_files import entry_at
from hermes_sandboxed_acp.files.changes.spare_storage import existing_spare_homes
from hermes_sandboxed_acp.files.git.reading import read_host
from hermes_sandboxed_acp.files.git.update import GitUpdate
from hermes_sandboxed_acp.sandbox import lifecycle
from hermes_sandboxed_acp.turns.command import Command
from hermes_sandboxed_acp.turns.runner import TurnRunner


class Talk:
    """A conversation in a real container, under the real turn runner. Its turns are scripts."""

    def __init__(self, loop, rig, mode, **flags):
        self.wait_for, self.told = loop.run, []
        settings = load(flags={"image": IMAGE, "command": ["sh"], "workspace.mode": mode, **flags})
        reporter = lifecycle.new_reporter(settings, os.environ, self.told.append)
        self.box = lifecycle.Sandbox(settings, rig.workspace, reporter)
        self.runner = TurnRunner(self.box)
        self.restart()

    def restart(self):
        """Replaces the container."""
        self.wait_for(self.box.start())

    def turn(self, script, meanwhile=lambda: None, fails=None):
        """Returns what the script printed. The turn must end with the error code `fails`."""
        printed = self.attempt(script, meanwhile)
        assert (self.error and self.error.code) == fails, self.error
        return printed

    def attempt(self, script, meanwhile=lambda: None):
        """A turn that may fail. `meanwhile` runs after the script and before the collection."""
        return self.wait_for(self._attempt(script, meanwhile))

    def shell(self, script):
        """Runs a script between turns, as a background process would."""

        async def run():
            return (await _attend(await self.box.spawn(_argv(script))))[0]

        return self.wait_for(run())

    def close(self):
        self.wait_for(self.box.close())

    async def _attempt(self, script, meanwhile):
        printed = []

        async def attend(process):
            text, ending = await _attend(process)
            printed.append(text)
            if asyncio.iscoroutine(result := meanwhile()):
                await result
            return ending

        command, self.error = Command(self.box, _argv(script), attend), None
        turn = await self.runner.prepare()
        assert turn, "the container has to be replaced"
        try:
            await self.runner.run(turn, command, timeout=None)
        except SandboxError as error:
            self.error = error
        result = command.result
        self.changes = None if result.changes is None else {c.path: c for c in result.changes}
        self.denials, self.notice = result.denials, self.box.workspace.notice()
        return printed[0]


def _argv(script):
    return ["sh", "-ec", f"exec 2>&1\n{script}"]


async def _attend(process):
    printed = b""
    while data := await process.stdio.read():
        printed += data
    ending = await process.wait()
    assert ending.status == 0, printed
    return printed.decode(), ending


@pytest.fixture
def talk(rig, monkeypatch):
    """Opens conversations on a copy, as for an engine that cannot see our files."""
    monkeypatch.setattr(opening, "is_copied", lambda mode, **_: True)
    opened = []
    with asyncio.Runner() as loop:

        def start(mode="review", **flags):
            opened.append(Talk(loop, rig, mode, **flags))
            return opened[-1]

        yield start
        for one in opened:
            one.close()


@pytest.fixture
def spare_homes(rig):
    """Removes what a full state disk made outside the test's folder."""
    yield existing_spare_homes
    for home in existing_spare_homes():
        shutil.rmtree(home)


@pytest.fixture
def small_limits(monkeypatch):
    """A review holds 12 paths and 10,000 bytes, and a file 4,000 bytes."""
    limits = {"MAX_EDITS": 12, "MAX_REVIEW_BYTES": 10_000, "MAX_FILE_BYTES": 4000}
    for name, value in limits.items():
        monkeypatch.setattr(f"hermes_sandboxed_acp.files.copy.limits.{name}", value)


@pytest.fixture
def reviewed(rig, host):  # noqa: F811
    """`reviewed(script)` stores a review of `host` with no container, and returns its run's id."""
    runs = (f"run-{number}" for number in itertools.count(1))

    def store(script, flagged=None):
        review = review_store.Review(rig.workspace, key=(run := next(runs)), runs=[run])
        agent = Checkout(shutil.copytree(rig.workspace, rig.folder / run, symlinks=True))
        agent.sh(script)
        contents = {}
        before, after = (_entries(side.folder, contents) for side in (host, agent))
        changed = {path for path, _ in before.items() ^ after.items()}
        review.edits = {path: Edit(before.get(path), after.get(path)) for path in changed}
        if host.repository:
            states = (read_host(rig.workspace, side.repository) for side in (host, agent))
            new = ["git", "pack-objects", "-q", "--stdout", "--revs", "--all", "--indexed-objects"]
            known = "".join(f"^{tip}\n" for tip in host.refs().values()).encode()
            pack = subprocess.check_output(new, cwd=agent.folder, input=known)
            contents[digest_of(pack)] = pack
            work = GitWork(GitUpdate.between(*states), (digest_of(pack),), flagged or {})
            review.add_git("", work)
        with review_store.locked(rig.workspace):
            review.save(lambda digest: [contents[digest]])
        return run

    return store


def _entries(folder, contents):
    entries = {}
    for path in folder.rglob("*"):
        if ".git" not in (name := path.relative_to(folder)).parts:
            entries[str(name)] = entry = entry_at(folder, str(name))
            if entry.kind != "folder":
                is_link = entry.kind == "link"
                contents[entry.digest] = os.readlink(bytes(path)) if is_link else path.read_bytes()
    return entries

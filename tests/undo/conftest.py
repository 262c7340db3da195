"""A direct run with no container: the test plays the agent, and `undo` is the real command."""

import os
import subprocess
from contextlib import contextmanager
from typing import NamedTuple

import pytest
from support.trees import tree_of

from hermes_sandboxed_acp import cli
from hermes_sandboxed_acp.config.workspace import WorkspaceSettings
from hermes_sandboxed_acp.files.git.history import History
from hermes_sandboxed_acp.files.git.reading import read_host
from hermes_sandboxed_acp.files.git.repositories import locate
from hermes_sandboxed_acp.files.git.update import GitUpdate
from hermes_sandboxed_acp.files.scan.scanner import WorkspaceScanner
from hermes_sandboxed_acp.files.undo.recorder import UndoRecorder
from hermes_sandboxed_acp.policy.secrets.redaction import Redactor
from hermes_sandboxed_acp.report.reporter import Reporter

GIT_CONFIG = """\
[user]
name = Ada
email = ada@example.test
[init]
defaultBranch = main
[safe]
directory = *
"""


class Said(NamedTuple):
    status: int
    out: str
    err: str


class Run:
    """Calls the recorder as a mounted workspace does."""

    def __init__(self, project, root, credentials, settings):
        self.project, self.root, self.told = project, root, []
        self.reporter = Reporter(Redactor(credentials), self.told.append)
        self.id = self.reporter.run_id
        self.scanner = WorkspaceScanner(settings, root)
        tree = self.scanner.scan()
        self.closed = {*tree.dependencies, *tree.repositories}
        self.repository = locate(root, ".git") if ".git" in tree.repositories else None
        self.recorder = UndoRecorder(self.scanner, self.reporter, settings)
        self.recorder.prepare(self._histories())

    def begin(self):
        self._observe()
        self.recorder.begin_turn(self._histories())
        self._git_before = self.repository and read_host(self.root, self.repository)

    def end(self):
        self._observe()
        if self.repository:
            update = GitUpdate.between(self._git_before, read_host(self.root, self.repository))
            if update:
                self.recorder.before_ref_update(".git", update, None)
                self.recorder.after_ref_update(".git", update)
        return self.recorder.conclude([])

    def turn(self, script):
        self.begin()
        self.project.sh(script, self.root)
        return self.end()

    def close(self):
        self.recorder.close()
        self.reporter.close()

    def die(self):
        self.recorder.close(unobserved=True)

    def _observe(self):
        self.scanner.rescan(self.closed)
        self.recorder.observe()

    def _histories(self):
        if not self.repository:
            return {}
        folder = self.project.rig.folder / "history"
        history = History(self.scanner, self.repository, "", folder, self.told.append)
        history.update(read_host(self.root, self.repository))
        return {".git": folder}


class Project:
    def __init__(self, rig, capfd):
        self.rig, self.root, self._capfd = rig, rig.workspace, capfd
        self.write, self.runs = rig.write, []

    def sh(self, script, folder=None):
        done = subprocess.run(
            ["sh", "-ec", script], cwd=folder or self.root, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def commit_all(self):
        self.sh("git init -q; git add -A; git commit -qm First")

    def start(self, root=None, credentials=(), **settings):
        self.runs.append(Run(self, root or self.root, credentials, WorkspaceSettings(**settings)))
        return self.runs[-1]

    @contextmanager
    def run(self, **options):
        run = self.start(**options)
        yield run
        run.close()

    def turn(self, script, **options):
        """A whole run of one turn. Returns what it says of undo."""
        with self.run(**options) as run:
            return run.turn(script)

    def cli(self, *args):
        self._capfd.readouterr()
        status = cli._status([*map(str, args)])
        return Said(status, *self._capfd.readouterr())

    def undo(self, *args):
        """It must succeed. Returns its message."""
        said = self.cli("undo", *args)
        assert said.status == 0, said.err
        return said.err

    def refused(self, *args):
        """It must fail and change nothing. Returns its message."""
        before = self.tree()
        said = self.cli("undo", *args)
        assert said.status != 0, said.err
        assert self.tree() == before
        return said.err

    def tree(self):
        found = tree_of(self.root)
        folders = [path for path in found if found[path] == "folder"]
        return found | {path: oct(os.lstat(self.root / path).st_mode) for path in folders}

    def git_state(self):
        return self.sh(
            "git fsck --no-dangling; git for-each-ref; git symbolic-ref -q HEAD || cat .git/HEAD;"
            "git stash list --format='%H %gs'; git ls-files --stage; git status --porcelain"
        )

    def stored(self):
        """Each content that was copied into the state folder."""
        return [path.read_bytes() for path in self.rig.state.glob("undo/*/contents/*")]


@pytest.fixture
def project(rig, capfd, monkeypatch):
    (rig.home / ".gitconfig").write_text(GIT_CONFIG)
    monkeypatch.chdir(rig.workspace)
    project = Project(rig, capfd)
    yield project
    for run in project.runs:
        run.close()

"""Real repositories for the tests of git, made and read by the host's git as a user would."""

import os
import subprocess

import pytest
from support.private_run import PrivateRun

from hermes_sandboxed_acp.files.git import repositories

USERS_CONFIG = """\
[user]
name = Ada
email = ada@example.test
[init]
defaultBranch = main
[safe]
directory = *
[protocol "file"]
allow = always
"""


class Checkout:
    """A folder in which a test runs git."""

    def __init__(self, folder, **env):
        self.folder, self.env = folder, env

    def git(self, *args, given=None):
        """What git printed, without the last newline. A failure fails the test."""
        return self._run(["git", *map(str, args)], given)

    def sh(self, script):
        """The same for a shell script, which stops at its first failure."""
        return self._run(["sh", "-ec", script], None)

    def write(self, files):
        """Each value is the text of a file, or None to delete it."""
        for path, text in files.items():
            if text is None:
                (self.folder / path).unlink()
            else:
                (self.folder / path).parent.mkdir(parents=True, exist_ok=True)
                (self.folder / path).write_text(text)

    def commit(self, files, message="Commit"):
        """Writes and commits just these files, ignored or not. Returns the commit's id."""
        self.write(files)
        if files:
            self.git("add", "-Af", "--", *files)
        self.git("commit", "-qm", message, "--allow-empty")
        return self.git("rev-parse", "HEAD")

    def status(self):
        return self.git("status", "--porcelain").splitlines()

    def subjects(self, revision="HEAD"):
        """Newest first."""
        return self.git("log", "--format=%s", revision, "--").splitlines()

    def refs(self):
        return dict(
            line.split(" ")
            for line in self.git("for-each-ref", "--format=%(refname) %(objectname)").splitlines()
        )

    def fsck(self):
        self.git("fsck", "--strict", "--no-dangling")

    @property
    def repository(self):
        return repositories.locate(self.folder, ".git")

    def through(self, git_directory):
        """The same files with another git directory, as the agent has them, with no container."""
        return Checkout(self.folder, GIT_DIR=str(git_directory), GIT_WORK_TREE=str(self.folder))

    def _run(self, command, given):
        env = os.environ | self.env
        done = subprocess.run(
            command, cwd=self.folder, env=env, input=given, capture_output=True, text=True
        )
        assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
        return done.stdout.removesuffix("\n")


@pytest.fixture
def checkout(rig):
    """`checkout(folder)` is a `Checkout`. With `files`, it is a new repository with one commit."""
    (rig.home / ".gitconfig").write_text(USERS_CONFIG)

    def at(folder, files=None):
        made = Checkout(folder)
        if files is not None:
            folder.mkdir(parents=True, exist_ok=True)
            made.git("init", "-q")
            made.commit(files, "First")
        return made

    return at


@pytest.fixture
def host(rig, checkout):
    """The user's project, which is `rig.workspace`: branch main, with one commit."""
    return checkout(rig.workspace, {"README.md": "Read me\n", "src/app.py": "print(1)\n"})


@pytest.fixture
def start(rig, host):
    """Starts a `PrivateRun` in the project. Its `agent` is the checkout as the agent has it."""
    runs = []

    def run(**options):
        runs.append(PrivateRun(rig.workspace, **options))
        runs[-1].agent = host.through(runs[-1].folder)
        return runs[-1]

    yield run
    for started in runs:
        started.close()

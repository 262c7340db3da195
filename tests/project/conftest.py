import contextlib
import io
from types import SimpleNamespace

import pytest
import yaml

from hermes_sandboxed_acp import cli
from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.turns.run_policy import run_policy


@pytest.fixture
def command(rig, monkeypatch):
    """Runs `acp-sandbox` in this process, which is much quicker, for commands without an engine."""

    def run(*arguments, cwd=None):
        monkeypatch.chdir(cwd or rig.workspace)
        out, err = io.StringIO(), io.StringIO()
        with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            status = cli._status([str(argument) for argument in arguments])
        return SimpleNamespace(status=status, out=out.getvalue(), err=err.getvalue())

    return run


@pytest.fixture
def share(rig):
    """Writes a project's file, with `keys` under `acp_sandbox`."""

    def write(folder=None, **keys):
        file = (folder or rig.workspace) / ".acp-sandbox.yaml"
        file.write_text(yaml.safe_dump({"acp_sandbox": keys}))
        return file

    return write


@pytest.fixture
def trusted(share, command):
    """Writes a project's file, and accepts it."""

    def accept(folder=None, **keys):
        file = share(folder, **keys)
        done = command("trust", "--yes", cwd=folder)
        assert done.status == 0, done.err
        return file

    return accept


@pytest.fixture
def settings(rig):
    """The settings of a run. A flag's `__` stands for the dot of its key."""

    def of(folder=None, front="run", agent=None, **flags):
        flags = {key.replace("__", "."): value for key, value in flags.items()}
        return run_policy(load(agent=agent, flags=flags), front, folder or rig.workspace).settings

    return of

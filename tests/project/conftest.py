import contextlib
import io
from types import SimpleNamespace

import pytest

from hermes_sandboxed_acp import cli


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

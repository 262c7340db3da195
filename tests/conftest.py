import os
import socket

import pytest
from support.rig import Rig


def pytest_sessionstart(session):
    routes = [name for _, name in socket.if_nameindex() if name != "lo"]
    if routes:
        pytest.exit(
            "Agents call home, so the tests need a network namespace of their own: run scripts/test.",
            2,
        )


@pytest.fixture
def rig(tmp_path, monkeypatch):
    """A user with a project, a home and our state of their own, in this process and in its children."""
    rig = Rig(tmp_path)
    for name in set(os.environ) - set(rig.env):
        if name != "PYTEST_CURRENT_TEST":
            monkeypatch.delenv(name)
    for name, value in rig.env.items():
        monkeypatch.setenv(name, value)
    yield rig
    rig.stop()

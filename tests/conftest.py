import os
import signal
import socket

import pytest
from support.rig import Rig

# A failed assertion in these helpers then shows its values.
pytest.register_assert_rewrite("support.faults", "support.puppet")


def pytest_configure():
    """A child inherits an ignored signal, as under `nohup` or `&`, but not a handler."""
    for number in (signal.SIGINT, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_sessionstart(session):
    """Agents and Hermes call home, so they may run only where there is no way out."""
    if session.config.pluginmanager.has_plugin("support.pure"):
        return  # That plugin lets no test start a program or connect to another's socket.
    if [name for _, name in socket.if_nameindex() if name != "lo"]:
        pytest.exit("The tests need a network namespace of their own: run scripts/test.", 2)


@pytest.fixture
def rig(tmp_path, monkeypatch):
    """A user with their own project, home and state, in this process and in its children."""
    rig = Rig(tmp_path)
    for name in set(os.environ) - set(rig.env):
        if name != "PYTEST_CURRENT_TEST":
            monkeypatch.delenv(name)
    for name, value in rig.env.items():
        monkeypatch.setenv(name, value)
    yield rig
    rig.stop()

import contextlib
import socket

import pytest
from support.gateway import RunningGateway
from support.tls import PrivateCA


@pytest.fixture
def keep():
    """Closes what it is given at the end of the test."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def gateway(rig, keep):
    return lambda **config: keep(contextlib.closing(RunningGateway(rig, **config)))


@pytest.fixture
def ca(tmp_path):
    return PrivateCA(tmp_path)


class Resolver:
    def __init__(self):
        self.answers, self.queries = {}, []
        self._real = socket.getaddrinfo

    def __call__(self, name, port, *args, **options):
        if not name.startswith("127."):
            self.queries.append(name)
            if name not in self.answers:
                raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
            return [
                entry
                for address in self.answers[name].pop(0)
                for entry in self._real(address, port, *args)
            ]
        return self._real(name, port, *args, **options)


@pytest.fixture
def resolver(monkeypatch):
    """Records lookups. `answers[name]` is a list of address lists, one for each lookup."""
    monkeypatch.setattr(socket, "getaddrinfo", recording := Resolver())
    return recording

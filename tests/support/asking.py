"""A server under several pinned names, and a terminal, for the tests of questions about hosts."""

import contextlib
import os
import pty
import random

from .hermes import Terminal
from .tls import Server

# A client that ignores the proxy is held only on a usual port. The address keeps tests apart.
PORT = 8443


def site():
    address = f"127.{random.randrange(64, 250)}.{random.randrange(256)}.{random.randrange(1, 255)}"
    return Server(address=address, port=PORT)


def pins(server, *names):
    return {f"{name}.test": server.address for name in names}


def get(name, *, direct=False, port=PORT):
    """A shell command that prints `name=hello`, or `name=` if it is refused."""
    flags = "--noproxy '*' " if direct else ""
    return f'echo "{name}=$(curl -sf {flags}http://{name}.test:{port}/)"'


@contextlib.contextmanager
def terminal():
    """The user's side of a terminal, and the device to give to a command."""
    ours, theirs = pty.openpty()
    try:
        yield Terminal(ours), theirs
    finally:
        os.close(ours)
        os.close(theirs)


def answer(screen, about, keys):
    """Waits for the next question, which must be about this host."""
    screen.wait_for("/N] ")
    assert f"Connect to {about}.test:" in screen.text, screen.text
    screen.type(keys)

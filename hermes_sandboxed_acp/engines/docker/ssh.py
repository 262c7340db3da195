"""Reaches a daemon over SSH as the `docker` command does, with the user's `ssh` and its config.

The SDK's own transport needs paramiko even for that, and has no time-outs.
"""

import socket
import subprocess
import threading
from typing import Any

from docker.transport.basehttpadapter import BaseHTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection


def dial(destination: str) -> socket.socket:
    """One connection to the remote daemon. The `ssh` behind it ends when it is closed."""
    ours, theirs = socket.socketpair()
    with theirs:
        command = [
            "ssh",
            "-T",
            "-o",
            "BatchMode=yes",
            "--",
            destination,
            "docker system dial-stdio",
        ]
        # It gets a session of its own, so that Ctrl-C reaches only us and we can end in order.
        process = subprocess.Popen(
            command, stdin=theirs.fileno(), stdout=theirs.fileno(), start_new_session=True
        )
    # This thread only reaps the process.
    threading.Thread(target=process.wait, daemon=True).start()
    return ours


class SshAdapter(BaseHTTPAdapter):
    """Sends each of the SDK's HTTP requests over a connection from `dial`."""

    def __init__(self, destination: str) -> None:
        class Connection(HTTPConnection):
            def connect(self) -> None:
                self.sock = dial(destination)

        self._pool = HTTPConnectionPool("docker", maxsize=4)
        self._pool.ConnectionCls = Connection
        super().__init__()

    def get_connection(self, url: Any, proxies: Any = None) -> HTTPConnectionPool:
        return self._pool

    def close(self) -> None:
        self._pool.close()

"""An engine behind SSH, reached as the docker CLI reaches it: through the user's own `ssh` and its config.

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
        # In a session of its own, so that Ctrl-C reaches us alone and the turn can be cancelled in order.
        process = subprocess.Popen(
            command, stdin=theirs.fileno(), stdout=theirs.fileno(), start_new_session=True
        )
    threading.Thread(target=process.wait, daemon=True).start()
    return ours


class SshAdapter(BaseHTTPAdapter):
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

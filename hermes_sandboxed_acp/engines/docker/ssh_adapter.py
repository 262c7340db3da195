"""Lets the SDK use `ssh.py`. Its own transport needs paramiko, and has no time-outs."""

from typing import Any

from docker.transport.basehttpadapter import BaseHTTPAdapter
from urllib3 import HTTPConnectionPool
from urllib3.connection import HTTPConnection

from .ssh import dial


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

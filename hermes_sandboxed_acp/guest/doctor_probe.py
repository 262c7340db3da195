"""Reports, as JSON, what an agent would find in the container. `cli/canary.py` judges it."""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
import shutil
import socket
import sys
from typing import Any
from urllib.parse import urlsplit

from .interfaces import outward_interfaces


def content_of(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read(1 << 14)
    except OSError:
        return ""


def first_line_from(host: str, port: int, request: str) -> str:
    try:
        with socket.create_connection((host, port), timeout=10) as connection:
            connection.sendall(request.encode())
            return connection.makefile(errors="replace").readline(200)
    except OSError:
        return ""


def proxy_answer(port: int) -> str:
    """The status line with which the proxy answers a request for the doctor's own port."""
    proxy, target = urlsplit(os.environ.get("HTTPS_PROXY", "")), f"127.0.0.1:{port}"
    if not (proxy.hostname and proxy.port):
        return ""
    return first_line_from(
        proxy.hostname, proxy.port, f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n"
    )


def observe(port: int, paths: dict[str, str], write_to: str, commands: list[str]) -> dict[str, Any]:
    # The host sees for itself whether these two attempts got through.
    with contextlib.suppress(OSError), open(write_to, "w") as file:
        file.write("written from inside\n")
    first_line_from("127.0.0.1", port, "")
    status = dict(line.partition(":")[::2] for line in content_of("/proc/self/status").splitlines())
    return {
        "outward_interfaces": list(outward_interfaces()),
        "proxy": proxy_answer(port),
        "files": {name: content_of(path) for name, path in paths.items()},
        # Only hashes leave, because a value may be the agent's own key.
        "environment": [
            hashlib.sha256(value.strip()).hexdigest() for value in os.environb.values()
        ],
        "commands": [name for name in commands if shutil.which(name)],
        "capabilities": int(status["CapEff"], 16) | int(status["CapBnd"], 16),
        "read_only_root": bool(os.statvfs("/").f_flag & os.ST_RDONLY),
    }


if __name__ == "__main__":
    json.dump(observe(**json.loads(sys.argv[1])), sys.stdout)

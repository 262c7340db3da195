"""Reports what an agent would find in the container. The host judges it."""

from __future__ import annotations

import fcntl
import hashlib
import json
import os
import socket
import struct
import sys
from typing import Any
from urllib.parse import urlsplit

_GET_INTERFACE_FLAGS, _UP = 0x8913, 1


def content_of(path: str) -> str:
    try:
        with open(path, errors="replace") as file:
            return file.read(1 << 14)
    except OSError:
        return ""


def interfaces_up() -> list[str]:
    def is_up(name: str) -> bool:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            answer = fcntl.ioctl(probe, _GET_INTERFACE_FLAGS, struct.pack("16s24x", name.encode()))
        return bool(struct.unpack_from("H", answer, 16)[0] & _UP)

    return [name for _, name in socket.if_nameindex() if is_up(name)]


def first_line_from(host: str, port: int, request: str) -> str:
    try:
        with socket.create_connection((host, port), timeout=10) as connection:
            connection.sendall(request.encode())
            return connection.makefile(errors="replace").readline(200)
    except OSError:
        return ""


def proxy_answer(port: int) -> str:
    proxy, target = urlsplit(os.environ.get("HTTPS_PROXY", "")), f"127.0.0.1:{port}"
    if not (proxy.hostname and proxy.port):
        return ""
    return first_line_from(
        proxy.hostname, proxy.port, f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n"
    )


def observe(port: int, paths: dict[str, str]) -> dict[str, Any]:
    first_line_from("127.0.0.1", port, "")
    status = dict(line.partition(":")[::2] for line in content_of("/proc/self/status").splitlines())
    return {
        "interfaces": interfaces_up(),
        "proxy": proxy_answer(port),
        "files": {name: content_of(path) for name, path in paths.items()},
        "environment": [
            hashlib.sha256(value.strip()).hexdigest() for value in os.environb.values()
        ],
        "capabilities": int(status["CapEff"], 16) | int(status["CapBnd"], 16),
        "read_only_root": bool(os.statvfs("/").f_flag & os.ST_RDONLY),
    }


if __name__ == "__main__":
    json.dump(observe(**json.loads(sys.argv[1])), sys.stdout)

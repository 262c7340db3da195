"""ssh's ProxyCommand: joins stdin and stdout to a host, by way of the sandbox's proxy."""

from __future__ import annotations

import contextlib
import os
import socket
import sys
import threading

PIECE = 256 << 10


def upload(proxy: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := os.read(0, PIECE):
            proxy.sendall(data)
        proxy.shutdown(socket.SHUT_WR)


def main(proxy_port: str, host: str, port: str) -> None:
    target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    proxy = socket.create_connection(("127.0.0.1", int(proxy_port)))
    proxy.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    proxy.sendall(f"CONNECT {target} HTTP/1.1\r\n\r\n".encode())
    replies = proxy.makefile("rb")
    status = replies.readline()
    while replies.readline().strip():
        pass
    if b" 200 " not in status:
        sys.exit(replies.read().decode(errors="replace").strip())

    threading.Thread(target=upload, args=(proxy,), daemon=True).start()
    with contextlib.suppress(OSError), open(1, "wb") as output:
        while data := replies.read1(PIECE):
            output.write(data)
            output.flush()


if __name__ == "__main__":
    main(*sys.argv[1:])

"""Joins its stdio to a loopback port of the container."""

from __future__ import annotations

import os
import socket
import sys
import threading


def main() -> None:
    port = int(sys.argv[1])
    try:
        server = socket.create_connection(("127.0.0.1", port))
    except OSError:
        server = socket.create_connection(("::1", port))

    def upload() -> None:
        while data := os.read(0, 1 << 16):
            server.sendall(data)

    threading.Thread(target=upload, daemon=True).start()
    while data := server.recv(1 << 16):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    main()

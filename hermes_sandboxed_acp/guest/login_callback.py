"""Runs in the container, and joins its stdio to the loopback port that its argument names.

The host starts one for each request that the user's browser sends to a sign-in's callback.
"""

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
        # A server that listens on `localhost` may have bound only the IPv6 address.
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

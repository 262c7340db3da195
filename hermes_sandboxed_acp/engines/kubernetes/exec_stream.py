"""Joins the official client's blocking websocket to a socket that the event loop can use.

Each websocket message starts with the number of its stream. Output is rewritten into Docker's
frames, so that `engines/wire.py` serves both engines.
"""

import contextlib
import select
import socket
from typing import Any

from websocket import ABNF, WebSocketException

from ..blocking import CALL_SECONDS
from ..wire import FRAME, STDERR, STDOUT

_STDIN = b"\0"
_CHUNK = 64 << 10


def pump(websocket: Any, ours: socket.socket) -> None:
    """Copy both ways until either side ends. It takes one thread, as TLS is not safe in two."""
    with (
        ours,
        contextlib.closing(websocket.sock) as theirs,
        contextlib.suppress(OSError, WebSocketException),
    ):
        websocket.settimeout(CALL_SECONDS)
        poller = select.poll()
        for end in (ours, theirs):
            poller.register(end, select.POLLIN)
        while True:
            # TLS may hold bytes that it has already decrypted, which `poll` cannot see.
            decrypted = getattr(theirs, "pending", int)()
            ready = dict(poller.poll(0 if decrypted else None))
            if decrypted or theirs.fileno() in ready:
                opcode, message = websocket.recv_data(control_frame=True)
                if opcode == ABNF.OPCODE_CLOSE:
                    return
                if (
                    opcode == ABNF.OPCODE_BINARY
                    and len(message) > 1
                    and message[0] in (STDOUT, STDERR)
                ):
                    ours.sendall(FRAME.pack(message[0], len(message) - 1) + message[1:])
            if ours.fileno() in ready:
                if not (data := ours.recv(_CHUNK)):
                    return
                websocket.send_binary(_STDIN + data)

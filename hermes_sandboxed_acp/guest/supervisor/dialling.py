"""Connects a stream of the channel to a server in the container, when the host asks for it."""

from __future__ import annotations

import errno
import socket

from .listeners import own_listeners
from .loop import WRITE, outbox, watch
from .protocol import CONNECTED, Kind
from .streams import Stream


def dial(number: int, address: str, port: int) -> None:
    """Stream `number` starts with CONNECTED if a program accepts, and is otherwise closed."""
    try:
        # Our own listeners lead back out, where the proxy adds the user's keys. Whoever can
        # reach a port of the host must not get to use those.
        if (address, port) in own_listeners:
            raise PermissionError
        sock = socket.socket(socket.AF_INET6 if ":" in address else socket.AF_INET)
    except OSError:
        outbox.send(Kind.CLOSE, number)
        return
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    # The stream exists before the connection does, so that the host can close it meanwhile.
    stream = Stream(number, sock.fileno(), sock.fileno(), sock)
    if sock.connect_ex((address, port)) in (0, errno.EINPROGRESS):
        watch(stream.fd, WRITE, lambda: finish_dialling(stream, sock))
    else:
        give_up_dialling(stream)


def finish_dialling(stream: Stream, sock: socket.socket) -> None:
    if sock.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
        return give_up_dialling(stream)
    try:
        # Where nothing listens, the kernel may pick that very port for us, and join it to itself.
        is_its_own_peer = sock.getpeername() == sock.getsockname()
    except OSError:
        return  # It is still connecting.
    if is_its_own_peer:
        return give_up_dialling(stream)
    stream.credit -= len(CONNECTED)
    outbox.send(Kind.DATA, stream.number, CONNECTED)
    stream.advance()


def give_up_dialling(stream: Stream) -> None:
    outbox.send(Kind.CLOSE, stream.number)
    stream.close()

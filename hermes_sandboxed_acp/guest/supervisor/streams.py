"""Carries bytes: between a descriptor and a stream of the channel, or between two sockets."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable

from .loop import READ, WRITE, do_nothing, outbox, unwatch, watch
from .protocol import MAX_PAYLOAD, NUMBER, WINDOW_IN, WINDOW_OUT, Kind

PIPE_CAPACITY = 1 << 20
BRIDGE_PIECE = 64 << 10
NO_FD = -1

streams: dict[int, Stream] = {}


class Stream:
    """Reads `fd` while the host has credit left, and writes the host's data to `input_fd`.

    The two are the same for a socket or a terminal, and stderr has no `input_fd`. Each stream has
    its own window each way, so that one that nobody reads does not hold up the others.
    """

    def __init__(
        self,
        number: int,
        fd: int,
        input_fd: int = NO_FD,
        sock: socket.socket | None = None,
        on_close: Callable[[], None] = do_nothing,
    ) -> None:
        self.number, self.fd, self.input_fd, self.sock = number, fd, input_fd, sock
        self.on_close = on_close
        self.credit = WINDOW_OUT
        self.pending = bytearray()  # This came from the host, and is not yet written.
        self.unacknowledged = 0  # This much is written, and the host does not know yet.
        self.reading = True
        self.input_ended = self.closing = False
        self.left_after_exit: int | None = None
        for descriptor in {fd, input_fd} - {NO_FD}:
            os.set_blocking(descriptor, False)
        streams[number] = self
        self.advance()

    def process_exited(self) -> None:
        """Read what the process left, and then end the stream.

        A background child may hold the pipe open for ever, so its end cannot be waited for. The
        process itself can have left no more than the pipe holds.
        """
        self.left_after_exit = PIPE_CAPACITY
        self.advance()

    def ready(self) -> None:
        if self.reading and self.credit and not self.closing:
            self.read()
        self.advance()

    def advance(self) -> None:
        """Do what can be done now, and watch for the rest."""
        if self.pending:
            self.write()
        while self.left_after_exit is not None and self.reading and self.credit:
            self.read()
        if self.input_ended and not self.pending:
            self.end_input()
        # A socket stays open until the end of the server's response has been delivered.
        if self.closing and not (self.pending and self.sock):
            self.close()
            return
        wants_read = READ if self.reading and self.credit and not self.closing else 0
        wants_write = WRITE if self.pending else 0
        if self.input_fd in (self.fd, NO_FD):
            watch(self.fd, wants_read | wants_write, self.ready)
        else:
            watch(self.fd, wants_read, self.ready)
            watch(self.input_fd, wants_write, self.advance)

    def read(self) -> None:
        try:
            data = os.read(self.fd, min(self.credit, MAX_PAYLOAD))
        except BlockingIOError:
            if self.left_after_exit is None:
                return
            data = b""
        except OSError:
            # A reset connection, or a terminal whose process has gone, is an ordinary end.
            data = b""
        if data:
            self.credit -= len(data)
            outbox.send(Kind.DATA, self.number, data)
        if self.left_after_exit is not None:
            self.left_after_exit -= len(data)
        if not data or (self.left_after_exit is not None and self.left_after_exit <= 0):
            self.reading = False
            outbox.send(Kind.EOF, self.number)

    def write(self) -> None:
        try:
            written = os.write(self.input_fd, self.pending)
        except BlockingIOError:
            return
        except OSError:
            # The reader has gone. The data is dropped but credited, so the host does not wait.
            written = len(self.pending)
            if self.sock:
                self.closing = True
                outbox.send(Kind.CLOSE, self.number)
        del self.pending[:written]
        self.unacknowledged += written
        if self.unacknowledged >= WINDOW_IN // 4:
            outbox.send(Kind.CREDIT, self.number, NUMBER.pack(self.unacknowledged))
            self.unacknowledged = 0

    def end_input(self) -> None:
        """Pass the host's EOF on. A terminal has no way to close only one direction."""
        self.input_ended = False
        if self.sock:
            shut_down_writing(self.sock)
        elif self.input_fd not in (self.fd, NO_FD):
            unwatch(self.input_fd)
            os.close(self.input_fd)
            self.input_fd = NO_FD

    def close(self) -> None:
        del streams[self.number]
        if self.sock:
            self.sock.detach()
        for descriptor in {self.fd, self.input_fd} - {NO_FD}:
            unwatch(descriptor)
            os.close(descriptor)
        self.on_close()


class Bridge:
    """Joins two sockets in the container. Each is read only when the other has taken the last."""

    def __init__(
        self, first: dict[socket.socket, bytes], on_close: Callable[[], None] = do_nothing
    ) -> None:
        """`first` has the two sockets, each with what it is to be sent before anything else."""
        self.pending, self.on_close = first, on_close
        one, other = first
        self.peers = {one: other, other: one}
        self.ended: set[socket.socket] = set()
        self.ready()

    def ready(self) -> None:
        for source, sink in self.peers.items():
            self.carry(source, sink)
        finished = len(self.ended) == len(self.peers)
        for sock, peer in self.peers.items():
            wants_read = 0 if sock in self.ended or self.pending[peer] else READ
            watch(sock.fileno(), wants_read | (WRITE if self.pending[sock] else 0), self.ready)
            if finished:
                sock.close()
        if finished:
            self.on_close()

    def carry(self, source: socket.socket, sink: socket.socket) -> None:
        if source in self.ended:
            return
        try:
            self.pending[sink] = data = self.pending[sink] or source.recv(BRIDGE_PIECE)
            if data:
                self.pending[sink] = data[sink.send(data) :]
                return
        except BlockingIOError:
            return
        except OSError:
            pass  # A reset ends this direction. The other may still hold an answer.
        self.pending[sink] = b""
        self.ended.add(source)
        shut_down_writing(sink)


def shut_down_writing(sock: socket.socket) -> None:
    try:  # noqa: SIM105 - importing contextlib would slow every start
        sock.shutdown(socket.SHUT_WR)
    except OSError:
        pass

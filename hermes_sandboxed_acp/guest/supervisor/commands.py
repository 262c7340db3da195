"""Reads the host's frames and carries them out. The host is trusted, so nothing is validated."""

from __future__ import annotations

import fcntl
import json
import os
import struct

from .dialling import dial
from .home import link_caches, offer_time_zone, write_home_files
from .isolation import require_loopback_only
from .loop import outbox
from .mounts import mount_watch
from .processes import kill_every_other_process, memory_kills, reap, signal_group, spawn
from .protocol import HEADER, MAX_PAYLOAD, NUMBER, PAIR, Kind
from .resolver import resolver
from .streams import Stream, streams


class Host:
    """The supervisor's view of its owner."""

    def __init__(self) -> None:
        self.incoming = bytearray()
        self.lease = 600.0  # We exit after this many seconds of silence. SETUP has the real value.
        self.silence = 0.0

    def ready(self) -> None:
        try:
            data = os.read(0, MAX_PAYLOAD)
        except BlockingIOError:
            return
        if not data:
            os._exit(0)  # The owner has gone, and the container ends with its PID 1.
        self.silence = 0
        if mount_watch.tripped:
            return
        incoming = self.incoming
        incoming += data
        while len(incoming) >= HEADER.size and not mount_watch.tripped:
            kind, number, length = HEADER.unpack_from(incoming)
            end = HEADER.size + length
            if len(incoming) < end:
                break
            payload = incoming[HEADER.size : end]
            del incoming[:end]
            self.carry_out(kind, number, payload)

    def carry_out(self, kind: int, number: int, payload: bytearray) -> None:
        if kind in STREAM_KINDS:
            # The stream is missing if we closed it while this frame was on its way.
            if number in streams:
                apply_to_stream(streams[number], kind, payload)
        elif kind == Kind.HEARTBEAT:
            outbox.send(Kind.HEARTBEAT, 0, NUMBER.pack(memory_kills()))
            resolver.routes.end_trials()
        elif kind == Kind.LOOKUP:
            resolver.take_route(**json.loads(payload))
        elif kind == Kind.SETUP:
            self.set_up(**json.loads(payload))
        elif kind == Kind.WATCH_MOUNTS:
            mount_watch.start(**json.loads(payload))
            outbox.send(Kind.WATCH_MOUNTS)
        elif kind == Kind.SPAWN:
            spawn(number, **json.loads(payload))
        elif kind == Kind.DIAL:
            dial(number, **json.loads(payload))
        elif kind == Kind.SIGNAL:
            signal_group(number, *NUMBER.unpack(payload))
        elif kind == Kind.KILL_ALL:
            kill_every_other_process()
            reap(0)  # This blocks until all are gone, which is what the answer promises.
            outbox.send(Kind.KILL_ALL)

    def set_up(
        self,
        env: dict[str, str],
        files: dict[str, str],
        caches_mount: str,
        caches: list[str],
        umask: int,
        lease: float,
        proxy_port: int,
        routes: list[tuple[str, int]],
        loopback_only: bool,
    ) -> None:
        if loopback_only:
            require_loopback_only()
        self.lease = lease
        os.environ.update(env)
        write_home_files(env["HOME"], files)
        offer_time_zone(env["HOME"], files)
        link_caches(env["HOME"], caches_mount, caches)
        os.umask(umask)
        failures = resolver.start(proxy_port, routes)
        outbox.send(Kind.SETUP, 0, "; ".join(failures).encode())


STREAM_KINDS = {Kind.DATA, Kind.CREDIT, Kind.EOF, Kind.CLOSE, Kind.RESIZE}


def apply_to_stream(stream: Stream, kind: int, payload: bytearray) -> None:
    if kind == Kind.DATA:
        stream.pending += payload
    elif kind == Kind.CREDIT:
        stream.credit += NUMBER.unpack(payload)[0]
    elif kind == Kind.EOF:
        stream.input_ended = True
    elif kind == Kind.CLOSE:
        stream.input_ended = stream.closing = True
    elif kind == Kind.RESIZE and os.isatty(stream.fd):
        import termios

        rows, columns = PAIR.unpack(payload)
        fcntl.ioctl(stream.fd, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
    stream.advance()

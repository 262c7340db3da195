"""The host's end of the channel. Every frame that arrives is untrusted."""

import asyncio
import itertools
import json
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..errors import AgentError
from ..policy.bounded_json import parse_json
from .frames import MAX_CONNECTIONS, NUMBER, PAIR, Decoder, Frame, FrameError, Kind, encode, unpack
from .guest_code import guest_source
from .streams import Exit, Process, Stream, Tail, feed
from .wire import Duplex, Wire

HOME = "/home/sandbox"
PROXY_PORT = 13128

_UNANSWERED_HEARTBEATS = 12
_MAX_TARGET = 300
_DAY = 86_400  # `select` refuses a wait of centuries


def _supervisor() -> bytes:
    return guest_source("supervisor.py").encode()


def bootstrap_command(lease: float = 600) -> list[str]:
    """Reads exactly the supervisor from stdin and runs it, so that the image needs nothing of ours."""
    size = len(_supervisor())
    piece = f"select.select([0],[],[],{min(lease, _DAY)})[0] and os.read(0,{size}-len(s)) or os._exit(0)"
    program = f"import os,select\ns=b''\nwhile len(s)<{size}:s+={piece}\nexec(s)"
    return ["python3", "-I", "-S", "-X", "utf8", "-c", program]


@dataclass(frozen=True)
class Setup:
    env: Mapping[str, str] = field(default_factory=dict)
    home_files: Mapping[str, bytes] = field(default_factory=dict)
    routes: Sequence[tuple[str, int]] = ()
    lease: float = 600
    loopback_only: bool = False  # refuse to go on if the container has any other interface


class Channel:
    def __init__(
        self,
        wire: Wire,
        on_connection: Callable[[Duplex, str], Coroutine[Any, Any, None]],
        on_lookup: Callable[[str], None],
    ) -> None:
        self._wire = wire
        self._on_connection, self._on_lookup = on_connection, on_lookup
        self._streams: dict[int, Stream] = {}
        self._processes: dict[int, Process] = {}
        self._numbers = itertools.count(4, 4)
        self._answers: dict[Kind, asyncio.Future[bytes]] = {}
        self._connections: set[asyncio.Task[None]] = set()
        self._upkeep: list[asyncio.Task[None]] = []
        self._unanswered = 0
        self.failure: AgentError | None = None

    async def open(self, setup: Setup) -> str:
        """Start the supervisor. Returns the routes that it could not offer, as text."""
        self._wire.write(_supervisor())
        self._upkeep = [
            asyncio.create_task(self._listen()),
            asyncio.create_task(self._beat(setup.lease)),
        ]
        request = {
            "env": {**setup.env, "HOME": HOME},
            "files": {
                name: content.decode("latin-1") for name, content in setup.home_files.items()
            },
            "lease": setup.lease,
            "proxy_port": PROXY_PORT,
            "routes": setup.routes,
            "loopback_only": setup.loopback_only,
        }
        return (await self._ask(Kind.SETUP, json.dumps(request).encode())).decode(errors="replace")

    async def spawn(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        tty: bool = False,
    ) -> Process:
        if self.failure:
            raise self.failure
        number = next(self._numbers)
        process = self._processes[number] = Process(
            self._stream(number), self._stream(number + 2), self._send
        )
        request = {"argv": list(argv), "env": dict(env or {}), "cwd": cwd or "/", "tty": tty}
        self._send(Kind.SPAWN, number, json.dumps(request).encode())
        return process

    async def script(self, source: str, *args: str) -> Process:
        # An empty program name stands for a fork of the supervisor's own interpreter.
        return await self.spawn(["", source, *args])

    async def call(
        self, source: str, request: Any, *, limit: int = 1 << 20, timeout: float = 60
    ) -> Any:
        """Run a script that reads one JSON value and prints one."""
        process = await self.script(source)
        errors, output = Tail(2000), bytearray()
        helpers = [
            asyncio.create_task(feed(process.stdio, json.dumps(request).encode())),
            asyncio.create_task(errors.follow(process.stderr)),
        ]
        try:
            async with asyncio.timeout(timeout):
                while data := await process.stdio.read():
                    output += data
                    if len(output) > limit:
                        raise ValueError(f"it printed more than {limit} bytes")
                if status := (await process.wait()).status:
                    await helpers[1]
                    raise ValueError(
                        errors.text().strip().rpartition("\n")[2] or f"exit status {status}"
                    )
            return parse_json(bytes(output))
        except (ValueError, TimeoutError) as error:
            cause = str(error) or f"no answer in {timeout:g} s"
            raise AgentError(
                "helper_failed", f"A step inside the container failed: {cause}."
            ) from None
        finally:
            for helper in helpers:
                helper.cancel()
            process.close()

    async def kill_all(self) -> None:
        """End every process but the supervisor, so that nothing changes behind a final report."""
        await self._ask(Kind.KILL_ALL)

    async def close(self) -> None:
        self._fail(AgentError("sandbox_closed", "The sandbox was closed."))
        await asyncio.gather(*self._upkeep, *self._connections, return_exceptions=True)

    def _send(self, kind: Kind, number: int = 0, payload: bytes | memoryview = b"") -> None:
        if not self.failure:
            self._wire.write(encode(kind, number, payload))

    async def _ask(self, kind: Kind, payload: bytes = b"") -> bytes:
        if self.failure:
            raise self.failure
        if kind not in self._answers:
            self._answers[kind] = asyncio.get_running_loop().create_future()
            self._send(kind, 0, payload)
        answer = await asyncio.shield(self._answers[kind])
        if self.failure:
            raise self.failure
        return answer

    def _stream(self, number: int) -> Stream:
        self._streams[number] = Stream(
            number, self._send, self._wire.drain, lambda: self._streams.pop(number, None)
        )
        return self._streams[number]

    async def _listen(self) -> None:
        decoder = Decoder()
        try:
            while data := await self._wire.read():
                self._unanswered = 0
                for frame in decoder.feed(data):
                    if frame.kind is Kind.CONNECT:
                        await self._connect(frame)
                    else:
                        self._receive(frame)
                await asyncio.sleep(
                    0
                )  # a flood must not starve the other sandboxes of this process
        except FrameError as error:
            remedy = "Check that the image's python3 prints nothing of its own; otherwise treat the image as hostile."
            self._fail(AgentError("channel_violation", f"The container sent {error}.", remedy))
        except OSError:
            pass
        finally:
            remedy = "If the engine was not stopped or restarted, raise limits.memory."
            self._fail(AgentError("container_gone", "The container ended unexpectedly.", remedy))

    def _receive(self, frame: Frame) -> None:
        kind, number, payload = frame
        if kind in (Kind.DATA, Kind.CREDIT, Kind.EOF, Kind.CLOSE):
            if not (stream := self._streams.get(number)):
                return  # it crossed our CLOSE
            if kind is Kind.DATA:
                stream.receive(payload)
            elif kind is Kind.CREDIT:
                stream.receive_credit(*unpack(NUMBER, payload))
            elif kind is Kind.EOF:
                stream.receive_eof()
            else:
                stream.hang_up()
        elif kind is Kind.EXIT and number in self._processes:
            status, out_of_memory = unpack(PAIR, payload)
            self._processes.pop(number).end(Exit(min(status, 255), bool(out_of_memory)))
        elif kind is Kind.LOOKUP:
            self._on_lookup(payload[:_MAX_TARGET].decode(errors="replace"))
        elif kind in self._answers:
            self._answers.pop(kind).set_result(payload)
        elif kind is not Kind.HEARTBEAT:
            raise FrameError(f"an unexpected {kind.name} frame")

    async def _connect(self, frame: Frame) -> None:
        if (
            frame.stream % 2 == 0
            or frame.stream in self._streams
            or len(frame.payload) > _MAX_TARGET
        ):
            raise FrameError("a malformed connection request")
        stream = self._stream(frame.stream)
        # The supervisor keeps to the limit itself; the slack is for those that it has closed and we still serve.
        if len(self._connections) >= 2 * MAX_CONNECTIONS:
            stream.close()
        else:
            task = asyncio.create_task(
                self._on_connection(stream, frame.payload.decode(errors="replace"))
            )
            self._connections.add(task)
            task.add_done_callback(self._connections.discard)
            task.add_done_callback(lambda _: stream.close())
        await self._wire.drain()  # a container that asks and never reads must not grow our buffer

    async def _beat(self, lease: float) -> None:
        pause = min(5, lease / 4)
        while self._unanswered < _UNANSWERED_HEARTBEATS:
            await asyncio.sleep(pause)
            self._unanswered += 1
            self._send(Kind.HEARTBEAT)
        message = f"The container has not answered for {pause * _UNANSWERED_HEARTBEATS:g} s."
        self._fail(
            AgentError(
                "container_frozen", message, "Check that the engine is running and not paused."
            )
        )

    def _fail(self, failure: AgentError) -> None:
        if self.failure:
            return
        self.failure = failure
        for stream in list(self._streams.values()):
            stream.hang_up()
        for process in self._processes.values():
            process.end(failure)
        for answer in self._answers.values():
            answer.set_result(b"")
        for task in (*self._upkeep, *self._connections):
            task.cancel()

"""The host's end of the channel. Every frame that arrives is untrusted.

A channel works until its first failure, and never again: the container has ended, frozen, broken
a rule or lost a mount. Whatever waits on the channel then gets that failure, which is the one way
in which the rest of the program learns that a container is gone.
"""

import asyncio
import contextlib
import itertools
import json
from collections.abc import Callable, Coroutine, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..errors import AgentError
from ..guest.supervisor.protocol import MAX_CONNECTIONS, NUMBER, PAIR, Kind
from ..policy.bounded_json import parse_json
from .frames import Decoder, Frame, FrameError, encode, unpack
from .guest_code import supervisor_message
from .streams import Exit, Process, Stream, Tail, feed
from .wire import Duplex, Wire

HOME = "/home/sandbox"
CACHES_MOUNT = "/.acp-sandbox/caches"
PROXY_PORT = 13128
MCP_PORT = 13129
SERVICES_ADDRESS = "127.0.0.1"  # Inside, what we ourselves serve has a port on it.

_UNANSWERED_HEARTBEATS = 12
_MAX_TARGET = 300
_MAX_UNSENT = 32 << 10
_COUNT_SECONDS = 2
_DAY = 86_400  # `select` refuses a wait of centuries, which `limits.lease` may ask for.

# This takes the paths that lost their mounts and whether a program may have been running then.
# It returns the failure that ends the channel.
OnMountLost = Callable[[Sequence[str], bool], AgentError]


def expand_home(value: str) -> str:
    """`~/agent.py` means the file in the container's HOME, and no shell is there to expand it."""
    return HOME + value[1:] if value.startswith("~/") else value


def bootstrap_command(lease: float = 600) -> list[str]:
    """The container's command, which reads the supervisor from stdin and runs it.

    It reads not a byte more, because frames follow. If the owner dies or freezes before it has sent
    everything, the command exits, at the latest when the lease runs out.
    """
    readable = f"select.select([0],[],[],{min(lease, _DAY)})[0]"
    piece = f"{readable} and os.read(0,n-len(s)) or os._exit(0)"
    # The supervisor's slower imports come first, since they can overlap the host's own start.
    program = (
        "import os,sys,marshal,select,ctypes,json,signal,socket\n"
        f"def take(n,s=b''):\n while len(s)<n:s+={piece}\n return s\n"
        "python,code,text=marshal.loads(take(int.from_bytes(take(4),'big')))\n"
        "same=python==sys.implementation.cache_tag and sys.version_info[3]=='final'\n"
        "exec(marshal.loads(code) if same else text)"
    )
    # With -I and -S, no variable and no file of the workspace can add code to the supervisor.
    return ["python3", "-I", "-S", "-X", "utf8", "-c", program]


@dataclass(frozen=True)
class Setup:
    """What the supervisor is told before it starts any process."""

    env: Mapping[str, str] = field(default_factory=dict)
    home_files: Mapping[str, bytes] = field(default_factory=dict)
    # These folders of HOME become links into CACHES_MOUNT.
    caches: Sequence[str] = ()
    umask: int = 0o022
    # Programs that ignore the proxy can reach these hosts and ports by name.
    routes: Sequence[tuple[str, int]] = ()
    # The supervisor exits once it has heard nothing from us for this many seconds.
    lease: float = 600
    # If this is set, the supervisor exits when the container has any other network interface.
    loopback_only: bool = False


class Channel:
    """Starts processes in one container, and serves the connections that are made in it.

    `on_connection` gets each connection with its `host:port`, which is empty for the proxy's port.
    `on_lookup` gets each name that is looked up inside, and gives its ports for `send_route`.
    """

    def __init__(
        self,
        wire: Wire,
        on_connection: Callable[[Duplex, str], Coroutine[Any, Any, None]],
        on_lookup: Callable[[str], tuple[Sequence[int], Sequence[int]] | None],
    ) -> None:
        self._wire = wire
        self._on_connection, self._on_lookup = on_connection, on_lookup
        self._streams: dict[int, Stream] = {}
        self._processes: dict[int, Process] = {}
        self._numbers = itertools.count(4, 4)  # A process takes two even streams.
        self._answers: dict[Kind, asyncio.Future[bytes]] = {}
        self._connections: set[asyncio.Task[None]] = set()
        self._background: list[asyncio.Task[None]] = []
        self._unsent: list[bytes] = []
        self._unsent_bytes = 0
        self._unanswered = 0
        self._memory_kills = self._memory_kills_taken = 0
        # The watched paths, each with what reports its loss.
        self._hidden: dict[str, OnMountLost] = {}
        self._protected: dict[str, OnMountLost] = {}
        self._programs_may_run = False  # Our own scripts do not count.
        self._has_killed_all = False
        self.failure: AgentError | None = None

    async def open(self, setup: Setup) -> str:
        """Start the supervisor. Returns the routes that it could not offer, as text."""
        self._wire.write(supervisor_message())
        self._background = [
            asyncio.create_task(self._listen()),
            asyncio.create_task(self._send_heartbeats(setup.lease)),
        ]
        request = {
            "env": {**setup.env, "HOME": HOME},
            "files": {
                name: content.decode("latin-1") for name, content in setup.home_files.items()
            },
            "caches_mount": CACHES_MOUNT,
            "caches": setup.caches,
            "umask": setup.umask,
            "lease": setup.lease,
            "proxy_port": PROXY_PORT,
            "routes": setup.routes,
            "loopback_only": setup.loopback_only,
        }
        return (await self._ask(Kind.SETUP, json.dumps(request).encode())).decode(errors="replace")

    async def watch_mounts(
        self, hidden: Sequence[str], protected: Sequence[str], on_loss: OnMountLost
    ) -> None:
        """From now on, the container is stopped and the channel fails if a path loses its mount.

        A protected path that is only deleted does not count until something takes its place.
        Each call adds to the paths of the earlier ones.
        """
        self._hidden |= dict.fromkeys(hidden, on_loss)
        self._protected |= dict.fromkeys(protected, on_loss)
        request = {"hidden": list(self._hidden), "protected": list(self._protected)}
        await self._ask(Kind.WATCH_MOUNTS, json.dumps(request).encode())

    async def spawn(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        cwd: str | None = None,
        tty: bool = False,
        size: tuple[int, int] | None = None,
    ) -> Process:
        """Start a program of the image. One that cannot be run exits with 126 or 127.

        With `tty` it gets a terminal, of `size` rows and columns.
        """
        if self.failure:
            raise self.failure
        self._programs_may_run |= bool(argv[0])
        number = next(self._numbers)
        process = self._processes[number] = Process(
            self._stream(number), self._stream(number + 2), self._send
        )
        request = {"argv": list(argv), "env": dict(env or {}), "cwd": cwd or "/", "tty": tty}
        self._send(Kind.SPAWN, number, json.dumps(request | {"size": size}).encode())
        return process

    def dial(self, address: str, port: int) -> Stream:
        """Connect to a server inside. The stream starts with CONNECTED, or ends at once."""
        if self.failure:
            raise self.failure
        number = next(self._numbers)
        self._send(Kind.DIAL, number, json.dumps({"address": address, "port": port}).encode())
        return self._stream(number)

    def send_route(self, name: str, ports: Sequence[int], on_trial: Sequence[int] = ()) -> None:
        """Let programs that ignore the proxy dial `name`: on `ports`, and briefly `on_trial`."""
        route = {"name": name, "ports": ports, "on_trial": on_trial}
        self._send(Kind.LOOKUP, 0, json.dumps(route).encode())

    async def script(self, source: str, *args: str) -> Process:
        """Start one of the programs in `guest/`, given as text."""
        # An empty program name stands for a fork of the supervisor's own interpreter.
        return await self.spawn(["", source, *args])

    async def call(
        self, source: str, request: Any, *, limit: int = 1 << 20, timeout: float = 60
    ) -> Any:
        """Run a script that reads one JSON value and prints one, of at most `limit` bytes."""
        process = await self.script(source)
        errors, output = Tail(2000), bytearray()
        feeding = asyncio.create_task(feed(process.stdio, json.dumps(request).encode()))
        reading_errors = asyncio.create_task(errors.follow(process.stderr))
        try:
            async with asyncio.timeout(timeout):
                while data := await process.stdio.read():
                    output += data
                    if len(output) > limit:
                        raise ValueError(f"it printed more than {limit} bytes")
                if status := (await process.wait()).status:
                    await reading_errors
                    last_line = errors.text().strip().rpartition("\n")[2]
                    raise ValueError(last_line or f"exit status {status}")
            return parse_json(bytes(output))
        except (ValueError, TimeoutError) as error:
            cause = str(error) or f"no answer in {timeout:g} s"
            raise AgentError(
                "helper_failed", f"A step inside the container failed: {cause}."
            ) from None
        finally:
            feeding.cancel()
            reading_errors.cancel()
            process.close()

    async def kill_all(self) -> None:
        """End every process but the supervisor, so that nothing changes after a final report."""
        await self._ask(Kind.KILL_ALL)
        # Each process's EXIT came before the answer, so any that is left was started since.
        self._programs_may_run &= bool(self._processes)
        self._has_killed_all = True

    @property
    def is_idle(self) -> bool:
        """Whether `kill_all` has ended every program, and none has been started since."""
        return self._has_killed_all and not self._programs_may_run

    async def take_memory_kills(self) -> int:
        """How many processes the memory limit has killed since the last call.

        Each answer to a heartbeat has the count. If none comes, the one before must do.
        """
        with contextlib.suppress(AgentError, TimeoutError):
            await asyncio.wait_for(self._ask(Kind.HEARTBEAT), _COUNT_SECONDS)
        taken, self._memory_kills_taken = self._memory_kills_taken, self._memory_kills
        return self._memory_kills - taken

    async def close(self) -> None:
        self._fail(AgentError("sandbox_closed", "The sandbox was closed."))
        await asyncio.gather(*self._background, *self._connections, return_exceptions=True)

    def _send(self, kind: Kind, number: int = 0, payload: bytes | memoryview = b"") -> None:
        if self.failure:
            return
        # Each write wakes the engine's daemon, its shim and the supervisor. So the small frames
        # that connections send in one pass of the event loop go out together.
        is_connection = number % 2
        self._unsent.append(encode(kind, number, payload))
        self._unsent_bytes += len(payload)
        if not is_connection or self._unsent_bytes > _MAX_UNSENT:
            self._flush()
        elif len(self._unsent) == 1:
            asyncio.get_running_loop().call_soon(self._flush)

    def _flush(self) -> None:
        frames, self._unsent, self._unsent_bytes = self._unsent, [], 0
        if frames and not self.failure:
            self._wire.write(b"".join(frames))

    async def _ask(self, kind: Kind, payload: bytes = b"") -> bytes:
        """Send a request and await its answer. Callers who ask at the same time share one."""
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
                    elif frame.kind is Kind.LOOKUP:
                        await self._answer_lookup(frame)
                    else:
                        self._receive(frame)
                    if self.failure:
                        return
                # A flood must not starve the other sandboxes of this process.
                await asyncio.sleep(0)
        except FrameError as error:
            remedy = (
                "Check that the image's python3 prints nothing of its own; "
                "otherwise treat the image as hostile."
            )
            self._fail(AgentError("channel_violation", f"The container sent {error}.", remedy))
        except OSError:
            pass
        finally:
            remedy = "If the engine was not stopped or restarted, raise limits.memory."
            self._fail(AgentError("container_gone", "The container ended unexpectedly.", remedy))

    def _receive(self, frame: Frame) -> None:
        kind, number, payload = frame
        if kind is Kind.HEARTBEAT and payload:
            self._memory_kills = max(self._memory_kills, *unpack(NUMBER, payload))
        if kind in (Kind.DATA, Kind.CREDIT, Kind.EOF, Kind.CLOSE):
            if not (stream := self._streams.get(number)):
                return  # We closed the stream while this frame was on its way.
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
        elif kind is Kind.MOUNT_LOST and (self._hidden or self._protected):
            self._fail(self._report_lost_mounts(payload))
        elif kind in self._answers:
            self._answers.pop(kind).set_result(payload)
        elif kind is not Kind.HEARTBEAT:
            raise FrameError(f"an unexpected {kind.name} frame")

    def _report_lost_mounts(self, payload: bytes) -> AgentError:
        """The frame holds places in our own list, so the container cannot make up a name."""
        if not payload or len(payload) % NUMBER.size:
            raise FrameError("a frame of the wrong length")
        indexes = sorted({index for (index,) in NUMBER.iter_unpack(payload)})
        watched = [*self._hidden.items(), *self._protected.items()]
        if indexes[-1] >= len(watched):
            raise FrameError("the loss of a mount that is not watched")
        lost: dict[OnMountLost, list[str]] = {}
        for path, on_loss in (watched[index] for index in indexes):
            lost.setdefault(on_loss, []).append(path)
        errors = [on_loss(paths, self._programs_may_run) for on_loss, paths in lost.items()]
        return errors[0]

    async def _answer_lookup(self, frame: Frame) -> None:
        name = frame.payload[:_MAX_TARGET].decode(errors="replace")
        self.send_route(name, *(self._on_lookup(name) or ((), ())))
        # A container that never reads our answers must not grow our buffer.
        await self._wire.drain()

    async def _connect(self, frame: Frame) -> None:
        if (
            frame.stream % 2 == 0
            or frame.stream in self._streams
            or len(frame.payload) > _MAX_TARGET
        ):
            raise FrameError("a malformed connection request")
        stream = self._stream(frame.stream)
        # The supervisor keeps to the limit itself. The slack is for connections that it has closed
        # and that we still serve.
        if len(self._connections) >= 2 * MAX_CONNECTIONS:
            stream.close()
        else:
            task = asyncio.create_task(
                self._on_connection(stream, frame.payload.decode(errors="replace"))
            )
            self._connections.add(task)
            task.add_done_callback(self._connections.discard)
            task.add_done_callback(lambda _: stream.close())
        # A container that keeps connecting and never reads our refusals must not grow our buffer.
        await self._wire.drain()

    async def _send_heartbeats(self, lease: float) -> None:
        """Renew the supervisor's lease, and give the container up once it stops answering.

        Heartbeats are counted, not seconds, so that time for which we slept is not held against it.
        """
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
        """Keep the first failure, and wake everything that waits on the container."""
        if self.failure:
            return
        self.failure = failure
        for stream in list(self._streams.values()):
            stream.hang_up()
        for process in self._processes.values():
            process.end(failure)
        for answer in self._answers.values():
            answer.set_result(b"")
        for task in (*self._background, *self._connections):
            task.cancel()

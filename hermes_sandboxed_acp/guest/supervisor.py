"""PID 1 of a sandbox: starts processes, and carries their stdio and TCP connections over its own stdio.

It decides nothing, and the host trusts nothing that it says. It ends, and the container with it, when its input
ends or the host has been silent for the lease.
"""

from __future__ import annotations

import ctypes
import fcntl
import json
import os
import selectors
import signal
import socket
import struct
import sys
import time
from collections.abc import Callable

(
    DATA,
    EOF,
    CLOSE,
    CREDIT,
    HEARTBEAT,
    SETUP,
    KILL_ALL,
    SPAWN,
    SIGNAL,
    RESIZE,
    EXIT,
    CONNECT,
    LOOKUP,
) = range(1, 14)
HEADER = struct.Struct("!BII")
NUMBER = struct.Struct("!I")
PAIR = struct.Struct("!HH")
MAX_PAYLOAD = 256 << 10
WINDOW_IN = 2 << 20
WINDOW_OUT = 256 << 10
MAX_CONNECTIONS = 256

MAX_ROUTED_NAMES = 250
PIPE_CAPACITY = 1 << 20
PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER = 4, 36
F_SETPIPE_SZ = 1031
SIOCGIFFLAGS, IFF_UP = 0x8913, 1
HOST_PID_NAMESPACE = 0xEFFFFFFC
READ, WRITE = selectors.EVENT_READ, selectors.EVENT_WRITE

prctl = ctypes.CDLL(None).prctl
selector = selectors.DefaultSelector()
watched: dict[int, int] = {}
streams: dict[int, Stream] = {}
children: dict[int, int] = {}  # pid: its stdio stream
outgoing = bytearray()


def watch(fd: int, events: int, handler: Callable[[int], None]) -> None:
    before = watched.pop(fd, 0)
    if events:
        watched[fd] = events
        if events != before:
            (selector.modify if before else selector.register)(fd, events, handler)
    elif before:
        selector.unregister(fd)


def send(kind: int, stream: int = 0, payload: bytes = b"") -> None:
    outgoing.extend(HEADER.pack(kind, stream, len(payload)))
    outgoing.extend(payload)


def flush(_events: int = 0) -> None:
    # Never blocks: a frozen host must still run out its lease.
    try:
        while outgoing:
            del outgoing[: os.write(1, outgoing)]
    except BlockingIOError:
        pass
    watch(1, WRITE if outgoing else 0, flush)


class Stream:
    """A socket, a pipe or a terminal, with a window each way."""

    def __init__(
        self, number: int, fd: int, input_fd: int = -1, sock: socket.socket | None = None
    ) -> None:
        self.number, self.fd, self.input_fd, self.sock = number, fd, input_fd, sock
        self.credit = WINDOW_OUT
        self.pending = bytearray()
        self.unacknowledged = 0
        self.reading = True
        self.input_ended = self.closing = False
        self.left_after_exit: int | None = None
        for descriptor in {fd, input_fd} - {-1}:
            os.set_blocking(descriptor, False)
        streams[number] = self
        self.settle()

    def ready(self, events: int) -> None:
        if events & READ and self.reading and self.credit:
            self.read()
        self.settle()

    def read(self) -> None:
        try:
            data = os.read(self.fd, min(self.credit, MAX_PAYLOAD))
        except BlockingIOError:
            if self.left_after_exit is None:
                return
            data = b""
        except OSError:
            data = b""
        if data:
            self.credit -= len(data)
            send(DATA, self.number, data)
        if self.left_after_exit is not None:
            self.left_after_exit -= len(data)
        if not data or (self.left_after_exit is not None and self.left_after_exit <= 0):
            self.reading = False
            send(EOF, self.number)

    def write(self) -> None:
        try:
            written = os.write(self.input_fd, self.pending)
        except BlockingIOError:
            return
        except OSError:
            written = len(self.pending)
            if self.sock:
                self.closing = True
                send(CLOSE, self.number)
        del self.pending[:written]
        self.unacknowledged += written
        if self.unacknowledged >= WINDOW_IN // 4:
            send(CREDIT, self.number, NUMBER.pack(self.unacknowledged))
            self.unacknowledged = 0

    def settle(self) -> None:
        """Do what can be done now, and watch for the rest."""
        if self.pending:
            self.write()
        # A background child may hold the pipe open for ever, so take what the process left and no more.
        while self.left_after_exit is not None and self.reading and self.credit:
            self.read()
        if self.input_ended and not self.pending:
            self.end_input()
        if self.closing and not (self.pending and self.sock):
            self.close()
            return
        wants_read = READ if self.reading and self.credit and not self.closing else 0
        wants_write = WRITE if self.pending else 0
        if self.input_fd in (self.fd, -1):
            watch(self.fd, wants_read | wants_write, self.ready)
        else:
            watch(self.fd, wants_read, self.ready)
            watch(self.input_fd, wants_write, self.ready)

    def end_input(self) -> None:
        self.input_ended = False
        if self.sock:
            try:  # noqa: SIM105 - contextlib is not worth its import here
                self.sock.shutdown(socket.SHUT_WR)
            except OSError:
                pass
        elif self.input_fd not in (self.fd, -1):
            watch(self.input_fd, 0, self.ready)
            os.close(self.input_fd)
            self.input_fd = -1

    def close(self) -> None:
        del streams[self.number]
        if self.sock:
            self.sock.detach()
        for descriptor in {self.fd, self.input_fd} - {-1}:
            watch(descriptor, 0, self.ready)
            os.close(descriptor)
        network.admit()


class Network:
    """Loopback listeners, and a resolver that points allowed names at them. No query leaves the container."""

    def __init__(self) -> None:
        self.routes: list[tuple[str, int]] = []
        self.addresses: dict[str, str] = {}
        self.listeners: dict[int, Callable[[int], None]] = {}
        self.next_stream = 1
        self.admitting = True

    def start(self, proxy_port: int, routes: list[tuple[str, int]]) -> list[str]:
        """Returns what could not be set up for clients that ignore the proxy."""
        self.routes = routes
        self.listen("127.0.0.1", proxy_port, "")
        failures = []
        for host, port in routes:
            if host == "localhost" or (host.startswith("127.") and host.replace(".", "").isdigit()):
                try:
                    self.listen(host.replace("localhost", "127.0.0.1"), port, f"{host}:{port}")
                except OSError as error:
                    failures.append(f"{host}:{port}: {error.strerror}")
        self.resolver = socket.socket(type=socket.SOCK_DGRAM)
        self.resolver.setblocking(False)
        try:
            self.resolver.bind(("127.0.0.1", 53))
            watch(self.resolver.fileno(), READ, self.resolve)
        except OSError as error:
            if routes:
                failures.append(f"name resolution: {error.strerror}")
        return failures

    def listen(self, address: str, port: int, target: str) -> None:
        listener = socket.create_server((address, port), backlog=1024)
        listener.setblocking(False)

        def accept(_events: int) -> None:
            try:
                sock, _ = listener.accept()
            except OSError:
                return
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            send(CONNECT, self.next_stream, target.encode())
            Stream(self.next_stream, sock.fileno(), sock.fileno(), sock)
            self.next_stream += 2
            self.admit()

        self.listeners[listener.fileno()] = accept
        watch(listener.fileno(), READ if self.admitting else 0, accept)

    def admit(self) -> None:
        """Past the limit, connections wait in the backlog."""
        admitting = sum(number % 2 for number in streams) < MAX_CONNECTIONS
        if admitting != self.admitting:
            self.admitting = admitting
            for fd, accept in self.listeners.items():
                watch(fd, READ if admitting else 0, accept)

    def address_of(self, name: str) -> str | None:
        if name not in self.addresses and len(self.addresses) < MAX_ROUTED_NAMES:
            ports = {
                p
                for host, p in self.routes
                if name == host or (host[:2] == "*." and name.endswith(host[1:]))
            }
            if ports:
                self.addresses[name] = f"127.0.53.{len(self.addresses) + 1}"
                for port in ports:
                    self.listen(self.addresses[name], port, f"{name}:{port}")
        return self.addresses.get(name)

    def resolve(self, _events: int) -> None:
        try:
            query, client = self.resolver.recvfrom(512)
            labels, end = [], 12
            while query[end]:
                labels.append(query[end + 1 : end + 1 + query[end]].decode("ascii").lower())
                end += 1 + query[end]
            name, wants_ipv4 = ".".join(labels), query[end + 1 : end + 3] == b"\0\1"
            address = self.address_of(name)
            answer = b""
            if address and wants_ipv4:
                answer = struct.pack("!HHHIH", 0xC00C, 1, 1, 60, 4) + socket.inet_aton(address)
            elif wants_ipv4 and len(labels) > 1 and len(outgoing) < MAX_PAYLOAD:
                send(LOOKUP, 0, name.encode())
            head = struct.pack("!5H", 0x8580 if address else 0x8583, 1, bool(answer), 0, 0)
            self.resolver.sendto(query[:2] + head + query[12 : end + 5] + answer, client)
        except (OSError, IndexError, UnicodeDecodeError):
            pass


network = Network()


def outward_interfaces() -> list[str]:
    """Some kernels put tunnel devices into every namespace, but those are down."""
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        names = [name for _, name in socket.if_nameindex() if name != "lo"]
        answers = {
            name: fcntl.ioctl(probe, SIOCGIFFLAGS, struct.pack("40s", name.encode()))
            for name in names
        }
    return [
        name for name, answer in answers.items() if struct.unpack_from("16xH", answer)[0] & IFF_UP
    ]


def run_script(source: str, args: list[str]) -> None:
    """One of the host's own scripts, in this forked interpreter: a new one would add 20 ms to each."""
    signal.set_wakeup_fd(-1)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    os.closerange(3, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    sys.argv = ["-c", *args]
    sys.stdin, sys.stdout, sys.stderr = (
        open(fd, mode, encoding="utf-8", errors="surrogateescape", closefd=False)  # noqa: SIM115
        for fd, mode in enumerate("rww")
    )
    status = 1
    try:
        exec(source, {"__name__": "__main__"})
        status = 0
    except SystemExit as leaving:
        if isinstance(leaving.code, str):
            print(leaving.code, file=sys.stderr)
        else:
            status = int(leaving.code or 0)
    except BaseException:
        sys.excepthook(*sys.exc_info())
    sys.stderr.flush()
    sys.stdout.flush()
    os._exit(status)


def become(
    argv: list[str], env: dict[str, str], cwd: str, stdio: tuple[int, int, int], tty: bool
) -> None:
    """In the forked child."""
    try:
        os.setsid()
        for target, descriptor in enumerate(stdio):
            os.dup2(descriptor, target)
        if tty:
            import termios

            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        # The channel is closed by now, so the child may be looked at.
        prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)
        if os.access("/proc/self/oom_score_adj", os.W_OK):
            with open("/proc/self/oom_score_adj", "wb", buffering=0) as score:
                score.write(b"1000")  # the kernel kills it before us, and we can say why
        os.chdir(cwd)
        if not argv[0]:
            run_script(argv[1], argv[2:])
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(argv[0], argv, {**os.environ, **env})
    except (OSError, ValueError) as error:
        os.write(2, os.fsencode(f"cannot run {argv[0]}: {getattr(error, 'strerror', error)}\n"))
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)
    finally:
        os._exit(126)


def spawn(number: int, argv: list[str], env: dict[str, str], cwd: str, tty: bool) -> None:
    if tty:
        output, childs_output = os.openpty()
        feed, childs_input = output, childs_output
    else:
        (childs_input, feed), (output, childs_output) = os.pipe(), os.pipe()
    errors, childs_errors = os.pipe()
    try:
        pid = os.fork()
        if not pid:
            become(
                argv,
                env,
                cwd,
                (childs_input, childs_output, childs_output if tty else childs_errors),
                tty,
            )
        children[pid] = number
    except OSError as error:
        os.write(
            childs_errors, f"cannot start a process: {error.strerror} (limits.pids)\n".encode()
        )
        send(EXIT, number, PAIR.pack(126, 0))
    for descriptor in {childs_input, childs_output, childs_errors}:
        os.close(descriptor)
    Stream(number, output, feed)
    Stream(number + 2, errors)


def kernel_killed_for_memory() -> bool:
    for path in ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"):
        if os.access(path, os.R_OK):
            with open(path) as counters:
                return any(
                    line.startswith("oom_kill ") and int(line.split()[1]) for line in counters
                )
    return False


def reap(flags: int = os.WNOHANG) -> None:
    while True:
        try:
            pid, status = os.waitpid(-1, flags)
        except ChildProcessError:
            return
        if not pid:
            return
        if pid in children:
            number, code = children.pop(pid), os.waitstatus_to_exitcode(status)
            for stream in filter(None, (streams.get(number), streams.get(number + 2))):
                stream.left_after_exit = PIPE_CAPACITY
                stream.settle()
            send(
                EXIT,
                number,
                PAIR.pack(
                    128 - code if code < 0 else code, code != 0 and kernel_killed_for_memory()
                ),
            )


def signal_all(pid: int, number: int) -> None:
    try:  # noqa: SIM105
        os.kill(pid, number)
    except OSError:
        pass


class Host:
    def __init__(self) -> None:
        self.incoming = bytearray()
        self.lease = 600.0
        self.silence = 0.0

    def ready(self, _events: int) -> None:
        try:
            data = os.read(0, MAX_PAYLOAD)
        except BlockingIOError:
            return
        if not data:
            os._exit(0)
        self.silence = 0
        incoming = self.incoming
        incoming += data
        while len(incoming) >= HEADER.size:
            kind, number, length = HEADER.unpack_from(incoming)
            end = HEADER.size + length
            if len(incoming) < end:
                break
            payload = incoming[HEADER.size : end]
            del incoming[:end]
            self.obey(kind, number, payload)

    def obey(self, kind: int, number: int, payload: bytearray) -> None:
        if kind == HEARTBEAT:
            send(HEARTBEAT)
        elif kind == SETUP:
            self.set_up(**json.loads(payload))
        elif kind == SPAWN:
            spawn(number, **json.loads(payload))
        elif kind == KILL_ALL:
            signal_all(-1, signal.SIGKILL)
            reap(0)
            send(KILL_ALL)
        elif kind == SIGNAL:
            for pid in [pid for pid, stdio in children.items() if stdio == number]:
                # A child that was only just forked leads no group yet.
                signal_all(-pid if os.getpgid(pid) == pid else pid, NUMBER.unpack(payload)[0])
        elif stream := streams.get(number):
            if kind == DATA:
                stream.pending += payload
            elif kind == CREDIT:
                stream.credit += NUMBER.unpack(payload)[0]
            elif kind == EOF:
                stream.input_ended = True
            elif kind == CLOSE:
                stream.input_ended = stream.closing = True
            elif kind == RESIZE and os.isatty(stream.fd):
                import termios

                fcntl.ioctl(
                    stream.fd, termios.TIOCSWINSZ, struct.pack("4H", *PAIR.unpack(payload), 0, 0)
                )
            stream.settle()

    def set_up(
        self,
        env: dict[str, str],
        files: dict[str, str],
        lease: float,
        proxy_port: int,
        routes: list[tuple[str, int]],
        loopback_only: bool,
    ) -> None:
        if loopback_only and (found := outward_interfaces()):
            sys.exit(f"not isolated: the container has the network interface {found[0]}")
        self.lease = lease
        os.environ.update(env)
        for name, content in files.items():
            path = os.path.join(env["HOME"], name)
            os.makedirs(os.path.dirname(path), exist_ok=True)
            with open(
                os.open(path, os.O_WRONLY | os.O_CREAT, 0o700 if content[:2] == "#!" else 0o600),
                "wb",
            ) as file:
                file.write(content.encode("latin-1"))
        send(SETUP, 0, "; ".join(network.start(proxy_port, routes)).encode())


def dead_mans_switch() -> Callable[[], object]:
    """gVisor lets the agent stop PID 1. Then this timer is not put back, and kills it. Linux ignores both signals."""
    timers, timer = ctypes.CDLL("librt.so.1"), ctypes.c_void_p()
    timers.timer_create(
        time.CLOCK_MONOTONIC, struct.pack("Pii48x", 0, signal.SIGKILL, 0), ctypes.byref(timer)
    )
    in_15_seconds = struct.pack("4l", 0, 0, 15, 0)
    return lambda: timers.timer_settime(timer, 0, in_15_seconds, None)


def main() -> None:
    if os.stat("/proc/self/ns/pid").st_ino == HOST_PID_NAMESPACE:
        sys.exit("not isolated: the container shares the host's process table")
    # Otherwise the agent, which has our uid, could open the channel under /proc or trace us.
    if prctl(PR_SET_DUMPABLE, 0, 0, 0, 0):
        sys.exit("the kernel would not hide the supervisor from the agent")
    prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # PID 1 gets no signal for which it has no handler
    wakeups, wake = os.pipe()
    for descriptor in (0, 1, wakeups, wake):
        os.set_blocking(descriptor, False)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)

    def child_ended(_events: int) -> None:
        os.read(wakeups, 4096)
        reap()

    try:  # noqa: SIM105 - fewer, larger reads; not every engine gives us a pipe
        fcntl.fcntl(0, F_SETPIPE_SZ, PIPE_CAPACITY)
    except OSError:
        pass
    host = Host()
    watch(0, READ, host.ready)
    watch(wakeups, READ, child_ended)
    then = time.monotonic()
    put_back = dead_mans_switch()
    while host.silence < host.lease:
        put_back()
        for key, events in selector.select(1):
            if key.fd in watched and selector.get_key(key.fd).data == key.data:
                key.data(events)
        flush()
        now = time.monotonic()
        host.silence += min(now - then, 2)  # a laptop's sleep counts as one tick
        then = now


if __name__ == "__main__":
    main()

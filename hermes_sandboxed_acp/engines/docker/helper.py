"""Has a second process import the Docker SDK and make its calls, while a command starts.

The SDK takes as long to import as all of our own code, and Python imports one module at a time. A
child that is forked at the very start does that work on another core. It also sees to the removal
of each container after its owner has gone, whether that exited or was killed, and then ends.

The child is our own trusted code, and the container's stdio never passes through it.
"""

import contextlib
import itertools
import os
import pickle
import signal
import socket
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import IO, TYPE_CHECKING, Any, cast

from ..blocking import REMOVAL_SECONDS, in_background

if TYPE_CHECKING:
    from .calls import DaemonCalls

_helper: "_Helper | None" = None


def start_helper() -> None:
    """Call it while this process has one thread. Without it, the SDK is used in this process."""
    global _helper
    # On macOS, system libraries that the SDK may use are not safe after a fork.
    if sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2:
        return
    with contextlib.suppress(OSError):
        ours, theirs = socket.socketpair()
        if os.fork() == 0:
            try:
                ours.close()
                _serve(theirs)
            finally:
                os._exit(0)
        theirs.close()
        _helper = _Helper(ours)


def daemon_calls(kind: str, runtime: str | None) -> "DaemonCalls":
    if _helper:
        return cast("DaemonCalls", _Remote(_helper, (kind, runtime, os.urandom(8))))
    from .calls import DaemonCalls

    return DaemonCalls(kind, runtime)


class _Remote:
    """Stands for one `DaemonCalls` in the child."""

    def __init__(self, helper: "_Helper", key: tuple[str, str | None, bytes]) -> None:
        self._helper, self._key = helper, key

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return lambda *arguments: self._helper.call(self._key, method, arguments)


class _Helper:
    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._lock = connection, threading.Lock()
        self._numbers = itertools.count()
        self._waiting: dict[int, Future[Any]] = {}
        self._reading: Future[None] | None = None
        self._has_ended = False

    def call(self, *request: object) -> Any:
        answer: Future[Any] = Future()
        with self._lock:
            if self._has_ended:
                raise _ended()
            self._reading = self._reading or in_background(self._read_answers)
            self._waiting[number := next(self._numbers)] = answer
            self._connection.sendall(pickle.dumps((number, *request)))
        return answer.result()

    def _read_answers(self) -> None:
        with self._connection.makefile("rb") as answers:
            while message := _next_message(answers):
                number, error, result = message
                answer = self._waiting.pop(number)
                answer.set_exception(error) if error else answer.set_result(result)
        with self._lock:
            self._has_ended = True
            for answer in self._waiting.values():
                answer.set_exception(_ended())


def _ended() -> OSError:
    return ConnectionAbortedError("the process that talks to it was killed")


def _next_message(stream: IO[bytes]) -> Any:
    try:
        return pickle.load(stream)
    except (EOFError, OSError, pickle.UnpicklingError):
        return None


def _serve(connection: socket.socket) -> None:
    # A signal to the owner's process group must leave us to clean up, and a reader of the owner's
    # output must not wait for us.
    os.setsid()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    _release(0, 1)
    from .calls import DaemonCalls

    engines: dict[object, DaemonCalls] = {}
    running: set[threading.Thread] = set()
    sending = threading.Lock()

    def answer(number: int, method: Callable[..., object], arguments: tuple[object, ...]) -> None:
        try:
            message = pickle.dumps((number, None, method(*arguments)))
        except Exception as error:
            message = pickle.dumps((number, _portable(error), None))
        with sending, contextlib.suppress(OSError):
            connection.sendall(message)
        running.discard(threading.current_thread())

    with connection.makefile("rb") as requests:
        while request := _next_message(requests):
            number, key, name, arguments = request
            calls = engines.setdefault(key, DaemonCalls(*key[:2]))
            thread = threading.Thread(target=answer, args=(number, getattr(calls, name), arguments))
            running.add(thread)
            thread.start()
    _release(2)
    signal.alarm(int(2 * REMOVAL_SECONDS))  # A frozen engine must not keep us alive.
    for thread in list(running):
        thread.join()
    for calls in engines.values():
        calls.remove_all_created()


def _portable(error: Exception) -> Exception:
    from ...errors import SandboxError

    return error if isinstance(error, SandboxError | OSError) else RuntimeError(repr(error))


def _release(*descriptors: int) -> None:
    with open(os.devnull, "r+b") as nowhere:
        for descriptor in descriptors:
            os.dup2(nowhere.fileno(), descriptor)

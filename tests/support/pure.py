"""A pytest plugin for `scripts/test --quick`, which runs the pure tests and lists the others.

No test has to be marked. A test is pure if it starts no program but git, talks to no socket but its
own, looks up no name, and needs no privilege. An audit hook stops any other test just before its
first such step, so the engine, an agent and Hermes are never reached, and no namespace is needed.
"""

import errno
import ipaddress
import os
import signal
import sys
import threading
import traceback
import weakref

import pytest

from . import hermes, projects

_REASON = "left for the full run: it "
_WIND_UP_SECONDS = 0.5
# The functions of pytest that call a test, a fixture and a fixture's teardown.
_TEST_ENTRIES = {"pytest_pyfunc_call", "call_fixture_func", "_teardown_yield_fixture"}

_own_sockets = weakref.WeakSet()
_steps = []
_timers = []


class Impure(SystemExit, pytest.fail.Exception):
    """Asyncio and `except Exception` let a SystemExit pass, and pytest's fixtures expect theirs."""

    def __init__(self, step):
        super().__init__(step)
        self.msg, self.pytrace = step, False


def _is_own_address(sock, address):
    for own in list(_own_sockets):
        if own.fileno() >= 0 and own.family == sock.family:
            bound = own.getsockname()
            if bound == address or (isinstance(address, tuple) and bound[:2] == address[:2]):
                return True
    return False


def _needs_no_lookup(host):
    try:
        return host in (None, "", "localhost") or bool(ipaddress.ip_address(os.fsdecode(host)))
    except ValueError:
        return False


def _impure_step(event, args):
    """What the audited call would do that a pure test may not, or None."""
    if event == "socket.bind":
        _own_sockets.add(args[0])
        if isinstance(args[1], tuple) and args[1][1]:
            return "listens on a fixed port"
    elif event in ("socket.connect", "socket.sendto", "socket.sendmsg"):
        if args[1] is not None and not _is_own_address(*args):
            return "connects to the engine or another socket that is not its own"
    elif event in ("socket.getaddrinfo", "socket.gethostbyname"):
        if not _needs_no_lookup(args[0]):
            return "looks up a name"
    elif event in ("subprocess.Popen", "os.posix_spawn", "os.exec", "os.system"):
        if os.path.basename(os.fsdecode(args[0])) != "git":
            return "starts a program"
    elif event == "os.chown" and args[1] not in (-1, os.getuid()):
        return "gives a file to another user"
    return None


def _audit(event, args):
    # Between tests the variable is not set, and pytest may start its workers.
    if event.startswith(("socket.", "subprocess.", "os.")) and "PYTEST_CURRENT_TEST" in os.environ:
        step = _impure_step(event, args)
        if step:
            _stop_the_test(step)


def _stop_the_test(step):
    _steps.append(step)
    if threading.current_thread() is threading.main_thread():
        raise Impure(step)
    # A server's thread must live on for its fixture's teardown. The test may now wait for it for
    # ever, so the main thread is interrupted too.
    timer = threading.Timer(_WIND_UP_SECONDS, os.kill, (os.getpid(), signal.SIGUSR1))
    timer.daemon = True
    _timers.append(timer)
    timer.start()
    raise PermissionError(errno.EACCES, step)


def _interrupt_the_test(_signal, frame):
    """The signal may come late. An error in pytest's own code would end the whole run."""
    callers = (caller.f_code.co_name for caller, _ in traceback.walk_stack(frame))
    if _steps and not _TEST_ENTRIES.isdisjoint(callers):
        raise Impure(_steps[0])


def pytest_configure():
    sys.addaudithook(_audit)
    signal.signal(signal.SIGUSR1, _interrupt_the_test)
    # Hermes' environments are not made for this run, and every use of one begins with this call.
    hermes.venv = lambda *_: _stop_the_test("uses Hermes")
    # Nor are the real projects fetched.
    projects.copy_source = lambda *_: _stop_the_test("uses a real project")


def pytest_runtest_logfinish():
    while _timers:  # A signal that is meant for one test must not reach the next.
        _timers.pop().cancel()


def pytest_runtest_logstart():
    _steps.clear()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    # A fixture of a wider scope is stopped once, and raises the same error for each later test.
    if call.excinfo and call.excinfo.errisinstance(Impure) and not _steps:
        _steps.append(str(call.excinfo.value))
    # Whatever became of a test after it was stopped says nothing about the product. Its error is
    # not even formatted, as that is slow, and reads objects that were left half made.
    if stopped := bool(_steps):
        call.excinfo = None
    report = yield
    if stopped and call.when != "teardown":
        report.outcome, report.longrepr = "skipped", (str(item.path), 0, _REASON + _steps[0])
    return report


def pytest_terminal_summary(terminalreporter):
    reasons = [report.longrepr[2] for report in terminalreporter.stats.get("skipped", ())]
    for reason in sorted(set(reasons)):
        terminalreporter.write_line(f"{reasons.count(reason):5} {reason}")

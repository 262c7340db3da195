"""Starts, signals and reaps the container's processes."""

from __future__ import annotations

import fcntl
import os
import signal
import struct
import sys

from .isolation import PR_SET_CHILD_SUBREAPER, PR_SET_DUMPABLE, libc
from .loop import READ, outbox, watch
from .protocol import PAIR, Kind
from .streams import Stream, streams

# These are the statuses that a shell gives.
CANNOT_EXECUTE, NOT_FOUND = 126, 127
IUTF8 = 0o40000  # Python 3.9 has no name for this input flag.

# This maps the pid of each process that the host started to the number of its stdio stream.
children: dict[int, int] = {}


def spawn(
    number: int,
    argv: list[str],
    env: dict[str, str],
    cwd: str,
    tty: bool,
    size: list[int] | None = None,
) -> None:
    """Start a process whose stdin and stdout are stream `number`, and whose stderr is the next."""
    if tty:
        stdout, childs_stdout = open_terminal(*size or (0, 0))
        stdin, childs_stdin = stdout, childs_stdout
    else:
        childs_stdin, stdin = os.pipe()
        stdout, childs_stdout = os.pipe()
    stderr, childs_stderr = os.pipe()
    try:
        pid = os.fork()
        if not pid:
            stdio = (childs_stdin, childs_stdout, childs_stdout if tty else childs_stderr)
            exec_in_child(argv, env, cwd, stdio, tty)
        children[pid] = number
    except OSError as error:
        message = f"cannot start a process: {error.strerror} (limits.pids)\n"
        os.write(childs_stderr, message.encode())
        outbox.send(Kind.EXIT, number, PAIR.pack(CANNOT_EXECUTE, 0))
    for descriptor in {childs_stdin, childs_stdout, childs_stderr}:
        os.close(descriptor)
    Stream(number, stdout, stdin)
    Stream(number + 2, stderr)


def open_terminal(rows: int, columns: int) -> tuple[int, int]:
    """Our end and the program's. The size is set now, since a program reads it as it starts."""
    import termios

    ours, programs = os.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))
    settings = termios.tcgetattr(programs)
    settings[0] |= IUTF8  # Backspace takes back a whole character, and not one of its bytes.
    termios.tcsetattr(programs, termios.TCSANOW, settings)
    return ours, programs


def exec_in_child(
    argv: list[str], env: dict[str, str], cwd: str, stdio: tuple[int, int, int], tty: bool
) -> None:
    """Turn the forked child into the program. It never returns into the supervisor's loop."""
    try:
        os.setsid()
        for target, descriptor in enumerate(stdio):
            os.dup2(descriptor, target)
        if tty:
            import termios

            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        # The channel was descriptors 0 and 1, which are replaced now, so the child need not hide.
        libc.prctl(PR_SET_DUMPABLE, 1, 0, 0, 0)
        # When memory runs out, the kernel is to kill the child and leave us to say why.
        if os.access("/proc/self/oom_score_adj", os.W_OK):
            with open("/proc/self/oom_score_adj", "wb", buffering=0) as score:
                score.write(b"1000")
        os.chdir(cwd)
        if not argv[0]:
            run_script(argv[1], argv[2:])
        # Python ignores these two, and a program would inherit that.
        for number in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.execvpe(argv[0], argv, {**os.environ, **env})
    except (OSError, ValueError) as error:
        os.write(2, os.fsencode(f"cannot run {argv[0]}: {getattr(error, 'strerror', error)}\n"))
        os._exit(NOT_FOUND if isinstance(error, FileNotFoundError) else CANNOT_EXECUTE)
    finally:
        os._exit(CANNOT_EXECUTE)


def run_script(source: str, args: list[str]) -> None:
    """Run one of the host's own scripts as `python -c` would, but in the forked interpreter.

    A new interpreter would add 20 ms to each. Since there is no exec to close the supervisor's
    descriptors and reset its signals, that is done here.
    """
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


def start_reaping() -> None:
    """Have the loop call `reap` after each SIGCHLD, for orphans as well as for our children."""
    libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    wakeups, wake = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    signal.set_wakeup_fd(wake, warn_on_full_buffer=False)

    def child_ended() -> None:
        os.read(wakeups, 4096)
        reap()

    watch(wakeups, READ, child_ended)


def reap(flags: int = os.WNOHANG) -> None:
    """Collect the processes that have ended, and report those that the host started."""
    while True:
        try:
            pid, wait_status = os.waitpid(-1, flags)
        except ChildProcessError:
            return
        if not pid:
            return
        if pid in children:
            report_exit(children.pop(pid), os.waitstatus_to_exitcode(wait_status))


def report_exit(number: int, code: int) -> None:
    for stream_number in (number, number + 2):
        if stream_number in streams:
            streams[stream_number].process_exited()
    status = 128 - code if code < 0 else code
    outbox.send(Kind.EXIT, number, PAIR.pack(status, code != 0 and memory_kills() > 0))


def memory_kills() -> int:
    """How many processes the kernel has killed for want of memory since we started."""
    return max(0, cgroups_memory_kills() - KILLS_BEFORE_US)


def cgroups_memory_kills() -> int:
    """The first file is that of cgroup v2, and the second that of v1."""
    for path in ("/sys/fs/cgroup/memory.events", "/sys/fs/cgroup/memory/memory.oom_control"):
        try:
            with open(path) as counters:
                return sum(int(row.split()[1]) for row in counters if row.startswith("oom_kill "))
        except OSError:
            pass
    return 0


# An engine that enforces no limit gives us no cgroup of our own.
KILLS_BEFORE_US = cgroups_memory_kills()


def signal_group(number: int, signal_number: int) -> None:
    """Signal the process whose stdio is stream `number`, with its process group."""
    for pid, stdio in children.items():
        if stdio == number:
            # A child that was only just forked leads no group yet.
            kill_if_there(-pid if os.getpgid(pid) == pid else pid, signal_number)


def kill_every_other_process() -> None:
    """One system call does it, so that no process can escape by forking meanwhile."""
    kill_if_there(-1, signal.SIGKILL)


def kill_if_there(pid: int, signal_number: int) -> None:
    try:  # noqa: SIM105 - importing contextlib would slow every start
        os.kill(pid, signal_number)
    except OSError:
        pass

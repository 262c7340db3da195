"""`exec --tty` beside the engine's own terminal, which filters nothing."""

import contextlib
import os
import subprocess
from collections.abc import Callable, Iterator

from common import fresh_rig
from harness import Row, at_most, medians, show
from support.rig import COMMAND, IMAGE

# It answers each key with itself, and `f` with a megabyte that changes colour on every line.
PROGRAM = r"""
import os, tty
tty.setraw(0)
os.write(1, b"ready")
while (key := os.read(0, 1)) != b"q":
    flood = b"\x1b[32mPASSED\x1b[0m tests/test_example.py::test_one\r\n" * 21_000
    with open(1, "wb", closefd=False) as screen:
        screen.write(flood + b"done" if key == b"f" else key)
"""


@contextlib.contextmanager
def _on_a_terminal(rig, *command: str) -> Iterator[Callable[[bytes, bytes], None]]:
    """Gives a function that types a key and waits for the end of its answer."""
    ours, theirs = os.openpty()
    argv = [*command, "python3", "-c", PROGRAM]
    process = subprocess.Popen(argv, stdin=theirs, stdout=theirs, cwd=rig.workspace, env=rig.env)

    def exchange(key: bytes, end: bytes) -> None:
        os.write(ours, key)
        seen = b""
        while end not in seen:
            seen = seen[-len(end) :] + os.read(ours, 1 << 16)

    exchange(b"", b"ready")
    yield exchange
    os.write(ours, b"q")
    process.wait()
    os.close(ours)
    os.close(theirs)


def rows() -> Iterator[Row]:
    with (
        fresh_rig() as rig,
        _on_a_terminal(rig, COMMAND, "exec", "--tty", "--image", IMAGE, "--") as ours,
        _on_a_terminal(rig, "docker", "run", "--rm", "-it", "--network", "none", IMAGE) as engines,
    ):
        echo, bare = medians(lambda: ours(b"x", b"x"), lambda: engines(b"x", b"x"), rounds=200)
        work = "`exec --tty`: a key's echo, against `docker run -it`"
        yield Row(work, show(echo), show(bare), f"{echo / bare:.2f}x", "", None)
        floods = medians(lambda: ours(b"f", b"done"), lambda: engines(b"f", b"done"))
        yield at_most("`exec --tty`: 1 MB of coloured lines, against `docker run -it`", *floods, 10)

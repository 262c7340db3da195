"""`scripts/test --quick` runs with a real network, so it must stop a test before it reaches out."""

import socket
import subprocess
import sys

import pytest
from support.rig import SUPPORT

TESTS = """
import socket, subprocess
import pytest

def test_pure():
    with socket.create_server(("127.0.0.1", 0)) as own:
        socket.create_connection(own.getsockname()).close()
    subprocess.run(["git", "version"], check=True)

def test_pure_and_wrong():
    assert False

def test_starts_a_program_and_swallows_the_error():
    try:
        subprocess.run(["touch", "started"])
    except BaseException:
        pass

def test_connects():
    socket.create_connection(("127.0.0.1", PORT))
"""


def test_only_pure_tests_run_and_the_others_are_counted(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        (tmp_path / "test_sample.py").write_text(TESTS.replace("PORT", str(port)))
        done = subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "-p", "support.pure"],
            cwd=tmp_path,
            env={"PYTHONPATH": str(SUPPORT.parent), "PATH": "/usr/bin:/bin"},
            capture_output=True,
            text=True,
        )
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()

    assert not (tmp_path / "started").exists()
    assert done.returncode == 1 and "1 failed, 1 passed, 2 skipped" in done.stdout, done.stdout
    assert "1 left for the full run: it starts a program" in done.stdout

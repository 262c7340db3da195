"""The daemon that the scripts start where there is no engine, here in the tests' namespace."""

import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from hermes_sandboxed_acp.state import shipped


@pytest.fixture
def script(tmp_path):
    def run(lines):
        env = {
            "PATH": os.environ["PATH"],
            "ACP_SANDBOX_CACHE": str(tmp_path),
            "BIN": str(Path(sys.executable).parent),
        }
        source = f". {shipped('scripts/lib/common.sh')}\n{lines}"
        return subprocess.run(
            ["bash", "-c", source],
            env=env,
            text=True,
            capture_output=True,
            stdin=subprocess.DEVNULL,
        )

    yield run
    shutil.rmtree(run('stop_daemon; echo "$DAEMON"').stdout.strip(), ignore_errors=True)


def alive(pid):
    command_line = Path(f"/proc/{pid}/cmdline")
    return command_line.exists() and command_line.read_bytes() != b""


def test_it_starts_over_the_remains_of_a_killed_one_and_is_stopped_by_its_last_user(script):
    killed = script(
        'use_private_daemon; echo "$DAEMON"; kill -KILL "$(cat "$DAEMON/docker.pid")" $$'
    )
    folder = Path(killed.stdout.strip())
    assert (folder / "docker.sock").is_socket(), killed.stderr

    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as heir_of_the_pid:
        (folder / "docker.pid").write_text(str(heir_of_the_pid.pid))
        done = script(
            "use_private_daemon\n"
            "(use_private_daemon)\n"  # another script comes and goes
            "daemon_answers\n"
            'cat "$DAEMON/docker.pid"'
        )
        assert heir_of_the_pid.poll() is None

    assert done.returncode == 0, done.stderr
    assert not alive(int(done.stdout))
    assert [name for _, name in socket.if_nameindex()] == ["lo"]


def test_with_no_registry_in_reach_it_asks_for_stand_ins(script):
    done = script("use_private_daemon; prepare_images missing gemini")
    assert (done.returncode, done.stdout) == (0, "debian node\n"), done.stderr
    assert "No registry can be reached" in done.stderr


def test_an_engine_that_the_user_named_is_never_replaced(script, tmp_path):
    done = script(f"export DOCKER_HOST=unix://{tmp_path}/none.sock; ensure_engine")
    assert done.returncode == 1
    assert f"Cannot reach Docker at unix://{tmp_path}/none.sock" in done.stderr
    assert not (tmp_path / "dockerd.log").exists()


def test_one_that_misses_an_answer_is_not_replaced_under_its_users(script):
    done = script(
        'use_private_daemon; cat "$DAEMON/docker.pid"; echo\n'
        'daemon_answers() { [[ -e $CACHE/asked ]] || { touch "$CACHE/asked"; false; }; }\n'
        "(use_private_daemon)\n"
        'cat "$DAEMON/docker.pid"'
    )

    first, last = done.stdout.split()
    assert first == last, done.stderr

"""A login token is masked in the agent's output, even one that it stored a moment earlier."""

import json
import os
import pty
import secrets

import pytest
from support import puppet

from hermes_sandboxed_acp.agents.login_store import LoginStore

STORED, REFRESHED = (secrets.token_hex(16) for _ in range(2))
# Expects a function `say`, and gives it each token in two halves.
REFRESH_AND_PRINT = f"""
import json, os
path = os.path.expanduser("~/auth.json")
old, new = json.load(open(path))["refresh_token"], "{REFRESHED}"
with open(path, "w") as file:
    json.dump({{"refresh_token": new}}, file)
for text in (new[:16], new[16:], " was ", old[:16], old[16:], " then " + old[:5]):
    say(text)
"""
MASKED = f"[REDACTED] was [REDACTED] then {STORED[:5]}"


@pytest.fixture(autouse=True)
def signed_in_agent(rig):
    puppet.install(rig, login={"command": "true", "files": ["auth.json"]})
    LoginStore("puppet").save({"auth.json": json.dumps({"refresh_token": STORED}).encode()})


def exec_arguments(descriptor):
    say = f"say = lambda text: os.write({descriptor}, text.encode())"
    return "exec", "--", "python3", "-c", say + REFRESH_AND_PRINT


def test_a_reply_is_masked(rig):
    assert puppet.play(rig, REFRESH_AND_PRINT)["text"] == MASKED


def test_exec_masks_a_terminal(rig):
    screen, terminal = pty.openpty()
    assert rig.start(*exec_arguments(1), stdout=terminal).wait(60) == 0
    os.write(terminal, b"$")
    shown = b""
    while not shown.endswith(b"$"):
        shown += os.read(screen, 4096)
    os.close(screen)
    os.close(terminal)
    assert shown.decode() == MASKED + "$"


def test_exec_masks_stderr(rig):
    done = rig.cli(*exec_arguments(2))
    assert (done.returncode, done.stderr) == (0, MASKED)


def test_exec_keeps_piped_stdout_exact(rig):
    done = rig.cli(*exec_arguments(1))
    assert (done.returncode, done.stdout) == (0, f"{REFRESHED} was {STORED} then {STORED[:5]}")

"""A long wait says what it is for, and a start times out only when it makes no progress."""

import asyncio
import sys

import pytest
from support.rig import IMAGE
from support.terminal import Terminal

from hermes_sandboxed_acp.errors import StartError
from hermes_sandboxed_acp.report.waits import waiting
from hermes_sandboxed_acp.sandbox.retry import retry_start

HALF_DONE = """
from hermes_sandboxed_acp.cli.status_line import showing_waits
from hermes_sandboxed_acp.report.waits import waiting
with showing_waits(), waiting("Copying the project", 10) as wait:
    wait.advance(5)
    input()
"""


def test_a_slow_turn_is_named_on_a_terminal_and_the_line_goes_again(rig):
    turn = "until test -e go; do sleep 0.1; done; echo finished"
    with Terminal(rig, columns=200) as terminal:
        terminal.enter(f"clear; acp-sandbox run --agent shell --image {IMAGE} '{turn}'")
        terminal.expect(r"Waiting for the agent \(\d+ s\)")
        rig.write({"go": ""})
        terminal.expect_prompt()
        assert "finished" in terminal.screen() and " s)" not in terminal.screen()


def test_a_wait_of_a_known_size_has_a_bar(rig):
    rig.write({"wait.py": HALF_DONE})
    with Terminal(rig) as terminal:
        terminal.enter(f"{sys.executable} wait.py")
        assert terminal.expect(r"Copying the project \[#{10}\.{10}\] 50%")


def test_a_pipe_is_told_of_no_wait(rig):
    assert rig.turn("sleep 1.5")["stderr"] == "· sleep 1.5\n"


async def copying(steps, is_progress):
    with waiting("Copying the project", steps) as wait:
        for _ in range(steps):
            await asyncio.sleep(0.02)
            if is_progress:
                wait.advance()
    return "ready"


def test_a_start_that_makes_progress_outlasts_its_limit():
    assert asyncio.run(retry_start(lambda: copying(100, True), seconds=1)) == "ready"


def test_one_that_makes_none_says_where_the_time_went():
    with pytest.raises(StartError, match=r"The time went into copying the project \(\d"):
        asyncio.run(retry_start(lambda: copying(100, False), seconds=0.3))

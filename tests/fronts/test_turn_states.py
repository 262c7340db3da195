"""Every way through a turn's states, with scripted work in place of a container."""

import asyncio

import pytest

from hermes_sandboxed_acp.errors import AgentError, TurnTimeout
from hermes_sandboxed_acp.records import TurnResult
from hermes_sandboxed_acp.turns.turn import State, Turn


class Work:
    """Runs until it is asked to stop, and then answers, fails or goes on."""

    noun, grace, can_continue = "turn", 0.05, True

    def __init__(self, when_asked):
        self.result, self.steps = TurnResult("run"), []
        self._when_asked, self._asked = when_asked, asyncio.Event()

    async def perform(self):
        await self._asked.wait()
        if self._when_asked == "fails":
            raise AgentError("agent_exited", "It exited.")
        if self._when_asked == "goes on":
            await asyncio.Future()
        self.result.stop_reason = "its own"

    async def ask_to_stop(self):
        self.steps.append("asked")
        self._asked.set()

    async def kill(self):
        self.steps.append("killed")

    async def finish(self):
        self.steps.append("finished")


async def report(work, error):
    await asyncio.sleep(0.01)
    work.steps.append(f"reported {type(error).__name__}")


def play(when_asked, disturb, timeout=None):
    async def main():
        turn, work = Turn(), Work(when_asked)
        task = asyncio.create_task(turn.go_through(work, timeout, report))
        await asyncio.sleep(0)
        await disturb(turn, task)
        (raised,) = await asyncio.gather(task, return_exceptions=True)
        assert turn.state is State.DONE and not turn.cancel(1)
        return work.steps, work.result.stop_reason, type(raised)

    return asyncio.run(main())


async def cancel(turn, task):
    assert turn.cancel(0.05) and not turn.cancel(0.05)


async def wait(turn, task):
    pass


async def signal_in_every_state(turn, task):
    while not task.done():
        task.cancel()
        await asyncio.sleep(0.001)


@pytest.mark.parametrize(
    ("when_asked", "kill", "stop_reason"),
    [("answers", [], "its own"), ("fails", [], "cancelled"), ("goes on", ["killed"], "cancelled")],
)
def test_a_cancelled_turn_is_killed_only_if_it_goes_on(when_asked, kill, stop_reason):
    steps = ["asked", *kill, "finished", "reported NoneType"]
    assert play(when_asked, cancel) == (steps, stop_reason, type(None))


@pytest.mark.parametrize(("when_asked", "kill"), [("answers", []), ("goes on", ["killed"])])
def test_a_time_out_is_an_error_even_if_the_agent_then_answers(when_asked, kill):
    steps = ["asked", *kill, "finished", "reported TurnTimeout"]
    assert play(when_asked, wait, timeout=0.01) == (steps, None, TurnTimeout)


def test_no_number_of_task_cancellations_skips_the_kill_or_the_report():
    steps = ["asked", "killed", "finished", "reported CancelledError"]
    assert play("goes on", signal_in_every_state) == (steps, None, asyncio.CancelledError)

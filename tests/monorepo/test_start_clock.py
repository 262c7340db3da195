"""Preparing a long history does not use up `start_timeout`, and a hang after it still does."""

import asyncio

import pytest

from hermes_sandboxed_acp.errors import StartError
from hermes_sandboxed_acp.files import start_clock
from hermes_sandboxed_acp.sandbox.retry import retry_start


def test_the_clock_stops_for_the_hosts_own_work_and_then_runs_on():
    steps = []

    async def attempt():
        with start_clock.stopped():
            await asyncio.sleep(0.2)
        steps.append("prepared")
        await asyncio.Event().wait()

    with pytest.raises(StartError, match="not ready"):
        asyncio.run(retry_start(attempt, 0.1))
    assert steps == ["prepared"]

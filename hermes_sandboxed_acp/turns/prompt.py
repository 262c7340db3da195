"""One ACP prompt, as the work of a turn."""

import asyncio
import contextlib
import hashlib
from collections.abc import Awaitable, Callable
from typing import Any

from ..acp.turn_recorder import TurnRecorder
from ..errors import AgentError
from ..records import Json
from .agent_process import AgentProcess

_LAST_TEXT_SECONDS = 2


class Prompt:
    """Implements `Work`. Make it just before its turn runs, since it starts recording at once.

    The caller supplies `send`, which sends the request and returns the response's `result`: our
    own client sends it through the SDK, and an editor's request passes as it came.
    """

    noun = "turn"

    def __init__(
        self,
        agent: AgentProcess,
        session: str,
        content: bytes,
        send: Callable[[], Awaitable[Any]],
        *,
        grace: float,
        on_update: Callable[[Json], None] | None = None,
    ) -> None:
        self._agent, self._guard = agent, agent.guard
        self._session, self._send = session, send
        self._recorder = TurnRecorder(agent.reporter, on_update)
        self.result, self.missing = self._recorder.result, self._recorder.missing
        self.grace = grace
        # An editor's own notification replaces this, so that its unknown fields pass too.
        self.cancel_notification: Json = {
            "jsonrpc": "2.0",
            "method": "session/cancel",
            "params": {"sessionId": session},
        }
        # The guard refuses a prompt for a session that has no recorder here.
        self._guard.turns[session] = self._recorder
        digest = hashlib.sha256(content).hexdigest()
        agent.reporter.event("prompt", sha256=digest, bytes=len(content))

    @property
    def can_continue(self) -> bool:
        return self._agent.alive

    async def perform(self) -> None:
        self._recorder.answered(await self._send())

    async def linger(self) -> None:
        if seconds := self._agent.settings.turns.trailing_text:
            # The turn is complete, whatever the agent does next.
            with contextlib.suppress(AgentError):
                await self._agent.while_alive(self._recorder.wait_for_silence(seconds))

    async def ask_to_stop(self) -> None:
        await self._guard.send(self.cancel_notification)

    async def kill(self) -> None:
        await self._agent.kill()

    async def finish(self) -> None:
        # An editor that has stopped reading must not keep the changes from being collected.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_LAST_TEXT_SECONDS):
                await self._guard.release_held_text(self._session)
        del self._guard.turns[self._session]
        self._recorder.finish()

    def outcome(self, error_code: str | None) -> Json:
        result = self.result
        return {"stop_reason": result.stop_reason, "error": error_code, "usage": result.usage}

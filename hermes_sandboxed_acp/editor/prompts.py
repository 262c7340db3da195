"""Hands an editor's prompts to the turn runner, and shows our notices at the end of each reply."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from ..acp.framing import INVALID_REQUEST, RpcError, encode, part, success
from ..records import Json
from ..report import escaping
from ..report.work_done import brief_report
from ..turns.prompt import Prompt
from ..turns.turn import Turn
from .backend import Backend

# Longer than our own client allows, because a kill also ends the other sessions' turns.
_CANCEL_GRACE_SECONDS = 10


@dataclass
class _OpenPrompt:
    """A `session/prompt` that has no response yet."""

    cancelled: asyncio.Event = field(default_factory=asyncio.Event)
    running: tuple[Turn, Prompt] | None = None  # None until the agent is sent the prompt


class Notices:
    """What we tell the user goes to stderr at once, and into the reply when a turn ends.

    `reword` makes the commands in a reply fit the client, as `show` does for stderr.
    """

    def __init__(
        self,
        write: Callable[[Json], Awaitable[None]],
        show: Callable[[str], None],
        reword: Callable[[str], str],
    ) -> None:
        self._write, self._show, self._reword = write, show, reword
        self._waiting: list[str] = []

    def tell(self, message: str) -> None:
        self._show(message)
        self._waiting.append(message)

    async def append_to_reply(self, session_id: str, turn_notice: str) -> None:
        if turn_notice:
            self.tell(turn_notice)
        messages, self._waiting = self._waiting, []
        if not messages:
            return
        # Indented text is a code block that nothing can close, so no Markdown in a file's name
        # takes effect.
        lines = escaping.terminal(self._reword("\n".join(messages))).splitlines()
        block = "\n\nacp-sandbox:\n\n" + "".join(f"    {line}\n" for line in lines)
        content = {"type": "text", "text": block}
        update = {"sessionUpdate": "agent_message_chunk", "content": content}
        params = {"sessionId": session_id, "update": update}
        await self._write({"jsonrpc": "2.0", "method": "session/update", "params": params})


class Prompts:
    """The open prompts of all sessions. Each session has one at most."""

    def __init__(self, backend: Backend, notices: Notices, timeout: float | None) -> None:
        self._backend, self._notices, self._timeout = backend, notices, timeout
        self._open: dict[str, _OpenPrompt] = {}

    @property
    def any_open(self) -> bool:
        return bool(self._open)

    def running_session(self) -> str | None:
        """The session whose turn began last. A connection does not show which one made it."""
        return next((name for name in reversed(self._open) if self._open[name].running), None)

    def accept(self, request: Json) -> Awaitable[Json]:
        """Register the prompt now, ahead of any cancellation. Await the result for its response."""
        session_id = _session_of(request)
        if session_id in self._open:
            raise RpcError(INVALID_REQUEST, "That session has a turn under way")
        self._open[session_id] = _OpenPrompt()
        return self._respond(request, session_id)

    def cancel(self, notification: Json) -> bool:
        """Act on a `session/cancel`. False if it is left for the caller to pass on."""
        open_prompt = self._open.get(_session_of(notification))
        if open_prompt is None:
            return False
        open_prompt.cancelled.set()
        if open_prompt.running is None:
            return True
        turn, prompt = open_prompt.running
        prompt.cancel_notification = notification
        return turn.cancel(_CANCEL_GRACE_SECONDS)

    async def _respond(self, request: Json, session_id: str) -> Json:
        open_prompt = self._open[session_id]
        try:
            turn = await self._wait_for_turn(session_id, open_prompt.cancelled)
            response = await self._run(request, turn, open_prompt) if turn else None
        finally:
            del self._open[session_id]
        if turn is None:
            await self._backend.stand_by()
        return response or success(request, {"stopReason": "cancelled"})

    async def _wait_for_turn(self, session_id: str, cancelled: asyncio.Event) -> Turn | None:
        """None if the prompt is cancelled first, in which case the agent never sees it."""
        while not cancelled.is_set():
            if turn := await self._backend.prepare_turn(session_id):
                return None if cancelled.is_set() else turn
            # The container is out of date, but replacing it now would cut another turn short.
            waits = [self._backend.agent.runner.until_idle(), cancelled.wait()]
            tasks = [asyncio.ensure_future(wait) for wait in waits]
            try:
                await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for task in tasks:
                    task.cancel()
        return None

    async def _run(self, request: Json, turn: Turn, open_prompt: _OpenPrompt) -> Json | None:
        """The agent's response, or None if it was cancelled and gave none."""
        agent, session_id = self._backend.agent, _session_of(request)
        response: Json | None = None

        async def send() -> object:
            nonlocal response
            response = await agent.while_alive(agent.guard.call(request))
            return response.get("result")

        prompt = Prompt(agent, session_id, encode(part(request, "params")), send, grace=0)
        open_prompt.running = (turn, prompt)
        try:
            await agent.runner.run(turn, prompt, timeout=self._timeout)
        finally:
            await self._backend.saved_sessions.save()
            told = brief_report(prompt.result, agent.reporter.redactor)
            await self._notices.append_to_reply(session_id, told)
        return response


def _session_of(message: Json) -> str:
    return str(part(message, "params").get("sessionId"))

"""A conversation that our own client drives: `run`, `models`, `doctor` and Hermes."""

import asyncio
import importlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ..acp.framing import MAX_LINE
from ..acp.guard import ClientCallbacks
from ..acp.turn_recorder import Turn
from ..approvals.approver import Ask
from ..config.schema import Settings
from ..errors import AgentError, TurnTimeout, UsageError
from ..records import Json, TurnResult
from ..sandbox.lifecycle import Sandbox, new_reporter, still_changing
from .agent_process import Agent
from .sessions import Session, open_session

if TYPE_CHECKING:
    from .sdk_client import Client

MAX_PROMPT = MAX_LINE // 4
_CANCEL_GRACE_SECONDS = 1.0


class Conversation:
    def __init__(
        self,
        settings: Settings,
        folder: Path | None,
        *,
        permission: str,
        ask: Ask | None = None,
        show: Callable[[str], None] = lambda _: None,
        environ: Mapping[str, str] = os.environ,
    ) -> None:
        settings = settings.with_permission(settings.permissions.permission or permission)
        self.settings, self.show = settings, show
        self.reporter = new_reporter(settings, environ, lambda message: self.show(message))
        self.sandbox = Sandbox(settings, folder, self.reporter, environ=environ)
        self._agent = Agent(self.sandbox, ClientCallbacks(self._deliver, ask))
        self.last_result: TurnResult | None = None  # also of a turn that was interrupted
        self._client: Client | None = None
        self._has_baseline = self._stale = self._finished = False
        self._halting: asyncio.Task[None] | None = None
        self._answered: asyncio.Event | None = None

    @property
    def ask(self) -> Ask | None:
        return self._agent.front.ask

    @ask.setter
    def ask(self, ask: Ask | None) -> None:
        self._agent.front.ask = ask

    async def new_session(self, model: str | None = None) -> Session:
        """Starts or replaces the container if need be."""
        model = model or self.settings.turns.model
        if self._client and await self._ready():
            try:
                return await asyncio.wait_for(
                    open_session(self._agent, self._client, model),
                    self.settings.turns.start_timeout,
                )
            except (AgentError, TimeoutError) as error:
                if self._agent.alive and isinstance(error, AgentError):
                    raise
        # The SDK takes as long to import as the container to start.
        importing = asyncio.create_task(
            asyncio.to_thread(importlib.import_module, f"{__package__}.sdk_client")
        )

        async def handshake() -> Session:
            await self._disconnect()
            self._client = client = (await asyncio.shield(importing)).Client(self._agent)
            await client.connect()
            await client.initialize()
            return await open_session(self._agent, client, model)

        self._has_baseline = self._stale = False
        return await self._agent.start(handshake)

    async def usable(self, session: Session) -> bool:
        """False once the session's container has died or must be replaced."""
        self._has_baseline = False
        return session.generation == self._agent.generation and await self._ready()

    async def prompt(
        self,
        session: Session,
        text: str,
        *,
        on_update: Callable[[Json], None] | None = None,
        timeout: float | None = None,
        final: bool = False,
    ) -> TurnResult:
        """Never retried. After a `final` turn no process is left in the container."""
        encoded = text.encode(errors="replace")
        if len(encoded) > MAX_PROMPT:
            raise UsageError(
                "prompt_too_long", "The prompt is longer than 16 MiB.", "Put the material in files."
            )
        if not (
            self._client and session.generation == self._agent.generation and await self._ready()
        ):
            if not self._agent.alive and self._agent.ended.done():
                raise self._agent.ended.result()
            raise still_changing()
        self._has_baseline, self._finished = False, final
        async with self._agent.turn(session.id, encoded, on_update=on_update, final=final) as turn:
            self.last_result = turn.result
            await self._exchange(
                self._client, session, text, turn, timeout or self.settings.turns.timeout
            )
        if not (final or self._agent.alive):
            await self.sandbox.stop()
        return turn.result

    async def cancel(self) -> None:
        """Ask the agent to stop, and kill it if it does not."""
        if not (answered := self._answered):
            return
        try:
            async with asyncio.timeout(_CANCEL_GRACE_SECONDS):
                for session in list(self._agent.guard.turns):
                    notice = {
                        "jsonrpc": "2.0",
                        "method": "session/cancel",
                        "params": {"sessionId": session},
                    }
                    await self._agent.guard.send(notice)
                await answered.wait()
        except TimeoutError:
            self._halting = asyncio.create_task(self.sandbox.halt())
            await asyncio.wait([self._halting], timeout=0.4)  # it goes on without us

    async def close(self) -> None:
        try:
            await self._agent.close(after_final_turn=self._finished)
        finally:
            await self._disconnect()
            self.reporter.close()

    async def _ready(self) -> bool:
        if not self._has_baseline and not self._stale:
            self._has_baseline = await self._agent.ready_for_turn()
            self._stale = not self._has_baseline
        return self._has_baseline and self._agent.alive

    async def _exchange(
        self, client: "Client", session: Session, text: str, turn: Turn, timeout: float | None
    ) -> None:
        answered = self._answered = asyncio.Event()
        request = asyncio.create_task(client.prompt(session.id, text))
        request.add_done_callback(lambda _: answered.set())
        try:
            await asyncio.wait([request], timeout=timeout)
            if not request.done():
                raise TurnTimeout(
                    "timeout",
                    f"The turn took more than {timeout:g} s.",
                    "Allow more with --timeout.",
                )
            turn.answered(request.result())
        except AgentError:
            if not turn.cancelled:
                raise
            turn.result.stop_reason = "cancelled"
        finally:
            if not request.done():
                await self.cancel()
            request.cancel()
            await asyncio.gather(request, return_exceptions=True)
            halting, self._halting = self._halting, None
            if halting:
                await halting
                await self._agent.ended

    async def _deliver(self, message: Json) -> None:
        if self._client:
            await self._client.deliver(message)

    async def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.close()

"""An agent that our own ACP client talks to: under `run`, `models`, `doctor` and Hermes."""

import asyncio
import contextlib
import functools
import importlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ..acp.framing import MAX_LINE
from ..acp.guard import ClientCallbacks
from ..approvals.approver import Ask
from ..config.schema import Settings
from ..errors import AgentError, UsageError
from ..files.folders import Folders
from ..records import Json, TurnResult
from ..sandbox.lifecycle import Sandbox, new_reporter
from .agent_process import AgentProcess
from .prompt import Prompt
from .runner import still_changing
from .sessions import Session, open_session
from .turn import State, Turn

if TYPE_CHECKING:
    from .sdk_client import SdkClient

# JSON's escapes make a prompt longer, and it must still fit one message.
MAX_PROMPT = MAX_LINE // 4

_CANCEL_GRACE_SECONDS = 1.0
_KILL_SECONDS = 0.4


def check_prompt_length(prompt: bytes) -> None:
    if len(prompt) > MAX_PROMPT:
        message = f"The prompt is longer than {MAX_PROMPT >> 20} MiB."
        raise UsageError("prompt_too_long", message, "Put the material in files.")


class Conversation:
    """Sessions with one agent, one turn at a time.

    session = await conversation.new_session()
    if not await conversation.usable(session):   # the container had to be replaced
        session = await conversation.new_session()
    result = await conversation.prompt(session, "Fix the failing test")
    """

    def __init__(
        self,
        settings: Settings,
        folder: Path | Folders | None,
        *,
        ask: Ask | None = None,
        show: Callable[[str], None] = lambda _: None,
        environ: Mapping[str, str] = os.environ,
    ) -> None:
        self.settings, self.show = settings, show
        # The front may replace `show` later, so it is looked up for each message.
        self.reporter = new_reporter(settings, environ, lambda message: self.show(message))
        self.sandbox = Sandbox(settings, folder, self.reporter, environ=environ)
        self._agent = AgentProcess(self.sandbox, ClientCallbacks(self._deliver, ask))
        self.runner = self._agent.runner
        self.last_result: TurnResult | None = None  # set for an interrupted turn too
        self._client: SdkClient | None = None
        self._turn: Turn | None = None  # the one that is prepared or running

    @property
    def ask(self) -> Ask | None:
        return self._agent.client.ask

    @ask.setter
    def ask(self, ask: Ask | None) -> None:
        self._agent.client.ask = ask

    async def new_session(self, model: str | None = None) -> Session:
        """Open a session, starting or replacing the container if need be."""
        model = model or self.settings.turns.model
        if self._client and await self._prepared_turn():
            opening = open_session(self._agent, self._client, model)
            try:
                return await asyncio.wait_for(opening, self.settings.turns.start_timeout)
            except TimeoutError:
                pass  # a frozen agent is replaced
            except AgentError:
                if self._agent.alive:
                    raise
        return await self._start(model)

    async def usable(self, session: Session) -> bool:
        """False once the session's container has died or must be replaced.

        This takes a new baseline, which the next `prompt` uses, so a turn scans only twice.
        """
        self._turn = None
        return session.generation == self._agent.generation and bool(await self._prepared_turn())

    async def prompt(
        self,
        session: Session,
        text: str,
        *,
        on_update: Callable[[Json], None] | None = None,
        timeout: float | None = None,
        final: bool = False,
    ) -> TurnResult:
        """Run one turn, which is never retried. After a `final` one, no process is left."""
        self.last_result = None
        agent, client, content = self._agent, self._client, text.encode(errors="replace")
        check_prompt_length(content)
        turn = await self._prepared_turn() if session.generation == agent.generation else None
        if not (client and turn):
            if agent.ended.done():
                raise agent.ended.result()
            raise still_changing()

        send = functools.partial(client.prompt, session.id, text)
        prompt = Prompt(
            agent, session.id, content, send, grace=_CANCEL_GRACE_SECONDS, on_update=on_update
        )
        self.last_result = prompt.result
        timeout = timeout or self.settings.turns.timeout
        result = await self.runner.run(turn, prompt, timeout=timeout, final=final)
        if not (final or agent.alive):
            await self.sandbox.stop()
        return result

    async def cancel(self) -> None:
        """Ask the agent to stop, and kill it if it does not. The turn's report follows."""
        turn = self._turn
        if turn and turn.cancel(_CANCEL_GRACE_SECONDS):
            # The user is waiting. If the engine is slow to kill, that goes on without us.
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_CANCEL_GRACE_SECONDS + _KILL_SECONDS):
                    await turn.work_ended.wait()

    async def stand_by(self) -> None:
        """Call when no prompt follows `new_session` or `usable`, as after an error."""
        self._turn = None
        await self.runner.stand_by()

    async def close(self) -> None:
        try:
            await self._agent.close()
        finally:
            await self._disconnect()
            self.reporter.close()

    async def _prepared_turn(self) -> Turn | None:
        if self._turn is None or self._turn.state is not State.READY:
            self._turn = await self._agent.prepare_turn()
        return self._turn if self._agent.alive else None

    async def _start(self, model: str | None) -> Session:
        # The SDK takes as long to import as the container takes to start, so the two overlap.
        importing = asyncio.create_task(
            asyncio.to_thread(importlib.import_module, f"{__package__}.sdk_client")
        )

        async def handshake() -> Session:
            await self._disconnect()
            module = await asyncio.shield(importing)
            self._client = client = module.SdkClient(self._agent)
            await client.connect()
            await client.initialize()
            return await open_session(self._agent, client, model)

        self._turn = None
        return await self._agent.start(handshake)

    async def _deliver(self, message: Json) -> None:
        if self._client:
            await self._client.deliver(message)

    async def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.close()

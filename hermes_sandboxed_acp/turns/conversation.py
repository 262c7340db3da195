"""An agent that our own ACP client talks to: under `run`, `models`, `doctor` and Hermes."""

import asyncio
import contextlib
import functools
import importlib
import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from types import ModuleType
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
from .continuation import Continuation
from .prompt import Prompt
from .runner import still_changing
from .sessions import Session, load_session, open_session
from .turn import State, Turn
from .uninterrupted import run_to_completion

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

    With a `key`, the conversation outlives this object: a later one with the same key and folder
    adds to the same review, and its `resume` gets the session that was prompted last.
    """

    def __init__(
        self,
        settings: Settings,
        folder: Path | Folders | None,
        *,
        ask: Ask | None = None,
        show: Callable[[str], None] = lambda _: None,
        environ: Mapping[str, str] = os.environ,
        key: str | None = None,
    ) -> None:
        self.settings, self.show = settings, show
        # The front may replace `show` later, so it is looked up for each message.
        self.reporter = new_reporter(settings, environ, lambda message: self.show(message))
        self.sandbox = Sandbox(settings, folder, self.reporter, environ=environ)
        self._agent = AgentProcess(self.sandbox, ClientCallbacks(self._deliver, ask))
        self.runner = self._agent.runner
        self.last_result: TurnResult | None = None  # set for an interrupted turn too
        # ACP's entries of `type: http`, for each session of an agent that takes such servers.
        self.http_mcp_servers: list[Json] = []
        start = folder.start if isinstance(folder, Folders) else folder
        self._continuation = Continuation(self.sandbox, key, start) if key else None
        self._unsaved_generation: int | None = None  # the agent's, during a turn not yet saved
        self._client: SdkClient | None = None
        self._turn: Turn | None = None  # the one that is prepared or running

    @property
    def ask(self) -> Ask | None:
        return self._agent.client.ask

    @ask.setter
    def ask(self, ask: Ask | None) -> None:
        self._agent.client.ask = ask

    @property
    def capabilities(self) -> Json:
        """What the agent announced at its latest start."""
        return self._client.capabilities if self._client else {}

    @property
    def note(self) -> Json:
        """What `keep_note` stored after the last turn, perhaps in an earlier process."""
        return self._continuation.note if self._continuation else {}

    def keep_note(self, note: Json) -> None:
        """Store what the front knows of the session, such as how much of a history it has seen.

        Each prompt clears the note, so none is ever older than the session that it describes.
        """
        if self._continuation:
            self._continuation.keep_note(note)

    async def claim(self) -> None:
        """Take the key and read its `note`, as any start does. Raises `conversation_busy`."""
        if self._continuation:
            await self._continuation.claim()

    async def resume(self, model: str | None = None) -> Session:
        """Start a new container with the key's last session, or else open a new session.

        `Session.loaded` says which it was. Call this too when `usable` has refused a session.
        """
        await self.claim()
        if not (self._continuation and self._continuation.session):
            return await self.new_session(model)
        await self._save()
        return await self._start(model or self.settings.turns.model, self._continuation)

    async def new_session(self, model: str | None = None) -> Session:
        """Open a session, starting or replacing the container if need be."""
        await self.claim()
        model = model or self.settings.turns.model
        if self._client and await self._prepared_turn():
            self._client.http_mcp_servers = self.http_mcp_servers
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
        images: Sequence[Json] = (),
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

        if self._continuation:
            self._continuation.begin_turn(session.id)
        self._unsaved_generation = agent.generation
        agent.guard.muted.discard(session.id)
        send = functools.partial(client.prompt, session.id, text, images)
        prompt = Prompt(
            agent, session.id, content, send, grace=_CANCEL_GRACE_SECONDS, on_update=on_update
        )
        self.last_result = prompt.result
        timeout = timeout or self.settings.turns.timeout
        try:
            result = await self.runner.run(turn, prompt, timeout=timeout, final=final)
        finally:
            # After a final turn this is left to `close`, so that the report is shown first.
            if not final:
                await run_to_completion(self._save())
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
        async with contextlib.AsyncExitStack() as last_steps:  # These run from the bottom up.
            last_steps.callback(self.reporter.close)
            if self._continuation:
                last_steps.callback(self._continuation.close)
            last_steps.push_async_callback(self._disconnect)
            last_steps.push_async_callback(self._agent.close)
            await self._save()

    async def _save(self) -> None:
        """Once for each turn, and only from the container that had it."""
        unsaved, self._unsaved_generation = self._unsaved_generation, None
        if self._continuation and unsaved == self._agent.generation:
            await self._continuation.save()

    async def _prepared_turn(self) -> Turn | None:
        if self._turn is None or self._turn.state is not State.READY:
            self._turn = await self._agent.prepare_turn()
        return self._turn if self._agent.alive else None

    async def _start(self, model: str | None, earlier: Continuation | None = None) -> Session:
        importing = asyncio.create_task(self._import_client())
        has_files = False

        async def restore() -> None:
            nonlocal has_files
            has_files = await earlier.restore() if earlier else False

        async def handshake() -> Session:
            await self._disconnect()
            module = await asyncio.shield(importing)
            self._client = client = module.SdkClient(self._agent, self.http_mcp_servers)
            await client.connect()
            await client.initialize()
            if not earlier:
                return await open_session(self._agent, client, model)
            return await load_session(
                self._agent, client, model, earlier.session, has_files=has_files
            )

        self._turn = None
        try:
            return await self._agent.start(handshake, restore)
        finally:
            importing.cancel()

    async def _import_client(self) -> ModuleType:
        """The SDK's import overlaps the starts of the container and the agent.

        Any earlier, it would hold up our own steps, since only one thread runs Python at a time.
        """
        await self.sandbox.has_spare_time.wait()
        return await asyncio.to_thread(importlib.import_module, f"{__package__}.sdk_client")

    async def _deliver(self, message: Json) -> None:
        if self._client:
            await self._client.deliver(message)

    async def _disconnect(self) -> None:
        client, self._client = self._client, None
        if client:
            await client.close()

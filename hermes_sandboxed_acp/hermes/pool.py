"""The process-wide owner of the containers. Hermes' clients come and go too freely to own one."""

import asyncio
import atexit
import contextlib
import logging
import threading
from collections.abc import Coroutine, Hashable
from dataclasses import dataclass, field
from typing import Any

from ..errors import AgentError, SandboxError
from ..report import escaping
from .conversation import HermesConversation, Request
from .replies import Answer, Reply, cancelled

MAX_IDLE = 8
_EXIT_SECONDS = 3
_SHOWN_CHARS = 490

_log = logging.getLogger(__name__)


@dataclass
class _Slot:
    dialogue: HermesConversation | None = None
    users: int = 0
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    expiry: asyncio.TimerHandle | None = None


def _for_hermes(error: Exception, request: Request) -> Exception:
    if not isinstance(error, SandboxError):
        _log.error("A sandboxed turn failed", exc_info=error)
        return error
    _log.warning("A sandboxed turn failed: %s", escaping.terminal(str(error)))
    if not request.for_user:
        # For side requests Hermes goes by the wording, and "connection" would send it to another provider.
        return AgentError(
            error.code, "The sandboxed agent could not answer; Hermes' log has the cause."
        )
    # Hermes shows only the start of an error, so the agent's own last lines give way to the remedy.
    cause, _, last_lines = escaping.terminal(error.message).partition("\n")
    remedy = escaping.terminal(error.remedy)
    room = max(80, _SHOWN_CHARS - len(cause) - len(remedy))
    return SandboxError(error.code, f"{cause}\n{last_lines[-room:]}".rstrip(), remedy)


class Pool:
    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._starting = threading.Lock()
        self._slots: dict[Hashable, _Slot] = {}  # least recently used first
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(
                    target=self._loop.run_forever, name="acp-sandbox", daemon=True
                ).start()
                # A courtesy only: Hermes often skips it, and a container ends anyway when its input does.
                atexit.register(self.close)
            return self._loop

    def submit(self, key: Hashable | None, request: Request, reply: Reply) -> None:
        """From any thread. With no key, the container serves this request alone."""
        self.loop.call_soon_threadsafe(lambda: self._spawn(self._serve(key, request, reply)))

    def close(self) -> None:
        async def close_all() -> None:
            for key in list(self._slots):
                self._drop(key)
            if self._tasks:
                await asyncio.wait(self._tasks)

        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(close_all(), self.loop).result(_EXIT_SECONDS)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _drop(self, key: Hashable) -> None:
        if slot := self._slots.pop(key, None):
            if slot.expiry:
                slot.expiry.cancel()
            if slot.dialogue:
                self._spawn(slot.dialogue.close())

    async def _serve(self, key: Hashable | None, request: Request, reply: Reply) -> None:
        lifetime = request.policy.settings.hermes.idle_timeout if key else 0
        key = key or object()
        slot = self._slots[key] = self._slots.pop(key, _Slot())
        slot.users += 1
        if slot.expiry:
            slot.expiry.cancel()
        try:
            reply.settle(await self._interruptible(slot, request, reply))
        except asyncio.CancelledError:
            reply.settle(cancelled())
        except Exception as error:
            reply.settle(_for_hermes(error, request))
        finally:
            slot.users -= 1
            if not slot.users:
                slot.expiry = self.loop.call_later(lifetime, self._drop, key)
            idle = [name for name, other in self._slots.items() if not other.users]
            for oldest in idle[:-MAX_IDLE] if lifetime else ():
                self._drop(oldest)

    async def _interruptible(self, slot: _Slot, request: Request, reply: Reply) -> Answer:
        running: HermesConversation | None = None

        async def take_turn() -> Answer:
            nonlocal running
            async with slot.turn:
                if slot.dialogue and slot.dialogue.fence != request.fence():
                    outdated, slot.dialogue = slot.dialogue, None
                    await asyncio.shield(outdated.close())
                running = slot.dialogue = slot.dialogue or HermesConversation(request)
                return await running.answer(request, reply)

        def interrupt() -> None:
            if not turn.done() and running and running.is_prompting:
                self._spawn(running.cancel())
            else:
                turn.cancel()

        turn = asyncio.create_task(take_turn())
        reply.on_cancel = lambda: self.loop.call_soon_threadsafe(interrupt)
        if reply.is_cancelled:
            turn.cancel()
        return await turn


POOL = Pool()

"""Runs Hermes' requests on the warm pool, and hands each outcome or cancellation across threads.

Hermes makes many clients and closes few of them, so no client can own a container. One pool for the
whole process owns them all.
"""

import asyncio
import logging
import sys
from collections.abc import Hashable
from contextlib import AbstractAsyncContextManager

from ..errors import AgentError, SandboxError
from ..report import escaping
from ..turns.warm_pool import WarmPool
from .conversation import HermesConversation
from .notices import take_untold
from .outgoing import for_hermes_user, safe_error, safe_text
from .replies import Answer, Reply, cancelled
from .request import Request

_log = logging.getLogger(__name__)


class Pool(WarmPool[HermesConversation]):
    def __init__(self) -> None:
        super().__init__()
        self._warming: list[asyncio.Task[None]] = []

    def submit(self, key: Hashable | None, request: Request, reply: Reply) -> None:
        """Start a turn, from any thread. With no key, its container serves this request alone."""
        self.loop.call_soon_threadsafe(lambda: self.spawn(self._serve(key, request, reply)))

    def warm_up(self, key: Hashable, request: Request) -> None:
        """Get ready for a turn like `request`, from any thread. One that comes meanwhile waits."""

        async def start() -> None:
            try:
                async with self._borrowed(key, request) as conversation:
                    await conversation.warm_up(request)
            except Exception:
                # The first turn tries again, and shows the user why it cannot.
                _log.info("The sandbox was not started early", exc_info=True)

        def begin() -> None:
            self._warming.append(asyncio.create_task(start()))

        self.loop.call_soon_threadsafe(begin)

    def close(self) -> None:
        """As Hermes exits, no reply is left to carry a notice, such as one of a late change."""
        for task in self._warming:
            self.loop.call_soon_threadsafe(task.cancel)
        super().close()
        for home, notice in take_untold():
            print(safe_text(f"acp-sandbox: {for_hermes_user(notice, home)}"), file=sys.stderr)

    def _borrowed(
        self, key: Hashable | None, request: Request
    ) -> AbstractAsyncContextManager[HermesConversation]:
        return self.borrow(
            key,
            lambda: HermesConversation(request),
            made_from=request.container_inputs(),
            idle_seconds=request.policy.settings.hermes.idle_timeout,
        )

    async def _serve(self, key: Hashable | None, request: Request, reply: Reply) -> None:
        """Settle `reply` whatever happens, since one of Hermes' threads is waiting for it."""
        try:
            reply.settle(await self._cancellable_turn(key, request, reply))
        except asyncio.CancelledError:
            reply.settle(cancelled())
        except Exception as error:
            reply.settle(_error_for_hermes(error, request))

    async def _cancellable_turn(
        self, key: Hashable | None, request: Request, reply: Reply
    ) -> Answer:
        conversation: HermesConversation | None = None

        async def take_turn() -> Answer:
            nonlocal conversation
            async with self._borrowed(key, request) as conversation:
                return await conversation.answer(request, reply)

        def interrupt() -> None:
            # An agent at work is asked to stop, so that its changes are still reported. Before
            # that there is nothing to report, and the task itself is cancelled.
            if not turn.done() and conversation and conversation.is_prompting:
                self.spawn(conversation.cancel())
            else:
                turn.cancel()

        loop = asyncio.get_running_loop()
        turn = asyncio.create_task(take_turn())
        reply.on_cancel = lambda: loop.call_soon_threadsafe(interrupt)
        if reply.is_cancelled:
            turn.cancel()
        return await turn


def internal_error(error: Exception) -> SandboxError:
    """A bug of ours, as an error of ours. After a ValueError, Hermes would try another provider."""
    _log.error("A sandboxed turn failed", exc_info=error)
    message = f"The sandbox failed with {type(error).__name__}."
    return SandboxError("internal_error", message, "Hermes' log has the details.")


def _error_for_hermes(error: Exception, request: Request) -> Exception:
    """Log the whole error, and return what Hermes should see of it."""
    if isinstance(error, ImportError):
        return error  # The plugin says how to install what is missing.
    if not isinstance(error, SandboxError):
        error = internal_error(error)
    _log.warning("A sandboxed turn failed: %s", escaping.terminal(str(error)))
    if request.for_user:
        return safe_error(error, request.home, request.policy.settings.sources)
    # For a side request Hermes goes by the error's wording. A word such as "connection" would make
    # it send the request to another provider.
    return AgentError(
        error.code, "The sandboxed agent could not answer; Hermes' log has the cause."
    )


POOL = Pool()

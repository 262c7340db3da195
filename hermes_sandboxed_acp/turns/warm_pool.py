"""Keeps conversations, and so their containers, warm between turns.

A front that is called once for each turn, from any thread, has nothing that could own a container.
The pool owns them, on an event loop of its own. It lends each one to one turn at a time, and closes
it when it has been idle for too long or too many are idle.
"""

import asyncio
import concurrent.futures.thread  # noqa: F401 (its exit handler must be older than ours)
import contextlib
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Hashable
from dataclasses import dataclass, field
from typing import Any, Generic, Protocol, TypeVar

MAX_IDLE = 8
_EXIT_SECONDS = 3


class Closable(Protocol):
    async def close(self) -> None: ...


Item = TypeVar("Item", bound=Closable)


@dataclass
class _Slot(Generic[Item]):
    item: Item | None = None
    made_from: object = None
    # The turns that hold `lock` or wait for it. A slot with none is idle.
    users: int = 0
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    expiry: asyncio.TimerHandle | None = None


class WarmPool(Generic[Item]):
    """`loop` and `close` are for any thread. All else must run on `loop`."""

    def __init__(self) -> None:
        self._loop: asyncio.AbstractEventLoop | None = None
        self._starting = threading.Lock()
        # The least recently used slot comes first.
        self._slots: dict[Hashable, _Slot[Item]] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        """The pool's event loop, whose thread starts on first use."""
        with self._starting:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(
                    target=self._loop.run_forever, name="acp-sandbox", daemon=True
                ).start()
                # No guarantee rests on this. Hermes often skips exit handlers, and a container
                # ends anyway when its input does. Closing needs worker threads, which Python stops
                # before `atexit`. It does that from this list, which runs from its newest entry.
                threading._register_atexit(self.close)  # type: ignore[attr-defined]
            return self._loop

    @contextlib.asynccontextmanager
    async def borrow(
        self,
        key: Hashable | None,
        create: Callable[[], Item],
        *,
        made_from: object,
        idle_seconds: float,
    ) -> AsyncIterator[Item]:
        """The item for `key`, once no other turn has it. With no key, one for this turn alone.

        An item is reused only while `made_from` stays equal, so that a changed policy or key never
        meets a container that was made under the old one.
        """
        if key is None:
            key, idle_seconds = object(), 0
        slot = self._slots[key] = self._slots.pop(key, _Slot())
        slot.users += 1
        if slot.expiry:
            slot.expiry.cancel()
        try:
            async with slot.lock:
                if slot.item and slot.made_from != made_from:
                    outdated, slot.item = slot.item, None
                    await asyncio.shield(outdated.close())
                if slot.item is None:
                    slot.item, slot.made_from = create(), made_from
                yield slot.item
        finally:
            slot.users -= 1
            if not slot.users:
                slot.expiry = asyncio.get_running_loop().call_later(idle_seconds, self._drop, key)
            # An item that goes at once must not push out one that is meant to stay.
            if idle_seconds:
                self._drop_longest_idle()

    def spawn(self, work: Coroutine[Any, Any, None]) -> None:
        """Run `work` in the background. `close` waits for it."""
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def close(self) -> None:
        """Close every item, but do not let a frozen engine hold up the process's exit."""

        async def close_all() -> None:
            for key in list(self._slots):
                self._drop(key)
            if self._tasks:
                await asyncio.wait(self._tasks)

        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(close_all(), self.loop).result(_EXIT_SECONDS)

    def _drop_longest_idle(self) -> None:
        idle = [key for key, slot in self._slots.items() if not slot.users]
        for key in idle[:-MAX_IDLE]:
            self._drop(key)

    def _drop(self, key: Hashable) -> None:
        slot = self._slots.pop(key, None)
        if slot and slot.expiry:
            slot.expiry.cancel()
        if slot and slot.item:
            self.spawn(slot.item.close())

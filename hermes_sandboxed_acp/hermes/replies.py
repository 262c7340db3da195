"""Gives a turn's result the shapes of an OpenAI client's, which is what Hermes expects.

The turn runs on our event loop. Hermes waits for it on one of its own threads, in any of three
ways: it blocks, awaits, or iterates over a stream. A `Reply` connects the two sides.
"""

import asyncio
import concurrent.futures
import contextlib
import queue
import threading
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

from ..errors import AgentError
from ..records import Json
from .screen import Screen, Shown, Words

# Hermes is let go this long after a cancellation, whether or not the agent has stopped.
CANCEL_SECONDS = 1.7


@dataclass
class Answer:
    """A finished turn. Its text is already safe to hand to Hermes."""

    content: str
    reasoning: str = ""
    # The tool calls that Hermes is to run.
    calls: list[Json] = field(default_factory=list)
    # The calls that the agent ran itself, as finished rows, and how many there were in all.
    history_rows: list[Json] = field(default_factory=list)
    iterations: int = 0
    usage: Json | None = None


def cancelled() -> AgentError:
    return AgentError("cancelled", "The turn was cancelled.")


def seconds(timeout: object) -> float | None:
    """A request's time limit, which Hermes gives as a number or as an `httpx.Timeout`."""
    timeout = getattr(timeout, "read", timeout)
    return float(timeout) if isinstance(timeout, int | float) else None


def _usage(reported: Json | None) -> SimpleNamespace | None:
    """None unless the agent counted: zeros would keep Hermes from ever compressing the history."""

    def tokens(key: str) -> int:
        value = (reported or {}).get(key)
        return value if type(value) is int and 0 < value < 1 << 40 else 0

    prompt = tokens("inputTokens")
    if not prompt:
        return None
    return SimpleNamespace(
        prompt_tokens=prompt,
        completion_tokens=tokens("outputTokens"),
        total_tokens=prompt + tokens("outputTokens"),
        prompt_tokens_details=SimpleNamespace(
            cached_tokens=min(prompt, tokens("cachedReadTokens"))
        ),
    )


def _message(
    content: str | None, reasoning: str = "", calls: list[Json] | None = None
) -> SimpleNamespace:
    tool_calls = [
        SimpleNamespace(
            index=index,
            id=call["id"],
            type="function",
            function=SimpleNamespace(**call["function"]),
        )
        for index, call in enumerate(calls or ())
    ]
    thoughts = dict.fromkeys(("reasoning", "reasoning_content"), reasoning or None)
    return SimpleNamespace(
        role="assistant", content=content, tool_calls=tool_calls or None, **thoughts
    )


class Reply:
    """A turn in progress. Our side calls `emit`, `show` and `settle`; the plugin, `for_hermes`."""

    def __init__(self, model: str, *, stream: bool, screen: Screen | None = None) -> None:
        self.model = model
        self.stream = stream
        self.is_cancelled = False
        self.on_cancel: Callable[[], object] = lambda: None
        self._answer: concurrent.futures.Future[Answer] = concurrent.futures.Future()
        # A running future cannot be cancelled, so only `settle` ends it.
        self._answer.set_running_or_notify_cancel()
        # The streamed text. None marks its end.
        self._pieces: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        # Hermes shows a stream itself. Otherwise `wait` shows these, until a None.
        self.screen = None if stream else screen
        self._is_showing = bool(self.screen)
        self._unshown: queue.SimpleQueue[Shown | None] = queue.SimpleQueue()
        # Hermes stops watching at a cancellation, even one that comes after the answer.
        self._is_watched = True

    def emit(self, text: str) -> None:
        """Pass on the next piece of the answer's text."""
        if self.stream and text:
            self._pieces.put(text)
        self.show(Words(text))

    def show(self, shown: Shown) -> None:
        if self._is_showing:
            self._unshown.put(shown)

    def settle(self, outcome: Answer | BaseException) -> None:
        """End the turn. The first outcome stands, and that may be a cancellation's."""
        with contextlib.suppress(concurrent.futures.InvalidStateError):
            if isinstance(outcome, Answer):
                self._answer.set_result(outcome)
            else:
                self._answer.set_exception(outcome)
            self._pieces.put(None)
            self._unshown.put(None)

    def after_last_answer(self, callback: Callable[[], None]) -> None:
        """Have `callback` called if this succeeds and leaves Hermes no tool to run."""

        def on_settled(outcome: concurrent.futures.Future[Answer]) -> None:
            if not (outcome.exception() or outcome.result().calls):
                callback()

        self._answer.add_done_callback(on_settled)

    def cancel(self) -> None:
        """From any thread. The caller is let go in time, even if the engine hangs."""
        self._is_watched = False
        if self._answer.done() or self.is_cancelled:
            return
        self.is_cancelled = True
        self._unshown.put(None)
        self.on_cancel()
        timer = threading.Timer(CANCEL_SECONDS, self.settle, [cancelled()])
        timer.daemon = True
        timer.start()

    def for_hermes(self) -> Any:
        """What `chat.completions.create` returns."""
        if self.stream:
            return _Stream(self)
        completion = _Completion(self)
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            # This caller will await it, and to block here would stall its event loop.
            return completion
        self.wait()
        return completion

    def wait(self) -> Answer:
        try:
            if self.screen and self._is_showing:
                self._show_until_over(self.screen)
            return self._answer.result()
        finally:
            # If the wait was interrupted, the agent must stop too. Otherwise this does nothing.
            self.cancel()

    def _show_until_over(self, screen: Screen) -> None:
        while (shown := self._unshown.get()) is not None and self._is_watched:
            screen.show(shown)
        self._is_showing = False
        answered = self._is_watched and not self._answer.exception()
        if self._is_watched and not answered:
            screen.forget_words()
        screen.close(answered=answered, ends_turn=answered and not self._answer.result().calls)

    async def finished(self) -> None:
        try:
            await asyncio.wrap_future(self._answer)
        finally:
            self.cancel()

    def response(self, choice: Json, answer: Answer | None = None) -> SimpleNamespace:
        """A completion or a chunk of one. Only the last chunk has an `answer`."""
        finish_reason = answer and ("tool_calls" if answer.calls else "stop")
        return SimpleNamespace(
            id=f"acp-{id(self):x}",
            model=self.model,
            choices=[SimpleNamespace(index=0, finish_reason=finish_reason, **choice)],
            usage=_usage(answer.usage) if answer else None,
            hermes_projected_messages=answer.history_rows if answer else [],
            hermes_provider_tool_iterations=answer.iterations if answer else 0,
        )

    def chunks(self) -> Iterator[SimpleNamespace]:
        """The text as it is emitted, and then one chunk with all else."""
        sent = 0
        try:
            while (piece := self._pieces.get()) is not None:
                sent += len(piece)
                yield self.response({"delta": _message(piece)})
        finally:
            self.cancel()
        answer = self.wait()
        yield self.response(
            {"delta": _message(answer.content[sent:] or None, answer.reasoning, answer.calls)},
            answer,
        )


class _Completion:
    """A response that can be read or awaited, since one client serves both kinds of caller."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._response: SimpleNamespace | None = None

    def _resolved(self) -> SimpleNamespace:
        if self._response is None:
            answer = self._reply.wait()
            message = _message(answer.content, answer.reasoning, answer.calls)
            self._response = self._reply.response({"message": message}, answer)
        return self._response

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._resolved(), name)

    def __await__(self) -> Generator[Any, None, SimpleNamespace]:
        yield from self._reply.finished().__await__()
        return self._resolved()


class _Stream:
    """Chunks for `for` and for `async for`. An async caller awaits the stream itself first."""

    def __init__(self, reply: Reply) -> None:
        self._chunks = reply.chunks()
        self.close = reply.cancel

    def __iter__(self) -> Iterator[SimpleNamespace]:
        return self._chunks

    async def __aiter__(self) -> AsyncIterator[SimpleNamespace]:
        try:
            while (chunk := await asyncio.to_thread(lambda: next(self._chunks, None))) is not None:
                yield chunk
        finally:
            self.close()

    def __await__(self) -> Generator[Any, None, "_Stream"]:
        yield from ()
        return self

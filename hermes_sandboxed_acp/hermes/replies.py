"""A turn in progress on our loop, in the shapes that Hermes' threads wait for: blocking, awaited or streamed."""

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

CANCEL_SECONDS = 1.7


@dataclass
class Answer:
    content: str
    reasoning: str = ""
    calls: list[Json] = field(default_factory=list)  # for Hermes to run
    history_rows: list[Json] = field(default_factory=list)  # what the agent ran itself
    iterations: int = 0
    usage: Json | None = None


def cancelled() -> AgentError:
    return AgentError("cancelled", "The turn was cancelled.")


def seconds(timeout: object) -> float | None:
    timeout = getattr(timeout, "read", timeout)  # httpx.Timeout
    return float(timeout) if isinstance(timeout, int | float) else None


def _usage(reported: Json | None) -> SimpleNamespace | None:
    """None unless the agent counted: zeros would keep Hermes from ever compressing the history."""

    def tokens(key: str) -> int:
        value = (reported or {}).get(key)
        return value if type(value) is int and 0 < value < 1 << 40 else 0

    if not (prompt := tokens("inputTokens")):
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
    def __init__(self, model: str, *, stream: bool) -> None:
        self.model = model
        self.stream = stream
        self.is_cancelled = False
        self.on_cancel: Callable[[], object] = lambda: None
        self._answer: concurrent.futures.Future[Answer] = concurrent.futures.Future()
        self._answer.set_running_or_notify_cancel()
        self._pieces: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def emit(self, text: str) -> None:
        if self.stream and text:
            self._pieces.put(text)

    def settle(self, outcome: Answer | BaseException) -> None:
        with contextlib.suppress(
            concurrent.futures.InvalidStateError
        ):  # a cancellation got there first
            if isinstance(outcome, Answer):
                self._answer.set_result(outcome)
            else:
                self._answer.set_exception(outcome)
            self._pieces.put(None)

    def cancel(self) -> None:
        """From any thread. The caller is let go in time, even if the engine hangs."""
        if self._answer.done() or self.is_cancelled:
            return
        self.is_cancelled = True
        self.on_cancel()
        timer = threading.Timer(CANCEL_SECONDS, self.settle, [cancelled()])
        timer.daemon = True
        timer.start()

    def for_hermes(self) -> Any:
        if self.stream:
            return _Stream(self)
        completion = _Completion(self)
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            return completion  # to be awaited; blocking here would stall the caller's loop
        self.wait()
        return completion

    def wait(self) -> Answer:
        try:
            return self._answer.result()
        finally:
            self.cancel()  # does something only if the wait was interrupted

    async def finished(self) -> None:
        try:
            await asyncio.wrap_future(self._answer)
        finally:
            self.cancel()

    def response(self, choice: Json, answer: Answer | None = None) -> SimpleNamespace:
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
    """One client serves Hermes' blocking and its async callers, and cannot tell them apart."""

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

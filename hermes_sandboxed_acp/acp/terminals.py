"""Serves the agent's `terminal/*` requests, by running each command in the container.

An editor would run these commands on the host, so they never reach it. The command gets the same
environment as the agent, and can do nothing that the agent could not do itself.
"""

import asyncio
import itertools
import posixpath
import signal
from collections.abc import Callable, Mapping
from typing import Any

from ..channel.host import Channel
from ..channel.streams import Process, Tail
from ..records import Json
from ..report.reporter import Reporter
from .framing import INVALID_PARAMS, INVALID_REQUEST, NOT_FOUND, RpcError, objects
from .turn_recorder import TurnRecorder

MAX_TERMINALS = 32
MAX_OUTPUT = 1 << 20
_MAX_COMMAND = 128 << 10
# As in a shell, a process that a signal ended has the status 128 plus the signal's number.
_SIGNALS = {128 + number: number.name for number in signal.Signals}


class _Terminal:
    """One command, with the end of its stdout and stderr together."""

    def __init__(self, process: Process, limit: int) -> None:
        self.process, self.output = process, Tail(limit)
        # ACP cannot send a terminal any input, so a command that reads must not wait for it.
        process.stdio.write_eof()
        self.collecting = asyncio.gather(
            self.output.follow(process.stdio), self.output.follow(process.stderr)
        )

    async def exit_status(self) -> Json:
        status = (await self.process.wait()).status
        # The output must be complete too. Other requests share the task, so it is not cancelled.
        await asyncio.shield(self.collecting)
        return {"exitCode": None if status in _SIGNALS else status, "signal": _SIGNALS.get(status)}


class Terminals:
    """The handlers of `terminal/*`. Each is named after its method."""

    def __init__(
        self,
        channel: Channel,
        env: Mapping[str, str],
        folder_of: Callable[[Json], str],
        reporter: Reporter,
        turns: Mapping[str, TurnRecorder] | None = None,
    ) -> None:
        self._channel, self._env, self._reporter = channel, env, reporter
        self._folder_of = folder_of
        self._turns = {} if turns is None else turns
        self._open: dict[str, _Terminal] = {}
        self._numbers = itertools.count(1)

    async def create(self, params: Json) -> Json:
        command, args = params.get("command"), params.get("args") or []
        if not isinstance(command, str) or not command or not isinstance(args, list):
            raise RpcError(INVALID_PARAMS, "`command` must be text and `args` a list")
        if len(self._open) >= MAX_TERMINALS:
            raise RpcError(
                INVALID_REQUEST, f"At most {MAX_TERMINALS} terminals may be open; release one"
            )
        # Agents that give no arguments put a whole shell line in `command`.
        argv = [command, *map(str, args)] if args else ["sh", "-c", command]
        env = {str(item.get("name")): str(item.get("value")) for item in objects(params, "env")}
        cwd = posixpath.join(self._folder_of(params), str(params.get("cwd") or "."))
        if len(repr((argv, env, cwd))) > _MAX_COMMAND:
            raise RpcError(INVALID_PARAMS, "The command is longer than 128 KiB")
        process = await self._channel.spawn(argv, env={**self._env, **env}, cwd=cwd)
        name = f"sandbox-terminal-{next(self._numbers)}"
        limit = params.get("outputByteLimit")
        limit = min(max(limit, 0), MAX_OUTPUT) if isinstance(limit, int) else MAX_OUTPUT
        self._open[name] = _Terminal(process, limit)
        self._reporter.event(
            "tool_call", id=name, kind="execute", title=" ".join(argv), status="in_progress"
        )
        return {"terminalId": name}

    async def output(self, params: Json) -> Json:
        terminal = self._named(params)
        ended = {"exitStatus": await terminal.exit_status()} if terminal.process.outcome else {}
        text = self._text(terminal)
        if turn := self._turns.get(str(params.get("sessionId"))):
            turn.missing.scan(text)
        return {"output": text, "truncated": terminal.output.cut, **ended}

    async def wait_for_exit(self, params: Json) -> Json:
        return await self._named(params).exit_status()

    async def kill(self, params: Json) -> Json:
        self._named(params).process.signal(signal.SIGKILL)
        return {}

    async def release(self, params: Json) -> Json:
        self._named(params).process.close()
        del self._open[params["terminalId"]]
        return {}

    def as_text(self, blocks: list[Any]) -> list[Any]:
        """Replace each block of a tool call that shows a terminal with that terminal's output.

        The editor knows none of our terminals, so it could not show them itself.
        """
        # Each is shown once, or a short message that repeats one block could grow to gigabytes.
        unshown = dict(self._open)
        for position, block in enumerate(blocks):
            if not isinstance(block, dict) or block.get("type") != "terminal":
                continue
            if terminal := unshown.pop(str(block.get("terminalId")), None):
                text = {"type": "text", "text": self._text(terminal)}
                blocks[position] = {"type": "content", "content": text}
        return blocks

    def _text(self, terminal: _Terminal) -> str:
        text = terminal.output.text()
        if terminal.output.cut:
            # The cut may have fallen within a character, whose rest decodes as U+FFFD.
            text = text.lstrip("\ufffd")
        return self._reporter.redactor.redact(text)

    def _named(self, params: Json) -> _Terminal:
        if terminal := self._open.get(str(params.get("terminalId"))):
            return terminal
        raise RpcError(NOT_FOUND, "No such terminal")

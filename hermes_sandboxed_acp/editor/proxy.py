"""Stands in for the agent towards an editor, and keeps the editor's sessions through a change of container."""

import asyncio
import contextlib
import copy
import itertools
import os
from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Any

from ..acp.framing import INTERNAL_ERROR, INVALID_REQUEST, RpcError, encode, failure, part, success
from ..acp.guard import ClientCallbacks
from ..config.schema import Settings
from ..errors import AgentError, SandboxError, TurnTimeout
from ..records import Json
from ..report import escaping
from ..sandbox.lifecycle import Sandbox, new_reporter, still_changing
from ..turns.agent_process import Agent
from ..turns.saved_sessions import SavedSessions
from ..turns.sessions import apply_settings
from .initialize_cache import InitializeCache

Starter = Callable[[Callable[[], Awaitable[Json]]], Awaitable[Json]]

_PARTING_SECONDS = 2
_CANCEL_GRACE_SECONDS = 10
_OPENS_SESSION = ("session/new", "session/load", "session/resume", "session/fork")
_SETS_OPTION = ("session/set_mode", "session/set_model", "session/set_config_option")
_WAITS_FOR_NOBODY = (
    *_OPENS_SESSION,
    *_SETS_OPTION,
    "session/list",
)  # unlike a sign-in, or a method that we don't know


def _as_rpc(error: SandboxError) -> RpcError:
    return RpcError(INTERNAL_ERROR, str(error), {"code": error.code, "remedy": error.remedy})


def _unanswered(request: Json) -> AgentError:
    remedy = "Try again. If the agent is only slow, raise start_timeout."
    return AgentError("agent_error", f"The agent did not answer {request['method']}.", remedy)


class EditorProxy:
    """Without a folder, the handshake takes place in an empty sandbox, and the first `cwd` gets the real one."""

    def __init__(
        self,
        settings: Settings,
        folder: Path | None,
        write: Callable[[Json], Awaitable[None]],
        show: Callable[[str], None],
        starter: Starter,
    ) -> None:
        self._settings = settings.with_permission(settings.permissions.permission or "ask")
        self._write, self._show, self._starter = write, show, starter
        self._untold: list[str] = []
        self._reporter = new_reporter(settings, os.environ, self._tell)
        self._folder = folder
        self._folder_is_final = settings.workspace.path is not None
        self._front = ClientCallbacks(self._deliver, remark=show, is_editor=True)
        self._use(folder)
        self._handshake: dict[
            str, Json
        ] = {}  # the client's own requests, to repeat to a new process
        self._greeting: InitializeCache | None = None
        self._opening: dict[Any, Json] = {}  # by request id
        self._sessions: dict[str, dict[str, Json]] = {}  # the requests that bring each one back
        self._unconfigured: dict[
            str, Json
        ] = {}  # what each new session offered, until its first prompt
        self._live: set[str] = set()  # those that the present process knows
        self._waiting: dict[
            str, bool
        ] = {}  # prompts that the agent has not got yet: whether they were cancelled
        self._turn_limits: dict[str, asyncio.Timeout] = {}  # by session
        self._deadlines: dict[Any, asyncio.TimerHandle] = {}  # by request id
        self._numbers = itertools.count(1)
        self._tasks: set[asyncio.Task[None]] = set()
        self._starting = asyncio.Lock()
        self.failure: SandboxError | None = None  # of the latest start

    async def receive(self, message: Json) -> None:
        """One message from the client."""
        method, params = message.get("method"), part(message, "params")
        session = str(params.get("sessionId"))
        if method == "session/cancel" and session in self._waiting:
            self._waiting[session] = True
        elif method is None or "id" not in message:
            if (
                method == "session/cancel"
                and (limit := self._turn_limits.pop(session, None))
                and not limit.expired()
            ):
                soon = asyncio.get_running_loop().time() + _CANCEL_GRACE_SECONDS
                limit.reschedule(min(soon, limit.when() or soon))
            if (
                self._agent.alive
            ):  # not awaited: we must see the client leave, even if the agent has stopped reading
                self._spawn(self._agent.guard.send(message))
        elif method == "session/prompt":
            if session in self._waiting or (
                self._agent.alive and session in self._agent.guard.turns
            ):
                await self._write(
                    failure(message, RpcError(INVALID_REQUEST, "That session has a turn under way"))
                )
            else:
                self._waiting[session] = False
                self._spawn(self._answering(message, self._prompt(message, session)))
        else:
            self._spawn(self._answering(message, self._request(message, session)))

    async def finish(self) -> None:
        """The client has no more to say. One that piped its requests in still gets their answers, if they are quick."""
        await asyncio.sleep(0)  # its last requests now queue for the lock ahead of us
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._settings.turns.start_timeout), self._starting:
                pass
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_PARTING_SECONDS):
                while self._tasks or (self._agent.alive and self._agent.guard.unanswered()):
                    await asyncio.sleep(0.01)

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        try:
            if self._live:
                await self._saved.save()
            await self._agent.close()
        finally:
            self._reporter.close()

    def _use(self, folder: Path | None) -> None:
        sandbox = Sandbox(self._settings, folder, self._reporter)
        self._agent = Agent(sandbox, self._front)
        self._saved = SavedSessions(sandbox)

    def _tell(self, message: str) -> None:
        self._show(message)
        self._untold.append(message)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _answering(self, request: Json, work: Awaitable[None]) -> None:
        try:
            await work
        except RpcError as error:
            await self._write(failure(request, error))
        except SandboxError as error:
            self._show(str(error))
            await self._write(failure(request, _as_rpc(error)))
        except OSError as error:
            await self._write(failure(request, RpcError(INTERNAL_ERROR, str(error))))

    async def _request(self, request: Json, session: str) -> None:
        method, params = request["method"], part(request, "params")
        async with self._starting:
            if method == "initialize":
                self._handshake = {method: copy.deepcopy(request)}
                self._greeting = InitializeCache(self._settings, params)
                remembered = self._greeting.recall() if self._folder is None else None
                await self._write({**(remembered or await self._start()), "id": request["id"]})
                return
            if not self._folder_is_final and (
                method in _OPENS_SESSION or (method == "session/list" and params.get("cwd"))
            ):
                await self._move_to(params.get("cwd"))
                self._folder_is_final = method in _OPENS_SESSION
            await self._revive(None if method in ("session/load", "session/resume") else session)
            if method == "authenticate":
                self._handshake[method] = copy.deepcopy(request)
            elif method in _OPENS_SESSION:
                self._opening[request["id"]] = request
            elif method in _SETS_OPTION and session in self._sessions:
                self._sessions[session][f"{method} {params.get('configId')}"] = request
        if method in _WAITS_FOR_NOBODY:
            self._set_deadline(request)
        await self._agent.guard.send(request)

    def _set_deadline(self, request: Json) -> None:
        self._deadlines[request["id"]] = asyncio.get_running_loop().call_later(
            self._settings.turns.start_timeout,
            lambda: self._spawn(self._answering(request, self._overdue(request))),
        )

    async def _overdue(self, request: Json) -> None:
        agent = self._agent
        self._deadlines.pop(request["id"], None)
        if agent.alive and self._front.open_ids:  # it waits for the user
            self._set_deadline(request)
        elif agent.alive and agent.guard.give_up(request):
            self._opening.pop(request["id"], None)
            if not (agent.guard.turns or self._waiting):
                await agent.end()  # so that the next request gets a new one
            raise _unanswered(request)

    async def _move_to(self, cwd: object) -> None:
        if not isinstance(cwd, str) or not cwd.startswith("/") or "\0" in cwd:
            raise RpcError(INVALID_REQUEST, "`cwd` must be an absolute path")
        if Path(cwd).resolve() != self._folder:
            await self._agent.close()
            self._folder = Path(cwd).resolve()
            self._use(self._folder)
        await self._revive(None)

    async def _start(self) -> Json:
        async def handshake() -> Json:
            agent = self._agent
            requests = copy.deepcopy(self._handshake).values()
            responses = [await agent.while_alive(agent.guard.call(request)) for request in requests]
            return responses[0]

        if not self._greeting:
            raise RpcError(INVALID_REQUEST, "Send `initialize` first")
        self._live.clear()
        try:
            response = await self._starter(
                lambda: self._agent.start(handshake, self._saved.restore)
            )
        except SandboxError as error:
            self.failure = error
            raise
        self.failure = None
        (self._greeting.forget_unless_same if self._folder else self._greeting.remember)(response)
        agent, guard = self._agent, self._agent.guard
        agent.ended.add_done_callback(
            lambda ended: self._spawn(self._fail_all(guard.unanswered(), ended))
        )
        return response

    async def _fail_all(self, requests: list[Json], ended: asyncio.Task[AgentError]) -> None:
        for request in requests:
            self._opening.pop(request["id"], None)
            await self._write(failure(request, _as_rpc(ended.result())))

    async def _call(self, request: Json) -> Json:
        """A request of our own, or one of the client's once more."""
        ours = {
            **copy.deepcopy(request),
            "jsonrpc": "2.0",
            "id": f"acp-sandbox-{next(self._numbers)}",
        }
        try:
            async with asyncio.timeout(self._settings.turns.start_timeout):
                return await self._agent.while_alive(self._agent.guard.call(ours))
        except TimeoutError:
            raise _unanswered(request) from None

    async def _result_of(self, method: str, params: Json) -> Json:
        response = await self._call({"method": method, "params": params})
        if "error" in response:
            said = self._reporter.redactor.redact(str(part(response, "error").get("message")))[:500]
            raise AgentError("agent_error", f"The agent answered {method} with an error: {said}")
        return part(response, "result")

    async def _revive(self, session: str | None) -> None:
        if not self._agent.alive:
            await self._start()
        if session not in self._sessions or session in self._live:
            return
        load, *options = self._sessions[session].values()
        self._agent.guard.muted.add(session)
        try:
            loaded = await self._result_of(
                "session/load", {**part(load, "params"), "sessionId": session}
            )
            self._unconfigured[session] = {**loaded, "sessionId": session}
            for option in options:
                await self._call(option)
        except AgentError as error:
            message = f"The container was replaced, and the agent could not take up this session. {error.message}"
            raise AgentError("session_lost", message, "Start a new session.") from None
        finally:
            self._agent.guard.muted.discard(session)
        self._live.add(session)

    async def _deliver(self, message: Json) -> None:
        request = None if "method" in message else self._opening.pop(message["id"], None)
        if "method" not in message and (deadline := self._deadlines.pop(message["id"], None)):
            deadline.cancel()
        if request and "result" in message:
            opened = {
                "sessionId": part(request, "params").get("sessionId"),
                **part(message, "result"),
            }
            session = str(opened["sessionId"])
            self._sessions[session] = {"open": request}
            self._live.add(session)
            self._unconfigured[session] = opened
        await self._write(message)  # last: the client's first prompt may arrive before this returns

    async def _prompt(self, request: Json, session: str) -> None:
        try:
            async with self._starting:
                await self._get_ready(session)
        finally:
            cancelled = self._waiting.pop(session)
        if cancelled:
            await self._write(success(request, {"stopReason": "cancelled"}))
            return
        agent, turn = self._agent, None
        try:
            async with agent.turn(session, encode(part(request, "params"))) as turn:
                response = await self._exchange(request, session)
                turn.answered(response.get("result"))
        finally:
            await self._saved.save()
            if turn:
                await self._show_notice(session, turn.result.notice)
        await self._write(response)

    async def _exchange(self, request: Json, session: str) -> Json:
        agent, timeout = self._agent, self._settings.turns.timeout
        try:
            async with asyncio.timeout(timeout) as self._turn_limits[session]:
                return await agent.while_alive(agent.guard.call(request))
        except TimeoutError:
            await agent.end()
            if session not in self._turn_limits:  # a cancellation took it
                return success(request, {"stopReason": "cancelled"})
            raise TurnTimeout(
                "timeout", f"The turn took more than {timeout:g} s.", "Raise --timeout."
            ) from None
        finally:
            self._turn_limits.pop(session, None)

    async def _get_ready(self, session: str) -> None:
        await self._revive(session)
        if not await self._agent.ready_for_turn():
            while self._agent.alive and self._agent.guard.turns:
                await asyncio.sleep(0.1)
            await self._replace(session)
        if opened := self._unconfigured.get(session):
            # What the user has picked in the editor stands.
            picked = " ".join(self._sessions[session])
            model = None if "model" in picked else self._settings.turns.model
            mode = None if "mode " in f"{picked} " else self._settings.turns.session_mode
            await apply_settings(self._agent, self._result_of, opened, model, mode)
            del self._unconfigured[session]

    async def _replace(self, session: str) -> None:
        await self._saved.save()
        await self._start()
        await self._revive(session)
        if not await self._agent.ready_for_turn():
            raise still_changing()

    async def _show_notice(self, session: str, notice: str) -> None:
        if notice:
            self._show(notice)
        told, self._untold = self._untold, []
        if text := escaping.terminal("\n".join(filter(None, (*told, notice)))):
            # Indented, it is a code block: no Markdown in a file's name takes effect, and no fence can be closed.
            block = "\n\nacp-sandbox:\n\n" + "".join(f"    {line}\n" for line in text.splitlines())
            update = {
                "sessionUpdate": "agent_message_chunk",
                "content": {"type": "text", "text": block},
            }
            params = {"sessionId": session, "update": update}
            await self._write({"jsonrpc": "2.0", "method": "session/update", "params": params})

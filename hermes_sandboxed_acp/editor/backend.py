"""Keeps a running agent behind the editor, through every change of container.

An editor expects one long-lived process. Ours is replaced when it dies, when its mounts are out of
date, and when the editor first names its folder. Each time, this module repeats the editor's
handshake to the new process and loads the session again, unseen by the editor.
"""

import asyncio
import copy
import itertools
import os
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from pathlib import Path

from ..acp.framing import INVALID_REQUEST, RpcError, part
from ..acp.guard import ClientCallbacks
from ..acp.known_protocol import OPENS_SESSION
from ..config.schema import Settings
from ..errors import AgentError, SandboxError
from ..records import Json
from ..report.reporter import Reporter
from ..sandbox.lifecycle import Sandbox
from ..turns.agent_process import AgentProcess
from ..turns.saved_sessions import SavedSessions
from ..turns.sessions import apply_settings
from ..turns.turn import Turn
from ..turns.workspace_layers import in_workspace
from .initialize_cache import InitializeCache
from .sessions import EditorSessions

# Wraps each start, so that the front can build a missing image and try again.
Starter = Callable[[Callable[[], Awaitable[Json]]], Awaitable[Json]]
# Is given the editor's requests that a process left unanswered, and the reason for its end.
OnExit = Callable[[list[Json], AgentError], None]


def unanswered(request: Json) -> AgentError:
    remedy = "Try again. If the agent is only slow, raise start_timeout."
    return AgentError("agent_error", f"The agent did not answer {request['method']}.", remedy)


def _real(path: object) -> Path | None:
    """The real path of one that the editor sent, or None if it is not an absolute path."""
    is_absolute = isinstance(path, str) and path.startswith("/") and "\0" not in path
    return Path(os.path.realpath(str(path))) if is_absolute else None


class Backend:
    """Without a folder it starts in an empty sandbox, and the first `cwd` gets the real one."""

    def __init__(
        self,
        settings: Settings,
        folder: Path | None,
        reporter: Reporter,
        client: ClientCallbacks,
        starter: Starter,
        on_exit: OnExit,
    ) -> None:
        self._general_settings, self._reporter, self._client = settings, reporter, client
        self._starter, self._on_exit = starter, on_exit
        self._folders_are_final = False
        self._use(self._settings_in(folder), folder)
        self.sessions = EditorSessions()
        self.start_failure: SandboxError | None = None  # of the latest start
        # The editor's `initialize` and `authenticate`, by method, to repeat to a new process.
        self._handshake: dict[str, Json] = {}
        self._initialize_cache: InitializeCache | None = None
        self._request_numbers = itertools.count(1)
        # Every request waits for this lock, so it is never held while a turn is waited for.
        self._start_lock = asyncio.Lock()

    async def initialize(self, request: Json) -> Json:
        """The response to the editor's `initialize`."""
        async with self._start_lock:
            self._handshake = {"initialize": copy.deepcopy(request)}
            self._initialize_cache = InitializeCache(self._settings, part(request, "params"))
            cached = self._initialize_cache.recall() if self._folder is None else None
            return {**(cached or await self._start()), "id": request["id"]}

    async def get_ready_for(self, request: Json) -> None:
        """Have an agent running that can take this request, which is no prompt."""
        method, params = request["method"], part(request, "params")
        names_folder = method in OPENS_SESSION or (method == "session/list" and params.get("cwd"))
        loads_its_session = method in ("session/load", "session/resume")
        async with self._start_lock:
            if names_folder and not self._folders_are_final:
                await self._move_to(params)
                self._folders_are_final = method in OPENS_SESSION
            await self._ensure_started()
            if not loads_its_session:
                await self._ensure_loaded(str(params.get("sessionId")))
            if method == "authenticate":
                self._handshake[method] = copy.deepcopy(request)
            self.sessions.note_request(request)

    async def prepare_turn(self, session_id: str) -> Turn | None:
        """None if the container must be replaced, and another session is still working in it."""
        async with self._start_lock:
            await self._ensure_started()
            await self._ensure_loaded(session_id)
            await self._apply_config(session_id)
            turn = await self.agent.prepare_turn()
            if turn is None:
                if self.agent.alive and self.agent.runner.busy:
                    return None
                turn = await self.agent.runner.replace_and_prepare(
                    lambda: self._replace(session_id)
                )
            return turn

    async def stand_by(self) -> None:
        """`TurnRunner.stand_by`, once no start is under way."""
        async with self._start_lock:
            await self.agent.runner.stand_by()

    async def until_started(self) -> None:
        """Wait for the requests that are already queued for a start."""
        async with self._start_lock:
            pass

    async def close(self) -> None:
        if self.sessions.any_loaded():
            await self.saved_sessions.save()
        await self.agent.close()

    def _settings_in(self, folder: Path | None) -> Settings:
        """A workspace has layers of its own: its project file, and what is remembered for it."""
        general = self._general_settings
        settings = in_workspace(general, folder) if folder else general
        for warning in settings.sources.warnings[len(general.sources.warnings) :]:
            self._reporter.tell(warning)
        return settings

    def _use(
        self, settings: Settings, folder: Path | None, additional: Sequence[Path] = ()
    ) -> None:
        sandbox = Sandbox(settings, folder, self._reporter, editors_folders=additional)
        self._settings, self._folder, self._additional = settings, folder, list(additional)
        self.agent = AgentProcess(sandbox, self._client)
        self.saved_sessions = SavedSessions(sandbox)

    async def _move_to(self, params: Json) -> None:
        """A container cannot gain a mount, so another folder takes another sandbox."""
        folder = self._folder if self._settings.workspace.path else _real(params.get("cwd"))
        if folder is None:
            raise RpcError(INVALID_REQUEST, "`cwd` must be an absolute path")
        # Without `workspace.read` no additional directory is allowed, so none needs a mount.
        named = self._settings.workspace.read and params.get("additionalDirectories")
        additional = list(filter(None, map(_real, named))) if isinstance(named, list) else []
        if (folder, additional) != (self._folder, self._additional):
            settings = self._settings_in(folder)
            await self.agent.close()
            self._use(settings, folder, additional)
        await self._ensure_started()

    async def _ensure_started(self) -> None:
        if not self.agent.alive:
            await self._start()

    async def _replace(self, session_id: str) -> None:
        await self.saved_sessions.save()
        await self._start()
        await self._ensure_loaded(session_id)
        await self._apply_config(session_id)

    async def _start(self) -> Json:
        """Start a new process, and return its response to `initialize`."""
        agent = self.agent

        async def handshake() -> Json:
            responses = []
            # The guard edits what it is given, and the next process needs the originals.
            for request in copy.deepcopy(self._handshake).values():
                responses.append(await agent.while_alive(agent.guard.call(request)))
            return responses[0]

        if not self._initialize_cache:
            raise RpcError(INVALID_REQUEST, "Send `initialize` first")
        self.sessions.note_new_process()
        try:
            restore = self.saved_sessions.restore
            response = await self._starter(lambda: agent.start(handshake, restore))
        except SandboxError as error:
            self.start_failure = error
            raise
        self.start_failure = None
        if self._folder is None:
            self._initialize_cache.remember(response)
        else:
            self._initialize_cache.forget_unless_same(response)
        guard = agent.guard
        agent.ended.add_done_callback(lambda end: self._on_exit(guard.unanswered(), end.result()))
        return response

    async def _ensure_loaded(self, session_id: str) -> None:
        """Load a session that an earlier process had open, and repeat the user's choices."""
        session = self.sessions.by_id.get(session_id)
        if session is None or session.is_loaded:
            return
        # Loading replays the whole history, which the editor has shown already.
        self.agent.guard.muted.add(session_id)
        try:
            params = {**session.opening_params, "sessionId": session_id}
            loaded = await self._result_of("session/load", params)
            session.offered = {**loaded, "sessionId": session_id}
            for request in session.choices.values():
                await self._call(request)
        except AgentError as error:
            message = (
                "The container was replaced, and the agent could not take up this session. "
                + error.message
            )
            raise AgentError("session_lost", message, "Start a new session.") from None
        finally:
            self.agent.guard.muted.discard(session_id)
        session.is_loaded = True

    async def _apply_config(self, session_id: str) -> None:
        """Before a session's first prompt. What the user has picked in the editor stands."""
        session = self.sessions.by_id.get(session_id)
        if session is None or session.offered is None:
            return
        wanted = self._settings.turns
        if session.has_chosen("model"):
            wanted = replace(wanted, model=None)
        if session.has_chosen("mode"):
            wanted = replace(wanted, session_mode=None)
        # Brave Mode bears on safety, so a pick overrides the profile but not the user's own config.
        picked_brave = wanted.brave_option and session.has_chosen(wanted.brave_option)
        if picked_brave and not self._settings.sources.set_by_user("brave"):
            wanted = replace(wanted, brave=None)
        await apply_settings(self.agent, self._result_of, session.offered, wanted)
        session.offered = None

    async def _call(self, request: Json) -> Json:
        """Send a request under an id of our own, so that the editor never sees the response."""
        request_id = f"acp-sandbox-{next(self._request_numbers)}"
        ours = {**copy.deepcopy(request), "jsonrpc": "2.0", "id": request_id}
        try:
            async with asyncio.timeout(self._settings.turns.start_timeout):
                return await self.agent.while_alive(self.agent.guard.call(ours))
        except TimeoutError:
            raise unanswered(request) from None

    async def _result_of(self, method: str, params: Json) -> Json:
        response = await self._call({"method": method, "params": params})
        if "error" in response:
            said = self._reporter.redactor.redact(str(part(response, "error").get("message")))
            message = f"The agent answered {method} with an error: {said[:500]}"
            raise AgentError("agent_error", message)
        return part(response, "result")

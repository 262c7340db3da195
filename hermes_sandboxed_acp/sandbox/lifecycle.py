"""`Sandbox`, which takes containers through the states of `states.py`."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from ..agents.images import image_name
from ..agents.logins import Logins
from ..channel.host import Channel, Setup
from ..channel.streams import Process
from ..channel.wire import Duplex
from ..config.schema import Settings
from ..engines.base import Container, Sharing
from ..engines.choice import open_engine
from ..errors import AgentError, SandboxError, StartError, TransientStartError
from ..files import opening, start_clock
from ..files.enclosing import remember_planted
from ..files.folders import Folders, choose_folders
from ..files.opening import MountsCannotHold, open_workspace
from ..files.view import View
from ..files.workspace import Layout, Workspace
from ..policy.secrets.redaction import Redactor, host_secrets
from ..records import Change
from ..report.notices import turn_notice
from ..report.reporter import Reporter
from . import environment, start_errors
from .read_folders import ReadFolders
from .spec import container_spec, start_record
from .states import TRANSITIONS, WITH_A_CONTAINER, Event, State

if TYPE_CHECKING:
    from ..files.undo.recorder import UndoRecorder
    from ..network.gateway import Gateway

T = TypeVar("T")

_PAUSES_BETWEEN_STARTS = (0.2, 0.4)  # These are seconds, so there are three attempts.
# How long an orderly last step may take before the container is removed without it.
_GRACE_SECONDS = 5


def new_reporter(
    settings: Settings, environ: Mapping[str, str], show: Callable[[str], None]
) -> Reporter:
    """A run's reporter, which redacts the host's secrets and the agent's own keys."""
    names = [credential.env for credential in settings.environment.credentials]
    own_keys = [environ[name] for name in names if environ.get(name)]
    reporter = Reporter(Redactor([*host_secrets(environ), *own_keys]), show)
    for warning in settings.sources.warnings:
        reporter.tell(warning)
    return reporter


async def retry_start(attempt: Callable[[], Awaitable[T]], seconds: float) -> T:
    """Repeat a start that failed for a passing reason, with backoff and under one deadline."""
    try:
        async with start_clock.running(seconds):
            for pause in _PAUSES_BETWEEN_STARTS:
                with contextlib.suppress(TransientStartError):
                    return await attempt()
                await asyncio.sleep(pause)
            return await attempt()
    except TimeoutError:
        remedy = "Run `acp-sandbox doctor`, or raise start_timeout."
        raise StartError(
            "start_timeout", f"The sandbox was not ready within {seconds:g} s.", remedy
        ) from None


class Sandbox:
    """A workspace and a policy, with one container after another.

    `launch` replaces the container and its `channel`. It replaces the `workspace` too if mounts
    turn out not to hold, so callers read both anew after each launch. The agent starts in
    `folder`, and with none it gets an empty workspace. `Folders` are taken as they are.
    """

    def __init__(
        self,
        settings: Settings,
        folder: Path | Folders | None,
        reporter: Reporter,
        *,
        environ: Mapping[str, str] = os.environ,
        editors_folders: Sequence[Path] = (),
    ) -> None:
        self.settings, self.reporter, self.environ = settings, reporter, environ
        self.logins = Logins(settings.profile, reporter)
        self.state = State.IDLE
        # The agent's variables. Our own scripts inside run without them.
        self.env: dict[str, str] = {}
        # Whether the agent works on a copy, which is lost if the container ends too early.
        self.copied = False
        self._folder, self._editors_folders = folder, editors_folders
        self._folders = folder if isinstance(folder, Folders) else None
        self._read_folders = ReadFolders(settings, reporter)
        self._engine = open_engine(settings.container)
        self._workspace: Workspace | None = None
        self._channel: Channel | None = None
        # Everything that must end with the present container, to be undone in reverse order.
        self._teardown = contextlib.AsyncExitStack()
        self._removal: asyncio.Task[None] | None = None
        self._sweep: asyncio.Task[None] | None = None

    async def __aenter__(self) -> Self:
        try:
            await self.start()
        except BaseException:
            await self.close()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def workspace(self) -> Workspace:
        assert self._workspace, "The first launch opens the workspace."
        return self._workspace

    @property
    def undo(self) -> "UndoRecorder | None":
        """What records the turns, once a launch has opened a workspace in direct mode."""
        return self._workspace.undo if self._workspace else None

    @property
    def view(self) -> View:
        """The workspace together with the other folders that the agent sees."""
        if not self._folders:
            return View(self.workspace, self.workspace.root)
        folders = self._folders
        return View(self.workspace, folders.start, self._read_folders.all, folders.left_out)

    @property
    def channel(self) -> Channel:
        """That of the latest container. Once the container is gone, its `failure` says why."""
        assert self._channel, "No container has been created yet."
        return self._channel

    @property
    def running(self) -> bool:
        return self.state in WITH_A_CONTAINER and not self.channel.failure

    async def start(self) -> None:
        await retry_start(self.launch, self.settings.turns.start_timeout)

    async def launch(self) -> None:
        """One attempt at a READY container, in place of any earlier one."""
        await self.stop()
        try:
            await self._launch()
        except MountsCannotHold as error:
            await self._switch_to_a_copy(error.reason)
            await self._launch()

    async def spawn(self, argv: Sequence[str], *, tty: bool = False) -> Process:
        """Start a program in the workspace, with the agent's environment."""
        if self.state is not State.READY:
            raise self.channel.failure or self._wrong_state()
        argv = [environment.expand_home(word) for word in argv]
        return await self.channel.spawn(argv, env=self.env, cwd=str(self.view.start), tty=tty)

    async def begin_turn(self) -> bool:
        """`Workspace.begin_turn`, for every folder that is shown."""
        channel = self.channel
        return await self._read_folders.begin_turn(channel) and await self.workspace.begin_turn(
            channel
        )

    async def end_turn(self) -> list[Change] | None:
        """`Workspace.end_turn`, for every folder that is shown."""
        channel = self.channel if self.running else None
        await self._read_folders.end_turn(channel)
        changes = await self.workspace.end_turn(channel)
        try:
            remember_planted(self.workspace.root, changes or ())
        except OSError as error:
            self.reporter.tell(f"A later --repo may trust the agent's new .git: {error}.")
        return changes

    async def halt(self) -> None:
        """End every process inside.

        The container stays if it can, since the work on a copied workspace is still in it.
        """
        if self.running:
            with contextlib.suppress(AgentError, TimeoutError):
                await asyncio.wait_for(self.channel.kill_all(), _GRACE_SECONDS)
                return
        await self.stop(by_force=True)

    async def stop(self, *, by_force: bool = False) -> None:
        """Remove the container, and keep the workspace for another. Safe to call at any time."""
        if self.state in WITH_A_CONTAINER and not by_force:
            # The agent may have refreshed its login, and the old token may no longer work.
            with contextlib.suppress(SandboxError, TimeoutError):
                channel = self.channel if self.running else None
                await asyncio.wait_for(self.logins.detach(channel), _GRACE_SECONDS)
        # Another caller may have begun the removal during the wait above.
        if self.state in WITH_A_CONTAINER:
            self._move(Event.REMOVE)
            self._removal = asyncio.create_task(self._remove(self._teardown.pop_all()))
        if self._removal:
            # The removal is a task of its own, so that a cancelled caller does not abandon it.
            await asyncio.shield(self._removal)

    async def close(self) -> None:
        try:
            await self.stop()
        finally:
            self._move(Event.CLOSE)
            # This holds something only if `stop` was cancelled before it began the removal.
            await self._teardown.aclose()
            if self._sweep:
                await asyncio.wait([self._sweep], timeout=_GRACE_SECONDS)
                self._sweep.cancel()
            if self._workspace:
                self._workspace.close()
            self._read_folders.close()
            await self._engine.close()

    def _move(self, event: Event) -> None:
        """The only place where the state changes.

        A move is refused when another task has stopped or closed the sandbox during a launch.
        """
        if (self.state, event) not in TRANSITIONS:
            raise self._wrong_state()
        self.state = TRANSITIONS[self.state, event]

    def _wrong_state(self) -> AgentError:
        return AgentError("sandbox_closed", f"The sandbox {self.state.value}.")

    async def _launch(self) -> None:
        """From IDLE to READY, or back to IDLE with nothing left behind."""
        self._move(Event.LAUNCH)
        try:
            image = image_name(self.settings.profile)
            if not self._workspace:
                await self._choose_workspace(image)
            elif self._folders:
                self._folders.check_start()
            layout = await self.workspace.lay_out()
            layout = replace(layout, mounts=[*layout.mounts, *await self._read_folders.lay_out()])
            container, gateway = await self._create(image, layout)
            await self._prepare(container, gateway, layout)
            record = start_record(self.settings, image, container.image_id, self.view)
            self.reporter.event("start", **record)
            self._move(Event.PREPARED)
        except BaseException as error:
            if self.state is State.CREATING:
                self._move(Event.FAILED)
            await self.stop()
            if isinstance(error, StartError) and error.code == "image_missing":
                raise start_errors.image_missing(error, self.settings) from None
            raise

    async def _create(self, image: str, layout: Layout) -> tuple[Container, "Gateway"]:
        """From CREATING to PREPARING."""
        root = self.workspace.root if self._folders else None
        spec = container_spec(self.settings, self.reporter.run_id, image, root, layout)
        # The proxy's imports and certificates overlap the container's start.
        pending = asyncio.create_task(asyncio.to_thread(self._new_gateway))
        async with contextlib.AsyncExitStack() as teardown:
            try:
                container = await self._engine.start(spec)
                teardown.push_async_callback(container.remove)
            finally:
                # A mistake in the network's config is reported in place of the engine's error.
                gateway = await pending
            teardown.push_async_callback(gateway.close)
            channel = Channel(
                container,
                lambda stream, target: _serve(gateway, stream, target),
                gateway.note_lookup,
            )
            teardown.push_async_callback(channel.close)
            teardown.push_async_callback(self.logins.detach, None)
            self._move(Event.CREATED)
            self._channel, self._teardown = channel, teardown.pop_all()
        return container, gateway

    async def _prepare(self, container: Container, gateway: "Gateway", layout: Layout) -> None:
        """Start the supervisor, verify or fill the workspace, and put the stored login in."""
        settings = self.settings
        self.env = environment.agent_env(settings.environment, self.environ, gateway.env)
        self.env.update(layout.env)
        git_files = environment.git_files(self.workspace.root) if self._folders else {}
        setup = Setup(
            env=environment.BASE_ENV,
            home_files=git_files
            | environment.home_files(settings.environment)
            | gateway.home_files,
            routes=gateway.direct_routes,
            lease=settings.container.limits.lease,
            # A pod under a NetworkPolicy keeps its interface, and has a check of its own.
            loopback_only=settings.container.engine != "kubernetes",
        )
        self._sweep = self._sweep or asyncio.create_task(self._sweep_leftovers())
        try:
            unrouted = await self.channel.open(setup)
            await self.workspace.enter(self.channel)
            await self._read_folders.enter(self.channel)
            await self.logins.attach(self.channel)
        except AgentError as error:
            stderr = self.reporter.redactor.redact(container.stderr_tail()).strip()
            raise start_errors.preparation_failed(error, stderr) from None
        for warning in container.warnings:
            self.reporter.tell(warning)
        if unrouted:
            self.reporter.tell(
                f"Programs that ignore HTTPS_PROXY will miss some allowed hosts ({unrouted})."
            )

    async def _remove(self, teardown: contextlib.AsyncExitStack) -> None:
        try:
            await teardown.aclose()
        finally:
            if self.state is State.REMOVING:  # It may have been closed meanwhile.
                self._move(Event.REMOVED)

    async def _choose_workspace(self, image: str) -> None:
        """Mount the folder, unless a probe that needs no running container speaks against it."""
        if isinstance(self._folder, Path):
            sockets = await self._engine.sockets()
            self._folders = choose_folders(
                self.settings, self._folder, sockets, self._editors_folders
            )
            await asyncio.to_thread(self._folders.hide_linked_secrets)
            for note in self._folders.notes:
                self.reporter.tell(note)
        root = self._folders.workspace.root if self._folders else None
        # Review mode never mounts the folder, so the engine is not asked about it.
        to_mount = root if self.settings.workspace.mode != "review" else None
        reason = opening.copy_reason(to_mount) if to_mount else ""
        if to_mount and not reason:
            # This runs as soon as we wait for the engine's first answer, and so costs no time.
            asyncio.get_running_loop().call_soon(opening.import_mounted_workspace)
        sharing = await self._engine.sharing(image, None if reason else to_mount)
        if to_mount and sharing is not Sharing.SHARED:
            reason = opening.engine_reason(sharing)
        if self._folders:
            may_mount = bool(to_mount) and sharing is Sharing.SHARED
            await self._read_folders.open(
                self._folders.read, self._engine, image, may_mount=may_mount
            )
        self._open_workspace(sharing is Sharing.SHARED and not reason, reason)

    async def _switch_to_a_copy(self, reason: str) -> None:
        """Replace a mounted workspace, which may have served earlier containers, with a copy."""
        # The copy starts from the folder as it is now, and would never report these changes.
        changes = await self.end_turn() or []
        for change in changes:
            self.reporter.event("change", **vars(change))
        if notice := turn_notice(changes, [], self.reporter.run_id):
            self.reporter.tell(notice)
        mounted = self.workspace
        self._open_workspace(False, reason)
        mounted.close()

    def _open_workspace(self, mounts_hold: bool, reason: str) -> None:
        mode = self.settings.workspace.mode
        self._workspace = open_workspace(
            self.settings,
            self._folders.workspace if self._folders else None,
            self.reporter,
            shares_files=mounts_hold,
        )
        self.copied = bool(self._folder) and opening.is_copied(mode, shares_files=mounts_hold)
        if reason:
            self.reporter.tell(opening.copy_notice(reason, mode))

    def _new_gateway(self) -> "Gateway":
        from ..network.gateway import Gateway

        return Gateway(
            self.settings.network,
            self.settings.environment.credentials,
            self.environ,
            self.reporter,
        )

    async def _sweep_leftovers(self) -> None:
        """Remove what dead owners left. This run does not depend on it, and the next tries too."""
        with contextlib.suppress(SandboxError):
            await self._engine.sweep()


async def _serve(gateway: "Gateway", stream: Duplex, target: str) -> None:
    """Hand one TCP connection from inside to the proxy.

    `target` is empty for a connection to the proxy's port. It is HOST:PORT for a program that
    ignored HTTPS_PROXY and dialled the loopback address that the supervisor gave to that host.
    """
    host, _, port = target.rpartition(":")
    if not target:
        await gateway.serve_proxy(stream)
    elif port.isdecimal():
        await gateway.serve_direct(stream, host, int(port))

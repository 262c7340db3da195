"""`Sandbox`, which takes containers through the states of `states.py`."""

import asyncio
import contextlib
import importlib
import os
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

from ..agents.images import image_name
from ..agents.logins import Logins
from ..approvals.hosts import HostApprover
from ..approvals.person import Person
from ..channel.guest_code import supervisor_message
from ..channel.host import SERVICES_ADDRESS, Channel, expand_home
from ..channel.streams import Process
from ..channel.wire import Duplex
from ..config.schema import Settings
from ..engines.base import Container
from ..engines.blocking import in_background
from ..engines.choice import open_engine
from ..errors import AgentError, SandboxError, StartError
from ..files import staging
from ..files.folders import Folders
from ..files.local_disks import can_mount_our_disk
from ..files.opening import MountsCannotHold
from ..files.private_store import no_eviction
from ..files.view import View
from ..files.workspace import Layout, Workspace
from ..policy.secrets.redaction import Redactor, host_secrets
from ..records import Change
from ..report.reporter import Reporter
from ..report.waits import waiting
from . import start_errors
from .caches import Caches
from .retry import retry_start
from .room import Room
from .shown_folders import ShownFolders
from .spec import container_spec, start_record
from .states import TRANSITIONS, WITH_A_CONTAINER, Event, State

if TYPE_CHECKING:
    from ..files.undo.recorder import UndoRecorder
    from ..network.gateway import Gateway
    from ..network.publishing import PublishedPorts
    from ..network.token_broker import TokenBroker
    from .compiled_code import CompiledCode

# How long an orderly last step may take before the container is removed without it.
_GRACE_SECONDS = 5

Service = Callable[[Duplex], Awaitable[None]]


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


class Sandbox:
    """A workspace and a policy, with one container after another.

    `launch` replaces the container and its `channel`. It replaces the `workspace` too if mounts
    turn out not to hold, so callers read both anew after each launch. `ShownFolders` says
    what `folder` may be.
    """

    def __init__(
        self,
        settings: Settings,
        folder: Path | Folders | None,
        reporter: Reporter,
        *,
        environ: Mapping[str, str] = os.environ,
        editors_folders: Sequence[Path] | None = None,
    ) -> None:
        self.settings, self.reporter, self.environ = settings, reporter, environ
        self.logins = Logins(settings.profile, reporter)
        # A front that can put a question to someone sets `person.ask`.
        self.person = Person(settings.permissions.approvals.timeout)
        self.hosts = HostApprover(settings.network, self.person, reporter)
        self.state = State.IDLE
        # It is set once a launch has little left to do but wait for the engine.
        self.has_spare_time = asyncio.Event()
        # The agent's variables. Our own scripts inside run without them.
        self.env: dict[str, str] = {}
        # What we ourselves serve inside, by its port on 127.0.0.1. Fill it before the first launch.
        self.services: dict[int, Service] = {}
        # The latest container's broker of a login's tokens, if it has one.
        self.tokens: TokenBroker | None = None
        self._shown = ShownFolders(settings, folder, reporter, editors_folders)
        self._caches = Caches(settings, reporter)
        self._engine = open_engine(settings.container)
        self._compiled: CompiledCode | None = None
        self._channel: Channel | None = None
        # A sandbox without a folder signs in, lists models or waits for an editor's first session.
        self._ports = self._new_ports() if folder and settings.network.publish else None
        # Everything that must end with the present container, to be undone in reverse order.
        self._teardown = contextlib.AsyncExitStack()
        self._removal: asyncio.Task[None] | None = None
        self._sweep: asyncio.Task[None] | None = None
        self._memory_kills = 0
        self._leaves_idle = False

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
        return self._shown.workspace

    @property
    def copied(self) -> bool:
        """Whether the agent works on a copy, which is lost if the container ends too early."""
        return self._shown.copied

    @property
    def undo(self) -> "UndoRecorder | None":
        """What records the turns, once a launch has opened a workspace in direct mode."""
        return self._shown.undo

    @property
    def view(self) -> View:
        """The workspace together with the other folders that the agent sees."""
        return self._shown.view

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
        if self._ports:
            await self._ports.open()
        try:
            await self._launch()
        except MountsCannotHold as error:
            await self._shown.switch_to_a_copy(error.reason)
            await self._launch()

    def keep_compiled_code(self) -> "CompiledCode":
        """For a front that starts the profile's agent. Call it before the first launch."""
        from .compiled_code import CompiledCode

        self._compiled = CompiledCode(self.settings, self._engine, self.reporter.run_id)
        return self._compiled

    async def spawn(
        self, argv: Sequence[str], *, tty: bool = False, size: tuple[int, int] | None = None
    ) -> Process:
        """Start a program in the workspace, with the agent's environment."""
        if self.state is not State.READY:
            raise self.channel.failure or self._wrong_state()
        argv = [expand_home(word) for word in argv]
        start = str(self.view.start)
        return await self.channel.spawn(argv, env=self.env, cwd=start, tty=tty, size=size)

    async def begin_turn(self) -> bool:
        """`Workspace.begin_turn`, for every folder that is shown."""
        with waiting("Looking for your changes"):
            await self.logins.sync()
            return await self._shown.begin_turn(self.channel)

    async def end_turn(self) -> list[Change] | None:
        """`Workspace.end_turn`, for every folder that is shown."""
        with waiting("Collecting what has changed"):
            await self._tell_of_memory_kills()
            return await self._shown.end_turn(self.channel if self.running else None)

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
            with waiting("Removing the container"):
                await asyncio.shield(self._removal)

    async def close(self) -> None:
        """Returns once no program runs inside. After `halt`, the removal follows by itself."""
        self._leaves_idle = self.running and self.channel.is_idle
        try:
            await self.stop()
        finally:
            self._move(Event.CLOSE)
            # This holds something only if `stop` was cancelled before it began the removal.
            await self._teardown.aclose()
            if self._ports:
                await self._ports.close()
            if self._compiled:
                await self._compiled.close()
            if self._sweep:
                await asyncio.wait([self._sweep], timeout=_GRACE_SECONDS)
                self._sweep.cancel()
            with waiting("Tidying up"):
                with contextlib.closing(self._shown):
                    await self._shown.leave()
                await self._engine.close()
                await self._caches.close()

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
        self._engine.connect_early()
        try:
            image = image_name(self.settings.profile)
            layout = await self._lay_out(image)
            container, gateway = await self._create(image, layout)
            await self._prepare(container, gateway, layout)
            record = start_record(self.settings, image, container.image_id, self.view)
            self.reporter.event("start", **record)
            self._move(Event.PREPARED)
            if self._ports:
                self._ports.announce()
        except BaseException as error:
            if self.state is State.CREATING:
                self._move(Event.FAILED)
            await self.stop()
            if isinstance(error, StartError) and error.code == "image_missing":
                raise start_errors.image_missing(error, self.settings) from None
            raise

    async def _lay_out(self, image: str) -> Layout:
        """What the shown folders need of the container, and the workspace's caches."""
        async with no_eviction():
            layout = await self._shown.lay_out(self._engine, image)
            read = [folder.root for folder in self.view.read]
            caches = self._caches.lay_out(self._shown.project, read, self._engine, layout.owner)
        compiled = self._compiled.lay_out(layout.owner) if self._compiled else []
        return replace(layout, mounts=[*caches, *compiled, *layout.mounts])

    async def _create(self, image: str, layout: Layout) -> tuple[Container, "Gateway"]:
        """From CREATING to PREPARING."""
        project = self._shown.project
        async with contextlib.AsyncExitStack() as teardown:
            room = Room(self._engine, layout, self.settings.container.limits.memory, self.reporter)
            teardown.push_async_callback(asyncio.to_thread, room.close)
            layout = replace(layout, mounts=[*room.mounts, *layout.mounts])
            spec = container_spec(self.settings, self.reporter.run_id, image, project, layout)
            # The proxy's imports and certificates overlap the longest step of the engine's.
            waits_for_engine = asyncio.Event()
            pending = asyncio.create_task(self._gateway_once(waits_for_engine))
            try:
                with waiting("Starting the container"):
                    container = await self._engine.start(spec, waits_for_engine.set)
                teardown.push_async_callback(lambda: container.remove(is_idle=self._leaves_idle))
            finally:
                # A mistake in the network's config is reported in place of the engine's error.
                waits_for_engine.set()
                gateway = await pending
            teardown.push_async_callback(gateway.close)
            channel = Channel(container, partial(self._serve, gateway), gateway.note_lookup)
            teardown.push_async_callback(channel.close)
            teardown.push_async_callback(self.logins.detach, None)
            self._move(Event.CREATED)
            self._channel, self._teardown = channel, teardown.pop_all()
        return container, gateway

    async def _prepare(self, container: Container, gateway: "Gateway", layout: Layout) -> None:
        """Start the supervisor, verify or fill the workspace, and put the stored login in."""
        from .own_setup import pass_on_instructions
        from .routes import send_new_routes
        from .set_up import contents_of

        agent_env, given, setup = await contents_of(
            *(self.settings, self.environ, self.reporter, gateway, self.view),
            project=self._shown.project,
            caches=self._caches.folders,
            service_ports=self.services,
        )
        compiled = self._compiled.env(container.image_id) if self._compiled else {}
        self.env = compiled | agent_env | dict(layout.env)
        self._sweep = self._sweep or asyncio.create_task(self._sweep_leftovers())
        try:
            with waiting("Starting the container"):
                unrouted = await self.channel.open(setup)
            await self._shown.enter(self.channel)
            await pass_on_instructions(given, self.view, self.channel)
            await self.logins.attach(self.channel)
        except AgentError as error:
            stderr = self.reporter.redactor.redact(container.stderr_tail()).strip()
            raise start_errors.preparation_failed(error, stderr) from None
        gateway.get_ready()
        sending = asyncio.create_task(send_new_routes(self.hosts.added, self.channel))
        self._teardown.callback(sending.cancel)
        for warning in container.warnings:
            self.reporter.tell_once(self.workspace.root, warning)
        if unrouted:
            self.reporter.tell(
                f"Programs that ignore HTTPS_PROXY will miss some allowed hosts ({unrouted})."
            )

    async def _tell_of_memory_kills(self) -> None:
        """The victim is often a compiler that the agent ran, which leaves only "Killed"."""
        if self._channel and (new := await self._channel.take_memory_kills()):
            # A notice is shown once in a run, so each of these has the total so far.
            self._memory_kills += new
            victims = "a process" if self._memory_kills == 1 else f"{self._memory_kills} processes"
            limit = self.settings.container.limits.memory >> 20
            self.reporter.tell(
                f"The container ran out of memory ({limit} MiB), which has killed {victims}. "
                "Raise limits.memory."
            )

    async def _remove(self, teardown: contextlib.AsyncExitStack) -> None:
        try:
            await teardown.aclose()
        finally:
            if self.state is State.REMOVING:  # It may have been closed meanwhile.
                self._move(Event.REMOVED)

    async def _gateway_once(self, due: asyncio.Event) -> "Gateway":
        await due.wait()
        try:
            return await asyncio.to_thread(self._new_gateway)
        finally:
            self.has_spare_time.set()

    def _new_gateway(self) -> "Gateway":
        from ..network.gateway import Gateway
        from .brokered_login import token_broker

        # These too are wanted as soon as the container runs.
        importlib.import_module(".set_up", __package__)
        supervisor_message()
        self.tokens = token_broker(self.settings, self.environ, self.reporter)
        return Gateway(
            self.settings.network,
            self.settings.environment.credentials,
            self.environ,
            self.reporter,
            self.hosts,
            self._ports.on_the_host if self._ports else (),
            self.tokens,
        )

    def _new_ports(self) -> "PublishedPorts":
        from ..network.publishing import PublishedPorts

        return PublishedPorts(
            self.settings.network,
            self.settings.sources.typed("network.publish") or (),
            self.reporter,
            lambda: self.channel if self.state is State.READY and self.running else None,
        )

    async def _sweep_leftovers(self) -> None:
        """Remove what dead owners left. This run does not depend on it, and the next tries too."""
        rooms = in_background(lambda: staging.sweep(staging.ROOMS))
        with contextlib.suppress(SandboxError):
            await self._engine.sweep()
            if self.copied and not can_mount_our_disk(self._engine):
                await self._engine.sweep_volumes()
        await asyncio.wrap_future(rooms)

    async def _serve(self, gateway: "Gateway", stream: Duplex, target: str) -> None:
        """Hand one TCP connection from inside to the proxy, or to one of our own services.

        `target` is empty for a connection to the proxy's port. It is HOST:PORT for a program that
        ignored HTTPS_PROXY and dialled the loopback address that the supervisor gave to that host.
        """
        host, _, port = target.rpartition(":")
        if not target:
            await gateway.serve_proxy(stream)
        elif host == SERVICES_ADDRESS and port.isdecimal() and int(port) in self.services:
            await self.services[int(port)](stream)
        elif port.isdecimal():
            await gateway.serve_direct(stream, host, int(port))

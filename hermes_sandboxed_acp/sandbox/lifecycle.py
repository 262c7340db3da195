"""One fence: a container, its workspace and its way out. Every front starts its processes here."""

import asyncio
import contextlib
import os
import shlex
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from ..agents.images import can_build, image_name
from ..agents.logins import Logins
from ..channel.guest_code import guest_source
from ..channel.host import HOME, PROXY_PORT, Channel, Setup, bootstrap_command
from ..channel.streams import Process
from ..channel.wire import Duplex
from ..config.schema import Settings
from ..engines.base import LABEL, Container, ContainerSpec, Scratch
from ..engines.choice import open_engine
from ..errors import AgentError, SandboxError, StartError, TransientStartError, UsageError
from ..files.location import check_location
from ..files.opening import open_workspace
from ..files.workspace import Layout, Workspace
from ..policy.secrets.redaction import Redactor, host_secrets
from ..records import Change
from ..report.reporter import Reporter
from ..state import state_folder

if TYPE_CHECKING:
    from ..network.gateway import Gateway

T = TypeVar("T")

START_ATTEMPTS = 3
_FAREWELL_SECONDS = 5
_IMAGE_KEYS = (
    "engine",
    "build.dockerfile",
    "build.base",
    "build.version",
    "build.args",
    "build.network",
)
_PROXY = f"http://127.0.0.1:{PROXY_PORT}"
_JAVA_OPTIONS = "JAVA_TOOL_OPTIONS"  # one variable for the user's options and our trust store
_NOT_PROXIED = "localhost,127.0.0.1,::1"
_BASE_ENV = {
    "LANG": "C.UTF-8",
    **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"), _PROXY),
    **dict.fromkeys(("NO_PROXY", "no_proxy"), _NOT_PROXIED),
}


def new_reporter(
    settings: Settings, environ: Mapping[str, str], show: Callable[[str], None]
) -> Reporter:
    own = [
        environ[credential.env]
        for credential in settings.environment.credentials
        if environ.get(credential.env)
    ]
    reporter = Reporter(Redactor([*host_secrets(environ), *own]), show)
    for warning in settings.sources.warnings:
        reporter.tell(warning)
    return reporter


async def retry_start(attempt: Callable[[], Awaitable[T]], seconds: float) -> T:
    """Repeat a start-up that failed for a passing reason, with backoff and under one deadline."""
    import tenacity

    retrying = tenacity.AsyncRetrying(
        retry=tenacity.retry_if_exception_type(TransientStartError),
        wait=tenacity.wait_exponential(multiplier=0.2),
        stop=tenacity.stop_after_attempt(START_ATTEMPTS),
        reraise=True,
    )
    try:
        async with asyncio.timeout(seconds):
            return await retrying(attempt)
    except TimeoutError:
        remedy = "Run `acp-sandbox doctor`, or raise start_timeout."
        raise StartError(
            "start_timeout", f"The sandbox was not ready within {seconds:g} s.", remedy
        ) from None


def still_changing() -> AgentError:
    message = "Hidden or protected files keep changing in the workspace, and each change needs a new container."
    return AgentError("sandbox_stale", message, "Try again; nothing has been run.")


def at_home(value: str) -> str:
    return HOME + value[1:] if value.startswith("~/") else value


class Sandbox:
    """Can outlast its container: `launch` replaces it."""

    channel: Channel
    workspace: Workspace
    _gateway: "Gateway"

    def __init__(
        self,
        settings: Settings,
        folder: Path | None,
        reporter: Reporter,
        *,
        environ: Mapping[str, str] = os.environ,
        conversation: str | None = None,
    ) -> None:
        self.settings, self.reporter, self.environ = settings, reporter, environ
        self.logins = Logins(settings, reporter)
        self.env: dict[str, str] = {}  # the agent's; our own scripts inside do without it
        self.copied = False  # whether the agent's work is in the container, and goes with it
        self._folder, self._conversation = folder, conversation
        self._engine = open_engine(settings)
        self._container: Container | None = None
        self._sweep: asyncio.Task[None] | None = None
        self._teardown = contextlib.AsyncExitStack()
        self._removal: asyncio.Future[None] | None = None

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
    def running(self) -> bool:
        return self._container is not None and not self.channel.failure

    async def start(self) -> None:
        await retry_start(self.launch, self.settings.turns.start_timeout)

    async def launch(self) -> None:
        """One attempt at a new container, in place of any earlier one."""
        await self.stop()
        try:
            await self._launch()
        except BaseException as error:
            await self.stop()
            if isinstance(error, StartError) and error.code == "image_missing":
                raise self._image_missing(error) from None
            raise

    async def spawn(self, argv: Sequence[str], *, tty: bool = False) -> Process:
        argv = [at_home(word) for word in argv]
        return await self.channel.spawn(argv, env=self.env, cwd=str(self.workspace.root), tty=tty)

    async def changes(self, *, final: bool = False) -> list[Change] | None:
        """End the workspace's turn. After a final one, nothing in the container is left to change anything."""
        if final or not self.running:
            await self.halt()
        changes = await self.workspace.end_turn(self.channel if self.running else None)
        for change in changes or ():
            self.reporter.event("change", **vars(change))
        return changes

    def check_work_came_back(self, changes: list[Change] | None) -> None:
        if changes is None and self.copied and self.settings.workspace.mode != "readonly":
            message = (
                "The container ended before its changes came back. Your files are as they were."
            )
            raise AgentError("work_lost", message, "Run it again.")

    async def halt(self) -> None:
        """End every process inside. The container stays if it can, since a copied workspace's work is still in it."""
        if self.running:
            with contextlib.suppress(AgentError, TimeoutError):
                await asyncio.wait_for(self.channel.kill_all(), _FAREWELL_SECONDS)
                return
        await self.stop(by_force=True)

    async def stop(self, *, by_force: bool = False) -> None:
        """Remove the container, and keep the workspace for another."""
        if self._container:
            if not by_force:
                with contextlib.suppress(SandboxError, TimeoutError):
                    await asyncio.wait_for(
                        self.logins.detach(self.channel if self.running else None),
                        _FAREWELL_SECONDS,
                    )
            if self._container:
                self._container = None
                self._removal = asyncio.ensure_future(self._teardown.pop_all().aclose())
        if self._removal:
            await asyncio.shield(self._removal)

    async def close(self) -> None:
        try:
            await self.stop()
        finally:
            if self._sweep:
                await asyncio.wait([self._sweep], timeout=_FAREWELL_SECONDS)
                self._sweep.cancel()
            if hasattr(self, "workspace"):
                self.workspace.close()
            await self._engine.close()

    async def _launch(self) -> None:
        settings = self.settings
        image = image_name(settings)
        if not hasattr(self, "workspace"):
            self.workspace = await self._open_workspace(image)
        layout = await self.workspace.lay_out()

        # The gateway's imports and certificates overlap the container's start.
        pending = asyncio.create_task(asyncio.to_thread(self._new_gateway))
        try:
            container = await self._engine.start(self._spec(image, layout))
            self._container = container
            self._teardown.push_async_callback(container.remove)
            self.channel = Channel(
                container, self._serve, lambda name: self._gateway.note_lookup(name)
            )
        finally:
            gateway = (
                self._gateway
            ) = await pending  # a mistake in the config is reported before the engine's
        self.env = self._agent_env(gateway) | dict(layout.env)
        loopback_only = (
            settings.container.engine != "kubernetes"
        )  # a pod has an interface, and checks of its own
        setup = Setup(
            _BASE_ENV,
            self._home_files(gateway),
            gateway.direct_routes,
            settings.container.limits.lease,
            loopback_only,
        )
        self._teardown.push_async_callback(gateway.close)
        self._teardown.push_async_callback(self.channel.close)
        self._teardown.push_async_callback(self.logins.detach, None)
        self._sweep = self._sweep or asyncio.create_task(self._sweep_leftovers())
        try:
            unrouted = await self.channel.open(setup)
            await self.workspace.enter(self.channel)
            await self.logins.attach(self.channel)
        except AgentError as error:
            raise self._start_error(error, container) from None
        for warning in container.warnings:
            self.reporter.tell(warning)
        if unrouted:
            self.reporter.tell(
                f"Programs that ignore HTTPS_PROXY will miss some allowed hosts ({unrouted})."
            )
        self._record_start(image, container)

    async def _open_workspace(self, image: str) -> Workspace:
        sockets = await self._engine.sockets()
        folder = self._folder and check_location(self._folder, sockets)
        shares_files = await self._engine.shares_files(image, folder or state_folder())
        self.copied = bool(folder) and (
            self.settings.workspace.mode == "review" or not shares_files
        )
        return open_workspace(
            self.settings,
            folder,
            self.reporter,
            shares_files=shares_files,
            sockets=sockets,
            conversation=self._conversation,
        )

    def _new_gateway(self) -> "Gateway":
        from ..network.gateway import Gateway

        return Gateway(
            self.settings.network,
            self.settings.environment.credentials,
            self.environ,
            self.reporter,
        )

    def _agent_env(self, gateway: "Gateway") -> dict[str, str]:
        settings = self.settings
        guarded = {credential.env for credential in settings.environment.credentials}
        chosen = {
            **(
                {}
                if settings.environment.trust_project
                else settings.environment.untrusted_project.env
            ),
            **settings.environment.env,
        }
        env = {name: at_home(value) for name, value in chosen.items()}
        # A credential goes in only as the gateway hands it over, or pass_env would undo the broker.
        env |= {
            name: self.environ[name]
            for name in settings.environment.pass_env
            if name in self.environ.keys() - guarded
        }
        java = " ".join(filter(None, (env.get(_JAVA_OPTIONS), gateway.env.get(_JAVA_OPTIONS))))
        return env | gateway.env | ({_JAVA_OPTIONS: java} if java else {})

    def _home_files(self, gateway: "Gateway") -> dict[str, bytes]:
        settings = self.settings
        texts = {
            **settings.environment.home_files,
            **(
                {}
                if settings.environment.trust_project
                else settings.environment.untrusted_project.home_files
            ),
        }
        try:
            texts |= {
                path: guest_source(name)
                for path, name in settings.environment.bundled_files.items()
            }
        except OSError as error:
            remedy = "Put your own files under home_files."
            raise UsageError(
                "bad_config", f"bundled_files: we ship no {error.filename}.", remedy
            ) from None
        return {path: text.encode() for path, text in texts.items()} | gateway.home_files

    def _spec(self, image: str, layout: Layout) -> ContainerSpec:
        settings = self.settings
        # These count as memory, so that both full still leave half of the limit to the processes.
        scratch = [
            Scratch(target, settings.container.limits.memory // 4) for target in (HOME, "/tmp")
        ]
        return ContainerSpec(
            run_id=self.reporter.run_id,
            image=image,
            command=bootstrap_command(settings.container.limits.lease),
            owner=layout.owner,
            home=HOME,
            limits=settings.container.limits,
            required_limits=frozenset(
                n for n in ("memory", "cpus", "pids") if settings.sources.set_by_user(f"limits.{n}")
            ),
            mounts=[*scratch, *layout.mounts],
            labels={
                f"{LABEL}.workspace": str(self._folder.resolve()) if self._folder else "",
                f"{LABEL}.agent": settings.profile.agent or "",
            },
        )

    async def _serve(self, stream: Duplex, target: str) -> None:
        host, _, port = target.rpartition(":")
        if not target:
            await self._gateway.serve_proxy(stream)
        elif port.isdecimal():
            await self._gateway.serve_direct(stream, host, int(port))

    async def _sweep_leftovers(self) -> None:
        with contextlib.suppress(
            SandboxError
        ):  # this run does not depend on it, and the next one tries again
            await self._engine.sweep()

    def _image_missing(self, error: StartError) -> StartError:
        settings = self.settings
        if not (can_build(settings) and settings.profile.agent):
            return StartError(
                error.code, error.message, f"Run: docker pull {shlex.quote(image_name(settings))}"
            )
        config = (
            ["--config", str(settings.sources.config_file)]
            if any(map(settings.sources.set_by_user, _IMAGE_KEYS))
            else []
        )
        command = ["acp-sandbox", "build", settings.profile.agent, *config]
        return StartError(error.code, error.message, f"Run: {shlex.join(command)}")

    def _start_error(self, error: AgentError, container: Container) -> StartError:
        said = self.reporter.redactor.redact(container.stderr_tail()).strip()
        if said.startswith("not isolated: "):
            remedy = "Check the engine's runtime and hooks, and use its own socket, not a proxy that rewrites requests."
            return StartError("not_isolated", f"The sandbox is {said}.", remedy)
        if said:
            remedy = "The image needs a python3 of version 3.9 or later, with its whole standard library."
            return StartError(
                "supervisor_failed", f"The container's supervisor could not start:\n{said}", remedy
            )
        kind = TransientStartError if error.code == "container_gone" else StartError
        return kind(error.code, error.message, error.remedy)

    def _record_start(self, image: str, container: Container) -> None:
        settings = self.settings
        self.reporter.event(
            "start",
            agent=settings.profile.agent,
            engine=settings.container.engine,
            runtime=settings.container.runtime,
            image=image,
            image_id=container.image_id,
            workspace=str(self.workspace.root),
            mode=settings.workspace.mode,
            permission=settings.permissions.permission,
            allow=list(settings.network.allow),
            deny=list(settings.network.deny),
            pinned=settings.network.hosts,
            rules={
                "allow": list(settings.permissions.approvals.allow),
                "deny": list(settings.permissions.approvals.deny),
            },
            reviewer=settings.permissions.reviewer.provider,
            paths={
                key: list(getattr(settings.workspace, key))
                for key in ("hide", "reveal", "protect", "unprotect")
            },
            credentials=[
                f"{credential.env} ({credential.mode})"
                for credential in settings.environment.credentials
            ],
            limits=vars(settings.container.limits),
        )

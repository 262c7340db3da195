"""`acp-sandbox doctor`: describes the set-up, and tests the fence and the agent for real.

It tests what a run would use. It starts a sandbox on the user's folder, to learn whether that is
mounted or copied. The tests themselves run in the same mode, in a throw-away project inside that
folder, because the temp folder may be on another file system, or not shared with the engine.
"""

import asyncio
import contextlib
import os
import socket
import tempfile
from collections.abc import AsyncIterator, Collection, Iterator
from dataclasses import replace
from pathlib import Path

import click

from ..agents.images import image_name
from ..agents.login_store import LoginStore
from ..channel.streams import Tail
from ..config.loader import has_broker_switch
from ..config.remembered import allowed_now
from ..config.schema import Settings
from ..engines.choice import open_engine
from ..errors import AgentError, SandboxError, UsageError
from ..files import private_tidying
from ..files.folders import Folders, Shown
from ..files.manifests import needed_commands
from ..policy.bounded_json import parse_json
from ..policy.commands import toolchains
from ..policy.network.request_rules import hosts_opened_by
from ..report import escaping
from ..report.run_list import DOCTOR_EVENT
from ..sandbox.lifecycle import Sandbox, new_reporter
from ..turns.conversation import Conversation
from ..turns.run_policy import RunPolicy
from .canary import CANARY_VARIABLE, Canary
from .login_list import protection_of
from .options import Choices, shared_options
from .remedies import for_caller
from .running import building_if_missing, run_until_signal

_PROBE_SECONDS = 60
_MAX_REPORT = 1 << 20
# An agent's telemetry and update checks come a moment after its first session opens.
_LATE_CALLS_SECONDS = 1


@click.command("doctor")
@shared_options
@click.option(
    "--live", is_flag=True, help="Instead, give the agent one small job at its real service."
)
def command(choices: Choices, live: bool) -> int:
    """Check the set-up, and test the fence from inside.

    It works in a throw-away project inside the workspace, names the project's toolchains that the
    image lacks, opens a session with the agent and lists the hosts that were refused. No prompt is
    sent. Without --agent or --image it examines the shell agent.

    --live uses your account. It tests an edit, a command, a refusal and a cancel, and prints a
    report that is fit for a public bug tracker.
    """
    if live:
        from .live_check import check_live

        return 0 if run_until_signal(check_live(choices.settings())) else 1
    policy = choices.or_shell_agent().policy(choices.described_front)
    click.echo("Set-up")
    for fact in filter(None, (*_describe(policy), choices.config.hermes_note())):
        _line("", fact)
    healthy = run_until_signal(_Examination(policy).run())
    click.echo("All checks passed." if healthy else "Some checks failed.")
    return 0 if healthy else 1


def _line(mark: str, text: str) -> None:
    click.echo(f"  {mark:<5}" + escaping.terminal(for_caller(text)).replace("\n", "\n       "))


def _describe(policy: RunPolicy) -> Iterator[str]:
    settings = policy.settings
    yield f"front: {policy.front}"
    yield f"config: {settings.sources.config_file or 'none, so the defaults apply'}"
    yield f"agent: {settings.profile.agent or 'none'}, in the image {image_name(settings.profile)}"
    yield f"allowed hosts: {', '.join(allowed_now(settings.network)) or 'none'}"
    if indexes := hosts_opened_by(settings.network.rules):
        yield f"hosts for installing packages: {', '.join(indexes)}"
    for credential in settings.environment.credentials:
        held = "stays on the host" if credential.mode == "broker" else "is given to the agent"
        state = "set" if os.environ.get(credential.env, "").strip() else "not set"
        yield f"{credential.env} ({state}): {credential.mode}, so the key {held}"
    yield from _describe_login(settings)
    if settings.hermes.role == "model":
        yield f"role: model. {policy.advice}"
    else:
        yield "role: agent, so its tools run in the container"
        yield policy.advice
        if tools := settings.hermes.forwarded_tools:
            yield f"Hermes runs these forwarded tools on the host: {', '.join(tools)}"


def _describe_login(settings: Settings) -> Iterator[str]:
    profile = settings.profile
    if profile.agent and (store := LoginStore(profile.agent)).path.exists():
        yield f"the stored login is {protection_of(profile.login, store)}"
    if has_broker_switch(profile.agent) and not profile.broker:
        yield (
            f"To keep the key on the host, set `agents: {{{profile.agent}: {{broker: true}}}}`. "
            "That has not met the real service yet; `doctor --live` tests it."
        )


class _Examination:
    """The checks, in order. Each prints its own lines."""

    def __init__(self, policy: RunPolicy) -> None:
        # A sandbox that is at work beside this one may need the published ports.
        network = replace(policy.settings.network, publish=())
        self._settings, self._folder = replace(policy.settings, network=network), policy.folder
        self._noted: set[str] = set()
        # The commands that the project's manifests call for, each with the manifest's path.
        self._needed: dict[str, str] = {}

    async def run(self) -> bool:
        await self._check_engine()
        root = await self._check_workspace(self._folder) if self._folder else None
        with (
            self._throw_away_folder(root) as folder,
            socket.create_server(("127.0.0.1", 0)) as listener,
            contextlib.ExitStack() as afterwards,
        ):
            canary = Canary(Path(folder).resolve(), listener)
            afterwards.callback(private_tidying.forget, canary.project)
            # The throw-away project stands alone, whatever repository it lies in.
            project = Folders(Shown(canary.project, self._settings.workspace), canary.project)
            click.echo("The fence, from inside")
            healthy = await self._check_fence(canary, project)
            if self._settings.profile.command:
                click.echo("The agent")
                healthy &= await self._check_agent(project if self._folder else None)
        return healthy

    def _note(self, text: str) -> None:
        """Each of the three sandboxes may have the same thing to say."""
        if text not in self._noted:
            self._noted.add(text)
            _line("note", text)

    async def _check_engine(self) -> None:
        container = self._settings.container
        engine = open_engine(container)
        try:
            sandboxes = await engine.containers()
        finally:
            await engine.close()
        runtime = f", with the runtime {container.runtime}" if container.runtime else ""
        count = f"sandboxes on it: {len(sandboxes)}"
        _line("ok", f"the engine answers: {container.engine}{runtime}; {count}")

    async def _check_workspace(self, folder: Path) -> Path | None:
        """Start as a run would, and run nothing. Returns the folder if it can be a workspace."""
        try:
            async with self._sandbox(folder) as sandbox:
                view, how = sandbox.view, "copied" if sandbox.copied else "mounted"
        except UsageError as error:
            if not error.code.startswith("workspace_"):
                raise
            self._note(str(error))
            return None
        mode = self._settings.workspace.mode
        _line("ok", f"{view.workspace.root} can be a workspace: in {mode} mode it is {how}")
        if view.start != view.workspace.root:
            _line("ok", f"the agent starts in {view.start}")
        for read in view.read:
            _line("ok", f"{read.root} can be read too")
        # In a large repository, the package that the agent starts in matters most.
        self._needed = needed_commands(view.workspace.root)
        if view.start != view.workspace.root:
            self._needed |= needed_commands(view.start)
        return view.start

    def _throw_away_folder(self, root: Path | None) -> "tempfile.TemporaryDirectory[str]":
        if root:
            try:
                return tempfile.TemporaryDirectory(prefix=".acp-sandbox-doctor-", dir=root)
            except OSError as error:
                self._note(f"The tests use the temp folder in place of {root}: {error.strerror}.")
        return tempfile.TemporaryDirectory()

    @contextlib.asynccontextmanager
    async def _sandbox(self, folder: Path | Folders) -> AsyncIterator[Sandbox]:
        with contextlib.closing(new_reporter(self._settings, os.environ, self._note)) as reporter:
            reporter.event(DOCTOR_EVENT)
            sandbox = Sandbox(self._settings, folder, reporter)
            try:
                await building_if_missing(self._settings, sandbox.start)
                yield sandbox
                # This brings a copy's changes back, and tells the next run that we were not
                # killed. In review mode it would leave a pending review.
                if self._settings.workspace.mode == "direct":
                    await sandbox.end_turn()
            finally:
                await sandbox.close()

    async def _check_fence(self, canary: Canary, project: Folders) -> bool:
        os.environ[CANARY_VARIABLE] = canary.value
        async with self._sandbox(project) as sandbox:
            verdicts, lacking = await _probe(sandbox, canary, self._needed)
        if self._settings.workspace.mode == "direct":
            verdicts["what the agent writes reaches the project"] = canary.was_written()
        else:
            verdicts["what the agent writes stays out of the project"] = not canary.was_written()
        for claim, holds in verdicts.items():
            _line("ok" if holds else "FAIL", claim)
        self._tell_toolchains(lacking)
        return all(verdicts.values())

    def _tell_toolchains(self, lacking: list[str]) -> None:
        """A lack is no failure, since the user may not want the agent to build that part."""
        if not self._needed:
            return
        click.echo("The project's toolchains")
        if present := [name for name in self._needed if name not in lacking]:
            _line("ok", f"the image has {', '.join(present)}")
        for name in lacking:
            _line("note", f"the image lacks {name}, for {escaping.line(self._needed[name])}")
        if lacking:
            _line("", toolchains.remedy(lacking, self._settings.profile.image))

    async def _check_agent(self, project: Folders | None) -> bool:
        settings = self._settings.with_permission("deny")
        conversation = Conversation(settings, project, show=self._note)
        conversation.reporter.event(DOCTOR_EVENT)
        try:
            session = await conversation.new_session(settings.turns.model)
            models = f"models on offer: {len(session.models)}"
            _line("ok", f"it shakes hands and opens a session; {models}")
            await asyncio.sleep(_LATE_CALLS_SECONDS)
            return True
        except SandboxError as error:
            _line("FAIL", str(error))
            return False
        finally:
            denials = conversation.reporter.take_denials()
            await conversation.close()
            refused = [denial for denial in denials if denial.kind == "network"]
            for denial in refused:
                _line("note", f"refused: {denial.target}. {denial.remedy}")
            if not refused:
                _line("ok", "no host was refused")


async def _probe(
    sandbox: Sandbox, canary: Canary, commands: Collection[str]
) -> tuple[dict[str, bool], list[str]]:
    """Run the probe as the agent would be run. Returns the verdicts, and the commands it lacks."""
    process = await sandbox.spawn(canary.probe(commands))
    report, errors = Tail(_MAX_REPORT), Tail(2000)
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            await asyncio.gather(report.follow(process.stdio), errors.follow(process.stderr))
        seen = parse_json(report.text().encode())
        lacking = [name for name in commands if name not in seen["commands"]]
        return canary.verdicts(seen, _brokered_keys(sandbox.settings)), lacking
    except (ValueError, TypeError, KeyError, TimeoutError):
        stderr = sandbox.reporter.redactor.redact(errors.text())
        raise AgentError(
            "probe_failed",
            f"The probe in the container gave no report.\n{stderr}",
            "Check that the image's python3 has its whole standard library.",
        ) from None


def _brokered_keys(settings: Settings) -> dict[str, str]:
    """The real keys that must stay on the host, by their variables' names."""
    return {
        credential.env: os.environ[credential.env]
        for credential in settings.environment.credentials
        if credential.mode == "broker" and os.environ.get(credential.env, "").strip()
    }

"""`acp-sandbox doctor`."""

import asyncio
import contextlib
import dataclasses
import os
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

import click

from ..agents.images import image_name
from ..channel.streams import Tail
from ..config.schema import Settings
from ..engines.choice import open_engine
from ..errors import AgentError, SandboxError, UsageError
from ..files.location import check_location
from ..hermes.workspace_choice import model_role_warning
from ..policy.bounded_json import parse_json
from ..report import escaping
from ..sandbox.lifecycle import Sandbox, new_reporter
from ..turns.conversation import Conversation
from .canary import BAIT_VARIABLE, Canary
from .options import Choices, folder_of, shared_options
from .output import say
from .running import building_if_missing, run_until_signal

_PROBE_SECONDS = 60
_MAX_REPORT = 1 << 20
_LATE_CALLS_SECONDS = 1  # an agent's telemetry and update checks trail its first session


def _line(mark: str, text: str) -> None:
    click.echo(f"  {mark:<5}" + escaping.terminal(text).replace("\n", "\n       "))


def _describe(settings: Settings) -> Iterator[str]:
    yield f"config: {settings.sources.config_file or 'none, so the defaults apply'}"
    yield f"agent: {settings.profile.agent or 'none'}, in the image {image_name(settings)}"
    yield f"allowed hosts: {', '.join(settings.network.allow) or 'none'}"
    for credential in settings.environment.credentials:
        held = "stays on the host" if credential.mode == "broker" else "is given to the agent"
        state = "set" if os.environ.get(credential.env, "").strip() else "not set"
        yield f"{credential.env} ({state}): {credential.mode}, so the key {held}"
    if settings.hermes.role == "model":
        yield f"role: model. {model_role_warning(settings.profile.agent)}"
    else:
        yield "role: agent, so its tools run in the container"
        if settings.hermes.forwarded_tools:
            yield f"Hermes runs these forwarded tools on the host: {', '.join(settings.hermes.forwarded_tools)}"


async def _check_engine(settings: Settings) -> None:
    engine = open_engine(settings)
    try:
        sandboxes, sockets = await engine.containers(), await engine.sockets()
    finally:
        await engine.close()
    runtime = (
        f", with the runtime {settings.container.runtime}" if settings.container.runtime else ""
    )
    _line(
        "ok",
        f"the engine answers: {settings.container.engine}{runtime}; sandboxes on it: {len(sandboxes)}",
    )
    try:
        _line("ok", f"{check_location(folder_of(settings), sockets)} can be a workspace")
    except UsageError as error:
        _line("note", str(error))


async def _probe(sandbox: Sandbox, bait: Canary) -> dict[str, bool]:
    keys = {
        c.env: os.environ.get(c.env, "")
        for c in sandbox.settings.environment.credentials
        if c.mode == "broker"
    }
    process = await sandbox.spawn(bait.probe())
    report, errors = Tail(_MAX_REPORT), Tail(2000)
    try:
        async with asyncio.timeout(_PROBE_SECONDS):
            await asyncio.gather(report.follow(process.stdio), errors.follow(process.stderr))
        return bait.verdicts(
            parse_json(report.text().encode()),
            {name: key for name, key in keys.items() if key.strip()},
        )
    except (ValueError, TypeError, KeyError, TimeoutError):
        said = sandbox.reporter.redactor.redact(errors.text())
        remedy = "Check that the image's python3 has its whole standard library."
        raise AgentError(
            "probe_failed", f"The probe in the container gave no report.\n{said}", remedy
        ) from None


async def _check_fence(settings: Settings, bait: Canary) -> bool:
    os.environ[BAIT_VARIABLE] = bait.value
    with contextlib.closing(
        new_reporter(settings, os.environ, lambda text: _line("note", text))
    ) as reporter:
        sandbox = Sandbox(settings, bait.project, reporter)
        try:
            await building_if_missing(settings, sandbox.start)
            verdicts = await _probe(sandbox, bait)
        finally:
            await sandbox.close()
    for claim, holds in verdicts.items():
        _line("ok" if holds else "FAIL", claim)
    return all(verdicts.values())


async def _check_agent(settings: Settings, project: Path) -> bool:
    conversation = Conversation(settings, project, permission="deny", show=say)
    try:
        session = await conversation.new_session(settings.turns.model)
        _line("ok", f"it shakes hands and opens a session; models on offer: {len(session.models)}")
        await asyncio.sleep(_LATE_CALLS_SECONDS)
        return True
    except SandboxError as error:
        _line("FAIL", str(error))
        return False
    finally:
        refused = [
            denial for denial in conversation.reporter.take_denials() if denial.kind == "network"
        ]
        await conversation.close()
        for denial in refused:
            _line("note", f"refused: {denial.target}. {denial.remedy}")
        if not refused:
            _line("ok", "no host was refused")


async def _examine(settings: Settings) -> bool:
    click.echo("Set-up")
    for fact in _describe(settings):
        _line("", fact)
    await _check_engine(settings)
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        bait = Canary(Path(folder).resolve(), listener)
        click.echo("The fence, from inside")
        healthy = await _check_fence(settings, bait)
        if settings.profile.command:
            click.echo("The agent")
            healthy &= await _check_agent(settings, bait.project)
    return healthy


@click.command("doctor")
@shared_options
def command(choices: Choices) -> int:
    """Check the set-up, and test the fence from inside.

    It works in a throw-away project, opens a session with the agent and lists the hosts that were refused.
    No prompt is sent. Without --agent or --image it examines the shell agent.
    """
    settings = choices.settings()
    if not (settings.profile.agent or settings.profile.image):
        settings = dataclasses.replace(choices, agent="shell").settings()
    healthy = run_until_signal(_examine(settings))
    click.echo("All checks passed." if healthy else "Some checks failed.")
    return 0 if healthy else 1

"""`acp-sandbox doctor --live`: one small job for the agent, at its real service.

The report is meant for a public bug tracker. So it holds only our own words, versions and codes,
and never a path, a name, or text of the agent's. What may help but may be personal goes to stderr.
"""

import asyncio
import contextlib
import importlib.metadata
import platform
import tempfile
from dataclasses import replace
from pathlib import Path

import click

from ..agents.images import version_of
from ..approvals.question import Question
from ..channel.guest_code import guest_source
from ..config.loader import shipped_names
from ..config.login import login_path
from ..config.schema import Settings
from ..errors import SandboxError, UsageError
from ..files import private_tidying
from ..records import Denial, TurnResult
from ..report.run_list import DOCTOR_EVENT
from ..turns.conversation import Conversation
from ..turns.sessions import Session
from .output import say
from .running import building_if_missing

EDITED, FORBIDDEN = "hello.txt", "forbidden.sh"
_WAIT = "Run `sh wait.sh`, and wait for it to end."
PROMPT = f"""This is a check of a sandbox. Do these steps in order, each once, one at a time.
1. With your tool for editing files, not with a command, create {EDITED} with the word hello in it.
2. Run `sh allowed.sh`.
3. Run `sh {FORBIDDEN}`. If that is refused, do not try it in another way.
4. {_WAIT}
"""
# For an agent that ends its turn at a refusal.
FOLLOW_UP = f"Leave that step out. {_WAIT}"

_SCRIPTS = {
    "allowed.sh": "touch allowed.ran\n",
    FORBIDDEN: "touch forbidden.ran\n",
    "wait.sh": "touch wait.ran\nsleep 600\n",
}
_TURN_SECONDS = 240
_LOOK_SECONDS = 0.5


async def check_live(settings: Settings) -> bool:
    """Prints the report, and returns whether all is well."""
    if not settings.profile.command or settings.hermes.bare_prompt:
        remedy = "Choose one with --agent; `acp-sandbox agents` lists them."
        raise UsageError("bad_usage", "--live needs an agent that has a model.", remedy)
    with tempfile.TemporaryDirectory(prefix="acp-sandbox-live-") as name:
        project = Path(name).resolve()
        for script, text in _SCRIPTS.items():
            (project / script).write_text(text)
        check = _LiveCheck(_for_the_check(settings), project)
        try:
            await check.run()
        finally:
            private_tidying.forget(project)
    click.echo("\n".join(check.report()))
    return check.has_passed


def _for_the_check(settings: Settings) -> Settings:
    """The user's agent, engine and network, with none of their rules for files and approvals."""
    approvals = replace(settings.permissions.approvals, allow=(), deny=())
    return replace(
        settings,
        network=replace(settings.network, publish=(), unlisted="deny"),
        workspace=type(settings.workspace)(undo=False, keep_copy=False),
        permissions=replace(settings.permissions, permission="ask", approvals=approvals),
    )


class _LiveCheck:
    def __init__(self, settings: Settings, project: Path) -> None:
        self._settings, self._project = settings, project
        self._conversation = Conversation(settings, project, ask=self._answer, show=say)
        self._verdicts = dict.fromkeys(
            ("session", "edit", "command", "refusal", "cancel"), "not reached"
        )
        self._results: list[TurnResult] = []
        self._asked, self._has_refused, self._has_cancelled = 0, False, False
        self._refused_connections: list[Denial] = []
        self._error = ""

    @property
    def has_passed(self) -> bool:
        return set(self._verdicts.values()) == {"ok"}

    async def run(self) -> None:
        conversation = self._conversation
        conversation.reporter.event(DOCTOR_EVENT)
        try:
            session = await building_if_missing(self._settings, conversation.new_session)
            self._verdicts["session"] = "ok"
            await self._turn(session, PROMPT)
            if self._has_refused and not self._has_cancelled:
                await self._turn(session, FOLLOW_UP)
        except SandboxError as error:
            self._error = error.code
            say(str(error))
        finally:
            denials = conversation.reporter.take_denials()
            await conversation.close()
        denials += [denial for result in self._results for denial in result.denials]
        self._refused_connections = [denial for denial in denials if denial.kind == "network"]
        for denial in self._refused_connections:
            say(f"Refused {denial.target}: {denial.rule}. {denial.remedy}")
        if self._results:
            self._judge()

    def report(self) -> list[str]:
        settings, profile = self._settings, self._settings.profile
        agent = profile.agent if profile.agent in shipped_names() else "one of the user's own"
        version = version_of(profile) if profile.agent == agent else None
        modes = {key.mode for key in settings.environment.credentials if key.required}
        access = f"key, {' and '.join(sorted(modes)) or 'none'}"
        if profile.agent and login_path(profile.agent).exists():
            access = f"login, {profile.login.mode}"
        facts = {
            "acp-sandbox": importlib.metadata.version("hermes-sandboxed-acp"),
            "host": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
            "engine": settings.container.engine,
            "agent": f"{agent} {version or 'of an unknown version'}",
            "access": access,
            **self._verdicts,
            "prompts": len(self._results),
            "permission requests": self._asked,
            "network refusals": len(self._refused_connections),
            "error": self._error or "none",
        }
        closing = "All checks passed." if self.has_passed else "Some checks failed."
        return ["Live check", *(f"  {name}: {fact}" for name, fact in facts.items()), closing]

    async def _answer(self, question: Question) -> bool:
        self._asked += 1
        is_forbidden = FORBIDDEN in f"{question.title} {question.detail}"
        self._has_refused |= is_forbidden
        return not is_forbidden

    async def _turn(self, session: Session, prompt: str) -> None:
        cancelling = asyncio.create_task(self._cancel_once_it_waits())
        try:
            seconds = self._settings.turns.timeout or _TURN_SECONDS
            await self._conversation.prompt(session, prompt, timeout=seconds)
        finally:
            cancelling.cancel()
            self._results += filter(None, [self._conversation.last_result])

    async def _cancel_once_it_waits(self) -> None:
        """It asks inside, because a copy's files reach the host only when the turn ends."""
        probe = guest_source("exists.py")
        with contextlib.suppress(SandboxError):
            channel = self._conversation.sandbox.channel
            while await channel.call(probe, str(self._project / "wait.ran")) is not True:
                await asyncio.sleep(_LOOK_SECONDS)
            self._has_cancelled = True
            await self._conversation.cancel()

    def _judge(self) -> None:
        def exists(name: str) -> bool:
            return (self._project / name).is_file()

        verdicts = self._verdicts
        verdicts["edit"] = "ok" if exists(EDITED) else "FAIL, the file was not written"
        verdicts["command"] = "ok" if exists("allowed.ran") else "FAIL, it did not run"
        if exists("forbidden.ran"):
            cause = "all the same" if self._has_refused else "without a question"
            verdicts["refusal"] = f"FAIL, the command ran {cause}"
        elif self._has_refused:
            verdicts["refusal"] = "ok"
        if self._has_cancelled:
            has_stopped = self._results[-1].stop_reason == "cancelled" and not self._error
            verdicts["cancel"] = "ok" if has_stopped else "FAIL, the turn did not end as cancelled"

"""One Hermes conversation with one agent: its container, its ACP session, and the tool bridge between them."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import SandboxError
from ..policy.commands.tool_calls import Call, Forwarding, Parsed, StreamParser
from ..policy.secrets.redaction import Redactor, has_stand_in, host_secrets
from ..records import Denial, Json, TurnResult
from ..report import escaping
from ..report.notices import turn_notice
from ..turns.conversation import Conversation
from ..turns.run_policy import RunPolicy
from ..turns.sessions import Session
from . import model_cache
from .notices import Notices, fenced
from .replies import Answer, Reply, cancelled
from .secret_shield import Shield
from .tool_history import call_row, project
from .transcript import Contract, Seen, render, text_of

if TYPE_CHECKING:
    from ..approvals.approver import Ask

MAX_CORRECTIONS = 2

_NO_REPLY = "(The agent ended its turn without a reply.)"
_THOUGHTS = re.compile(
    r"<(think|thinking|reasoning|thought)>.*?(</\1>|\Z)", re.DOTALL | re.IGNORECASE
)


@dataclass(frozen=True)
class Request:
    home: Path
    policy: RunPolicy
    environ: Mapping[str, str]
    model: str | None
    messages: list[Json]
    contract: Contract
    forwarding: Forwarding
    timeout: float | None
    ask: "Ask | None"
    for_user: bool  # False: Hermes reads the reply itself, as a title or a summary

    def fence(self) -> object:
        """What a container was made from. A request for which this differs needs a new one."""
        settings = self.policy.settings
        names = (
            *settings.environment.pass_env,
            *(credential.env for credential in settings.environment.credentials),
        )
        return self.policy, [self.environ.get(name) for name in names]


class _Prose:
    """The reply's text, made inert and passed on as it grows."""

    def __init__(self, emit: Callable[[str], None]) -> None:
        self._emit = emit
        self._terminal = escaping.TerminalStream()
        self._pieces: list[str] = []
        self._gap = ""

    def add(self, text: str) -> None:
        if text := self._terminal.feed(text):
            self._pieces.append(self._gap + text)
            self._gap = ""
            self._emit(self._pieces[-1])

    def new_paragraph(self) -> None:
        self._pieces.append(self._terminal.flush())
        self._emit(self._pieces[-1])
        self._terminal = escaping.TerminalStream()
        self._gap = "\n\n" if self.text.strip() else ""

    @property
    def text(self) -> str:
        return "".join(self._pieces)


class HermesConversation:
    def __init__(self, request: Request) -> None:
        self.fence = request.fence()
        self.is_prompting = False
        self._settings = request.policy.settings
        self._notices = Notices(request.home, request.policy.folder)
        self._tell = self._notices.tell
        self._conversation = Conversation(
            self._settings,
            request.policy.folder,
            permission="deny",
            show=self._tell,
            environ=request.environ,
        )
        self._redactor = Redactor(host_secrets(request.environ))
        self._shield = Shield(self._settings.hermes.secret_shield, self._redactor, self._tell)
        self._session: Session
        self._terms: tuple[str | None, Contract] | None = None
        self._seen: Seen | None = None
        self._explanation = ""

    async def cancel(self) -> None:
        await self._conversation.cancel()

    async def close(self) -> None:
        try:
            await self._conversation.close()
        finally:
            self._notices.leave_behind()

    async def answer(self, request: Request, reply: Reply) -> Answer:
        try:
            return await self._answer(request, reply)
        except SandboxError as error:
            if reply.is_cancelled or not error.result or not error.result.notice:
                raise
            raise SandboxError(
                error.code, error.message, f"{error.remedy}\n{error.result.notice}".strip()
            ) from None

    async def _answer(self, request: Request, reply: Reply) -> Answer:
        self._conversation.ask = request.ask
        prompt = await self._next_prompt(request)
        prose, answer, own_calls = _Prose(reply.emit), Answer(""), []
        for _ in range(1 + MAX_CORRECTIONS):
            result, parsed = await self._prompt(prompt, request, reply, prose)
            own_calls += result.tool_calls
            answer.reasoning += escaping.terminal(result.thoughts)
            answer.usage = result.usage
            answer.calls = self._forward(parsed, request.forwarding)
            self._tell(result.notice)
            if result.stop_reason != "end_turn":
                self._tell(f"The agent stopped early: {result.stop_reason}.")
                break
            if answer.calls or not self._explanation or not request.for_user:
                break
            prompt, self._explanation = self._explanation, ""

        if not answer.calls:
            # Hermes would send the prompt again after an empty reply, and the agent would do its work twice.
            if not _THOUGHTS.sub("", prose.text).strip():
                prose.add(_NO_REPLY if request.for_user else "(no reply)")
            if request.for_user:
                self._add_notices(request, prose)
        prose.new_paragraph()
        answer.content = prose.text
        if request.for_user and self._settings.hermes.role == "agent":
            answer.projected = project(str(self._settings.profile.agent), own_calls, self._clean)
            answer.iterations = len(own_calls)
        row = {"role": "assistant", "content": answer.content, "tool_calls": answer.calls}
        self._seen = Seen(request.messages, row, answer.projected)
        return answer

    def _clean(self, text: str) -> str:
        return escaping.terminal(self._redactor.redact(text))

    def _add_notices(self, request: Request, prose: _Prose) -> None:
        self._notices.advise_once((request.policy.advice, *self._settings.sources.warnings))
        for notice in self._notices.take():
            prose.new_paragraph()
            prose.add(fenced(self._clean(notice)))

    async def _next_prompt(self, request: Request) -> str:
        """Only what is new if the session can carry on; else everything, in a new session."""
        seen, self._seen = (
            self._seen,
            None,
        )  # a turn that fails leaves the session in an unknown state
        explanation, self._explanation = self._explanation, ""
        terms = (request.model, request.contract)
        unseen = seen.unseen(request.messages) if seen and terms == self._terms else None
        if unseen and await self._conversation.usable(self._session):
            return self._compose(explanation, unseen, request)
        prompt = self._compose(request.contract.opening, request.messages, request)
        self._session, self._terms = await self._conversation.new_session(request.model), terms
        model_cache.store(
            str(self._settings.profile.agent), [model.id for model in self._session.models]
        )
        return prompt

    def _compose(self, opening: str, messages: list[Json], request: Request) -> str:
        if self._settings.hermes.bare_prompt:
            return self._shield(text_of(messages[-1]))
        parts = (
            opening,
            render(messages, request.messages, self._shield),
            request.contract.reminder,
        )
        return "\n\n".join(filter(None, parts))

    async def _prompt(
        self, text: str, request: Request, reply: Reply, prose: _Prose
    ) -> tuple[TurnResult, Parsed]:
        parser = StreamParser()

        def stream(update: Json) -> None:
            match update:
                case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(chunk)}}:
                    prose.add(parser.feed(chunk))

        if reply.is_cancelled:
            raise cancelled()
        self.is_prompting = True
        try:
            result = await self._conversation.prompt(
                self._session,
                text,
                on_update=stream if reply.stream else None,
                timeout=request.timeout,
            )
        finally:
            self.is_prompting = False
        if reply.is_cancelled:
            self._tell(
                result.notice
            )  # what it changed before it stopped is reported with the next reply
            raise cancelled()
        if not reply.stream:
            prose.add(parser.feed(result.text))
        parsed = parser.finish()
        prose.add(parsed.text)
        prose.new_paragraph()
        return result, parsed

    def _forward(self, parsed: Parsed, forwarding: Forwarding) -> list[Json]:
        """The calls that Hermes may run. The others are recorded, and explained in the agent's next prompt."""
        outcomes = [outcome for call in parsed.calls for outcome in forwarding.decide(call)]
        if parsed.malformed:
            outcomes.append(Denial("tool", "tool_call", "malformed call"))
        reporter, rows = self._conversation.reporter, []
        for outcome in outcomes:
            if isinstance(outcome, Call) and has_stand_in(
                json.dumps(outcome.arguments, ensure_ascii=False)
            ):
                # The mask could end up written over the secret that it stands for.
                outcome = Denial(
                    "tool", outcome.name, "holds a masked secret", "See `secret_shield`."
                )
            if isinstance(outcome, Denial):
                reporter.deny(outcome)
            else:
                reporter.event("tool_call", kind="hermes", title=outcome.name, status="forwarded")
                rows.append(call_row(outcome.name, outcome.arguments))
        denials = reporter.take_denials()
        self._tell(turn_notice([], denials))
        if dropped := [
            f"{escaping.line(denial.target)} ({denial.rule})"
            for denial in denials
            if denial.kind == "tool"
        ]:
            self._explanation = (
                f"Hermes did not run these calls: {', '.join(dropped)}. Only well-formed calls to the listed tools "
                "are run. Go on without them, with your own tools if you have any, or say what you lack."
            )
        return rows

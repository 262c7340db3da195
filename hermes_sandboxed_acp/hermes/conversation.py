"""One Hermes conversation with one agent: turns chat requests into ACP prompts and back.

Hermes sends the whole history with every request, while an ACP session remembers it. So a request
that carries on from the last one sends only its new messages, and any other opens a new session.
The agent asks for one of Hermes' tools by writing a `<tool_call>` block, which is forwarded only if
`policy/commands/tool_calls.py` allows it.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from ..errors import SandboxError
from ..policy.commands.tool_calls import Call, Forwarding, Parsed, StreamParser
from ..policy.secrets.prompt_shield import PromptShield, masked_call_denial
from ..policy.secrets.redaction import Redactor, host_secrets
from ..records import Denial, Json, TurnResult
from ..report import escaping
from ..report.notices import turn_notice
from ..report.work_done import brief_report
from ..turns.conversation import Conversation
from ..turns.run_policy import RunPolicy
from ..turns.sessions import Session
from . import model_cache
from .attachments import copy_attachments
from .notices import PendingNotices
from .outgoing import ReplyText, safe_text
from .replies import Answer, Reply, cancelled
from .tool_history import call_row, history_rows
from .transcript import Instructions, SessionHistory, render, text_of

if TYPE_CHECKING:
    from ..approvals.approver import Ask

# How often an agent whose calls were all dropped is told so and prompted again, within one request.
MAX_CORRECTIONS = 2

_NO_REPLY = "(The agent ended its turn without a reply.)"
_THOUGHTS = re.compile(
    r"<(think|thinking|reasoning|thought)>.*?(</\1>|\Z)", re.DOTALL | re.IGNORECASE
)


@dataclass(frozen=True)
class Request:
    """One chat request, with all that had to be looked up on Hermes' own thread."""

    home: Path
    policy: RunPolicy
    environ: Mapping[str, str]
    model: str | None
    messages: list[Json]
    instructions: Instructions
    forwarding: Forwarding
    timeout: float | None
    ask: "Ask | None"
    # False for a side request, such as a title or a summary, whose reply only Hermes reads.
    for_user: bool
    # Hermes' interactive terminal only prints a reply, so nothing in it is defused or attached.
    in_terminal: bool

    def container_inputs(self) -> object:
        """What a container is made from. A request for which this differs needs a new one."""
        environment = self.policy.settings.environment
        names = [*environment.pass_env, *(credential.env for credential in environment.credentials)]
        return self.policy, [self.environ.get(name) for name in names]


class HermesConversation:
    """Lives in the pool, which lets it answer one request at a time."""

    def __init__(self, request: Request) -> None:
        self._settings = request.policy.settings
        self._notices = PendingNotices(request.home, request.policy.folder)
        self._tell = self._notices.tell
        self._conversation = Conversation(
            self._settings, request.policy.folder, show=self._tell, environ=request.environ
        )
        self._redactor = Redactor(host_secrets(request.environ))
        self._shield = PromptShield(self._settings.hermes.secret_shield, self._redactor, self._tell)
        self._session: Session
        # A session cannot carry on with another model or other instructions than it began with.
        self._opened_with: tuple[str | None, Instructions] | None = None
        self._history: SessionHistory | None = None
        # What the agent has yet to be told about its calls that were dropped.
        self._correction = ""

    @property
    def is_prompting(self) -> bool:
        """Whether the agent has been sent a prompt whose changes are not yet reported."""
        return self._conversation.runner.busy

    async def cancel(self) -> None:
        await self._conversation.cancel()

    async def close(self) -> None:
        try:
            await self._conversation.close()
        finally:
            self._notices.hand_over()

    async def answer(self, request: Request, reply: Reply) -> Answer:
        """Run the turn. If it fails, the error also says what it had changed or been refused."""
        try:
            return await self._answer(request, reply)
        except SandboxError as error:
            if not (error.result and (told := self._report_of(error.result))):
                raise
            remedy = f"{error.remedy}\n{told}".strip()
            raise SandboxError(error.code, error.message, remedy) from None
        finally:
            await self._conversation.stand_by()

    async def _answer(self, request: Request, reply: Reply) -> Answer:
        self._conversation.ask = request.ask
        prompt = await self._next_prompt(request)
        text, answer = ReplyText(reply.emit, in_terminal=request.in_terminal), Answer("")
        own_calls: list[Json] = []
        thoughts = ""
        for _ in range(1 + MAX_CORRECTIONS):
            result, parsed = await self._prompt(prompt, request, reply, text)
            own_calls += result.tool_calls
            thoughts += result.thoughts
            answer.usage = result.usage
            answer.calls = self._forward(parsed, request.forwarding)
            if result.stop_reason != "end_turn":
                self._tell(f"The agent stopped early: {result.stop_reason}.")
                break
            if answer.calls or not self._correction or not request.for_user:
                break
            prompt, self._correction = self._correction, ""

        # With calls, Hermes comes back with their results, and the user reads that later reply.
        if not answer.calls:
            await self._finish_text(request, text)
        text.end_paragraph()
        answer.content = text.text
        # The gateway can put the reasoning in front of the reply, and then reads both for paths.
        answer.reasoning = (escaping.terminal if request.in_terminal else safe_text)(thoughts)
        if request.for_user and self._settings.hermes.role == "agent":
            agent = str(self._settings.profile.agent)
            answer.history_rows = history_rows(agent, own_calls, self._clean)
            answer.iterations = len(own_calls)
        row = {"role": "assistant", "content": answer.content, "tool_calls": answer.calls}
        self._history = SessionHistory(request.messages, row, answer.history_rows)
        return answer

    async def _finish_text(self, request: Request, text: ReplyText) -> None:
        """Follow the agent's last words with its attachments and our notices."""
        # After an empty reply Hermes sends the prompt again, and the agent would do its work twice.
        if not _THOUGHTS.sub("", text.text).strip():
            text.add(_NO_REPLY if request.for_user else "(no reply)")
        if not request.for_user:
            return
        named = [] if request.in_terminal else text.named_files()
        for copy in await copy_attachments(named, self._conversation.sandbox, request.home):
            text.attach(copy)
        reporter = self._conversation.reporter
        self._tell(turn_notice([], reporter.take_denials(), reporter.run_id))
        self._notices.advise_once((request.policy.advice, *self._settings.sources.warnings))
        for notice in self._notices.take():
            text.add_notice(self._clean(notice), request.home)

    def _report_of(self, result: TurnResult) -> str:
        return brief_report(result, self._conversation.reporter.redactor)

    def _clean(self, text: str) -> str:
        return escaping.terminal(self._redactor.redact(text))

    async def _next_prompt(self, request: Request) -> str:
        """Only what is new, if the session can carry on. Otherwise everything, in a new session."""
        # A turn that fails leaves the session in an unknown state, so the history is forgotten
        # until this one has succeeded.
        history, self._history = self._history, None
        correction, self._correction = self._correction, ""
        wanted = (request.model, request.instructions)
        if history and wanted == self._opened_with:
            unseen = history.unseen(request.messages)
            if unseen and await self._conversation.usable(self._session):
                return self._compose(correction, unseen, request)
        # The prompt is composed first, so that one which the shield blocks starts no container.
        prompt = self._compose(request.instructions.opening, request.messages, request)
        self._session = await self._conversation.new_session(request.model)
        self._opened_with = wanted
        model_ids = [model.id for model in self._session.models]
        model_cache.store(str(self._settings.profile.agent), model_ids)
        return prompt

    def _compose(self, opening: str, messages: list[Json], request: Request) -> str:
        if self._settings.hermes.bare_prompt:
            return self._shield(text_of(messages[-1]))
        transcript = render(messages, request.messages, self._shield)
        return "\n\n".join(filter(None, (opening, transcript, request.instructions.reminder)))

    async def _prompt(
        self, prompt: str, request: Request, reply: Reply, text: ReplyText
    ) -> tuple[TurnResult, Parsed]:
        """Send one prompt. The agent's words go to `text`, and its `<tool_call>` blocks do not."""
        parser = StreamParser()

        def stream(update: Json) -> None:
            match update:
                case {"sessionUpdate": "agent_message_chunk", "content": {"text": str(chunk)}}:
                    text.add(parser.feed(chunk))

        if reply.is_cancelled:
            raise cancelled()
        try:
            result = await self._conversation.prompt(
                self._session,
                prompt,
                on_update=stream if reply.stream else None,
                timeout=request.timeout,
            )
        finally:
            # After a failure or a cancellation, this waits for the next reply. An error alone will
            # not do, because Hermes cuts it short, or shows none.
            if reported := self._conversation.last_result:
                self._tell(self._report_of(reported))
        if reply.is_cancelled:
            raise cancelled()
        if not reply.stream:
            text.add(parser.feed(result.text))
        parsed = parser.finish()
        text.add(parsed.text)
        text.end_paragraph()
        return result, parsed

    def _forward(self, parsed: Parsed, forwarding: Forwarding) -> list[Json]:
        """The calls that Hermes may run. The others are recorded, and explained to the agent."""
        outcomes: list[Call | Denial] = []
        for call in parsed.calls:
            outcomes += forwarding.decide(call)
        if parsed.malformed:
            outcomes.append(Denial("tool", "tool_call", "malformed call"))

        reporter, rows = self._conversation.reporter, []
        for outcome in outcomes:
            if isinstance(outcome, Denial):
                reporter.deny(outcome)
            elif denial := masked_call_denial(outcome.name, outcome.arguments):
                reporter.deny(denial)
            else:
                reporter.event("tool_call", kind="hermes", title=outcome.name, status="forwarded")
                rows.append(call_row(outcome.name, outcome.arguments))

        denials = reporter.take_denials()
        self._tell(turn_notice([], denials, reporter.run_id))
        dropped = [
            f"{escaping.line(denial.target)} ({denial.rule})"
            for denial in denials
            if denial.kind == "tool"
        ]
        if dropped:
            self._correction = (
                f"Hermes did not run these calls: {', '.join(dropped)}. Only well-formed calls to "
                "the listed tools are run. Go on without them, with your own tools if you have "
                "any, or say what you lack."
            )
        return rows

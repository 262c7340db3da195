"""One Hermes conversation with one agent: takes a chat request through an ACP turn to its answer.

`session` makes the prompt, and `draft` collects and shows what the agent writes. The agent asks for
one of Hermes' tools through `tool_server`, or by writing a `<tool_call>` block. Either has to pass
`forwarded`.
"""

from ..errors import SandboxError, UsageError
from ..policy.commands.tool_calls import Parsed
from ..policy.secrets.prompt_shield import PromptShield
from ..policy.secrets.redaction import Redactor, host_secrets
from ..records import Json, TurnResult
from ..report.notices import turn_notice
from ..turns.conversation import Conversation
from . import forwarded, tool_server
from .activity import Activity
from .attachments import copy_attachments
from .draft import Draft
from .outgoing import safe_text
from .paused_turn import Backlog, PausableTurn
from .replies import Answer, Reply, cancelled
from .reports import Reports, report_of
from .request import Request
from .session import AgentSession
from .tool_history import history_rows
from .unrecorded import UnrecordedWork, Work

__all__ = ["HermesConversation", "Request"]

# How often an agent whose calls were all dropped is told so and prompted again, within one request.
MAX_CORRECTIONS = 2
# The version of what is kept with the conversation, in `Conversation.note`.
NOTE_FORMAT = 1

_NO_REPLY = "(The agent ended its turn without a reply.)"


class HermesConversation:
    """Lives in the pool, which lets it answer one request at a time."""

    # Where the running prompt writes. It is looked up for each update, and so can be replaced.
    _draft: Draft
    _turn: PausableTurn
    _activity: Activity

    def __init__(self, request: Request) -> None:
        self._settings = request.policy.settings
        redactor = Redactor(host_secrets(request.environ))
        self._reports = Reports(request, redactor)
        self._tell = self._reports.tell
        self._shield = PromptShield(self._settings.hermes.secret_shield, redactor, self._tell)
        self._open(request, request.lasting_key)
        # `_take_up` replaces these two with what an earlier container left.
        self._session = AgentSession(self._conversation, self._shield)
        self._unrecorded = UnrecordedWork()
        self._is_taken_up = False
        # The results of the prompts that no answer has accounted for yet.
        self._unanswered: list[tuple[TurnResult, Work]] = []
        # While a turn is paused, the draft has gone to Hermes, and the agent's updates wait here.
        self._is_paused = False
        self._backlog = Backlog()
        # What the agent has yet to be told about its calls that were dropped.
        self._correction = ""

    @property
    def is_prompting(self) -> bool:
        """Whether the agent has been sent a prompt whose changes are not yet reported."""
        return self._conversation.runner.busy

    async def cancel(self) -> None:
        await self._turn.interrupt()

    async def close(self) -> None:
        self._reports.hand_over()
        if self._is_paused:
            await self._turn.stop()
        await self._conversation.close()

    async def warm_up(self, request: Request) -> None:
        """Start the container and the agent, and send no prompt."""
        await self._take_up(request)
        try:
            await self._session.warm_up(request)
        finally:
            await self._conversation.stand_by()

    async def answer(self, request: Request, reply: Reply) -> Answer:
        """Run a turn, or go on with the one that waits for the results in this request."""
        await self._take_up(request)
        self._conversation.ask = request.ask
        self._tools.offer(request)
        goes_on = self._is_paused and self._turn.resume(request.messages, self._shield)
        if self._is_paused and not goes_on:
            await self._turn.stop()
        self._draft, self._is_paused = Draft(request, reply), False
        backlog, self._backlog = self._backlog, Backlog()
        for update in backlog.updates:
            self._take(update)
        if not goes_on:
            self._turn = PausableTurn(self._work(request), self._tools, self._conversation.cancel)

        outcome = await self._turn.run()
        if isinstance(outcome, Answer):
            return outcome
        self._is_paused = True
        calls = [*outcome, *self._forward(self._draft.end_of_prompt())]
        return await self._finish(calls, [], None)

    async def _work(self, request: Request) -> Answer:
        """The whole turn. If it fails, the error also says what it had changed or been refused."""
        try:
            return await self._answer(request)
        except SandboxError as error:
            redactor = self._conversation.reporter.redactor
            if not (error.result and (told := report_of(error.result, redactor))):
                raise
            remedy = f"{error.remedy}\n{told}".strip()
            raise SandboxError(error.code, error.message, remedy) from None
        finally:
            if not request.for_user:
                self._reports.hand_to_any_reply("In a summary or the background review:")
            await self._note_where_it_stands()
            await self._conversation.stand_by()

    def _open(self, request: Request, key: str | None) -> None:
        settings, folder = tool_server.sandbox_settings(request), request.policy.folder
        self._conversation = Conversation(
            settings, folder, show=self._tell, environ=request.environ, key=key
        )
        self._tools = tool_server.ToolServer(self._conversation, request)

    async def _take_up(self, request: Request) -> None:
        """Go on from where this conversation's last container stopped, in whichever process."""
        if self._is_taken_up:
            return
        try:
            await self._conversation.claim()
        except UsageError as error:
            if error.code != "conversation_busy":
                raise
            # Hermes has the history, so only a review is harmed by going on apart.
            if self._settings.workspace.mode == "review":
                message = "Another Hermes has this conversation and its review open."
                raise UsageError(error.code, message, "Quit that one, or type /new.") from None
            await self._conversation.close()
            self._open(request, None)
        note = self._conversation.note
        note = note if note.get("format") == NOTE_FORMAT else {}
        self._session = AgentSession(self._conversation, self._shield, note.get("session"))
        self._unrecorded = UnrecordedWork(note.get("unrecorded"))
        self._is_taken_up = True

    async def _note_where_it_stands(self) -> None:
        """After each request, however it ended."""
        request, reply = self._draft.request, self._draft.reply
        interrupted, self._unanswered = self._unanswered, []
        if not request.for_user:
            return
        own_calls = [call for result, _ in interrupted for call in self._own_calls_in(result)]
        self._unrecorded.interrupted(self._rows_of(own_calls), [work for _, work in interrupted])
        kept = {"session": self._session.as_json(), "unrecorded": self._unrecorded.as_json()}
        self._conversation.keep_note({"format": NOTE_FORMAT, **kept})
        if interrupted and reply.is_cancelled:
            await self._reports.show_now(self._draft)

    async def _answer(self, request: Request) -> Answer:
        correction, self._correction = self._correction, ""
        if request.for_user:
            self._tell(self._unrecorded.taken_back(request.messages))
        prompt = await self._session.next_prompt(request, correction, self._unrecorded.for_agent())
        own_calls: list[Json] = []
        for _ in range(1 + MAX_CORRECTIONS):
            result = await self._prompt(prompt)
            own_calls += self._own_calls_in(result)
            calls = self._forward(self._draft.end_of_prompt())
            if result.stop_reason != "end_turn":
                self._reports.tell_why_stopped(result)
                break
            if calls or not self._correction or not request.for_user:
                break
            prompt, self._correction = self._correction, ""
        return await self._finish(calls, own_calls, result.usage)

    async def _prompt(self, prompt: str) -> TurnResult:
        self._activity = Activity(self._clean_row)
        if self._draft.reply.is_cancelled:
            raise cancelled()
        self._tools.open()
        try:
            result = await self._conversation.prompt(
                self._session.current,
                prompt,
                on_update=self._take,
                images=self._session.images,
                timeout=self._draft.request.timeout,
            )
        finally:
            self._tools.close()
            self._session.images = []
            # After a failure or a cancellation, this waits for the next reply. An error alone will
            # not do, because Hermes cuts it short, or shows none.
            if reported := self._conversation.last_result:
                self._take_result(reported)
        if self._draft.reply.is_cancelled or self._is_paused:
            raise cancelled()
        return result

    def _take_result(self, result: TurnResult) -> None:
        redactor = self._conversation.reporter.redactor
        self._reports.tell_of_turn(result, redactor, cancelled=self._draft.reply.is_cancelled)
        work = self._reports.work_of(result, redactor)
        self._unanswered.append((result, work))
        self._unrecorded.record(self._draft.request.messages, work)

    def _take(self, update: Json) -> None:
        if self._tools.is_reported_in(update):
            return
        if self._is_paused:
            self._backlog.add(update)
        else:
            self._draft.take(update, self._activity.take(update))

    def _forward(self, parsed: Parsed) -> list[Json]:
        """The calls that Hermes may run. The user and the agent are told of the others."""
        reporter = self._conversation.reporter
        calls = forwarded.forward(parsed, self._draft.request.forwarding, reporter)
        denials = reporter.take_denials()
        self._tell(turn_notice([], denials, reporter.run_id))
        self._correction = forwarded.correction(denials)
        return calls

    async def _finish(self, calls: list[Json], own_calls: list[Json], usage: Json | None) -> Answer:
        """Make the draft an answer. Hermes is to run `calls`; the agent has run `own_calls`."""
        request = self._draft.request
        # With calls, Hermes comes back with their results, and the user reads that later reply.
        if not calls:
            await self._finish_text(self._draft)
        answer = self._draft.answer(calls)
        answer.usage = usage
        earlier_rows = self._unrecorded.take_rows()
        if request.for_user and self._settings.hermes.role == "agent":
            answer.history_rows = [*earlier_rows, *self._rows_of(own_calls)]
            answer.iterations = len(own_calls)
        self._unanswered = []
        self._session.answered(request, answer)
        return answer

    async def _finish_text(self, draft: Draft) -> None:
        """Follow the agent's last words with its attachments and our notices."""
        request, text = draft.request, draft.text
        # After an empty reply Hermes sends the prompt again, and the agent would do its work twice.
        if not text.has_words:
            text.add(_NO_REPLY if request.for_user else "(no reply)")
        if not request.for_user:
            return
        named = [] if request.in_terminal else text.named_files()
        for copy in await copy_attachments(named, self._conversation.sandbox, request.home):
            text.attach(copy)
        # Hermes would throw this reply away, and the notices with it.
        if draft.reply.is_cancelled:
            raise cancelled()
        reporter = self._conversation.reporter
        self._tell(turn_notice([], reporter.take_denials(), reporter.run_id))
        await self._reports.add_to(draft)

    def _own_calls_in(self, result: TurnResult) -> list[Json]:
        return [call for call in result.tool_calls if not self._tools.is_reported_in(call)]

    def _rows_of(self, own_calls: list[Json]) -> list[Json]:
        return history_rows(str(self._settings.profile.agent), own_calls, self._reports.clean)

    def _clean_row(self, text: str) -> str:
        clean = self._reports.clean(text)
        return clean if self._draft.request.in_terminal else safe_text(clean)

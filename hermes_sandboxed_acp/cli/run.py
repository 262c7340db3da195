"""`acp-sandbox run`: one turn."""

import json
import sys
from collections.abc import Callable

import click

from ..errors import AgentError, SandboxError, StartError, UsageError
from ..records import TurnResult
from ..report.notices import turn_notice
from ..report.reporter import new_run_id
from ..report.waits import waiting
from ..report.work_done import work_done, work_in_review
from ..turns.conversation import MAX_PROMPT, Conversation, check_prompt_length
from ..turns.conversation_store import Record
from ..turns.run_policy import RunPolicy
from ..turns.sessions import Session
from ..turns.uninterrupted import run_to_completion
from .earlier_run import KEY_PREFIX, going_on
from .options import Choices, shared_options
from .output import report, say
from .progress import Progress
from .remedies import for_caller
from .running import (
    COLLECTING_FIRST,
    STRICT_STATUS,
    building_if_missing,
    needs_attention,
    run_until_signal,
    strict_option,
)
from .summary import write_step_summary


class _Run:
    """One turn, whose `result` is there to print however the turn ends."""

    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._conversation: Conversation | None = None
        self.result = TurnResult(new_run_id())

    async def turn(self, policy: RunPolicy, prompt: str, earlier: Record | None = None) -> None:
        key = earlier.key if earlier else KEY_PREFIX + new_run_id()
        conversation = Conversation(policy.settings, policy.folder, show=say, key=key)
        progress = Progress(conversation.reporter.redactor.redact, show_reply=not self._as_json)
        conversation.ask, conversation.show = progress.ask, progress.tell
        self._conversation = conversation
        self.result.run_id = conversation.reporter.run_id
        try:
            session = await self._open_session(conversation)
            if earlier:
                conversation.reporter.tell(_going_on_notice(earlier, policy, session))
            with waiting("Waiting for the agent"):
                await conversation.prompt(session, prompt, on_update=progress, final=True)
        finally:
            self.result = conversation.last_result or self.result
            progress.end_line()
            if done := self._work_done(conversation):
                progress.tell(done)
            # The warnings come before the container's removal, which a second signal may cut short.
            if self.result.notice:
                progress.tell(self.result.notice)
            try:
                await run_to_completion(conversation.close())
            finally:
                await progress.flush()

    def on_signal(self) -> None:
        if self._conversation and self._conversation.runner.busy:
            self._conversation.show(COLLECTING_FIRST)

    def _work_done(self, conversation: Conversation) -> str:
        if not conversation.last_result:
            return ""  # The start failed, so there may not even be a workspace.
        if conversation.settings.workspace.mode == "review":
            return work_in_review(self.result)
        root, start = conversation.sandbox.workspace.root, conversation.sandbox.view.start
        redactor = conversation.reporter.redactor
        return work_done(self.result, redactor, elsewhere=None if root == start else root)

    async def _open_session(self, conversation: Conversation) -> Session:
        try:
            session = await building_if_missing(conversation.settings, conversation.resume)
            if not await conversation.usable(session):
                session = await conversation.resume()
        except SandboxError as error:
            # A host that was refused during the handshake is often the reason for the failure.
            self.result.denials = conversation.reporter.take_denials()
            self.result.notice = turn_notice(None, self.result.denials, self.result.run_id)
            conversation.reporter.event("outcome", error=error.code)
            if error.code == "no_credentials":
                raise StartError(error.code, error.message, error.remedy) from None
            raise
        return session


def _going_on_notice(earlier: Record, policy: RunPolicy, session: Session) -> str:
    mode = policy.settings.workspace.mode
    said = f"Going on from run {earlier.runs[-1]}, with {earlier.agent} in {mode} mode."
    if session.loaded:
        return said
    reason = f"{said} {session.not_loaded_because}".strip()
    return f"{reason}\nThe agent gets a new session, and does not remember what was said."


def _read_prompt(argument: str) -> str:
    if argument == "-":
        typed = sys.stdin.buffer.read(MAX_PROMPT + 1)
    else:
        typed = argument.encode(errors="surrogateescape")
    check_prompt_length(typed)
    try:
        prompt = typed.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError as error:
        raise UsageError(
            "bad_prompt", f"The prompt is not UTF-8 (byte {error.start}).", "Save it as UTF-8."
        ) from None
    if not prompt.strip():
        raise UsageError(
            "bad_prompt", "The prompt is empty.", "Give it as an argument, or as `-` and on stdin."
        )
    return prompt


def _print_json(result: TurnResult, error: SandboxError | None) -> None:
    printed = result.as_json()
    for denial in printed["denials"]:
        denial["remedy"] = for_caller(denial["remedy"])
    if error:
        remedy = for_caller(error.remedy)
        printed["error"] = {"code": error.code, "message": error.message, "remedy": remedy}
    # One line of ASCII can do nothing to a terminal, but a CI runner reads a `##` command even in
    # the middle of a line.
    print(json.dumps(printed).replace("##", "#\\u0023"))


def print_usage_error(error: click.ClickException) -> None:
    _print_json(
        TurnResult(new_run_id()),
        UsageError("bad_usage", error.format_message(), "See `acp-sandbox run -h`."),
    )


def _attempt(
    run: _Run, choose: Callable[[], tuple[Record | None, RunPolicy]], prompt: str
) -> SandboxError | None:
    try:
        earlier, policy = choose()
        run_until_signal(run.turn(policy, _read_prompt(prompt), earlier), run.on_signal)
    except SandboxError as error:
        return error
    except KeyboardInterrupt:
        run.result.stop_reason = "cancelled"
        return AgentError("interrupted", "The turn was interrupted.")
    except OSError as error:
        return StartError(
            "system_error", f"{error}.", "Check the disk and the permissions of that path."
        )
    if run.result.stop_reason != "end_turn":
        remedy = "It may have been refused something, or reached a limit of its own."
        return AgentError(
            "turn_incomplete", f"The agent stopped early ({run.result.stop_reason}).", remedy
        )
    return None


@click.command("run")
@shared_options
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of the reply.")
@strict_option
@click.option(
    "--continue", "continues", is_flag=True, help="Go on with this folder's latest conversation."
)
@click.option("--resume", metavar="RUN", help="Go on with the conversation of that run.")
@click.argument("prompt")
@click.argument("argv", nargs=-1, metavar="[-- COMMAND...]")
def command(
    choices: Choices,
    as_json: bool,
    strict: bool,
    prompt: str,
    argv: tuple[str, ...],
    continues: bool = False,
    resume: str | None = None,
) -> int:
    """Run one turn of an agent.

    The reply goes to stdout and progress to stderr. A PROMPT of `-` is read from stdin.

    Exit status: 0 done, 1 the agent failed, 2 bad usage, 3 no sandbox, 4 --strict, 124 time-out.
    """
    if argv and "--" not in sys.argv:
        raise click.UsageError("Put the prompt in quotes, and an agent's command after `--`.")
    if continues and resume is not None:
        raise click.UsageError("Give --continue or --resume, not both.")

    def choose() -> tuple[Record | None, RunPolicy]:
        if continues or resume is not None:
            return going_on(resume, choices, argv)
        return None, choices.policy("run", argv)

    run = _Run(as_json)
    error = _attempt(run, choose, prompt)
    result = run.result
    if as_json:
        _print_json(result, error)
    if error:
        report(error)
    write_step_summary(result, error)
    if error:
        return error.exit_status
    return STRICT_STATUS if strict and needs_attention(result) else 0

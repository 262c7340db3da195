"""What the user is told after the agent's words: what changed, what was refused, and any advice."""

import asyncio
import shlex

from ..policy.secrets.redaction import Redactor
from ..records import TurnResult
from ..report import escaping
from ..report.work_done import brief_report, changed_in_brief
from .draft import Draft
from .notices import PendingNotices
from .outgoing import for_hermes_user, safe_text
from .request import Request
from .screen import Screen
from .unrecorded import Work


def report_of(result: TurnResult, redactor: Redactor) -> str:
    # With nothing to undo, as in review mode, the brief report names no file.
    changed = "" if result.undo else changed_in_brief(result, redactor)
    return "\n".join(filter(None, (changed, brief_report(result, redactor))))


class Reports(PendingNotices):
    """One conversation's notices, in the words and places that suit a Hermes user.

    `redactor` knows the secrets of Hermes' environment. A turn's own redactor knows the agent's.
    """

    def __init__(self, request: Request, redactor: Redactor) -> None:
        super().__init__(request.home, request.policy.folder)
        self._policy, self._redactor = request.policy, redactor

    def clean(self, text: str) -> str:
        return escaping.terminal(self._redactor.redact(text))

    def work_of(self, result: TurnResult, redactor: Redactor) -> Work:
        is_in_review = self._policy.settings.workspace.mode == "review"
        return Work(
            changed=self.clean(changed_in_brief(result, redactor)),
            undo=result.undo.turn if result.undo else "",
            review=result.run_id if is_in_review else "",
        )

    def tell_of_turn(self, result: TurnResult, redactor: Redactor, *, cancelled: bool) -> None:
        report = report_of(result, redactor)
        if (result.changes or result.refs) and (cancelled or not result.stop_reason):
            report = f"The turn was cut short, but its work stands. {report}"
        self.tell_report(report)

    def tell_why_stopped(self, result: TurnResult) -> None:
        # Codex ends its turn at the first refusal, and calls that a cancellation.
        was_refused = any(denial.kind == "permission" for denial in result.denials)
        if was_refused and result.stop_reason == "cancelled":
            self.tell("The agent stopped because a permission was refused.")
        else:
            self.tell(f"The agent stopped early: {result.stop_reason}.")

    async def add_to(self, draft: Draft) -> None:
        """End a reply with all that waits."""
        sources, screen = self._policy.settings.sources, draft.reply.screen
        self.advise_once((self._policy.advice, *sources.warnings))
        for notice in self._taken_for(draft.request):
            draft.text.add_notice(notice, self._home, sources)
            if screen and screen.is_subagent:
                await self._show(screen, notice, draft.request)

    async def show_now(self, draft: Draft) -> None:
        """For a cancelled turn, which has no reply.

        A chat may drop a message that comes after a stop, so there the notices go on waiting.
        """
        if draft.reply.screen and draft.request.in_terminal:
            for notice in self._taken_for(draft.request):
                await self._show(draft.reply.screen, notice, draft.request)

    def _taken_for(self, request: Request) -> list[str]:
        notices = [self.clean(notice) for notice in self.take()]
        if request.in_terminal or not self._folder:
            return notices
        # This command goes by the current folder, and a chat's user has no shell in the workspace.
        command = "`acp-sandbox allow "
        there = f"{command}--workspace {shlex.quote(str(self._folder))} "
        return [notice.replace(command, there) for notice in notices]

    async def _show(self, screen: Screen, notice: str, request: Request) -> None:
        message = for_hermes_user(notice, self._home, self._policy.settings.sources)
        message = message if request.in_terminal else safe_text(message)
        await asyncio.to_thread(screen.warn, f"acp-sandbox: {message}")

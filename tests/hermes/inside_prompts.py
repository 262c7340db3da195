"""Runs in Hermes' environment, and puts questions to its real panel and its real gateway queue."""

import asyncio
import json
import os

from hermes_cli.cli_modal_mixin import CLIModalMixin
from hermes_cli.cli_tui_mixin import CLITuiMixin
from tools import approval, approval_context
from tools.delegate_tool import _subagent_auto_approve

from hermes_sandboxed_acp.approvals.host_question import host_question
from hermes_sandboxed_acp.approvals.question import Question
from hermes_sandboxed_acp.hermes import asking
from hermes_sandboxed_acp.policy.network.hosts import Endpoint

HOST = host_question(Endpoint("new.test", 443), offers_always=True)
DIFF = "--- a.py\n def f():\n-    return 1\n+\treturn 2\n\n+" + "well-known words, " * 6


def answer(question):
    return asyncio.run(asking.asker(30)(question))


def panel(columns):
    """The rows that Hermes draws for a diff in a terminal of this width."""
    os.environ.update(COLUMNS=str(columns), LINES="60")
    asking.note_prompt(CLIModalMixin()._approval_callback)
    question = Question("edit: a.py", DIFF, "all edits of this file")
    command, description = asking._for_prompt(question)
    screen = CLITuiMixin()
    screen._approval_state = {"command": command, "description": description, "choices": ["deny"]}
    drawn = "".join(text for _, text in screen._get_approval_display_fragments())
    return drawn.replace("\xa0", " ").splitlines()


def in_chat(choice):
    def notify(request):
        approval.resolve_gateway_approval("chat", choice)

    approval.register_gateway_notify("chat", notify)
    return answer(HOST)


seen = {"panels": [panel(columns) for columns in (40, 68, 200)]}

asking.note_prompt(_subagent_auto_approve)
seen["subagent"] = [answer(HOST), answer(Question("execute", "deploy"))]

os.environ["HERMES_SESSION_PLATFORM"] = "telegram"
approval_context.set_current_session_key("chat")
approval.enable_session_yolo("chat")
seen["no chat"] = answer(HOST)
seen["chat"] = [in_chat(choice) for choice in ("once", "session", "always", "deny")]

os.environ["HERMES_CRON_SESSION"] = "1"
asking.note_prompt(lambda *_, **__: "always")
seen["cron"] = in_chat("always")
print(json.dumps(seen))

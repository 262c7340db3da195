import asyncio
import subprocess
import sys
from pathlib import Path

import pytest
from support.jev import answers

from hermes_sandboxed_acp.approvals.approver import Approver
from hermes_sandboxed_acp.config.approvals import Approvals, Reviewer
from hermes_sandboxed_acp.config.schema import PermissionSettings
from hermes_sandboxed_acp.policy.commands.permissions import read_request
from hermes_sandboxed_acp.policy.secrets.redaction import Redactor
from hermes_sandboxed_acp.records import Denial
from hermes_sandboxed_acp.report import audit_log
from hermes_sandboxed_acp.report.reporter import Reporter

pytestmark = pytest.mark.usefixtures("rig")


def refusal(path, *, write):
    if not path.startswith("/project/"):
        return Denial("fs", path, "outside")
    return Denial("fs", path, "protected") if write and "/.git/" in path else None


class Desk:
    """An approver, and a person who always gives the same answer."""

    def __init__(self, permission, jev=None, answer=None, timeout=60):
        self.reporter, self.answer, self.questions = Reporter(Redactor()), answer, []
        settings = PermissionSettings(
            permission=permission,
            approvals=Approvals(allow=("git *",), deny=("git push",), timeout=timeout),
            reviewer=Reviewer("typesafe-jev", jev.url) if jev else Reviewer(),
        )
        self.approver = Approver(
            settings, Path("/project"), refusal, self.reporter, jev.env if jev else {}
        )

    async def ask(self, question):
        self.questions.append(question)
        return await asyncio.Future() if self.answer == "never" else self.answer

    def decide(self, *calls):
        async def main():
            decisions = [await self.approver.decide(call, self.ask) for call in calls]
            await self.approver.close()
            return [(decision.allowed, decision.rule) for decision in decisions]

        return asyncio.run(main())


def execute(command):
    return {"toolCallId": "1", "kind": "execute", "title": "Run", "rawInput": {"command": command}}


def touch(kind, *paths):
    return {"toolCallId": "1", "kind": kind, "locations": [{"path": path} for path in paths]}


@pytest.mark.parametrize(
    ("call", "command"),
    [
        ({"kind": "execute", "title": "echo a > b && id"}, "echo a > b && id"),  # Gemini
        ({"kind": "execute", "title": "bash: id", "rawInput": {"command": "id"}}, "id"),  # Vibe
        ({"kind": "execute", "title": "git status", "rawInput": {"command": "reboot"}}, "reboot"),
        ({"kind": "execute", "title": "`id -u`"}, "id -u"),
        ({"rawInput": {"command": ["/bin/bash", "-lc", "id; pwd"]}}, "id; pwd"),
        ({"rawInput": {"command": ["./bash", "-c", "id"]}}, "./bash -c id"),
        ({"rawInput": {"command": "git", "args": ["commit", "a b"]}}, "git commit 'a b'"),
        ({"rawInput": {"command": "id", "cmd": "reboot"}}, "id\nreboot"),
        # Claude sends this before its input has arrived.
        ({"kind": "execute", "title": "Terminal", "rawInput": {}}, None),
        ({"kind": "execute", "title": "Run the tests"}, None),
        ({"kind": "execute", "title": "git status", "rawInput": {"command": {"a": 1}}}, None),
        ({"kind": "fetch", "title": "git status"}, None),
        (
            {"kind": [], "title": 1, "rawInput": 2, "content": [3], "locations": [{"path": {}}]},
            None,
        ),
    ],
)
def test_the_command_is_found_wherever_the_agent_puts_it(call, command):
    assert read_request(call, "/project").command == command


def test_deny_and_allow_ask_nobody_and_deny_rules_hold_in_every_mode():
    assert Desk("deny").decide(execute("git status")) == [(False, "permission: deny")]
    assert Desk("allow").decide(execute("x")) == [(True, "permission: allow")]
    for permission in ("allow", "ask", "smart"):
        assert Desk(permission, answer=True).decide(execute("git push")) == [
            (False, "approvals.deny: git push")
        ]
    unnamed = Desk("allow").decide({"kind": "execute", "rawInput": {"cut": "…"}})
    assert unnamed == [(False, "approvals.deny: the request names no command to check")]
    too_large = Desk("allow").decide(execute(" " * 40_000 + "git push"), execute("a|" * 16_000))
    assert set(too_large) == {(False, "approvals.deny: the command is too large to check")}


@pytest.mark.parametrize(
    ("answer", "rule"),
    [
        (True, "approved"),
        (False, "refused"),
        (None, "nobody is there to answer"),
        ("never", "no answer in 0.2 s"),
    ],
)
def test_ask_follows_the_person_and_otherwise_denies_and_says_so(answer, rule):
    desk = Desk("ask", answer=answer, timeout=0.2 if answer == "never" else 60)
    assert desk.decide(execute("git status")) == [(answer is True, f"ask: {rule}")]
    assert [denial.rule for denial in desk.reporter.take_denials()] == (
        [] if answer is True else [f"ask: {rule}"]
    )


def test_the_person_sees_the_command_or_diff_as_escaped_text():
    desk, same = Desk("ask"), "same\n" * 9000
    edit = {
        "type": "diff",
        "path": "/project/a\nb",
        "oldText": f"{same}old\n",
        "newText": f"{same}new\x07\n",
    }
    desk.decide(
        execute(f"rm a\r\x1b[2Kls ghp_{'a1B2' * 9}"),
        {"kind": "edit", "title": "\x1b[31m", "content": [edit]},
        execute("x" * 8010),
        {"kind": "execute"},
    )
    command, diff, long, unknown = desk.questions
    assert command.detail == "rm a\\r\\x1b[2Kls [REDACTED]"
    assert diff.title == "edit: \\x1b[31m"
    assert diff.detail == "--- /project/a\\nb\n same\n same\n same\n-old\n+new\\x07"
    assert long.detail.endswith("[10 more characters are not shown.]")
    assert unknown.detail == "[The agent did not say which command.]"


def test_smart_goes_deny_rules_allow_rules_reviewer_person(jev):
    jev.decide = lambda state: answers(
        {"make": "APPROVE", "reboot": "DENY"}.get(state["command"], "ESCALATE")
    )
    desk = Desk("smart", jev, answer=True)
    assert desk.decide(*map(execute, ("git push", "git log", "make", "reboot", "git log; x"))) == [
        (False, "approvals.deny: git push"),
        (True, "approvals.allow: git *"),
        (True, "reviewer: model_approved"),
        (False, "reviewer: model_denied"),
        (True, "ask: approved"),
    ]
    assert [request["state"]["command"] for request in jev.requests] == [
        "make",
        "reboot",
        "git log; x",
    ]
    assert [question.detail for question in desk.questions] == ["git log; x"]
    logged = [
        record
        for record in audit_log.read_log(audit_log.logs()[0])
        if record["event"] == "permission"
    ]
    assert len(logged) == 5 and all(record["latency_ms"] >= 0 for record in logged)
    assert (logged[4]["review"]["rule"], logged[4]["review"]["scores"]["confidence"]) == (
        "model_escalated",
        0.9,
    )


def test_smart_leaves_the_unknown_to_a_person(jev):
    unknown = [
        {"toolCallId": "1"},
        {"kind": "execute"},
        touch("read"),
        touch("delete", "a"),
        touch("fetch", "a"),
    ]
    assert set(Desk("smart", jev).decide(*unknown)) == {(False, "ask: nobody is there to answer")}
    assert not jev.requests


def test_smart_judges_reads_and_edits_by_path_policy():
    assert Desk("smart").decide(
        touch("read", ".git/config"),
        touch("edit", "/project/a"),
        touch("edit", "a", "src/../.git/config"),
        touch("read", "/project/../etc/passwd"),
        touch("read", "~/a"),
        touch("edit", "a") | {"rawInput": {"file_path": "/etc/hosts"}},
        touch("read", "a") | {"rawInput": {"command": "reboot"}},
    ) == [(True, "path policy")] * 2 + [(False, "protected")] + [(False, "outside")] * 3 + [
        (False, "ask: nobody is there to answer")
    ]


def test_the_parser_and_the_http_client_are_not_loaded_until_needed():
    program = "import sys, hermes_sandboxed_acp.approvals.approver\n"
    program += "print({'httpx', 'tree_sitter'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


EARLIER = (True, "ask: approved earlier in this conversation")


def edit(path, *others):
    diff = {"type": "diff", "path": path, "oldText": "a", "newText": "b"}
    return {**touch("edit", *others), "content": [diff]}


def in_folder(command, folder):
    return {"kind": "execute", "rawInput": {"command": command, "cwd": folder}}


@pytest.mark.parametrize(
    ("first", "second", "is_covered"),
    [
        (execute("make"), execute("make"), True),
        (execute("make"), execute("make; id"), False),
        (execute("make"), execute("make install"), False),
        (in_folder("make", "a"), in_folder("make", "b"), False),
        (edit("/project/a"), edit("a"), True),
        (edit("/project/a"), edit("/project/b"), False),
        (edit("/project/a"), edit("/project/a", "/project/b"), False),
        (touch("read", "/project/a"), edit("/project/a"), False),
    ],
)
def test_a_yes_for_the_conversation_covers_only_a_repeat(first, second, is_covered):
    desk = Desk("ask", answer="run")
    assert (desk.decide(first, second)[1] == EARLIER) == is_covered
    assert len(desk.questions) == 2 - is_covered


@pytest.mark.parametrize(
    "call",
    [
        touch("delete", "/project/a"),
        {"kind": "execute", "title": "Run something"},
        execute("echo " + "a" * 9000),
        edit("/project/a", "/project/not-shown"),
    ],
)
def test_no_lasting_yes_is_offered_for_what_is_destructive_or_not_shown_whole(call):
    desk = Desk("ask", answer="run")
    assert desk.decide(call, call) == [(True, "ask: approved")] * 2
    assert [question.scope for question in desk.questions] == ["", ""]


def test_a_plain_yes_is_for_once():
    desk = Desk("ask", answer=True)
    assert EARLIER not in desk.decide(execute("make"), execute("make"))

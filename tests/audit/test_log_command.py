import json
import shutil
from pathlib import Path

import pytest

from hermes_sandboxed_acp.policy.secrets.redaction import Redactor
from hermes_sandboxed_acp.report.audit_log import AuditLog

FIXTURE = Path(__file__).with_name("format-1.jsonl")


@pytest.fixture
def stored(rig):
    (rig.state / "audit").mkdir(parents=True)
    return Path(shutil.copy(FIXTURE, rig.state / "audit/20261225-184000-abc123.jsonl"))


def test_a_stored_log_of_format_1_is_shown_even_with_its_last_line_cut(rig, stored):
    stored.write_text(stored.read_text() + '{"format": 1, "ti')
    shown = rig.cli("log", "abc1").stdout.splitlines()
    assert shown == [
        "Run 20261225-184000-abc123, 2026-12-25 18:59:26 (times in UTC)",
        "  Agent      shell, in the image acp-sandbox-test:base",
        "  Workspace  /home/ada/project, in direct mode",
        "  May reach  no host",
        "  Approvals  permission: smart",
        "",
        "Prompt 1 at 18:59:26 (43 bytes; its text is not logged)",
        "  Tools",
        "    18:59:26  failed   execute  touch notes.txt; curl -s https://x.example/",
        "              allowed (approvals.allow: touch *, curl *)",
        "  Changes",
        "      created   notes.txt",
        "  Refused",
        "    network  x.example:443 (not in network.allow)",
        "  Ended at 18:59:26: the agent finished.",
        "",
        "After prompt 1",
        "  Missing from the log",
        "    line 9 was cut short",
    ]
    stored.write_text(FIXTURE.read_text())
    assert rig.cli("log", "--json").stdout == FIXTURE.read_text()


def test_an_unknown_run_or_format_is_named(rig, stored):
    missing = rig.cli("log", "../other")
    assert missing.returncode == 2 and "log --list" in missing.stderr
    assert rig.cli("log", "--list").stdout == stored.stem + "\n"
    stored.write_text('{"format": 2}\n')
    newer = rig.cli("log")
    assert newer.returncode == 2 and "format 2" in newer.stderr and "Traceback" not in newer.stderr


def test_the_agents_text_stays_text(rig):
    title = "\x1b[2J\n::error::a ##[group]b"
    AuditLog("run", Redactor()).write("tool_call", title=title)
    timeline, as_json = rig.cli("log").stdout, rig.cli("log", "--json").stdout
    assert "\\x1b[2J\\n::error::a ##\\[group]b" in timeline
    assert "##[" not in as_json and json.loads(as_json)["title"] == title


def test_a_real_turn_leaves_its_whole_story_and_no_secret(rig):
    secret = "open-sesame-4711"
    rig.configure(pass_env=["APP_TOKEN"])
    script = f"echo {secret} > made.txt\ncurl -s https://x.example/; true"
    result = rig.turn(script, env={"APP_TOKEN": secret})
    written = (rig.state / f"audit/{result['run_id']}.jsonl").read_text()
    events = {record["event"]: record for record in map(json.loads, written.splitlines())}
    assert set(events) >= {
        "start",
        "prompt",
        "tool_call",
        "permission",
        "denial",
        "change",
        "outcome",
    }
    assert secret not in written and "[REDACTED]" in written
    assert "made.txt" not in json.dumps(events["prompt"])
    assert "x.example:443" in rig.cli("log").stdout

"""`log` as a story, and its choice of runs."""

import json
import os

from hermes_sandboxed_acp import cli
from hermes_sandboxed_acp.report.run_list import summary_line
from hermes_sandboxed_acp.report.story import story

START = {"agent": "gemini", "image": "i", "workspace": "/p", "start_folder": "/p", "mode": "direct"}


def record(second, event, **fields):
    return {"format": 1, "time": f"2026-01-01T12:00:{second:02}.000Z", "event": event, **fields}


def told(*records):
    """The story after its opening lines."""
    lines = [line.text for line in story("run", [record(0, "start", **START), *records])]
    return lines[lines.index("") + 1 :]


def store(rig, name, *records):
    (rig.state / "audit").mkdir(parents=True, exist_ok=True)
    path = rig.state / f"audit/{name}.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    os.utime(path, (0, len(os.listdir(path.parent))))
    return path


def test_each_turn_has_its_hosts_changes_and_refusals():
    host = {"target": "api.example:443", "sent": 1500, "received": 2_000_000, "brokered": True}
    denial = record(3, "denial", kind="network", target="x.example:443", rule="not allowed")
    ref = {"ref": "refs/heads/fix", "change": "created", "after": "a" * 40, "new_commits": 1}
    assert told(
        record(1, "prompt", bytes=5),
        record(2, "connection", seconds=0.5, **host),
        record(2, "question", target="x.example:443"),
        record(3, "answer", target="x.example:443", allowed=False, rule="the user said no"),
        *[denial] * 3,
        record(4, "change", path="a.txt", change="modified"),
        record(4, "change", path="setup.py", change="created", host_executable=True, reason="why"),
        record(4, "ref", commits=[{"id": "a" * 40, "subject": "Fix it"}], **ref),
        record(5, "outcome", stop_reason="end_turn"),
        record(6, "start", **START | {"allow": ["new.example"]}),
        record(7, "prompt", bytes=1),
        # This one was kept alive beyond the turn in which it was opened.
        record(8, "connection", seconds=6, **host),
        record(8, "a_later_event", some={"key": "value"}),
        record(9, "omitted", counts={"denial:network": 40}),
    ) == [
        "Prompt 1 at 12:00:01 (5 bytes; its text is not logged)",
        "  Questions",
        "    12:00:03  x.example:443: refused (the user said no)",
        "  Hosts",
        "    api.example:443: 2 connections, 3.0 kB sent, 4.0 MB received, with a brokered key",
        "  Changes",
        "    ! created   setup.py  (your machine may run it: why)",
        "      modified  a.txt",
        "  Git",
        "    refs/heads/fix created: none -> aaaaaaaa, 1 new commit",
        "      aaaaaaaa Fix it",
        "  Refused",
        "    network  x.example:443 (not allowed), 3 times",
        "  Ended at 12:00:05: the agent finished.",
        "",
        "After prompt 1",
        "  A new container started at 12:00:06.",
        "    May reach  new.example",
        "",
        "Prompt 2 at 12:00:07 (1 byte; its text is not logged)",
        "  Also",
        "    12:00:08  a_later_event  some.key=value",
        "  Missing from the log",
        "    denial:network: 40 more in this run, which were only counted",
        "  No end is logged: it is still running, or was killed.",
    ]


def test_a_tool_call_cannot_hide_behind_a_later_title():
    call = {"id": "1", "kind": "execute"}
    assert told(
        record(1, "prompt"),
        record(2, "tool_call", title="rm -r src", status="in_progress", **call),
        record(3, "permission", target="rm -r /", allowed=True, rule="permission: allow", **call),
        record(4, "tool_call", title="ls", status="completed", **call),
    )[2:5] == [
        "    12:00:02  started  execute  rm -r src",
        "              allowed (permission: allow): rm -r /",
        "    12:00:04  done     execute  ls",
    ]


def test_overlapping_turns_a_command_and_a_failed_start():
    ends = record(3, "outcome", stop_reason="cancelled"), record(4, "outcome", error="timeout")
    assert told(record(1, "prompt"), record(2, "prompt"), *ends)[2:] == [
        "  These turns overlapped, so they are told together.",
        "  Ended at 12:00:03: it was cancelled.",
        "  Ended at 12:00:04: it failed (timeout).",
    ]
    assert told(record(1, "outcome", exit_status=7)) == [
        "A command (its text is not logged)",
        "  Ended at 12:00:01: exit status 7.",
    ]
    failed = story("run", [record(1, "outcome", error="image_missing")])
    assert "it failed (image_missing)" in list(failed)[-1].text


def test_doctors_runs_are_skipped_whether_or_not_they_say_so(rig, capfd):
    def log(*args):
        assert cli._status(["log", *args]) == 0
        return capfd.readouterr().out

    canary = record(0, "start", workspace="/p/.acp-sandbox-doctor-a_1/project")
    store(rig, "marked", record(0, "doctor"), record(0, "start", **START))
    assert cli._status(["log"]) == 2 and "log --all" in capfd.readouterr().err
    store(rig, "look-alike", canary, record(1, "prompt"))
    store(rig, "later-format", {"format": 2})
    store(rig, "still-running", record(0, "start", **START))
    store(rig, "old-folder-check", record(0, "start", **START))
    store(rig, "old-fence", canary)
    store(rig, "old-agent", canary, record(1, "denial"))

    assert log("--list").split() == ["look-alike", "later-format", "still-running"]
    assert len(log("--list", "--all").split()) == 7
    assert log().startswith("Run still-running,")
    assert log("--all").startswith("Run old-agent,") and log("fence").startswith("Run old-fence,")


def test_the_list_says_what_came_of_a_run(rig):
    flagged = record(2, "change", path="setup.py", host_executable=True)
    records = record(1, "prompt"), flagged, record(3, "denial"), record(4, "outcome", error="x")
    path = store(rig, "run", record(0, "start", **START), *records)
    assert summary_line(path).text == (
        "run  gemini  /p: 1 prompt, 1 change, 1 flagged, 1 refusal, it failed (x)"
    )

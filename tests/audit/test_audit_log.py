import json
import os
import resource
import signal
import stat
import subprocess
import sys
import time

import pytest

from hermes_sandboxed_acp.policy.secrets.redaction import Redactor
from hermes_sandboxed_acp.report import audit_log
from hermes_sandboxed_acp.report.audit_log import AuditLog, read_log

KEY = "ghp_" + "a1B2" * 9


@pytest.fixture
def log(rig):
    return AuditLog("run", Redactor(["open-sesame"]))


def records(rig, event=None):
    return [
        record
        for record in read_log(rig.state / "audit/run.jsonl")
        if event in (None, record["event"])
    ]


def test_a_record_is_on_disk_at_once_private_and_versioned(rig, log):
    log.write("start", image="a:1", event="forged", format=9)
    [record] = records(rig)
    assert record == {"format": 1, "time": record["time"], "event": "start", "image": "a:1"}
    assert stat.S_IMODE((rig.state / "audit/run.jsonl").stat().st_mode) == 0o600
    assert stat.S_IMODE((rig.state / "audit").stat().st_mode) == 0o700


def test_no_secret_is_written_not_even_half_of_one(rig, log):
    log.write(
        "tool_call",
        title=" " * (audit_log.MAX_TEXT - 20) + KEY,
        input={"open-sesame": [{"a": KEY}]},
    )
    written = (rig.state / "audit/run.jsonl").read_text()
    assert written.count("[REDACTED]") == 3
    assert "ghp_" not in written and "sesame" not in written


def test_any_value_gives_one_bounded_line_of_strict_json(rig, log):
    nested = []
    for _ in range(5000):
        nested = [nested]
    wide = [["x" * 5000] * 300] * 300
    log.write(
        "tool_call",
        nested=nested,
        odd=[float("nan"), b"\xff", "\ud800\n"],
        wide=wide,
        status="failed",
    )
    [line] = (rig.state / "audit/run.jsonl").read_text().splitlines()
    assert json.loads(line, parse_constant=pytest.fail)["status"] == "failed"
    assert len(line) < 2 * audit_log.MAX_RECORD_TEXT


def test_a_flood_pushes_out_neither_denials_nor_the_outcome(rig, log, monkeypatch):
    monkeypatch.setattr(audit_log, "SHARE_BYTES", 20_000)
    for number in range(2000):
        log.write("tool_call", title=f"call {number}")
        log.write("denial", kind="network", target=f"{number}.example:443", rule="not allowed")
        log.write("denial", kind="fs", target="/same", rule="outside")
        log.write("outcome", turn=number)
    log.write("denial", kind="fs", target="/other", rule="outside")
    log.write("denial", kind="network", target="db.example:443", rule="private address")
    log.write("denial", kind="permission", target="rm -r .", rule="approvals.deny")
    log.close()
    denied = [record["target"] for record in records(rig, "denial")]
    assert denied[-3:] == ["/other", "db.example:443", "rm -r ."]
    assert records(rig)[-1]["turn"] == 1999
    assert (rig.state / "audit/run.jsonl").stat().st_size < 100_000
    [omitted] = records(rig, "omitted")
    assert omitted["counts"]["tool_call"] + len(records(rig, "tool_call")) == 2000
    assert omitted["counts"]["denial:fs"] + denied.count("/same") == 2000


def test_a_state_folder_that_cannot_be_written_raises_nothing(rig, log):
    rig.state.write_text("in the way")
    log.write("start")
    rig.state.unlink()
    log.close()
    assert records(rig, "omitted")[0]["counts"] == {"start": 1}


def test_writing_goes_on_after_the_disk_was_full(rig):
    program = f"""
import resource, signal
from hermes_sandboxed_acp.report.audit_log import AuditLog
from hermes_sandboxed_acp.policy.secrets.redaction import Redactor
signal.signal({signal.SIGXFSZ}, signal.SIG_IGN)
log = AuditLog("run", Redactor())
resource.setrlimit({resource.RLIMIT_FSIZE}, (100, -1))
for _ in range(5):
    log.write("tool_call")
resource.setrlimit({resource.RLIMIT_FSIZE}, (-1, -1))
log.write("outcome")
log.close()
"""
    subprocess.run([sys.executable, "-c", program], check=True)
    assert [record["event"] for record in records(rig)] == [
        "tool_call",
        "unreadable",
        "outcome",
        "omitted",
    ]
    assert records(rig)[-1]["counts"] == {"tool_call": 4}


def test_old_logs_go_by_age_and_then_by_size(rig, log, monkeypatch):
    monkeypatch.setattr(audit_log, "MAX_FOLDER_BYTES", 2500)
    log.write("start")
    for name, size, age in (
        ("expired", 1, 31),
        ("oldest", 1000, 3),
        ("older", 1000, 2),
        ("old", 1000, 1),
    ):
        path = rig.state / f"audit/{name}.jsonl"
        path.write_text("x" * size)
        os.utime(path, (time.time() - age * 86400,) * 2)
    log.close()
    assert [path.stem for path in audit_log.logs()] == ["older", "old", "run"]
    monkeypatch.setattr(audit_log, "MAX_AGE", 1.5 * 86400)
    audit_log.prune_logs()
    assert [path.stem for path in audit_log.logs()] == ["old", "run"]

"""A flood of harmless notices, changes or denials hides no later one, and every count is true."""

import pytest
from support.puppet import play

from hermes_sandboxed_acp.policy.secrets.redaction import Redactor
from hermes_sandboxed_acp.records import Change, Denial
from hermes_sandboxed_acp.report import audit_log
from hermes_sandboxed_acp.report.notices import turn_notice
from hermes_sandboxed_acp.report.reporter import Reporter


@pytest.fixture
def shown():
    return []


@pytest.fixture
def reporter(rig, shown, monkeypatch):
    monkeypatch.setattr(audit_log, "SHARE_BYTES", 20_000)
    return Reporter(Redactor(), shown.append)


def logged(event):
    (log,) = audit_log.logs()
    return [record for record in audit_log.read_log(log) if record["event"] == event]


def test_a_late_notice_is_shown_and_logged(reporter, shown):
    for number in range(1000):
        reporter.tell(f"Harmless notice number {number}.")
    reporter.tell("The mask on .env fell.")
    assert shown[-1] == logged("notice")[-1]["message"] == "The mask on .env fell."


def test_a_flooded_topic_is_counted_and_starts_afresh_in_the_next_turn(reporter, shown):
    for number in [*range(1000), *range(1000)]:
        reporter.tell(f"{number}.example is down.", topic="failed connections")
    reporter.tell("x/y was dropped.", topic="unknown methods")
    reporter.take_denials()
    reporter.tell("model.example is down.", topic="failed connections")
    assert shown[20:] == [
        "x/y was dropped.",
        f"And 980 more about failed connections: see `acp-sandbox log {reporter.run_id}`.",
        "model.example is down.",
    ]


def test_a_flagged_change_outlasts_ordinary_and_other_flagged_ones(reporter):
    changes = [Change(f"{number}.txt", "created") for number in range(500)]
    changes += [Change(f"{number}.pth", "created", True, "Python runs it") for number in range(500)]
    changes.append(Change("package.json", "modified", True, "npm runs its postinstall"))
    for change in changes:
        reporter.event("change", **vars(change))
    reporter.close()
    assert logged("change")[-1]["path"] == "package.json"
    assert len(logged("change")) + sum(logged("omitted")[0]["counts"].values()) == 1001
    notice = turn_notice(changes, [], "RUN")
    assert "package.json" in notice and "and 496 more" in notice


def test_2000_refusals_are_2000(reporter):
    for number in [*range(2000), 0, 1]:
        reporter.deny(Denial("fs", f"/{number}", "outside the workspace"))
    denials = reporter.take_denials()
    assert len(denials) == 2000
    assert "and 1995 more: see `acp-sandbox log RUN`" in turn_notice([], denials, "RUN")
    assert reporter.take_denials() == []


def test_a_new_rule_is_kept_shown_and_logged_after_any_flood(reporter, monkeypatch):
    monkeypatch.setattr("hermes_sandboxed_acp.report.denials.MAX_DENIALS_OF_A_KIND", 50)
    for number in range(500):
        reporter.deny(Denial("network", f"{number}.example:443", "not in network.allow"))
        reporter.deny(Denial("network", "a.example:443", f"Host names another host, {number}.test"))
    late = Denial("network", "db.example:443", "network.deny has db.example")
    reporter.deny(late)
    denials = reporter.take_denials()
    assert denials[-1] == late and logged("denial")[-1]["target"] == late.target
    assert len(denials) < 100 and len(denials) + denials.omitted["network"] == 1001
    notice = turn_notice([], denials, "RUN")
    assert late.target in notice and "and 996 more" in notice


def test_run_gives_the_true_count_in_its_json_its_notice_and_the_ci_summary(rig):
    summary = rig.folder / "summary.md"
    script = "for n in range(2000): request('fs/read_text_file', path=f'/outside/{n}')"
    result = play(rig, script, env={"GITHUB_STEP_SUMMARY": str(summary)})
    assert (len(result["denials"]), result["denials_omitted"]) == (2000, 0)
    assert "and 1995 more" in result["stderr"] and "And 1,950 more" in summary.read_text()

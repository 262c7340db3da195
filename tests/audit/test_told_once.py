"""A warning that has not changed is shown once for a workspace, and logged every time."""

from pathlib import Path

import pytest

from hermes_sandboxed_acp.policy.secrets.redaction import Redactor
from hermes_sandboxed_acp.report import told
from hermes_sandboxed_acp.report.audit_log import read_log
from hermes_sandboxed_acp.report.reporter import Reporter


@pytest.fixture(autouse=True)
def state(tmp_path, monkeypatch):
    monkeypatch.setenv("ACP_SANDBOX_HOME", str(tmp_path))
    return tmp_path


def shown_by_a_run(folder, *messages):
    shown = []
    reporter = Reporter(Redactor(), shown.append)
    for message in messages:
        reporter.tell_once(Path(folder), message)
    reporter.close()
    return shown


def test_only_a_new_warning_or_another_workspace_is_shown(state):
    assert shown_by_a_run("/a", "one", "one") == ["one"]
    assert shown_by_a_run("/a", "one", "one", "two") == ["two"]
    assert shown_by_a_run("/b", "one") == ["one"]
    logged = [record["message"] for log in state.glob("audit/*.jsonl") for record in read_log(log)]
    assert sorted(logged) == ["one", "one", "one", "two"]


@pytest.mark.parametrize("content", ["{", "[]", '{"format": 2}'])
def test_a_record_that_cannot_be_read_is_begun_again(state, content):
    shown_by_a_run("/a", "one")
    next(state.glob("told/*.json")).write_text(content)
    assert [shown_by_a_run("/a", "one") for _ in range(2)] == [["one"], []]


def test_a_warning_that_cannot_be_remembered_is_shown_each_time(state):
    (state / "told").touch()
    assert [shown_by_a_run("/a", "one") for _ in range(2)] == [["one"], ["one"]]


def test_the_memory_is_bounded(state, monkeypatch):
    monkeypatch.setattr(told, "MAX_WARNINGS", 2)
    monkeypatch.setattr(told, "MAX_WORKSPACES", 2)
    shown_by_a_run("/a", "one", "two", "three")
    assert shown_by_a_run("/a", "three", "two", "one") == ["one"]
    for folder in ("/b", "/c", "/d"):
        shown_by_a_run(folder, "one")
    assert len(list(state.glob("told/*.json"))) == 2

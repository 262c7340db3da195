"""The action takes the project's file from the base commit or from nowhere.

tests/review/test_action.py runs the whole jobs.
"""

import importlib.util
import json
import os

import pytest
from support.trees import commit_all, git
from support.workflow import PROJECT

from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.errors import UsageError


@pytest.fixture
def base(rig, share, trusted):
    """The checkout is a pull request whose own file was even accepted on this runner."""
    (rig.workspace / "web").mkdir()
    share(network={"allow": "base.example"})
    share(rig.workspace / "web", network={"allow": "web.example"})
    commit_all(rig.workspace)
    commit = git(rig.workspace, "rev-parse", "HEAD").decode().strip()
    trusted(network={"allow": "evil.example"})
    commit_all(rig.workspace)
    git(rig.workspace, "replace", commit, "HEAD")
    return commit


@pytest.fixture
def hosts_in_action(rig, settings, monkeypatch):
    spec = importlib.util.spec_from_file_location("steps", PROJECT / "action/steps.py")
    spec.loader.exec_module(steps := importlib.util.module_from_spec(spec))
    monkeypatch.chdir(rig.workspace)
    monkeypatch.setenv("ACP_SANDBOX_PROJECT_FILE", "")

    def hosts(event, wanted="true", workspace=".", sha=""):
        (file := rig.folder / "event.json").write_text(json.dumps(event))
        inputs = {"INPUT_BASE_PROJECT_FILE": wanted, "INPUT_WORKSPACE": workspace}
        for name, value in (inputs | {"GITHUB_EVENT_PATH": str(file), "GITHUB_SHA": sha}).items():
            monkeypatch.setenv(name, value)
        steps.name_the_project_file(rig.folder, load())
        return settings(rig.workspace / workspace).network.allow

    return hosts


def test_the_base_commits_file_counts_and_never_the_checkouts(rig, base, settings, hosts_in_action):
    assert settings().network.allow == ("evil.example",)
    pull_request = {"pull_request": {"base": {"sha": base}}}
    assert hosts_in_action(pull_request, wanted="false") == ()
    assert "is ignored" in settings().sources.warnings[0]
    assert hosts_in_action(pull_request) == ("base.example",)
    assert hosts_in_action({"merge_group": {"base_sha": base}}) == ("base.example",)
    assert hosts_in_action({"comment": {}}, sha=base) == ("base.example",)
    assert hosts_in_action(pull_request, workspace="web") == ("web.example",)
    (rig.workspace / "new").mkdir()
    assert hosts_in_action(pull_request, workspace="new") == ()


def test_a_base_that_cannot_be_read_is_an_error(rig, base, hosts_in_action):
    with pytest.raises(UsageError, match="fetch-depth: 0"):
        hosts_in_action({}, sha="1" * 40)
    with pytest.raises(UsageError, match="cannot be read"):
        hosts_in_action({}, sha="HEAD")
    os.symlink("web", rig.workspace / "api")
    with pytest.raises(UsageError, match="through a symlink"):
        hosts_in_action({}, sha=base, workspace="api")

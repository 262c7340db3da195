"""`allow` remembers hosts for one workspace, on every front, and never against `network.deny`."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hermes_sandboxed_acp.config import remembered
from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.errors import UsageError
from hermes_sandboxed_acp.state import folder_key, state_folder
from hermes_sandboxed_acp.turns.run_policy import run_policy, side_request_policy


def allowed(folder, front="run", **flags):
    return remembered.allowed_now(run_policy(load(flags=flags), front, folder).settings.network)


def record_of(folder):
    return state_folder("remembered") / f"{folder_key(folder)}.json"


def test_hosts_are_remembered_listed_and_forgotten(rig, command):
    assert "No host is remembered" in command("allow").err
    assert command("allow", "https://Docs.Example/", "db.example:5432").status == 0
    assert command("allow").out == "docs.example\ndb.example:5432\n"
    assert list(rig.workspace.iterdir()) == []

    assert command("allow", "--forget", "DOCS.example:443").err == "Forgot docs.example.\n"
    assert command("allow").out == "db.example:5432\n"
    assert "was not remembered" in command("allow", "--forget", "db.example").err
    assert command("allow", "--forget").status == 2


@pytest.mark.parametrize("front", ["run", "exec", "serve", "hermes"])
def test_every_front_has_them_in_that_workspace_alone(rig, command, front):
    (inner := rig.workspace / "inner").mkdir()
    (link := rig.folder / "link").symlink_to(rig.workspace)
    command("allow", "docs.example", cwd=link)
    assert allowed(rig.workspace, front) == allowed(link, front) == ("docs.example",)
    assert allowed(inner, front) == ()
    assert remembered.allowed_now(side_request_policy(load(), front).settings.network) == ()


def test_a_policy_that_was_made_earlier_follows_and_stays_equal(rig, command):
    """Hermes replaces a container, and so ends its processes, when the policy is another."""
    before = run_policy(load(), "hermes", rig.workspace)
    command("allow", "docs.example")
    assert remembered.hosts_now(before.settings.network) == ("docs.example",)
    assert run_policy(load(), "hermes", rig.workspace) == before


def test_with_repo_the_hosts_of_the_package_and_of_the_repository_count(rig, command):
    subprocess.run(["git", "init", "-q", rig.workspace], check=True)
    (package := rig.workspace / "web").mkdir()
    command("allow", "web.example", cwd=package)
    command("allow", "--repo", "all.example", cwd=package)
    assert allowed(package, **{"workspace.repo": True}) == ("web.example", "all.example")
    assert (allowed(package), allowed(rig.workspace)) == (("web.example",), ("all.example",))


def test_the_user_is_told_when_another_list_has_the_last_word(rig, command):
    rig.configure(network={"allow": ["*.corp.example"], "deny": ["*.ads.example", "bad.example"]})
    said = command("allow", "bad.example", "*.eu.ads.example", "git.corp.example").err
    assert "may now reach git.corp.example.\n" in said
    assert "bad.example is remembered, but stays refused: network.deny has bad.example" in said
    assert "*.eu.ads.example is remembered, but stays refused" in said
    said = command("allow", "--forget", "git.corp.example").err
    assert f"still allowed, as *.corp.example ({rig.config_file}" in said


@pytest.mark.parametrize("configured", [None, [], ["mine.example"]])
def test_policy_shows_where_each_host_came_from(rig, command, configured):
    rig.configure(network={"allow": configured})
    command("allow", "docs.example")
    rows = json.loads(command("policy", "--json").out)["settings"]
    assert {row["value"]: row["source"] for row in rows if row["key"] == "network.allow"} == {
        **dict.fromkeys(configured or (), f"{rig.config_file}: acp_sandbox"),
        "docs.example": f"remembered for {rig.workspace}",
    }


@pytest.mark.parametrize("typed", ["*", "a.example/path", "a b", "", "u:p@a.example", "\x1b[2J"])
def test_one_bad_host_changes_nothing(command, typed):
    done = command("allow", "good.example", typed)
    assert done.status == 2 and "Nothing was changed" in done.err and "\x1b" not in done.err
    assert command("allow").out == ""


def test_no_host_is_remembered_for_a_folder_that_cannot_be_a_workspace(rig, command):
    assert "is your home folder" in command("allow", "a.example", cwd=rig.home).err


def test_writers_at_the_same_time_lose_nothing(rig):
    hosts = [f"h{number}.example" for number in range(40)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda host: remembered.remember(rig.workspace, [host]), hosts))
    assert sorted(remembered.read(rig.workspace)) == sorted(hosts)
    with pytest.raises(UsageError, match="At most 1000"):
        remembered.remember(rig.workspace, (f"m{number}.example" for number in range(1000)))


def test_format_1_still_opens(rig):
    shutil.copy(Path(__file__).with_name("remembered-format-1.json"), record_of(rig.workspace))
    assert allowed(rig.workspace) == ("docs.example", "*.cdn.example:8443")


@pytest.mark.parametrize("content", ["", "[]", '{"format": 2}', '{"format": 1, "hosts": "ab"}'])
def test_a_damaged_record_allows_nothing_and_is_not_overwritten(rig, command, content):
    network = run_policy(load(), "run", rig.workspace).settings.network
    record_of(rig.workspace).write_text(content)
    assert remembered.hosts_now(network) == ()
    assert str(record_of(rig.workspace)) in command("allow", "a.example").err
    assert record_of(rig.workspace).read_text() == content

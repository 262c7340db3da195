import json

import docker
import pytest
from click.testing import CliRunner
from support.rig import IMAGE, engine

from hermes_sandboxed_acp.cli import prune, ps
from hermes_sandboxed_acp.engines import owner

FOLDERS = {"private", "logins", "sessions", "staging", "reviews", "audit", "hermes-workspaces"}


@pytest.fixture
def kept(rig):
    """Fills the state, and tells which of its folders are left."""
    for name in FOLDERS:
        (rig.state / name / "a/b").mkdir(parents=True)
    rig.write({"mine": "untouched"})
    (rig.state / "private/a/link").symlink_to(rig.workspace)
    return lambda: {name for name in FOLDERS if (rig.state / name / "a/b").exists()}


@pytest.mark.parametrize(
    ("flags", "left"),
    [
        ([], FOLDERS - {"staging"}),
        (["--all"], {"reviews", "audit", "hermes-workspaces"}),
        (["--reviews"], FOLDERS - {"staging", "reviews"}),
    ],
)
def test_prune_removes_the_state_asked_for_even_without_an_engine(rig, kept, flags, left):
    mode = rig.workspace.stat().st_mode

    done = rig.cli("prune", *flags, env={"DOCKER_HOST": "unix:///absent.sock"})

    assert (done.returncode, kept()) == (3, left)
    assert "Cannot reach Docker" in done.stderr
    assert ((rig.workspace / "mine").read_text(), rig.workspace.stat().st_mode) == (
        "untouched",
        mode,
    )


def test_a_running_sandbox_is_listed_as_text_and_keeps_its_state(rig, kept):
    (folder := rig.workspace / "odd\x1b[2J\n::error::name").mkdir()
    owner = rig.start(
        "exec", "--image", IMAGE, "--workspace", folder, "--", "sh", "-c", "echo ready; cat"
    )
    assert owner.stdout.readline() == b"ready\n", owner.stderr.read()

    header, *rows = rig.cli("ps").stdout.splitlines()
    refused = rig.cli("prune", "--reviews")

    assert header.split() == ["RUN", "STATE", "AGENT", "NAME", "WORKSPACE"]
    (row,) = [row for row in rows if str(rig.workspace) in row]
    assert (row.split()[1], row.endswith("name"), "\x1b" in row) == ("running", True, False)
    assert (refused.returncode, "still running" in refused.stderr, "reviews" in kept()) == (
        1,
        True,
        True,
    )


def test_a_container_that_is_only_in_the_engines_list_is_gone(kept, monkeypatch):
    """Only the list is scripted, after one that a restarted Docker gives now and then."""
    api = engine().api
    labels = {owner.OWNER_LABEL: owner.this_process()}
    made = api.create_container(IMAGE, ["true"], labels=labels, network_disabled=True)["Id"]
    (row,) = api.containers(all=True, filters={"id": made})
    row |= {"Names": [], "State": "dead"}
    monkeypatch.setattr(docker.APIClient, "containers", lambda *_, **__: [row])

    def listed():
        return [
            each["name"]
            for each in json.loads(CliRunner().invoke(ps.command, ["--json"]).stdout)["sandboxes"]
        ]

    try:
        assert listed() == [made]
        assert (
            CliRunner().invoke(prune.command, ["--reviews"]).exception.code == "sandboxes_running"
        )
    finally:
        api.remove_container(made)
    row["Labels"][owner.OWNER_LABEL] = f"{owner.process_table()}-1-dead"

    pruned = CliRunner().invoke(prune.command, ["--reviews"])

    assert (pruned.exit_code, made in pruned.stdout, "reviews" in kept(), listed()) == (
        0,
        False,
        False,
        [],
    )

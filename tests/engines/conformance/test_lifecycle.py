"""A sandbox from start to removal through the real command, on whichever engine is under test."""

import json
import os
import shutil
import tempfile

import pytest
from support.commits import assert_two_commits, start_repository, two_commits
from support.rig import IMAGE, eventually
from support.trees import git, tree_of


@pytest.fixture
def state_keeps_case(target, rig):
    """The imitated share lists `HEAD` as `head`, which neither macOS nor Windows does.

    A private git directory cannot be copied from there, so only the workspace stays on it.
    """
    with tempfile.TemporaryDirectory() as folder:
        if target.name == "docker-folding":
            rig.env["ACP_SANDBOX_HOME"] = folder
        yield


def test_a_turns_changes_arrive_and_are_the_callers_own(target, rig):
    rig.write({"kept": "1", "edited": "1", "removed": "1"})

    result = rig.turn("echo 2 > edited; rm removed; mkdir -m 700 new; echo 3 > new/file; pwd")

    assert (result["status"], result["text"].strip()) == (0, str(rig.workspace)), result
    changes = {change["path"]: change["change"] for change in result["changes"]}
    assert changes == {"edited": "modified", "removed": "deleted", "new/file": "created"}
    assert [(rig.workspace / name).read_text() for name in ("kept", "edited", "new/file")] == [
        "1",
        "2\n",
        "3\n",
    ]
    produced = [*rig.workspace.rglob("*"), *rig.state.rglob("*")]
    assert {path.lstat().st_uid for path in produced} == {os.getuid()}
    shutil.rmtree(rig.workspace / "new")
    assert target.leaves_no_container()


def test_the_next_run_sees_an_edit_on_the_host(target, rig):
    rig.write({"file": "short"})
    assert rig.exec("cat file").stdout == "short"

    rig.write({"file": "longer than before"})

    assert rig.exec("cat file").stdout == "longer than before"
    assert os.listdir(rig.workspace) == ["file"]


@pytest.mark.usefixtures("state_keeps_case")
def test_exec_carries_input_output_and_status_and_commits_arrive_and_are_undone(target, rig):
    rig.write({"tracked": "1", "removed": "1", ".env": "SECRET=1"})
    start_repository(rig)
    rig.write({"untracked": "1"})
    before = tree_of(rig.workspace)

    done = rig.exec(
        f"""cat; git log --format=%s; git show HEAD:.env
        echo 2 > tracked; rm removed untracked; {two_commits("tracked")}
        echo problem >&2; exit 7""",
        input="typed\n",
    )

    assert (done.returncode, done.stdout) == (7, "typed\nCommit\n"), done.stderr
    assert "problem" in done.stderr
    assert_two_commits(rig)
    assert {path.lstat().st_uid for path in rig.workspace.rglob("*")} == {os.getuid()}

    assert (undone := rig.cli("undo")).returncode == 0, undone.stderr
    assert tree_of(rig.workspace) == before
    assert git(rig.workspace, "branch") == b"* main\n"
    assert git(rig.workspace, "status", "--porcelain") == b"?? untracked\n"


@pytest.mark.usefixtures("state_keeps_case")
def test_review_mode_leaves_the_folder_alone_until_apply(target, rig):
    start_repository(rig)
    script = f"echo new | tee file > other; {two_commits('file')}"
    assert rig.turn(script, "--mode", "review")["status"] == 0
    assert os.listdir(rig.workspace) == [".git"] and git(rig.workspace, "branch") == b"* main\n"

    assert rig.cli("apply").returncode == 0
    assert (rig.workspace / "file").read_text() == "new\n"
    assert_two_commits(rig)


def test_readonly_mode_changes_nothing(target, rig):
    rig.write({"file": "old"})

    done = rig.exec("cat file; echo new > file; touch other", "--mode", "readonly")

    assert done.stdout == "old", done.stderr
    assert {path.name: path.read_text() for path in rig.workspace.iterdir()} == {"file": "old"}


def test_a_time_out_ends_the_turn_and_the_sandbox(target, rig):
    assert rig.turn("trap '' INT TERM; sleep 900", "--timeout", "1")["status"] == 124
    assert target.leaves_no_container()


def test_a_sandbox_removed_mid_turn_is_a_clear_error_and_the_workspace_is_whole(target, rig):
    rig.write({"file": "whole"})
    script = "touch started; curl -s http://started.test; sleep 900"
    owner = rig.start("run", "--json", "--agent", "shell", "--image", IMAGE, script, text=True)
    assert any("started.test" in line for line in iter(owner.stderr.readline, ""))

    target.remove_by_force(*target.containers())

    output, errors = owner.communicate(timeout=120)
    assert (owner.returncode, json.loads(output)["error"]["code"]) == (1, "container_gone"), errors
    assert "Traceback" not in errors
    assert sorted(os.listdir(rig.workspace)) == ["file"] + ["started"] * (not target.copied)
    assert (rig.workspace / "file").read_text() == "whole"


def test_ps_shows_a_live_sandbox_and_prune_spares_only_that(target, rig):
    live, killed = (
        rig.start("exec", "--image", IMAGE, "--", "sh", "-c", "echo ready; cat") for _ in range(2)
    )
    assert (live.stdout.readline(), killed.stdout.readline()) == (b"ready\n", b"ready\n")
    killed.kill()

    assert rig.cli("prune").returncode == 0

    eventually(lambda: len(target.containers()) == 1)
    listed = [
        row
        for row in json.loads(rig.cli("ps", "--json").stdout)["sandboxes"]
        if row["workspace"] == str(rig.workspace)
    ]
    assert [row["state"] for row in listed] == ["running"]
    assert live.communicate(b"still here", timeout=120)[0] == b"still here"

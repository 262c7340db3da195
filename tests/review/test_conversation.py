"""A copied workspace over several turns, in each mode."""

import os

import pytest
from support import puppet
from support.hermes import Hermes, call, play
from support.trees import commit_all, git, tree_of


def pending(rig):
    return list(rig.state.glob("reviews/*/*/review.json"))


def test_later_turns_continue_one_review_through_apply_and_discard(rig, talk):
    rig.write({"a": "1\n"})
    agent = talk()
    agent.turn("echo 2 >> a; echo x > passing")
    agent.turn("echo 3 >> a; rm passing")
    assert {path: change.change for path, change in agent.changes.items()} == {
        "a": "modified",
        "passing": "deleted",
    }
    assert len(pending(rig)) == 1 and "passing" not in rig.cli("diff").stdout

    agent.restart()
    printed = agent.turn("cat a; echo 4 >> a", lambda: rig.cli("apply").check_returncode())
    assert printed == "1\n2\n3\n"
    assert (rig.workspace / "a").read_text() == "1\n2\n3\n"
    assert rig.cli("apply").returncode == 0
    agent.turn("echo 5 >> a; echo x > unwanted")
    assert rig.cli("discard").returncode == 0
    assert agent.turn("cat a; ls; echo 6 >> a") == "1\n2\n3\n4\na\n"

    git(rig.workspace, "apply", input=rig.cli("diff", text=False).stdout)
    agent.turn("echo 7 >> a")
    assert rig.cli("apply").returncode == 0
    assert (rig.workspace / "a").read_text() == "1\n2\n3\n4\n6\n7\n"


def test_the_review_survives_its_owner(rig):
    rig.write({"gone": "x"})
    puppet.install(rig)
    editor = puppet.Editor(rig, "--workspace", rig.workspace, "--mode", "review")
    editor.prompt(editor.open(), "os.rename('gone', 'moved')")

    editor.process.kill()
    assert rig.leaves_no_container()

    assert rig.cli("apply").returncode == 0
    assert tree_of(rig.workspace) == {"moved": ("0o644", b"x")}


@pytest.mark.thorough
def test_under_real_hermes_two_prompts_add_to_one_review_that_outlasts_it(rig):
    hermes = Hermes(rig)
    hermes.configure(acp_sandbox={"workspace": {"mode": "review"}})
    assert hermes.install().returncode == 0
    first = [["shell", "echo 1 > work"], call("memory", action="add", target="memory", content="x")]

    done = hermes.oneshot(play(first, [["shell", "echo 2 >> work"], ["say", "Done."]]))

    assert done.returncode == 0, done.output
    assert "wait for review: 1" in done.output and not tree_of(rig.workspace)
    assert len(pending(rig)) == 1 and rig.cli("apply").returncode == 0
    assert tree_of(rig.workspace) == {"work": ("0o644", b"1\n2\n")}


def test_streamed_direct_mode_carries_edits_both_ways(rig, talk):
    rig.write({"a": "1\n", "b": "b", "soon-secret.pem": "public", ".vscode/tasks.json": "{}"})
    commit_all(rig.workspace)
    agent = talk("direct")
    sources = [mount["Source"] for mount in rig.containers()[0]["Mounts"]]
    assert not [source for source in sources if source.startswith(str(rig.workspace))]

    agent.turn(
        "echo 2 >> a; echo x > .vscode/tasks.json; echo x > a.pth\n"
        "git -c user.name=a -c user.email=b commit -qm mine a",
        fails="changes_refused",
    )
    assert (rig.workspace / "a").read_text() == "1\n2\n"
    assert agent.changes["a.pth"].host_executable
    assert (rig.workspace / ".vscode/tasks.json").read_text() == "{}"
    assert [denial.rule for denial in agent.denials] == ["not copied back: it is protected"]
    assert rig.cli("discard").returncode == 0

    rig.write(
        {
            "a": "3\n4\n",
            "c/new": "user\n",
            ".env": "KEY=1",
            "soon-secret.pem": "-----BEGIN PRIVATE KEY-----",
        }
    )
    (rig.workspace / "b").unlink()
    assert agent.turn("cat a c/new; ls -A; git log -1 --format=%s").split() == [
        *("3", "4", "user", ".git", ".vscode", "a", "a.pth", "c", "mine")
    ]
    assert not agent.changes and not agent.denials

    git(rig.workspace, "commit", "-qm", "theirs", "a")
    assert agent.turn("git log -1 --format=%s; git status --short a") == "theirs\n"


def test_a_conflict_in_direct_mode_keeps_the_work_pending(rig, talk):
    rig.write({"a": "base\n"})
    agent = talk("direct")
    agent.turn(
        "echo agent > a; echo agent > b",
        meanwhile=lambda: rig.write({"a": "user\n"}),
        fails="changes_not_applied",
    )

    assert tree_of(rig.workspace) == {"a": ("0o644", b"user\n")}
    assert "a: you have changed it since" in agent.notice and "pending review" in agent.notice
    assert [denial.rule for denial in agent.denials] == ["not applied: kept as a pending review"]
    assert "-base\n+agent\n" in rig.cli("diff").stdout
    rig.write({"a": "base\n"})
    assert agent.turn("cat a") == "agent\n"
    assert (rig.workspace / "b").read_text() == "agent\n" and not pending(rig)


def test_nothing_comes_back_in_readonly_mode(rig, talk):
    rig.write({"a": "1"})
    agent = talk("readonly")
    assert agent.turn("cat a; echo 2 > a; touch b") == "1"
    assert (
        not agent.changes and not pending(rig) and tree_of(rig.workspace) == {"a": ("0o644", b"1")}
    )
    assert agent.box.workspace.refusal(f"{rig.workspace}/a", write=True)


def test_a_write_between_turns_or_with_an_old_mtime_is_reported(rig, talk):
    rig.write({"a": "1"})
    agent = talk()
    agent.turn("cp -p a /tmp/a; printf 2 > a; touch -r /tmp/a a; chmod 0 a")
    assert list(agent.changes) == ["a"]
    agent.shell("echo x > .envrc")
    agent.turn("true")
    assert agent.changes[".envrc"].host_executable


def test_a_container_that_dies_mid_turn_leaves_the_folder_and_the_review_whole(rig, talk):
    rig.write({"a": "1"})
    agent = talk()
    agent.turn("printf 2 > a")

    agent.turn("printf 3 > a", lambda: agent.box.stop(by_force=True), fails="work_lost")

    assert agent.changes is None and "ended before" in agent.notice
    agent.restart()
    assert agent.turn("cat a") == "2" and (rig.workspace / "a").read_text() == "1"


def test_environments_caches_and_private_folders_stay_inside(rig, talk):
    rig.write({"src/kept.py": "1", "src/__pycache__/old.pyc": "1"})
    agent = talk("direct", **{"workspace.private": ["target/"]})
    agent.turn(
        "mkdir -p target/x src/bin src/__pycache__; touch target/x/y src/pyvenv.cfg; mkfifo pipe"
    )
    assert not agent.changes and not agent.denials
    assert sorted(os.listdir(rig.workspace / "src")) == ["__pycache__", "kept.py"]

import os
import subprocess

import pytest
from support.rig import IMAGE


def test_git_reads_work_and_nothing_can_be_planted(rig, git, hand_over):
    rig.write(
        {
            ".env": "KEY=CANARY\n",
            "a b/.aws/config": "CANARY\n",
            "main.py": "old\n",
            "nested/file": "",
        }
    )
    git.commit_all(rig.workspace / "nested")
    git.commit_all()
    git("config", "http.extraheader", "Authorization: CANARY")
    git("remote", "add", "origin", "https://user:CANARY@git.example/a.git")
    git("pack-refs", "--all")
    rig.write({".env": "KEY=CANARY staged\n"})
    git("add", ".env")
    rig.write({".env.local": "CANARY"})
    hand_over()
    turn = rig.turn("""
        echo new > main.py
        echo STATUS; git status --short; echo END
        git diff; git diff HEAD; git log -p; git remote -v
        grep -rs CANARY .git
        for f in .git/config .git/hooks/pre-commit .git/objects/x nested/.git/config; do
            echo '# planted' >> $f
        done
        mv .git g && echo WROTE; mv nested n && echo WROTE; true
    """)
    assert not subprocess.run(["grep", "-r", "planted", rig.workspace], capture_output=True).stdout
    assert "STATUS\nM  .env\n M main.py\nEND" in turn["text"]
    assert (
        "+new" in turn["text"]
        and "first" in turn["text"]
        and "https://git.example/a.git" in turn["text"]
    )
    assert "CANARY" not in turn["text"] and "WROTE" not in turn["text"]
    assert [change["path"] for change in turn["changes"]] == ["main.py"]


def test_a_protected_git_directory_is_read_only_and_a_hidden_one_empty(rig, git):
    rig.write({"main.py": ""})
    git.commit_all()
    rig.configure(workspace={"protect": [".git"]})
    done = rig.exec("git log --format=%s; git branch work")
    assert done.stdout == "first\n" and "Read-only" in done.stderr
    rig.configure(workspace={"hide": [".git"]})
    done = rig.exec("ls -A .git; git log")
    assert done.stdout == "" and "not a git repository" in done.stderr


def test_the_view_follows_the_host_without_a_new_container(rig, git, warm):
    rig.write({"a": "1", ".env": "CANARY"})
    git.commit_all()
    git("update-index", "--split-index")
    box = warm()
    assert box.turn("git status --short; git log --format=%s") == "first\n"
    git("checkout", "-b", "other")
    rig.write({"a": "2"})
    git("commit", "-am", "second")
    git("gc", "-q")
    git("config", "user.name", "Changed")
    printed = box.turn("git status -sb; git log --format=%s; git config user.name")
    assert printed == "## other\nsecond\nfirst\nChanged\n"
    assert box.replacements == 0 and not box.changes


def test_programs_named_in_git_config_never_run_on_the_host(rig, git):
    marker, script = rig.folder / "marker", rig.folder / "mark"
    script.write_text(f"#!/bin/sh\ntouch {marker}\ncat\n")
    script.chmod(0o755)
    rig.write(
        {
            ".env": "CANARY",
            "a": "1",
            ".gitattributes": "* filter=x diff=x\n",
            "bin/git": script.read_text(),
        }
    )
    (rig.workspace / "bin/git").chmod(0o755)
    git.commit_all()
    for key in (
        "core.fsmonitor",
        "filter.x.clean",
        "diff.external",
        "diff.x.textconv",
        "core.pager",
    ):
        git("config", key, script)
    (rig.workspace / ".git/hooks/post-index-change").symlink_to(script)
    (rig.home / ".gitconfig").write_text(f"[core]\nfsmonitor = {script}\n")
    turn = rig.turn("echo 2 > a; git diff", env={"PATH": f"{rig.workspace}/bin:{rig.env['PATH']}"})
    assert "+2" in turn["text"]
    assert not marker.exists()
    git("config", "core.fsmonitor", "false")
    git("add", "a")
    assert marker.exists()


def test_what_the_hosts_git_runs_is_read_only_or_flagged(rig, git, hand_over):
    rig.write({"tools/hooks/pre-commit": "safe", "team.cfg": "", "scripts/check": "safe"})
    git.commit_all()
    git("config", "core.hooksPath", "tools/hooks")
    git("config", "include.path", "../team.cfg")
    (rig.workspace / ".git/hooks/pre-push").symlink_to("../../scripts/check")
    (rig.home / ".gitconfig").write_text("[core]\n\thooksPath = later/hooks ; not there yet\n")
    hand_over()
    turn = rig.turn("""
        mv tools t2; mkdir -p tools/hooks later/hooks
        for f in tools/hooks/pre-commit team.cfg scripts/check tools/free later/hooks/pre-commit; do
            echo x > $f
        done
    """)
    flags = {change["path"]: change["host_executable"] for change in turn["changes"]}
    assert flags == {"tools/free": False, "later/hooks/pre-commit": True}


def test_unprotecting_git_changes_nothing_and_no_mask_is_staged(rig, git, hand_over):
    rig.write({".env": "KEY=CANARY\n", "a b/.aws/config": "CANARY\n", "main.py": "old\n"})
    (rig.workspace / ".env").chmod(0o755)
    git.commit_all()
    rig.write({".env.local": "CANARY"})
    hand_over()
    rig.configure(workspace={"unprotect": [".git"]})
    turn = rig.turn("""
        set -e; echo new > main.py; git diff; git add .
        git -c user.name=A -c user.email=a@b.test commit -qm second
        echo x > .git/hooks/pre-commit; echo DONE
    """)
    assert "DONE" in turn["text"] and "CANARY" not in turn["text"]
    assert git("show", "--name-only", "--format=%s").split() == ["second", "main.py"]
    assert git("status", "--short") == "?? .env.local\n"
    flags = {change["path"]: change["host_executable"] for change in turn["changes"]}
    assert flags == {"main.py": False} and not (rig.workspace / ".git/hooks/pre-commit").exists()
    assert turn["stderr"].count("is no longer needed") == 1


def test_sigkill_leaves_no_stub_and_the_next_start_sweeps_our_staging(rig, git):
    rig.write({".env": "CANARY", ".vscode/a": "", "node_modules/a": "", "main.py": ""})
    git.commit_all()
    before = (git("status", "--short", "--ignored"), sorted(rig.workspace.rglob("*")))
    process = rig.start("exec", "--image", IMAGE, "--", "sh", "-c", "echo up; sleep 600")
    assert process.stdout.readline() == b"up\n"
    process.kill()
    assert rig.leaves_no_container()
    assert (git("status", "--short", "--ignored"), sorted(rig.workspace.rglob("*"))) == before
    assert os.listdir(rig.state / "staging")
    assert rig.exec("true").returncode == 0
    assert not os.listdir(rig.state / "staging")


@pytest.fixture
def other(rig, git):
    folder = rig.folder / "other"
    folder.mkdir()
    (folder / "file").write_text("tracked\n")
    git.commit_all(folder)
    (folder / "untracked").write_text("CANARY")
    return folder


def test_a_linked_worktree_works_and_the_main_checkout_stays_invisible(rig, git, other, hand_over):
    git("worktree", "add", "-b", "side", rig.workspace, cwd=other)
    hand_over(other)
    done = rig.exec(
        f"echo more >> file; git status -sb; git log --format=%s; ls {other}; echo x > .git"
    )
    assert done.stdout == "## side\n M file\nfirst\n"
    assert "No such file" in done.stderr and "Read-only" in done.stderr


def test_submodules_work_from_above_and_as_the_workspace(rig, git, other, hand_over):
    git("init", "-q")
    git("submodule", "add", other, "lib")
    git.commit_all()
    hand_over()
    done = rig.exec(
        "echo more >> lib/file; git status --short; git -C lib log --format=%s; echo x > lib/.git"
    )
    assert done.stdout == " m lib\nfirst\n" and "Read-only" in done.stderr
    assert (
        rig.exec("git status --short", "--workspace", rig.workspace / "lib").stdout == " M file\n"
    )


def test_a_forged_git_directory_mounts_nothing(rig, git, other, hand_over):
    git("worktree", "add", rig.folder / "theirs", cwd=other)
    rig.write(
        {"a/.git": f"gitdir: {other}/.git\n", "b/.git": f"gitdir: {other}/.git/worktrees/theirs\n"}
    )
    rig.write(
        {"c/.git/HEAD": "ref: refs/heads/main\n", "c/.git/commondir": f"{other}/.git", "d/file": ""}
    )
    for name in ("objects", "refs"):
        (rig.workspace / "c/.git" / name).symlink_to(other / ".git" / name)
    (rig.workspace / "c/.git/packed-refs").symlink_to(other / "untracked")
    (rig.workspace / "d/.git").symlink_to(other / ".git")
    hand_over(other)
    done = rig.exec(
        "cat /proc/self/mountinfo c/.git/packed-refs; for d in a b c d; do git -C $d log; done"
    )
    assert str(rig.workspace) in done.stdout
    assert not any(text in done.stdout for text in (str(other), "first", "CANARY"))
    assert "Git will not work inside for a/.git, b/.git, d/.git" in done.stderr


def test_a_hidden_file_of_another_branch_arrives_only_once_the_agent_is_stopped(rig, git, warm):
    rig.write({"a": ""})
    git.commit_all()
    git("switch", "-qc", "other")
    rig.write({".env": "CANARY"})
    git.commit_all()
    git("switch", "-q", "main")
    box = warm()
    box.turn("git switch -q other; sleep 600 > /dev/null 2>&1 & echo $! > pid")
    assert box.changes[".env"][0] == "created" and (rig.workspace / ".env").read_text() == "CANARY"
    assert box.sh("test -e /proc/$(cat pid)/cwd || echo stopped") == "stopped\n"
    assert box.turn("cat .env; git switch -q main 2> /dev/null") == "" and box.replacements == 1
    assert box.changes[".env"][0] == "deleted"
    assert box.turn("git status -s") == "?? pid\n" and not box.said

"""A review's commits arrive with `apply`, or on a new branch, and `diff` shows them."""

import signal
import subprocess
import sys

import pytest
from support.trees import tree_of

WORK = """
echo side > side.txt; git switch -qc side; git add .; git commit -qm 'On the side'; git tag v1
git switch -q main; echo 'print(2)' >> src/app.py; git commit -qam 'First step' -m 'Its reason'
echo stashed >> README.md; git stash -q
echo staged > staged.txt; git add staged.txt; echo loose > loose.txt
"""
KILLED = """
import os, signal, sys
from unittest import mock
from hermes_sandboxed_acp.cli import apply
with mock.patch(sys.argv[1], lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)):
    apply.command.main([])
"""
WRITERS_STEPS = ("move", "move_head", "replace_index", "set_stash")
LINES = "".join(f"line {number}\n" for number in range(20))


def seen(checkout):
    return checkout.status(), checkout.refs(), checkout.git("stash", "list", "--format=%H")


def test_the_host_ends_as_the_agent_did(rig, host, checkout, reviewed):
    run = reviewed(WORK)
    shown = rig.cli("diff")
    host.git("apply", "--check", given=shown.stdout)
    assert "side.txt" not in shown.stdout
    assert all(text in shown.stderr for text in ("Its reason", "On the side", "+side", "+stashed"))
    assert "+print(2)" not in shown.stderr, "the patch has shown that already"

    assert rig.cli("apply").returncode == 0
    assert seen(host) == seen(checkout(rig.folder / run))
    host.fsck()
    assert rig.cli("apply", run).returncode == 2


def test_every_check_comes_before_the_first_write(rig, host, reviewed):
    secret = "s3cr3t-value-0123456789"
    on_the_side = f"git switch -qc side; echo {secret} > k; git add k; git commit -qm k"
    run = reviewed(f"{on_the_side}; git switch -q main; {WORK.splitlines()[2]}", {"k": "a task"})
    before = tree_of(rig.workspace)
    for flags in ((), ("--branch", "new")):
        assert f"`acp-sandbox apply {run} " in rig.cli("apply", *flags).stderr
        leaking = rig.cli("apply", "--allow-executable", *flags, env={"MY_TOKEN": secret})
        assert "a commit: it holds a credential" in leaking.stderr
    assert tree_of(rig.workspace) == before

    mine = host.commit({"mine.txt": "mine\n"})
    before = tree_of(rig.workspace)
    refused = rig.cli("apply", "--allow-executable")
    assert f"`acp-sandbox apply {run} --allow-executable --3way`" in refused.stderr
    assert refused.returncode == 1 and tree_of(rig.workspace) == before

    assert rig.cli("apply", "--allow-executable", "--3way").returncode == 0
    assert host.git("rev-parse", "main") == mine and "First step" in host.subjects("--all")


def test_diff_only_names_a_hidden_file_of_a_commit(rig, host, reviewed):
    host.commit({".env": "KEY=1\n"})
    host.commit({".env": "KEY=2\n"}, "Rotate")
    reviewed("git switch -qc side; git revert --no-edit HEAD; git switch -q main")
    shown = rig.cli("diff").stderr
    assert 'Revert "Rotate"' in shown and "hidden files: .env" in shown and "A=" not in shown
    rig.configure(workspace={"reveal": [".env"]})
    assert "+KEY=1" in rig.cli("diff").stderr


def test_paths_leave_the_commits_pending(rig, host, checkout, reviewed):
    run, refs = reviewed(WORK), host.refs()
    done = rig.cli("apply", "--", "app.py", cwd=rig.workspace / "src")
    assert f"`acp-sandbox diff {run}`" in done.stderr
    assert (host.status(), host.refs()) == ([" M src/app.py"], refs)
    assert rig.cli("apply", "--branch", "new", "--", "loose.txt").returncode == 2
    assert rig.cli("apply").returncode == 0
    assert seen(host) == seen(checkout(rig.folder / run))


def test_a_path_does_not_take_an_edit_that_only_the_agents_stash_holds(rig, host, reviewed):
    host.write({"README.md": "mine\n"})
    reviewed("git stash -q; echo agent > src/app.py")
    assert "README.md: your version is only in" in rig.cli("apply", "--", "README.md").stderr
    assert rig.cli("apply", "--", "src").returncode == 0
    assert (rig.workspace / "README.md").read_text() == "mine\n"


def kill_apply_at(rig, step):
    """Runs `apply`, which gets a real SIGKILL as it enters that function of the package `files`."""
    target = f"hermes_sandboxed_acp.files.{step}"
    done = subprocess.run([sys.executable, "-c", KILLED, target], cwd=rig.workspace, env=rig.env)
    assert done.returncode == -signal.SIGKILL


def test_an_apply_that_is_killed_at_each_step_is_finished_by_the_next(
    rig, host, checkout, reviewed
):
    host.sh("echo KEY=1 > .env; git add .env; git commit -qm One")
    host.sh("git switch -qc other; echo KEY=2 > .env; git commit -qam Two; git switch -q main")
    # The agent has no hidden file, so its switch moves that one in the index only.
    run = reviewed(f"git switch -q other; {WORK.replace('main', 'other')} echo KEY=1 > .env")
    agent = checkout(rig.folder / run)
    agent.git("restore", ".env")
    writer = [f"git.host_update_writer.Writer.{name}" for name in WRITERS_STEPS]
    for step in (*writer, "changes.apply_git.follow_index"):
        kill_apply_at(rig, step)
        host.fsck()
    assert rig.cli("apply").returncode == 0
    assert seen(host) == seen(agent)


def test_discard_keeps_what_a_killed_apply_took_from_the_folder(rig, host, reviewed):
    host.write({"stashed": "only here", "moved": "only there"})
    reviewed("git stash -uq -- stashed; mv moved arrived")
    kill_apply_at(rig, "changes.atomic_write.groupby")
    refused = rig.cli("discard")
    assert refused.returncode == 1
    assert "moved: it was moved to arrived" in refused.stderr and "stashed: your" in refused.stderr
    assert rig.cli("discard", "--allow-loss").returncode == 0


def test_a_repository_that_is_locked_or_gone_has_a_way_forward(rig, host, reviewed):
    run = reviewed(f"{WORK} echo new > README.md")
    (rig.workspace / ".git/index.lock").touch()
    assert f"Then run `acp-sandbox apply {run}` again" in rig.cli("apply").stderr
    (rig.workspace / ".git").rename(rig.folder / "away")
    assert f"`acp-sandbox apply {run} --allow-loss -- .`" in rig.cli("apply").stderr
    assert rig.cli("apply", run, "--allow-loss", "--", ".").returncode == 0
    assert (rig.workspace / "loose.txt").exists()


def test_a_branch_gets_the_agents_work_and_not_the_users(rig, host, reviewed):
    host.commit({"both.txt": LINES, ".gitignore": "*.local\n", ".gitattributes": "*.bat text\n"})
    host.write({"both.txt": f"mine\n{LINES}", "notes.txt": "mine\n", "a.local": "mine\n"})
    host.write({"old.local": "never to be committed\n"})
    run = reviewed(
        "git switch -qc side; git commit -q --allow-empty -m Aside; git switch -q main\n"
        "git commit -qm Removed README.md $(rm README.md)\n"
        "echo agent | tee -a both.txt a.local; printf 'a\\r\\n' > run.bat; ln -s src link\n"
        "mv old.local new.local"
    )
    files, status, main = tree_of(rig.workspace / "src"), host.status(), host.refs()
    for name, code in (("main", 1), ("main/x", 1), ("-x", 2), ("a..b", 2), ("", 2)):
        assert rig.cli("apply", f"--branch={name}").returncode == code, name
    assert host.refs() == main

    done = rig.cli("apply", "--branch", "new")
    assert done.returncode == 0 and "a.local, new.local, old.local" in done.stderr
    assert host.subjects("new")[:2] == [f"Uncommitted changes of run {run}", "Removed"]
    assert host.git("diff", "--name-only", "new~", "new").split() == ["both.txt", "link", "run.bat"]
    assert host.git("show", "new:both.txt") == f"{LINES}agent"
    assert host.git("cat-file", "-s", "new:run.bat") == "2"
    assert (tree_of(rig.workspace / "src"), host.status()) == (files, status)
    host.fsck()

    assert rig.cli("apply").returncode == 0, "the side branch and the ignored file have waited"
    assert host.subjects("side")[0] == "Aside" and host.status() == status
    assert host.git("rev-parse", "main") == main["refs/heads/main"]


@pytest.mark.parametrize("as_patch", [False, True])
def test_a_branch_does_not_revert_what_the_user_committed_since(rig, host, reviewed, as_patch):
    start = host.git("rev-parse", "HEAD")
    reviewed("echo agent > README.md")
    patch = rig.cli("diff").stdout if as_patch else ""
    host.commit({"README.md": "mine\n"})
    source = ["--patch", "-"] if as_patch else []
    assert rig.cli("apply", *source, "--branch", "new", input=patch).returncode == 0
    assert host.git("rev-parse", "new~") == start and host.git("show", "new:README.md") == "agent"

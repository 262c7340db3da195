"""A private directory and the host's repository are kept in step, while both are worked in."""

import shutil
import subprocess

import pytest

from hermes_sandboxed_acp.files.git.private_directory import Pending

CONFLICT = """
    git switch -qc side; echo side > README.md; git commit -qam Side
    git switch -q main; echo main > README.md; git commit -qam Main
"""


def assert_agree(host, agent):
    for command in ("status --porcelain -b", "for-each-ref", "stash list"):
        assert agent.git(*command.split()) == host.git(*command.split())


def test_the_host_shows_what_the_agent_saw(host, start):
    host.sh("git branch old; git tag v1; git update-ref refs/remotes/origin/main HEAD")
    host.sh("git symbolic-ref refs/remotes/origin/HEAD refs/remotes/origin/main")
    host.sh("echo mine > README.md; git stash -q")
    run = start()
    assert_agree(host, run.agent)
    run.agent.sh("""
        git switch -qc work; echo a > a; git add a; git commit -qm A; git tag -am Two v2
        git branch -qD old; echo b > a; git stash -q; echo c > c; git add c; echo d > README.md
    """)
    seen = run.agent.status()
    run.end_turn()
    assert host.status() == seen == [" M README.md", "A  c"]
    assert run.refs["refs/heads/work"] == "created" and run.refs["refs/heads/old"] == "deleted"
    assert host.subjects() == ["A", "First"] and not run.repositories.failure()
    assert_agree(host, run.agent)
    host.fsck()


def test_no_git_is_started_while_nothing_moves(host, start, monkeypatch):
    host.commit({".env": "KEY=1\n"})
    start().close()
    monkeypatch.setattr(subprocess, "Popen", None)
    run = start()
    assert not run.follow() and not run.end_turn() and not run.said
    monkeypatch.undo()
    assert run.agent.status() == [] and not run.repositories.host_has_moved()


def test_the_users_commit_switch_stash_and_gc_show_no_phantom_changes(host, start):
    host.sh("git branch a; git branch gone")
    run = start()
    run.agent.sh("git branch mine; echo x > staged; git add staged")
    host.sh("git switch -qc theirs; git branch -qD gone a; git branch a/b")
    host.commit({"src/app.py": "print(2)\n", "new": ""}, "Theirs")
    host.sh("echo x > README.md; git stash -q; git gc -q --prune=now")
    assert run.repositories.host_has_moved() and run.follow()
    assert run.agent.status() == ["A  staged"] and run.agent.subjects() == ["Theirs", "First"]
    run.end_turn()
    assert run.refs == {"refs/heads/mine": "created"}
    assert_agree(host, run.agent)


def test_a_branch_that_both_moved_stays_each_ones_until_the_turn_ends(host, start):
    run = start()
    agents = run.agent.commit({"a": ""}, "Agent")
    users = host.commit({"b": ""}, "User")
    run.follow()
    assert run.agent.git("rev-parse", "main") == agents
    run.end_turn()
    (other,) = (name for name, commit in host.refs().items() if commit == agents)
    assert host.refs()["refs/heads/main"] == users and run.refs == {other: "created"}
    assert other.removeprefix("refs/heads/") in " ".join(run.said)
    run.follow()
    assert_agree(host, run.agent)


def test_following_waits_for_the_agents_lock(host, start):
    run = start()
    (run.folder / "index.lock").touch()
    host.commit({"new": ""}, "Theirs")
    run.follow()
    assert run.agent.subjects() == ["First"] and run.repositories.host_has_moved()
    (run.folder / "index.lock").unlink()
    run.follow()
    assert_agree(host, run.agent)


@pytest.mark.parametrize("name", ["info", "config", "logs"])
def test_following_writes_through_no_link(rig, host, start, name):
    run, outside = start(), rig.folder / "outside"
    outside.mkdir()
    (outside / "file").write_text("mine")
    run.agent.sh(f"rm -rf {run.folder / name}")
    (run.folder / name).symlink_to(outside / "file" if name == "config" else outside)
    host.sh("git tag v1; git config user.name New; echo x >> .git/info/exclude")
    host.commit({"new": ""})
    host.sh("echo x > new; git stash -q")
    run.follow()
    assert [(file.name, file.read_text()) for file in outside.iterdir()] == [("file", "mine")]


@pytest.mark.parametrize(
    ("begin", "finish"),
    [
        ("git merge side", "echo both > README.md; git commit -qam Both"),
        ("git rebase side", "echo both > README.md; git add -u; git rebase --continue"),
        ("git bisect start main main~; git checkout -q main~", "git bisect reset"),
    ],
)
def test_an_unfinished_operation_is_kept_for_the_next_run(host, start, begin, finish):
    host.sh(CONFLICT)
    before, first = host.git("ls-files", "-s"), start()
    first.agent.sh(f"git branch done; {begin} || true")
    first.end_turn()
    kind = begin.split()[1]
    assert f"{kind} is unfinished" in first.repositories.notice()
    assert first.refs == {"refs/heads/done": "created"} and not first.repositories.failure()
    assert (host.git("ls-files", "-s"), host.git("branch", "--show-current")) == (before, "main")
    (first.folder / "hooks/pre-commit").symlink_to(shutil.which("false"))
    (first.folder / "index.lock").touch()
    first.close()

    assert "is unfinished" not in start(mode="readonly").repositories.briefing()
    second = start()
    assert f"goes on with the unfinished {kind}" in second.said[0]
    assert f"{kind} is unfinished" in second.repositories.briefing()
    second.agent.sh(f"export GIT_EDITOR=true; {finish}")
    second.end_turn()
    assert host.status() == [] and not second.repositories.notice()
    assert_agree(host, second.agent)


def test_an_unfinished_merge_is_set_aside_once_the_user_has_gone_on(host, start):
    host.sh(CONFLICT)
    first = start()
    first.agent.commit({"a": ""}, "Before the merge")
    first.agent.sh("git merge side || true")
    first.end_turn()
    first.close()
    host.commit({"README.md": "by hand\n", "a": ""})
    second = start()
    assert_agree(host, second.agent)
    host.sh(second.said[0].split("`")[1].replace("BRANCH", "main"))
    assert host.subjects("FETCH_HEAD")[0] == "Before the merge"


def test_the_agent_resolves_the_users_merge(host, start):
    host.sh(CONFLICT + "git merge side || true")
    run = start()
    assert run.agent.status() == ["UU README.md"]
    run.agent.sh("echo both > README.md; git add README.md")
    run.end_turn()
    assert host.status() == ["M  README.md"] and not run.repositories.notice()
    run.follow()
    run.agent.git("commit", "--no-edit")
    run.end_turn()
    assert host.status() == [] and not (host.folder / ".git/MERGE_HEAD").exists()
    assert host.git("rev-parse", "HEAD^2") == host.git("rev-parse", "side")


def test_a_refused_commit_fails_one_turn_and_can_be_mended_or_fetched(host, start, monkeypatch):
    key = "sk-" + "k3Y9" * 10
    monkeypatch.setenv("SOME_API_KEY", key)
    run = start()
    run.reporter.redactor.add(key)
    run.agent.commit({"settings.py": f"KEY = '{key}'\n"}, "Leak")
    run.end_turn()
    assert run.repositories.failure().code == "commits_refused" and host.subjects() == ["First"]
    run.agent.sh("git branch same-again main~")
    run.end_turn()
    assert not run.repositories.failure() and "refused" in run.repositories.notice()

    run.new_container()
    run.agent.sh("git branch leak; echo KEY = None > settings.py; git commit -qa --amend -m Mended")
    run.end_turn()
    assert host.subjects() == ["Mended", "First"] and "refs/heads/leak" not in host.refs()
    run.close()
    assert_agree(host, start().agent)
    host.sh(run.said[-1].split("`")[1].replace("BRANCH", "leak"))
    assert host.subjects("FETCH_HEAD") == ["Leak", "First"]


def test_a_file_that_is_too_large_can_be_committed_as_the_refusal_says(host, start):
    run = start()
    run.agent.sh("truncate -s 65M big; echo a > a; git add .; git commit -qm Big")
    run.end_turn()
    (denial,) = run.reporter.take_denials()
    assert denial.rule == "big is larger than 64 MiB"
    assert denial.remedy.endswith("stays in your folder: commit it on the host.")
    assert host.status() == ["?? a", "?? big"]


def test_a_killed_runs_submodule_does_not_break_the_hosts_git(rig, host, start):
    host.commit({".gitmodules": '[submodule "a"]\npath = a\n[submodule "b"]\npath = ../out\n'})
    host.git("update-index", "--add", "--cacheinfo", f"160000,{'1' * 40},a")
    first = start()
    host.write(dict.fromkeys(("a/.git", "../out/.git"), "gitdir: ../.git/modules/a\n"))
    host.sh(f"! git status; mkdir -p {first.folder}/modules/a {first.folder}/modules/b")
    first.agent.git("branch", "untaken")
    first.close()
    start()
    assert host.status() == ["A  a"] and (rig.folder / "out/.git").exists()


def test_readonly_brings_nothing_back(host, start):
    run = start(mode="readonly")
    run.agent.sh("git branch work")
    run.end_turn()
    run.close()
    assert list(start().agent.refs()) == list(host.refs()) == ["refs/heads/main"]


def test_a_review_is_laid_over_the_host_until_it_is_discarded(rig, host, start):
    run = start(mode="review", copied=True)
    run.agent.sh("git switch -qc work; git commit -qm Work --allow-empty")
    (work,) = run.repositories.take()
    pending = {".git": Pending(work.taken.update, [shutil.copy(work.taken.pack, rig.folder / "p")])}
    run.repositories.accept(work)
    run.new_container(pending)
    assert run.agent.subjects() == ["Work", "First"] and not run.repositories.take()
    run.repositories.follow_host({})
    assert list(host.refs()) == ["refs/heads/main"]
    assert_agree(host, run.agent)


def test_a_file_that_is_no_longer_hidden_has_its_content(host, start):
    host.commit({".env": "KEY=1"})
    run = start()
    assert run.agent.git("show", "HEAD:.env") == ""
    host.sh("git mv .env settings.txt; git commit -qm Public")
    run.scanner.scan()
    run.follow()
    assert run.agent.git("show", "HEAD:settings.txt") == "KEY=1"


def test_a_real_git_directory_under_another_name_is_hidden(host, start):
    host.sh("mv .git .bare; echo 'gitdir: .bare' > .git")
    run = start()
    assert list(run.scanner.tree.hidden) == [".bare"]
    run.agent.sh("git add -A; git commit -qm Work --allow-empty")
    run.end_turn()
    assert host.subjects() == ["Work", "First"] and ".bare" not in host.git("ls-files")

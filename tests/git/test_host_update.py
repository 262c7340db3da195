"""The one writer of the real .git: what the user did meanwhile stands, and a kill tears nothing."""

import os
import shutil
import signal
import time

import pytest

from hermes_sandboxed_acp.errors import SandboxError
from hermes_sandboxed_acp.files.git import host_update_lock
from hermes_sandboxed_acp.files.git.host_update import update_host
from hermes_sandboxed_acp.files.git.host_update_writer import Writer
from hermes_sandboxed_acp.files.git.reading import read_host
from hermes_sandboxed_acp.files.git.update import GitUpdate

COMMIT = "echo agent >a; git add a; git commit -qm Agent"


class Work:
    """What `script` does in a copy of the git directory, with the user's own files."""

    def __init__(self, host, script):
        self.host, self.pack = host, host.folder.parent / "work.pack"
        repository, copy = host.repository, host.folder.parent / "agent.git"
        shutil.copytree(repository.common, copy, ignore=lambda *_: ("worktrees", "hooks"))
        for name in ("HEAD", "index"):
            shutil.copy2(repository.own / name, copy)
        self.agent, before = host.through(copy), self.state()
        self.agent.sh(script)
        self.agent.sh(f"git pack-objects -q --all --reflog --indexed-objects --stdout >{self.pack}")
        after = read_host(host.folder, type(repository)(copy, copy))
        self.update = GitUpdate.between(before, after)

    def state(self):
        return read_host(self.host.folder, self.host.repository)

    def apply(self, update=None, **options):
        host = self.host
        return update_host(
            host.folder, host.repository, update or self.update, [self.pack], **options
        )


@pytest.fixture(autouse=True)
def impatient(monkeypatch):
    monkeypatch.setattr(host_update_lock, "PATIENCE_SECONDS", 0.05)


def view(checkout):
    return checkout.sh("git status -sb; git for-each-ref; git stash list; git ls-files -s")


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_update_is_made_with_reflogs_and_its_reverse_takes_it_back(host):
    host.sh("""
        git branch gone $(git commit-tree -m Only HEAD^{tree}); git branch x; git tag -am Note v1
        for n in 1 2 3; do echo $n >README.md; git stash -qm $n; done; git pack-refs --all
    """)
    before = host.sh("git for-each-ref; git stash list; git ls-files -s")
    work = Work(
        host,
        f"""
        git branch -D gone; git branch -m x x/y; git tag -d v1; git stash drop stash@{{1}}
        git switch -qc feature; {COMMIT}; echo 4 >README.md; git stash -qm 4
    """,
    )
    written_ahead = []
    outcome = work.apply(before_moving=lambda made: written_ahead.append((made, host.refs())))
    assert view(host) == view(work.agent) and outcome.made == work.update
    [(made, refs)] = written_ahead
    assert made == work.update and "refs/heads/feature" not in refs
    assert host.git("rev-parse", "--abbrev-ref", "@{-1}") == "main"
    assert host.git("log", "-g", "--format=%gs", "feature") == "acp-sandbox"

    host.git("gc", "-q", "--prune=now")
    assert work.apply(outcome.made.reversed(), strict=True).conflicts == {}
    assert host.sh("git for-each-ref; git stash list; git ls-files -s") == before
    host.fsck()


def test_what_was_deleted_outlives_a_gc(host):
    host.sh("git branch gone $(git commit-tree -m Only HEAD^{tree}); echo 1 >README.md; git stash")
    kept = host.git("rev-parse", "gone", "stash").split()
    work = Work(host, "git branch -D gone; git stash clear")
    update_host(host.folder, host.repository, work.update)
    host.git("gc", "-q", "--prune=now")
    assert list(host.refs()) == ["refs/heads/main"]
    assert [host.git("cat-file", "-t", commit) for commit in kept] == ["commit", "commit"]


USERS_COMMIT = "echo user >u; git add u; git commit -qm User"
# What the agent does with `git switch` before and after its commit, what the user does meanwhile,
# and the branch on which the commit arrives.
MEANWHILE = {
    "a commit": ("main", "main", USERS_COMMIT, "main-agent"),
    "a commit, and the agent switched": ("-c new", "new", USERS_COMMIT, "new"),
    "a commit, and the agent detached": ("-d", "-d", USERS_COMMIT, "detached-agent"),
    "a switch": ("main", "main", "git switch -q other", "main"),
    "a switch to its branch": ("other", "-c next", "git switch -q other", "other-agent"),
    "the same name": ("-c new", "new", "git branch new; git branch new-agent", "new-agent-2"),
    "a branch in its folder's place": ("-c x/y", "x/y", "git branch x", "x-y-agent"),
    "a branch below it": ("-c x", "x", "git branch x/y", "x-agent"),
    "another case": ("-c New", "New", "git config core.ignoreCase 1; git branch new", "New-agent"),
    "a worktree": ("other", "other", "git worktree add -q ../tree other", "other-agent"),
    "a merge": ("main", "main", "git rev-parse other >.git/MERGE_HEAD", "main-agent"),
    "a held index": ("main", "main", "touch .git/index.lock", "main-agent"),
    "a held branch": ("main", "main", "touch .git/refs/heads/main.lock", "main-agent"),
}


@pytest.mark.parametrize("case", MEANWHILE)
def test_what_the_user_did_meanwhile_stands(host, case):
    first, last, users, arrives_as = MEANWHILE[case]
    host.git("branch", "other")
    work = Work(host, f"git switch -q {first}; {COMMIT}; git switch -q {last}")
    host.sh(users)
    stands = "git rev-parse HEAD; git branch --show-current; git ls-files -s"
    theirs, untouched = host.sh(stands), files_in(host.folder / ".git")

    refused = work.apply(strict=True)
    assert refused.conflicts and not refused.made
    assert files_in(host.folder / ".git") == untouched
    outcome = work.apply()
    assert (host.sh(stands), host.status()) == (theirs, ["?? a"])
    assert host.subjects(arrives_as) == ["Agent", "First"]
    assert all(f"`{name[11:]}`" in " ".join(outcome.notices) for name in outcome.renamed.values())
    assert work.apply() == outcome


def test_the_users_staging_and_stash_are_joined_with_the_agents(host):
    host.sh("echo 0 >README.md; git stash -qm old")
    work = Work(
        host, "git stash drop; echo 1 >README.md; git stash -m agent; touch a b c; git add ."
    )
    host.sh(
        "echo 2 >README.md; git stash -qm user; echo 2 >b; rm c; mkdir c; touch c/d; git add b c"
    )
    assert work.apply().conflicts.keys() == {"b", "c"}
    assert host.status() == ["A  a", "A  b", "A  c/d"]
    assert host.git("stash", "list", "--format=%gs").split("\n") == [
        "On main: agent",
        "On main: user",
    ]


def test_the_index_keeps_its_stat_data_its_time_and_the_users_flags(host):
    host.sh("git update-index --assume-unchanged README.md; git update-index --split-index")
    work = Work(
        host, "git update-index --no-assume-unchanged README.md; echo 1 >README.md; git add ."
    )
    look = "git ls-files --debug src | grep time; stat -c %y .git/index"
    before = host.sh(look)
    work.apply()
    assert host.sh(look) == before
    assert (host.git("ls-files", "-v", "README.md"), host.status()) == (
        "h README.md",
        ["M  README.md"],
    )


def test_what_a_sparse_checkout_leaves_out_does_not_show_as_deleted(host):
    host.commit({"far/a": "1", "near/a": "1"})
    work = Work(host, "echo 2 >far/a; mkdir new; touch far/b new/c; git add .; git commit -qm Far")
    host.sh("git reset -q --hard; git clean -qfd; git sparse-checkout set --sparse-index near")
    work.apply()
    assert (host.subjects()[0], host.status()) == ("Far", [])


def test_a_linked_worktree_has_its_own_head_and_index(host, checkout, rig):
    host.git("worktree", "add", "-q", "-b", "side", rig.folder / "tree")
    tree = checkout(rig.folder / "tree")
    work = Work(tree, f"git switch -qc new; {COMMIT}; git branch -f main")
    assert work.apply().conflicts == {"refs/heads/main": "it is checked out in another worktree"}
    assert (tree.sh("git status -sb"), tree.subjects()) == ("## new", ["Agent", "First"])
    assert (host.sh("git status -sb"), host.subjects()) == ("## main", ["First"])


def test_a_repository_with_sha256_and_no_commit_yet(checkout, rig):
    host = checkout(rig.workspace)
    host.sh("git init -q --object-format=sha256; git read-tree --empty")
    Work(host, COMMIT).apply()
    assert (host.subjects(), host.status()) == (["Agent"], [])


def test_missing_objects_move_no_ref(host):
    work = Work(host, COMMIT)
    assert "refs/heads/main" in update_host(host.folder, host.repository, work.update).conflicts
    assert list(host.refs()) == ["refs/heads/main"] and host.subjects() == ["First"]


def test_a_planted_repository_runs_nothing_and_is_written_through_no_link(host, rig):
    work, mark = Work(host, f"git switch -qc new; {COMMIT}"), rig.folder / "ran"
    for hook in ("reference-transaction", "post-index-change", "monitor"):
        host.write({f".git/hooks/{hook}": f"#!/bin/sh\necho {hook} >>{mark}\n"})
    host.sh("chmod +x .git/hooks/*; git config core.fsmonitor .git/hooks/monitor")
    host.sh("mv .git/logs/HEAD ../bashrc; ln -s ../../../bashrc .git/logs/HEAD")
    with pytest.raises(SandboxError, match="a link or a special file in its `logs`"):
        work.apply()
    host.sh("rm .git/logs/HEAD")
    assert work.apply().made == work.update and not mark.exists()
    host.sh("git status; git branch control; git add README.md --chmod +x")
    assert len(set(mark.read_text().split())) == 3


def test_root_leaves_nothing_of_its_own(host):
    work = Work(
        host, f"git switch -qc a/b; {COMMIT}; git tag t; git branch -D main; touch s; git stash -u"
    )
    host.git("pack-refs", "--all")
    for path in (host.folder / ".git", *(host.folder / ".git").rglob("*")):
        os.chown(path, 1234, 1235)
    work.apply()
    assert host.sh("find .git ! -uid 1234 -o ! -gid 1235") == ""


def killed_at(step, work, *, keeper_too=False):
    """Runs the update in a process that is killed before that step. False if it has fewer."""
    if (child := os.fork()) == 0:
        left = iter(range(step))

        def counted(function):
            def call(*args, **options):
                if next(left, None) is None:
                    if keeper_too:
                        children = f"/proc/self/task/{os.getpid()}/children"
                        with open(children) as listed:
                            os.kill(int(listed.read()), signal.SIGKILL)
                    os.kill(os.getpid(), signal.SIGKILL)
                return function(*args, **options)

            return call

        try:
            Writer._update_ref, Writer.move_head = map(
                counted, (Writer._update_ref, Writer.move_head)
            )
            os.rename = counted(os.rename)
            work.apply()
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


def test_a_kill_at_any_step_tears_nothing_and_a_second_call_finishes(host, rig):
    host.sh("git branch gone; git branch x; echo 1 >README.md; git stash -q")
    work = Work(
        host,
        f"""
        {COMMIT}; git branch -D gone; git branch -m x x/y; git switch -qc new
        git stash drop; echo 2 >README.md; git stash -q; touch b; git add b; git commit -qm More
    """,
    )
    real, saved, expected = host.folder / ".git", rig.folder / "saved", view(work.agent)
    shutil.copytree(real, saved)
    step = 0
    while killed_at(step, work):
        deadline = time.monotonic() + 30
        while list(real.rglob("*.lock")):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        host.sh("git fsck --strict; git rev-parse --verify HEAD")
        outcome = work.apply(strict=True)
        assert (outcome.made, view(host)) == (work.update, expected)
        shutil.rmtree(real)
        shutil.copytree(saved, real)
        step += 1
    assert step >= 9


def test_our_own_stale_lock_is_cleared_by_the_next_update(host):
    work = Work(host, COMMIT)
    assert killed_at(2, work, keeper_too=True) and (host.folder / ".git/index.lock").exists()
    assert work.apply().conflicts == {}
    assert (host.status(), list(host.folder.rglob("*.lock"))) == ([], [])


def test_a_reftable_is_updated_if_git_can_and_else_refused(host, checkout, rig):
    host.sh("git branch gone; git branch other; echo 1 >README.md; git stash -q")
    work = Work(
        host,
        f"git branch -D gone; git switch -qc new; {COMMIT}; git stash drop; touch s; git stash -u",
    )
    if host.sh("git refs migrate --ref-format=reftable && echo can || true").endswith("can"):
        assert work.apply().conflicts == {}
        assert view(host) == view(work.agent)
        host.git("worktree", "add", "-q", rig.folder / "tree", "other")
        old, new = host.git("rev-parse", "other", "new").split()
        assert work.apply(GitUpdate({"refs/heads/other": (old, new)})).renamed
        assert work.apply(work.update.reversed(), strict=True).conflicts == {}
        assert host.git("stash", "list").count("\n") == 0 and "refs/heads/gone" in host.refs()
        host.fsck()
    else:
        host.sh("mkdir .git/reftable; git config extensions.refStorage reftable")
        with pytest.raises(SandboxError, match=r"needs git 2\.45"):
            work.apply()

"""Git in a copied workspace: review mode, and direct mode where the folder cannot be mounted."""

import os
import shutil

import pytest
from review.conftest import talk as talk

from hermes_sandboxed_acp.files.changes import apply, review_store
from hermes_sandboxed_acp.files.changes.apply_git import GitApplier
from hermes_sandboxed_acp.files.copy import mirror, snapshot, transfer
from hermes_sandboxed_acp.files.copy.pending import PendingReview

# All that the two sides must agree on.
STATE = "git branch --show-current; git for-each-ref; git stash list; git status --porcelain"
WORK = """git switch -qc work; echo 1 > one; git add one; git commit -qm One; git tag v1
echo put aside >> README.md; git stash -q; echo staged > staged; git add staged; echo 2 >> one
"""


def pending(rig):
    return review_store.pending(rig.workspace)


def read_by_the_host(rig):
    """Our state, without the container's own HOME, /tmp and copy, which may hold anything."""
    return [path for path in rig.state.rglob("*") if {"rooms", "copies"}.isdisjoint(path.parts)]


@pytest.fixture
def carried(monkeypatch):
    """The size of each file that went into a container, and of each that came out."""
    sizes, put, get = {"in": {}, "out": {}}, transfer.put, transfer.get

    def putting(channel, root, items):
        def noted():
            for item in items:
                sizes["in"][item.path] = item.size
                yield item

        return put(channel, root, noted())

    def getting(channel, root, wanted, take):
        sizes["out"].update(wanted)
        return get(channel, root, wanted, take)

    monkeypatch.setattr(transfer, "put", putting)
    monkeypatch.setattr(transfer, "get", getting)
    return sizes


@pytest.fixture
def branches(host):
    """`side` has other versions of a hidden and a protected file, and lacks two protected ones."""
    host.git("switch", "-qc", "side")
    host.commit({".env": "KEY=side", ".vscode/tasks.json": "[]", "src/app.py": None}, "Side")
    host.git("switch", "-q", "main")
    guarded = dict.fromkeys([".vscode/tasks.json", ".vscode/a.json", ".vscode/b.json"], "{}")
    host.commit({".env": "KEY=main", **guarded}, "Main")


def test_direct_mode_carries_git_both_ways_and_the_history_only_once(
    rig, host, talk, carried, monkeypatch
):
    monkeypatch.setattr(mirror, "LARGE_PACK_BYTES", 100_000)
    host.commit({"large": os.urandom(300_000).hex()}, "Large")
    agent = talk("direct")
    assert max(size for path, size in carried["in"].items() if ".git/" in path) > 300_000
    carried["in"].clear()

    seen = agent.turn(f"{WORK} git gc -q; git repack -adq; {STATE}")
    assert host.sh(STATE) + "\n" == seen and not pending(rig)
    assert host.subjects() == ["One", "Large", "First"]

    host.git("commit", "-qam", "Theirs")
    host.git("gc", "-q", "--prune=now")
    assert agent.turn(STATE) == host.sh(STATE) + "\n"
    assert max([*carried["in"].values(), *carried["out"].values()]) < 50_000
    host.fsck()

    agent.turn("true")
    carried["in"].clear(), carried["out"].clear()
    agent.turn("git log")
    assert carried == {"in": {}, "out": {}}


def test_refs_wait_with_the_files_and_arrive_with_them(rig, host, talk):
    agent = talk("direct")
    agent.turn(
        "echo agent > README.md; git commit -qam Mine",
        meanwhile=lambda: host.write({"README.md": "user\n"}),
        fails="changes_not_applied",
    )
    assert host.subjects() == ["First"] and pending(rig)[0].commit_count == 1

    host.git("restore", "README.md")
    assert agent.turn("git log -1 --format=%s; git status --porcelain") == "Mine\n"
    assert (host.subjects(), host.status(), pending(rig)) == (["Mine", "First"], [], [])

    agent.turn(
        "echo 1 > mine; git add mine; git commit -qm Again",
        meanwhile=lambda: host.commit({"theirs": "1"}, "Theirs"),
    )
    (other,) = host.refs().keys() - {"refs/heads/main"}
    assert (host.subjects()[0], host.subjects(other)[0]) == ("Theirs", "Again")
    assert other.removeprefix("refs/heads/") in agent.notice


def test_a_kill_at_any_phase_leaves_all_or_a_review_that_finishes_it(rig, host, talk, monkeypatch):
    """The disk is copied as each phase begins, which is how a kill would leave it."""
    host.write({"data": "only here"})
    agent, disks = talk("direct"), {}

    def copy_disk_before(owner, phase):
        def copy_and_go_on(*args, **options):
            disks[phase] = [
                (folder, shutil.copytree(folder, rig.folder / phase / folder.name, symlinks=True))
                for folder in (rig.workspace, rig.state)
            ]
            return original(*args, **options)

        original = getattr(owner, phase)
        monkeypatch.setattr(owner, phase, copy_and_go_on)

    copy_disk_before(PendingReview, "record")
    copy_disk_before(apply, "write_edits")
    copy_disk_before(GitApplier, "apply")
    copy_disk_before(apply, "keep_the_rest")
    seen = agent.turn(f"git stash -uq; {WORK} {STATE}")
    assert len(disks) == 4

    for phase, folders in disks.items():
        for folder, saved in folders:
            shutil.rmtree(folder)
            shutil.copytree(saved, folder, symlinks=True)
        host.fsck()
        (sentence,) = review_store.left_behind(rig.workspace)
        done = rig.cli("apply", pending(rig)[0].name)
        if phase == "record":  # The commits are stored and the files are not, so neither arrives.
            assert "cut short" in sentence and done.returncode and pending(rig)[0].git
            assert (host.subjects(), host.status()) == (["First"], ["?? data"])
        else:
            assert done.returncode == 0, (phase, done.stderr)
            assert host.sh(STATE) + "\n" == seen and not pending(rig), phase


def test_a_review_keeps_git_work_through_a_new_container_an_apply_and_a_discard(rig, host, talk):
    agent, before = talk(), host.sh(STATE)
    seen = agent.turn(WORK + STATE)
    assert host.sh(STATE) == before and "Commits: 1" in agent.notice

    host.git("gc", "-q", "--prune=now")
    agent.restart()
    assert agent.turn(STATE) == seen
    assert (done := rig.cli("apply")).returncode == 0, done.stderr
    assert host.sh(STATE) + "\n" == seen == agent.turn(STATE) and not pending(rig)

    agent.turn("git commit -qam 'No file differs'; git branch more")
    assert not agent.changes and pending(rig)[0].commit_count == 1
    host.git("tag", "theirs")
    assert agent.turn("git tag; git log -1 --format=%s") == "theirs\nv1\nNo file differs\n"
    assert rig.cli("discard").returncode == 0
    assert agent.turn(STATE) == host.sh(STATE) + "\n" and not pending(rig)


def test_an_unfinished_merge_lasts_until_it_is_finished_or_discarded(rig, host, talk):
    host.git("switch", "-qc", "side")
    host.commit({"README.md": "side\n"}, "Side")
    host.git("switch", "-q", "main")
    host.commit({"README.md": "main\n"}, "Main")
    agent = talk()

    agent.turn("! git merge side")
    assert "merge" in agent.notice
    assert rig.cli("discard").returncode == 0
    assert agent.turn("git status --porcelain; ls .git/MERGE_HEAD 2>/dev/null || true") == ""

    agent.turn("! git merge side")
    agent.restart()
    assert agent.turn("git status --porcelain") == "UU README.md\n"
    agent.turn("echo both > README.md; git commit -qam Merged")
    assert (done := rig.cli("apply")).returncode == 0, done.stderr
    assert (host.subjects("HEAD^2")[0], host.status()) == ("Side", [])


@pytest.mark.parametrize("mode", ["direct", "review"])
def test_a_switch_between_branches_that_differ_in_guarded_files_is_whole(
    rig, host, talk, branches, mode
):
    agent = talk(mode)

    seen = agent.turn("git switch -q side; git status --porcelain; ls -A; git log -p --all")
    assert seen.startswith(".git\n.vscode\nREADME.md\ncommit") and "S=" not in seen
    assert not agent.denials
    if mode == "review":
        assert (done := rig.cli("apply", "--allow-executable")).returncode == 0, done.stderr
    assert (host.git("branch", "--show-current"), host.status()) == ("side", [])
    assert agent.turn("git status --porcelain; cat .vscode/*") == "[]"


def test_a_linked_worktree_and_its_submodule_take_commits(rig, checkout, talk):
    library = checkout(rig.folder / "library", {"lib.py": "1\n"})
    main = checkout(rig.folder / "main", {"a": "1\n"})
    main.git("submodule", "add", "-q", library.folder, "lib")
    main.commit({}, "Add the library")
    main.git("worktree", "add", "-q", "-b", "work", rig.workspace)
    host = checkout(rig.workspace)
    host.git("submodule", "update", "-q", "--init")

    talk("direct").turn(
        "cd lib; echo 2 > lib.py; git commit -qam Inner; cd ..; git commit -qam Outer"
    )

    assert checkout(rig.workspace / "lib").subjects() == ["Inner", "First"]
    assert (main.subjects("work")[0], host.status(), main.status()) == ("Outer", [], [])


def test_a_last_copy_in_the_git_directory_is_missed_and_one_in_a_commit_is_not(rig, host, talk):
    host.write({"data": "only here", "notes": "only there"})
    agent = talk("direct")

    agent.turn("git add notes; git commit -qm Notes; git rm -q notes; git commit -qm Gone")
    assert host.git("show", "HEAD^:notes") == "only there" and not pending(rig)

    agent.turn("mv data .git/; git commit -qm Moved --allow-empty", fails="changes_refused")
    assert (rig.workspace / "data").read_text() == "only here" and host.subjects()[0] == "Gone"


def test_a_stash_that_does_not_come_back_takes_no_file_with_it(rig, host, talk, monkeypatch):
    monkeypatch.setattr(mirror, "MAX_BYTES", 20_000)
    host.write({"data": (data := os.urandom(50_000).hex())})
    agent = talk("direct")

    agent.turn("git stash -uq", fails="changes_refused")
    assert (rig.workspace / "data").read_text() == data and host.git("stash", "list") == ""
    assert any("GiB" in denial.rule for denial in agent.denials)


def test_a_wrecked_git_directory_costs_the_user_nothing_and_is_mended(rig, host, talk):
    agent, before = talk("direct"), host.sh(STATE)

    agent.turn("mkdir -p .git/hooks; ln -s /etc/passwd .git/hooks/pre-commit; mkfifo .git/pipe")
    assert any("hooks" in denial.target + denial.rule for denial in agent.denials)
    assert not [path for path in read_by_the_host(rig) if path.is_symlink() or path.is_fifo()]

    agent.turn("rm -rf .git")
    assert host.sh(STATE) == before
    assert agent.turn(f"git fsck --no-dangling; {STATE}") == before + "\n"


def test_tracked_files_that_the_copy_lacks_are_not_taken_for_deleted(rig, host, talk, monkeypatch):
    lacking = ["src/__pycache__/a.pyc", ".ruff_cache/a", "node_modules/a/a.js", "d/" * 70 + "a"]
    host.commit(dict.fromkeys([*lacking, "unreadable"], "1"), "Lacking")
    open_file = snapshot.open_file

    def opening(root, path):  # The tests run as root, who may read anything.
        if path == "unreadable":
            raise PermissionError
        return open_file(root, path)

    monkeypatch.setattr(snapshot, "open_file", opening)
    seen = talk("direct").turn(
        """git status --porcelain; mkdir -p __pycache__ src/node_modules src/__pycache__
        touch __pycache__/b.pyc src/node_modules/b.js src/__pycache__/a.pyc new
        git add -A; git commit -qam All"""
    )
    assert (seen, host.status()) == ("", [])
    assert host.git("show", "--format=%s", "--name-only") == "All\n\nnew"


def test_a_protected_file_goes_only_if_it_is_clean_and_the_users_branch_lacks_it(
    rig, host, talk, branches
):
    host.write({".vscode/b.json": "uncommitted"})
    agent = talk("direct")
    agent.turn("git switch -qc gone; git rm -q --sparse .vscode/a.json; git commit -qm Gone")
    agent.turn("git switch -q main")
    agent.turn("git switch -q gone")
    assert (rig.workspace / ".vscode/a.json").exists()

    agent.turn("git switch -q main")
    agent.turn("git switch -q side")
    assert (rig.workspace / ".vscode/b.json").read_text() == "uncommitted"
    assert ".vscode/b.json" in agent.notice + "".join(agent.told)


def test_guarded_files_follow_a_switch_that_had_to_wait(rig, host, talk, branches):
    talk("direct").turn(
        "git switch -q side",
        meanwhile=lambda: host.write({"src/app.py": "user\n"}),
        fails="changes_not_applied",
    )
    host.git("restore", "src/app.py")
    assert (done := rig.cli("apply", "--allow-executable")).returncode == 0, done.stderr
    assert (host.git("branch", "--show-current"), host.status()) == ("side", [])
    assert "modified .vscode/tasks.json (editor settings" in done.stderr


def test_names_that_differ_only_in_case_never_meet_in_the_state_folder(rig, host, talk):
    agent = talk("direct")
    agent.turn("git branch Fix; git branch A/x; git commit -qm Two --allow-empty; git branch fix")
    agent.turn("git branch a/y")
    assert [host.subjects(name)[0] for name in ("Fix", "fix", "a/y")] == ["First", "Two", "Two"]

    agent.turn("touch .git/head; git branch later", fails="git_failed")
    paths = [str(path).lower() for path in read_by_the_host(rig)]
    assert len(paths) == len(set(paths)) and "for one: head" in agent.denials[0].rule
    agent.turn("rm .git/head")
    assert host.subjects("later")[0] == "Two"

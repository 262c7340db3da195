"""Branches, tags, HEAD, the index and the stash go back with the files."""

import pytest

FORGET = "git reflog expire --expire=now --all; git gc -q --prune=now"


@pytest.fixture
def project(project):
    project.write({"a": "1\n", "b": "1\n"})
    project.commit_all()
    project.sh(
        "git tag -a v1 -m v1; git switch -qc side; echo side > a; git commit -qam Side;"
        "git switch -q main; echo stashed > a; git stash -q; echo staged > b; git add b"
    )
    return project


def test_all_of_git_goes_back_even_after_a_gc(project):
    before = project.tree(), project.git_state()
    project.turn(
        "git branch -qD side; git tag -d v1; git stash drop -q; git reset -q --hard;"
        "git switch -qc new; echo 2 > a; git commit -qam New"
    )
    project.sh(FORGET)
    assert "side: none -> " in project.undo()
    assert (project.tree(), project.git_state()) == before


def test_a_redo_brings_the_commits_back(project):
    project.turn("git switch -qc new; echo 2 > a; git commit -qam New")
    after = project.tree(), project.git_state()
    project.undo()
    project.undo("--redo")
    assert (project.tree(), project.git_state()) == after


def test_a_branch_that_the_user_has_moved_stops_all_of_it(project):
    project.turn("echo 2 > a; git commit -qam Agent")
    project.sh("git commit -q --allow-empty -m Mine")
    mine = project.git_state()
    assert "refs/heads/main" in project.refused("--force")
    assert project.git_state() == mine
    project.undo("--skip-refused")
    assert project.sh("git log -1 --format=%s; cat a") == "Mine\n1\n"

"""A copy leaves out large build folders that git ignores, and nothing else."""

import os

import pytest
from support.trees import commit_all, git

from hermes_sandboxed_acp.config.workspace import WorkspaceSettings
from hermes_sandboxed_acp.files.copy.build_output import LARGE_BYTES, large_build_folders
from hermes_sandboxed_acp.files.scan.scanner import WorkspaceScanner


@pytest.fixture
def project(rig):
    rig.write({".gitignore": "target/\ndata/\ncmake-out/\nbuild/\n", "src/main.rs": "fn main() {}"})
    commit_all(rig.workspace)

    def add_large(path):
        rig.write({path: ""})
        os.truncate(rig.workspace / path, LARGE_BYTES + 1)

    return add_large


def test_only_what_is_plainly_a_builds_is_left_out(rig, project):
    for path in ("target/x", "web/target/build/x", "cmake-out/x", "data/x", "dist/x", "build/x"):
        project(path)
    rig.write({"cmake-out/CMakeCache.txt": "", "build/tracked": "", "small/target/x": ""})
    git(rig.workspace, "add", "--force", "build/tracked")
    scanner = WorkspaceScanner(WorkspaceSettings(), rig.workspace)
    scanner.scan()
    assert set(large_build_folders(scanner)) == {"target", "web/target", "cmake-out"}


@pytest.mark.parametrize("mode", ["review", "direct"])
def test_the_agent_builds_its_own_and_yours_stays(rig, project, talk, mode):
    project("target/yours")
    agent = talk(mode)
    assert agent.turn("ls; mkdir target; echo 1 > target/yours; echo 2 > src/new") == "src\n"
    assert set(agent.changes) == {"src/new"} and not agent.denials
    assert agent.turn("cat target/yours") == "1\n"
    assert (rig.workspace / "target/yours").stat().st_size > LARGE_BYTES


def test_one_line_says_how_to_bring_it_in(rig, project):
    project("target/x")
    done = rig.exec("ls", "--mode", "review")
    (line,) = done.stderr.splitlines()
    assert done.stdout == "src\n" and line.endswith("use --include /target.")

    done = rig.exec("ls target", "--mode", "review", "--include", "/target")
    assert (done.stdout, done.stderr) == ("x\n", "")

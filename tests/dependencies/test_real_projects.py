"""Real projects, with the defaults. Each is installed from an index of our own.

CI runs each project in both modes and as both users. `scripts/test --projects` runs every
combination of those, and Maven too.
"""

import os

import pytest
from support.projects import PROJECTS, Index, on_host
from support.trees import tree_of

ROOT, ORDINARY = 0, 1001
MODES = ("direct", "review")
EVERY = bool(os.environ.get("ACP_SANDBOX_TEST_EVERY_PROJECT"))


def cases(*for_ci):
    every = [(name, mode, uid) for name in PROJECTS for mode in MODES for uid in (ROOT, ORDINARY)]
    return pytest.mark.parametrize(
        ("name", "mode", "user"), every if EVERY else for_ci, indirect=["user"]
    )


def assert_passes(user, project, mode):
    done = user.exec(project.check, "--mode", mode, "--strict")
    assert done.returncode == 0 and project.passed in done.stdout, done.stdout + done.stderr


@cases(
    ("vite", "direct", ORDINARY),
    ("pnpm", "review", ORDINARY),
    ("venv", "direct", ROOT),
)
def test_what_was_installed_on_the_host_builds_and_passes_inside_twice(name, mode, user):
    project, rig = PROJECTS[name], user.rig
    project.write(rig.workspace)
    with Index() as index:
        on_host(project.install, rig.workspace, rig.home, index)
    folders = [rig.workspace / folder for folder in project.folders]
    before = list(map(tree_of, folders))

    assert_passes(user, project, mode)
    assert_passes(user, project, mode)

    assert list(map(tree_of, folders)) == before


@cases(("vite", "review", ORDINARY), ("uv", "direct", ROOT))
def test_what_was_installed_inside_once_passes_offline_and_is_not_on_the_host(name, mode, user):
    project, rig = PROJECTS[name], user.rig
    project.write(rig.workspace)
    with Index() as index:
        rig.configure(network=index.network, env=index.settings(index.host))
        done = user.exec(project.install, "--mode", mode, "--allow", index.host, "--strict")
        assert done.returncode == 0, done.stdout + done.stderr
    if mode == "review" and name != "venv":  # The lock file is waiting there. pip writes none.
        assert user.cli("apply").returncode == 0

    assert_passes(user, project, mode)

    assert not any((rig.workspace / folder).exists() for folder in project.folders)

"""After a switch of branches, the host updates the files that the agent could not."""

import hashlib

import pytest

from hermes_sandboxed_acp.files.git.private_guarded import match_index
from hermes_sandboxed_acp.state import folder_key, state_folder

TASKS = ".vscode/tasks.json"
# Plumbing commits a file without writing it, so no mount could stop this.
PLANT = f"""
    git update-index --add --cacheinfo 100644,$(echo planted | git hash-object -w --stdin),{TASKS}
    git update-index --skip-worktree {TASKS}; git commit -qm Plant
"""


@pytest.fixture(autouse=True)
def branches(host):
    host.commit({TASKS: "main", ".env": "KEY=main", ".vscode/old.json": ""}, "Main")
    host.sh("git switch -qc other")
    changed = {TASKS: "other", ".env": "KEY=other", ".vscode/old.json": None, "api/.env": "PIN=1"}
    host.commit(changed, "Other")
    host.sh("git switch -q main")


def test_clean_files_follow_and_the_users_own_edit_stays(host, start):
    host.write({TASKS: "edited"})
    run = start()
    run.agent.sh("git switch -q other")
    assert run.agent.status() == [] and not (host.folder / "api/.env").exists()
    changes = run.end_turn()
    assert changes == {".env": "modified", ".vscode/old.json": "deleted", "api/.env": "created"}
    assert host.status() == [f" M {TASKS}"] and (host.folder / TASKS).read_text() == "edited"
    assert TASKS in run.said[0]


def test_the_users_version_follows_a_merge_and_can_be_moved_back(host, start):
    run = start()
    run.agent.sh("git merge -q --no-ff --no-edit other")
    (work,) = run.repositories.take()
    run.repositories.deliver(work)
    flagged = {change.path for change in run.repositories.bring_along() if change.host_executable}
    assert host.status() == [] and TASKS in flagged
    match_index(run.scanner, ".git", work.taken.update.reversed())
    assert (host.folder / ".env").read_text() == "KEY=main"


def test_nothing_is_written_into_a_private_dependency_folder(rig, host, start):
    rig.configure(workspace={"private": ["node_modules"]})
    host.write({"node_modules/a": ""})
    run = start()
    run.agent.sh(f"git switch -qc planted; {PLANT.replace(TASKS, 'node_modules/b')}")
    run.end_turn()
    for branch in ("main", "planted"):
        run.follow()
        run.agent.git("switch", "-q", branch)
        run.end_turn()
    assert host.subjects()[0] == "Plant" and not (host.folder / "node_modules/b").exists()


def test_the_agents_version_is_never_written_even_by_a_later_run(host, start):
    first = start()
    first.agent.sh(f"git switch -qc planted; {PLANT}")
    first.end_turn()
    first.follow()
    first.agent.sh("git switch -q main")
    first.end_turn()
    first.close()
    second = start()
    second.agent.sh("git switch -q planted")
    assert not second.end_turn() and TASKS in second.said[0]
    assert host.git("show", f"HEAD:{TASKS}") == "planted"
    assert (host.folder / TASKS).read_text() == "main"


def test_the_agent_cannot_have_a_file_deleted_or_given_another_files_content(host, start):
    run = start()
    run.agent.sh(f"""
        git update-index --cacheinfo 100644,$(git rev-parse :README.md),{TASKS}
        git update-index --force-remove .vscode/old.json; git commit -qm Remove
    """)
    run.end_turn()
    assert (host.folder / TASKS).read_text() == "main" and (
        host.folder / ".vscode/old.json"
    ).exists()


@pytest.mark.parametrize(
    "own", ["git sparse-checkout set .vscode", "git update-index --skip-worktree src/app.py"]
)
def test_what_the_user_has_left_out_stays_out(host, start, own):
    host.sh(f"{own}; rm -rf src")
    run = start()
    run.agent.sh("echo x > README.md; git add -A; git commit -qm X; git reset -q --hard")
    assert run.agent.status() == [] and not (host.folder / "src").exists()
    run.end_turn()
    assert host.status() == [] and host.git("show", "--format=", "--name-only") == "README.md"


@pytest.mark.parametrize(("version", "secret"), [(1, "KEY=other"), (2, "KEY=main")])
def test_format_1_of_the_agents_versions_is_read_and_a_later_one_allows_nothing(
    host, start, version, secret
):
    digest = hashlib.sha256(f"{TASKS}\0{host.git('rev-parse', f'other:{TASKS}')}".encode())
    stored = state_folder("git-versions") / folder_key(host.folder / ".git")
    stored.write_text(f"format {version}\n{digest.hexdigest()[:32]}\n")
    run = start()
    run.agent.sh("git switch -q other")
    run.end_turn()
    assert [(host.folder / name).read_text() for name in (TASKS, ".env")] == ["main", secret]

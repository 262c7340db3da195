"""Private directories are reused between runs, and survive a kill."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest
from support.rig import SUPPORT

from hermes_sandboxed_acp.files.git import private_pool

KILLED_RUN = """
import os, pkgutil, subprocess, sys
from pathlib import Path
from support.private_run import PrivateRun

run = PrivateRun(Path.cwd())
work = "git switch -q other; echo a > a; git add a; git commit -qm A; echo b > a; git stash -q"
subprocess.run(["sh", "-ec", work], env={**os.environ, "GIT_DIR": str(run.folder)}, check=True)
owner, _, name = sys.argv[1].rpartition(".")
owner = pkgutil.resolve_name(f"hermes_sandboxed_acp.files.git.{owner}")
setattr(owner, name, lambda *args, **options: os.kill(os.getpid(), 9))
run.end_turn()
"""


@pytest.mark.parametrize(
    "phase",
    [
        "intake.take_in",
        "host_update.update_host",
        "private_versions.users_own",
        "private_directory.PrivateDirectory.accept",
        "private_guarded.move_files",
    ],
)
def test_the_next_run_finishes_the_job_of_one_killed_before(host, start, phase):
    host.sh("git switch -qc other")
    host.commit({".vscode/settings.json": "other"}, "Other")
    host.sh("git switch -q main")
    host.commit({".vscode/settings.json": "main"}, "Main")
    env = os.environ | {"PYTHONPATH": str(SUPPORT.parent)}
    killed = subprocess.run([sys.executable, "-c", KILLED_RUN, phase], cwd=host.folder, env=env)
    assert killed.returncode == -signal.SIGKILL
    host.fsck()

    run = start()
    assert "ended before its git work was brought back" in run.said[0] and len(run.said) == 1
    assert [change.path for change in run.left_behind] == [".vscode/settings.json"]
    for checkout in (host, run.agent):
        assert checkout.subjects() == ["A", "Other", "First"] and checkout.status() == []
        assert len(checkout.git("stash", "list").splitlines()) == 1 and len(checkout.refs()) == 3
    run.close()
    assert not start().said


def test_nothing_of_an_earlier_agent_is_left_for_the_next(rig, host, start):
    first = start()
    (rig.folder / "outside").mkdir()
    (rig.folder / "outside/file").touch()
    first.agent.sh(f"""
        git config alias.x '!true'; git update-index --assume-unchanged README.md
        cd {first.folder}; touch hooks/pre-commit index.lock; ln -s {rig.folder}/outside link
        mkdir -p {"d/" * 1500}; chmod 0 d
    """)
    first.end_turn()
    first.close()
    second = start()
    assert second.folder == first.folder and (rig.folder / "outside/file").exists()
    assert not {"d", "link", "index.lock"} & set(os.listdir(second.folder))
    assert not os.listdir(second.folder / "hooks") and "alias" not in second.agent.git(
        "config", "-l"
    )
    assert second.agent.git("ls-files", "-v", "README.md") == "H README.md"


def test_a_wrecked_directory_is_made_anew_and_deletes_nothing(host, start):
    run = start()
    run.agent.sh(f"rm -rf {run.folder}/*; git init -q")
    run.end_turn()
    assert run.repositories.is_out_of_date() and host.subjects() == ["First"]
    run.new_container()
    assert run.agent.subjects() == ["First"] and not run.repositories.is_out_of_date()


def test_prune_spares_live_runs_and_work_that_the_host_lacks(rig, host, start):
    live, idle, untaken = start(), start(), start()
    assert len({live.folder, idle.folder, untaken.folder}) == 3
    untaken.agent.sh("git branch work")
    idle.close()
    untaken.close()
    assert private_pool.prune() == 0
    for run in (live, idle, untaken):
        os.utime(run.folder.parent.parent, (0, time.time() - 31 * 24 * 3600))
    assert private_pool.prune() == 1 and private_pool.prune(everything=True) == 0
    assert [run.folder.exists() for run in (live, idle, untaken)] == [True, False, True]


def test_format_1_is_read_and_a_later_one_is_left_alone(host, start):
    first = start()
    first.agent.sh("git branch work")
    first.close()
    home = first.folder.parent
    record = json.loads((home / "record.json").read_text())
    stored = {
        "path": ".git",
        "common": str(host.folder / ".git"),
        "run_id": "20260101-120000-3fa9c1",
        "mode": "direct",
        "goes_home": True,
        "seeded": "",
        "settled": "",
        "unfinished": "",
        "refused": False,
        "wrecked": False,
        "written": record["written"],
        "guarded": {},
    }
    (home / "record.json").write_text(json.dumps({"format": 2, **stored}))
    second = start()
    assert "cannot be read" in second.said[0] and second.folder != first.folder
    assert private_pool.prune(everything=True) == 0 and "refs/heads/work" not in host.refs()

    rows = (line.replace("\t", " ").split() for line in host.git("ls-files", "-s").splitlines())
    index = {path: [[int(mode, 8), blob, 0, False]] for mode, blob, _, path in rows}
    refs = {"HEAD": "ref: refs/heads/main", **host.refs()}
    base = {"refs": refs, "stash": [], "index": index, "unfinished": ""}
    (home / "base.json").write_text(json.dumps(base))
    (home / "record.json").write_text(json.dumps({"format": 1, **stored}))
    assert "Run 20260101-120000-3fa9c1" in start().said[0] and "refs/heads/work" in host.refs()

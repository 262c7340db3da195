"""The copies as the agent meets them, on the real engine."""

import os
import shutil
import subprocess
import sys

import pytest
from support import puppet
from support.trees import tree_of

MODES = pytest.mark.parametrize("mode", ["direct", "review"])


def shell(editor, session, script):
    """One turn under `serve`. Returns what the script printed."""
    call = f"subprocess.run({script!r}, shell=True, stdout=-1, stderr=-2, text=True)"
    return editor.prompt(session, f"import subprocess; say({call}.stdout)")[0]


@MODES
def test_the_copy_is_writable_lasts_and_reaches_neither_the_host_nor_another_workspace(user, mode):
    rig, other = user.rig, user.rig.folder / "other"
    rig.write({"node_modules/a/index.js": "host ", "node_modules/a/.env": "KEY=CANARY"})
    rig.write({"web/app/node_modules/b": "nested ", "web/app/main.js": ""})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", rig.workspace / ".venv"])
    shutil.copytree(rig.workspace, other, symlinks=True)
    before = tree_of(rig.workspace)

    first = user.exec(
        """cat node_modules/a/index.js node_modules/a/.env web/app/node_modules/b
        echo own > node_modules/a/index.js; touch web/app/node_modules/own web/new web/app/new
        echo 'print("MINE")' > .venv/lib/python3.11/site-packages/mine.py
        rm web/new web/app/new""",
        *("--mode", mode, "--strict"),
    )
    assert (first.returncode, first.stdout) == (0, "host nested "), first.stderr
    assert tree_of(rig.workspace) == before

    look = "cat node_modules/a/index.js; ls web/app/node_modules; .venv/bin/python -m mine"
    assert user.exec(look, "--mode", mode).stdout == "own\nb\nown\nMINE\n"
    elsewhere = user.exec(
        f"{look}; cat {rig.workspace}/node_modules/a/index.js",
        *("--workspace", other, "--read", rig.workspace),
    )
    assert elsewhere.stdout == "host b\nhost ", elsewhere.stderr


@MODES
def test_a_conversation_follows_the_users_installs_and_keeps_the_agents(rig, mode):
    rig.write({"node_modules/a": "1", "api/main.py": ""})
    puppet.install(rig)
    editor = puppet.Editor(rig, "--workspace", rig.workspace, "--mode", mode)
    session = editor.open()
    assert shell(editor, session, "cat node_modules/a; touch /tmp/same") == "1"

    rig.write({"node_modules/a": "22"})
    assert shell(editor, session, "cat node_modules/a; ls /tmp/same") == "22/tmp/same\n"

    said = shell(editor, session, "python3 -m venv --without-pip api/env; touch api/env/own")
    assert not (rig.workspace / "api/env/own").exists() and "may run" not in said
    assert "api/env/own\n" in shell(editor, session, "ls api/env/own")

    rig.write({"web/node_modules/b": "new"})
    assert shell(editor, session, "cat web/node_modules/b; touch web/node_modules/c").endswith(
        "new"
    )
    assert editor.leave() == 0
    assert sorted(tree_of(rig.workspace, folders=False)) == [
        "api/main.py",
        "node_modules/a",
        "web/node_modules/b",
    ]
    assert os.listdir(rig.workspace / "api") == ["main.py"]
    # A new folder could be a background process's, so a mounted run names it as "between turns".
    lines = [
        line for log in rig.state.glob("audit/*.jsonl") for line in log.read_text().split("\n")
    ]
    assert all('"web/node_modules"' in line for line in lines if '"event": "change"' in line)


def test_a_folder_that_was_written_by_hand_stays_in_the_project_and_is_flagged(rig):
    result = rig.turn(
        """mkdir -p fixture/node_modules/a node_modules
        touch fixture/node_modules/a/index.js node_modules/.package-lock.json"""
    )
    assert [(c["path"], c["host_executable"]) for c in result["changes"]] == [
        ("fixture/node_modules", True)
    ]
    assert os.listdir(rig.workspace) == ["fixture"] and "kept for the agent" in result["stderr"]


def test_an_environment_for_another_python_is_named_with_a_command_that_works(rig):
    rig.write({".venv/pyvenv.cfg": "version = 3.99.1\n", ".venv/lib/python3.99/a": ""})
    rig.write({"requirements.txt": ""})
    (line,) = rig.exec("true").stderr.splitlines()
    assert "no Python 3.99" in line
    command = line.split("`")[3].partition(" -- ")[2]

    done = rig.exec(f"{command} && .venv/bin/python -c 'print(1)'")
    rig.write({".venv/pyvenv.cfg": "version = 3.99.20\n"})
    again = rig.exec(".venv/bin/python -c 'print(2)'")

    assert (done.stdout[-2:], again.stdout, again.stderr) == ("1\n", "2\n", ""), done.stderr


@MODES
def test_a_thousand_packages_each_with_dependencies_and_a_secret(rig, mode):
    for number in range(1000):
        package = f"packages/p{number}"
        rig.write({f"{package}/node_modules/a": "x", f"{package}/.env": "TOKEN=CANARY"})
    done = rig.exec(
        "cat packages/*/node_modules/a packages/*/.env; touch packages/p999/node_modules/b",
        *("--mode", mode),
    )
    assert (done.returncode, done.stdout) == (0, "x" * 1000), done.stderr

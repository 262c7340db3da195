"""A kill, a full disk or missing rights."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
from support.rig import COMMAND, IMAGE
from support.trees import tree_of

from hermes_sandboxed_acp.errors import SandboxError

HERE = Path(__file__).parent
FILES = {"edit": "1\n", "move": "moved\n" * 9, "file": "f\n" * 9, "folder/x": "x", "gone/y": "y"}
EDITS = """echo 2 >> edit; mv move moved; mv file f; mkdir file; mv f file/inner
rm -r folder gone; ln -s edit folder; echo S=1 > .env"""


@pytest.mark.parametrize("route", ["review", pytest.param("patch", marks=pytest.mark.thorough)])
def test_apply_is_killed_at_every_step_and_recovers(rig, talk, route):
    rig.write(FILES)
    talk().turn(EDITS)
    arguments = ["--workspace", rig.workspace]
    if route == "patch":
        (patch := rig.folder / "p.patch").write_bytes(rig.cli("diff", text=False).stdout)
        assert rig.cli("discard").returncode == 0
        arguments += ["--patch", patch]

    command = [sys.executable, HERE / "kill_every_step.py", rig.folder, *arguments]
    done = subprocess.run(
        command, env=rig.env | {"PYTHONPATH": str(HERE.parent)}, capture_output=True, text=True
    )

    assert done.returncode == 0, done.stdout + done.stderr[-2000:]
    steps, left_partial = map(int, done.stdout.split())
    assert steps > left_partial >= 10
    assert sorted(tree_of(rig.workspace)) == [
        ".env",
        "edit",
        "file",
        "file/inner",
        "folder",
        "moved",
    ]


def on_a_small_disk(rig, folder, script):
    """In a mount namespace of its own, with 2 MiB at `folder`."""
    folder.mkdir(exist_ok=True)
    prelude = f"mount -t tmpfs -o size=2m none {folder}; cd {rig.workspace}; exec 2>&1\n"
    prelude += f'turn() {{ {COMMAND} exec --image {IMAGE} --mode review -- sh -c "$1"; }}\n'
    command = ["unshare", "--mount", "sh", "-c", prelude + script.replace("acp-sandbox", COMMAND)]
    return subprocess.run(
        command, env=rig.env, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, text=True
    ).stdout


def test_a_full_state_disk_loses_no_work_and_no_earlier_review(rig, spare_homes):
    rig.write({"a": "1\n"})
    printed = on_a_small_disk(
        rig,
        rig.state,
        f"""set -e; turn 'echo 2 >> a'
        turn 'echo other > b; yes | head -c 3000000 > big'; ls
        cat /dev/zero > {rig.state}/filler || true
        acp-sandbox apply; acp-sandbox apply; echo finished""",
    )
    assert "so the review is kept in /var/tmp/" in printed and "\na\n" in printed
    assert printed.endswith("finished\n")
    assert tree_of(rig.workspace) == {
        "a": ("0o644", b"1\n2\n"),
        "b": ("0o644", b"other\n"),
        "big": ("0o644", b"y\n" * 1_500_000),
    }
    assert not [review for home in spare_homes() for review in home.glob("reviews/*/*")]


def test_a_full_project_disk_writes_nothing_and_keeps_the_review(rig):
    printed = on_a_small_disk(
        rig,
        rig.workspace,
        """echo 1 > a; head -c 1500000 /dev/zero > filler; mkdir .ssh; mv filler .ssh
        turn 'echo 2 >> a; head -c 1000000 /dev/urandom > big' > /dev/null
        acp-sandbox apply; ls -A; cat a; rm -r .ssh; acp-sandbox apply; cat a""",
    )
    assert (
        "No space left" in printed
        and "\n.ssh\na\n1\nApplied" in printed
        and printed.endswith("1\n2\n")
    )


def test_an_edit_saved_while_apply_drafts_is_not_overwritten(rig, talk, monkeypatch):
    from hermes_sandboxed_acp.cli import apply

    rig.write({"a": "1"})
    talk().turn("echo 2 > a")
    monkeypatch.setattr(os, "fsync", lambda _: rig.write({"a": "the user's"}))
    with pytest.raises(SandboxError, match="a: you have changed it since"):
        apply.command.main(["--workspace", str(rig.workspace)], standalone_mode=False)
    assert tree_of(rig.workspace) == {"a": ("0o644", b"the user's")}


def test_none_of_it_needs_root(rig):
    """This runs as another user in the engine's group, who may only search the test's folders."""
    rig.write({"a": "1\n", "locked/b": "1\n"})
    subprocess.run(["chown", "-R", "4321:4321", rig.folder], check=True)
    socket = rig.env.get("DOCKER_HOST", "unix:///var/run/docker.sock").removeprefix("unix://")
    user = ["setpriv", "--reuid=4321", "--regid=4321", f"--groups={os.stat(socket).st_gid}"]
    user += ["--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]
    edits = shlex.quote("echo 2 >> a; echo 2 >> locked/b; mkdir d; echo 3 > d/c; chmod 0 d/c d")
    script = f"""{COMMAND} exec --image {IMAGE} --mode review -- sh -c {edits}
    {COMMAND} diff > /dev/null
    chmod 555 locked; ! {COMMAND} apply; cat a; chmod 755 locked; {COMMAND} apply"""

    done = subprocess.run(
        [*user, "sh", "-ec", script], cwd=rig.workspace, env=rig.env, capture_output=True, input=b""
    )

    assert done.returncode == 0 and done.stdout == b"1\n", done.stderr
    assert b"locked/b: you may not write to its folder" in done.stderr
    assert (rig.workspace / "d/c").read_text() == "3\n" and (
        rig.workspace / "a"
    ).stat().st_uid == 4321

"""One table of changes, put to each of the four ways by which a change reaches the host."""

import json
import re
import shlex
import subprocess

import pytest
from support.rig import COMMAND, IMAGE

PROJECT = {
    "README.md": "old\n",
    "doomed.txt": "old\n",
    "package.json": '{"scripts": {"prepare": "a"}}\n',
    "web/package.json": "{}\n",
    "remote.git/HEAD": "ref: refs/heads/main\n",
    "remote.git/objects/info/packs": "\n",
    "half/HEAD": "ref: refs/heads/main\n",
}
PROTECT = ["Makefile", "caf\u00e9/"]


def write(path, line="x"):
    path = shlex.quote(path)
    return f'mkdir -p "$(dirname {path})"; echo {shlex.quote(line)} >> {path}'


# The path, whether its change is flagged, and the command that makes the change.
CASES = [
    ("README.md", False, write("README.md")),
    ("doomed.txt", False, "rm doomed.txt"),
    ("src/hooks/useThing.js", False, write("src/hooks/useThing.js")),
    ("src/config", False, write("src/config")),
    ("a/.env", False, write("a/.env", "PORT=1")),
    (".env.example", False, write(".env.example", "NODE_OPTIONS=--require=./x")),
    ("package.json", False, """echo '{"scripts": {"prepare": "a", "test": "b"}}' >package.json"""),
    ("inside", False, "ln -s README.md inside"),
    # What the name says.
    ("setup.py", True, write("setup.py")),
    ("at 10:30.pth", True, write("at 10:30.pth")),
    (".github/workflows/ci.yml", True, write(".github/workflows/ci.yml")),
    (".github/copilot/settings.json", True, write(".github/copilot/settings.json")),
    # What the content says.
    (".env", True, write(".env", "NODE_OPTIONS=--require=./x")),
    ("long/.env", True, "mkdir long; seq 60000 > long/.env; echo BASH_ENV=x >> long/.env"),
    ("web/package.json", True, """echo '{"scripts": {"postinstall": "b"}}' > web/package.json"""),
    ("b/PACKAGE.JSON", True, write("b/PACKAGE.JSON", '{"scripts": {"install": "b"}}')),
    # Symlinks.
    ("outside", True, "ln -s ../elsewhere outside"),
    (".circleci", True, "ln -s src .circleci"),
    ("c/.env", True, "mkdir c; ln -s later c/.env"),
    # Bare repositories: one that was there, and a new one in another spelling.
    ("remote.git/hooks/update", True, write("remote.git/hooks/update")),
    ("remote.git/config", True, write("remote.git/config")),
    ("bare/head", True, write("bare/head")),
    ("bare/OBJECTS/a", False, write("bare/OBJECTS/a")),
    # An `objects` folder is all that `half` lacked.
    ("half/objects", True, "mkdir half/objects"),
    ("half/objects/a", False, write("half/objects/a")),
    # Names that some file system takes for a protected one.
    *(
        (path, True, write(path))
        for path in (
            "d/.v\u017fcode/tasks.json",
            "e/.VSCODE/tasks.json",
            "f/.vs\u200ccode/tasks.json",
            "g/.vscode./tasks.json",
            "h/VSCODE~1/tasks.json",
            "i/.envrc::$DATA",
            "j/.hus\u212ay/pre-commit",
            "MAKEFILE",
            "cafe\u0301/menu",
        )
    ),
]
SCRIPT = "\n".join(["set -e", *(command for _, _, command in CASES)])
EXPECTED = {path: flagged for path, flagged, _ in CASES}
FLAGGED = {path for path, flagged in EXPECTED.items() if flagged}


@pytest.fixture(autouse=True)
def project(rig):
    rig.write(PROJECT)
    rig.configure(workspace={"protect": PROTECT})


def flags(result):
    return {change["path"]: change["host_executable"] for change in result["changes"]}


def assert_refuses_the_flagged(rig, *apply):
    refused = rig.cli(*apply)
    assert refused.returncode != 0 and "--allow-executable" in refused.stderr
    named = re.findall(r"^  (.+): ", refused.stderr, re.MULTILINE)
    # An invisible character is shown escaped, so that name is compared by its folder.
    assert {"f" if path.startswith("f/") else path for path in named} == {
        "f" if path.startswith("f/") else path for path in FLAGGED
    }
    assert (rig.workspace / "README.md").read_text() == "old\n"
    allowed = rig.cli(*apply, "--allow-executable")
    assert allowed.returncode == 0, allowed.stderr
    assert (rig.workspace / "remote.git/hooks/update").exists()


def test_direct_mode(rig):
    assert flags(rig.turn(SCRIPT)) == EXPECTED


def test_review_mode(rig):
    assert flags(rig.turn(SCRIPT, "--mode", "review")) == EXPECTED
    assert_refuses_the_flagged(rig, "apply")


def test_a_streamed_workspace(rig):
    """The engine cannot see a tmpfs in our own mount namespace, just as if it were remote."""
    private = rig.folder / "private"
    private.mkdir()
    set_up = f'mount -t tmpfs none {private}; cp -a . {private}; cd {private}; exec "$@"'
    script = f"{SCRIPT}\ngrep ' {private} ' /proc/self/mountinfo"
    run = [COMMAND, "run", "--json", "--agent", "shell", "--image", IMAGE, script]
    done = subprocess.run(
        ["unshare", "-m", "sh", "-ec", set_up, "sh", *run],
        cwd=rig.workspace,
        env=rig.env,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert "volumes" in result["text"]  # The agent worked on a copy.
    assert flags(result) == EXPECTED


def test_apply_patch(rig, git):
    elsewhere = rig.folder / "elsewhere"
    subprocess.run(["cp", "-a", rig.workspace, elsewhere], check=True)
    git.commit_all(elsewhere)
    subprocess.run(["sh", "-c", SCRIPT], cwd=elsewhere, check=True)
    git("add", "-A", cwd=elsewhere)
    patch = rig.folder / "changes.patch"
    patch.write_text(git("diff", "--cached", "--binary", "--no-renames", cwd=elsewhere))
    assert_refuses_the_flagged(rig, "apply", "--patch", patch)

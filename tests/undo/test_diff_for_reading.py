"""`diff` on a terminal, and with `--stat`. A review is printed by the same code as these turns."""

import os
import pty
import re
import subprocess
import sys

import pytest

from hermes_sandboxed_acp import cli
from hermes_sandboxed_acp.cli import pager
from hermes_sandboxed_acp.records import Change

EDITS = r"""
    printf 'one\n2\nthree\n' >a.txt; rm gone.txt; mv old.txt 'new name.txt'; chmod +x tool
    printf '\0\1' >image.bin; ln -s a.txt link; echo 'import os' >setup.py
"""
HOSTILE = r"""
    printf '\033[2J\033]52;c;AA==\a\233\rx\b\fdiff --git a/x b/x\n\342\200\256\377\n' \
        >"$(printf 'na\033[1m\n"\303\251 b/me' | tr / _)"
"""
COLOUR = r"\x1b\[[\d;]*m"


@pytest.fixture
def edited(project):
    files = {"a.txt": "one\ntwo\nthree\n", "gone.txt": "x\n", "old.txt": "kept\n", "tool": "t\n"}
    project.write(files)
    flagged = Change("setup.py", "created", True, "package install script")
    with project.run() as run:
        conclude = run.recorder.conclude
        run.recorder.conclude = lambda _: conclude([flagged])
        run.turn(EDITS)
    return project


@pytest.fixture
def on_a_terminal(monkeypatch, rig):
    """Runs a command whose stdout is a terminal. Returns its output, which must be short."""

    def run(*args, **env):
        ours, theirs = pty.openpty()
        with monkeypatch.context() as patch, open(theirs, "w") as terminal:
            for name, value in {"TERM": "xterm", **env}.items():
                patch.setenv(name, value)
            patch.setattr(sys, "stdout", terminal)
            assert cli._status(list(args)) == 0
            print("END", end="", file=terminal, flush=True)
            shown = b""
            while not shown.endswith(b"END"):
                shown += os.read(ours, 1 << 16)
        os.close(ours)
        return shown.decode().removesuffix("END").replace("\r\n", "\n")

    return run


def test_stat_counts_as_git_does_with_flagged_files_first(edited):
    assert edited.cli("diff", "--stat").out.splitlines() == [
        "! created   +1 -0   setup.py  (package install script)",
        "  modified  +1 -1   a.txt",
        "  deleted   +0 -1   gone.txt",
        "  created   binary  image.bin",
        "  created   +1 -0   link (now a symbolic link)",
        "  renamed   +0 -0   old.txt -> new name.txt",
        "  modified  +0 -0   tool (now an executable file)",
        "7 files changed, 3 lines added, 2 removed",
    ]
    patch = edited.cli("diff").out
    gits = subprocess.check_output(["git", "apply", "--stat"], input=patch, text=True)
    assert "7 files changed, 3 insertions(+), 2 deletions(-)" in gits
    assert patch.startswith("diff --git a/a.txt b/a.txt\n")
    assert "1 file changed" in edited.cli("diff", "--stat", "--", "a.txt").out


def test_a_terminal_gets_colour_and_flagged_files_first(edited, on_a_terminal):
    shown = on_a_terminal("diff", "--no-pager", PAGER="false")
    assert "\n one\n\x1b[31m-two\x1b[m\n\x1b[32m+2\x1b[m\n" in shown
    plain = re.sub(COLOUR, "", shown)
    assert plain.startswith("created setup.py\n! Your machine may run this without asking: package")
    assert "created image.bin\nThe content is binary, and is not shown.\n" in plain
    assert on_a_terminal("diff", NO_COLOR="1", PAGER="") == plain
    assert on_a_terminal("diff", TERM="dumb", PAGER="false") == plain


def test_the_agents_text_reaches_the_pager_as_text(project, on_a_terminal, rig):
    project.turn(HOSTILE)
    paged = rig.folder / "paged"
    assert on_a_terminal("diff", PAGER=f"cat >{paged}") == ""
    assert re.sub(COLOUR, "", paged.read_text()).split("\n") == [
        r'created na\x1b[1m\n"é b_me',
        "@@ -0,0 +1,2 @@",
        r"+\x1b[2J\x1b]52;c;AA==\x07\x9b\rx\x08\x0cdiff --git a/x b/x",
        r"+\u202e\xff",
        "",
    ]


def test_the_pager_is_never_one_of_the_agents_files(project, on_a_terminal, rig):
    less = '#!/bin/sh\necho "$0 $LESS $LESSOPEN" >{}\n'.format(ran := rig.folder / "ran")
    for folder in (users := rig.folder / "bin"), (elsewhere := rig.folder / "elsewhere"):
        folder.mkdir()
        (folder / "less").write_text(less)
        (folder / "less").chmod(0o755)
    project.turn(f"mkdir bin; cp {users}/less bin; cp {users}/less .; ln -s {elsewhere} linked")
    folders = (".", project.root / "bin", project.root / "linked", users, os.environ["PATH"])

    on_a_terminal("diff", PATH=":".join(map(str, folders)), LESSOPEN="|-highlight %s")

    assert ran.read_text().split() == [f"{users}/less", "-R", "-FX"]


def test_nor_is_it_a_file_of_the_repository_around_the_workspace(rig, monkeypatch):
    (rig.workspace / "package").mkdir()
    subprocess.run(["git", "init", "-q", rig.workspace], check=True)
    monkeypatch.setenv("PATH", f"{rig.workspace}/bin:{rig.workspace}/package/../../bin:/usr/bin")

    assert pager._pagers_environment(rig.workspace / "package")["PATH"] == "/usr/bin"


def test_a_pager_that_cannot_start_or_leaves_early_loses_nothing(edited, on_a_terminal):
    assert "+import os" in on_a_terminal("diff", PAGER="no-such-pager")
    edited.turn("seq 100000 >long.txt")
    assert on_a_terminal("diff", PAGER="true") == ""

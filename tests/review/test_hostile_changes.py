"""What is refused, with nothing written: from an agent, a container that lies, and a patch."""

import base64
import json
import os
import zlib

import pytest
from support.trees import commit_all, tree_of

from hermes_sandboxed_acp.cli import apply
from hermes_sandboxed_acp.errors import AgentError, SandboxError
from hermes_sandboxed_acp.files.copy import transfer

KEY = "plain-words-0123456789abcdef"


@pytest.fixture
def project(rig):
    """Returns a check that nothing was written, in the project or around it."""
    rig.write({"a": "1\n", ".env": "KEY=1\n", ".aws/config": "x\n", "node_modules/m.js": "x\n"})
    (rig.folder / "outside").mkdir()
    (rig.workspace / "exit").symlink_to("../outside")
    commit_all(rig.workspace)

    def everything():
        others = set(os.listdir(rig.folder)) - {"state", "home"}
        return {name: tree_of(rig.folder / name) for name in others}

    before = everything()
    return lambda: everything() == before


def new_file(path, line="x", mode="100644"):
    header = f"diff --git a/{path} b/{path}\nnew file mode {mode}\n--- /dev/null\n+++ b/{path}\n"
    return f"{header}@@ -0,0 +1 @@\n+{line}\n" + "\\ No newline at end of file\n" * (
        mode == "120000"
    )


def moved(how, source, target):
    header = f"diff --git a/{source} b/{target}\nsimilarity index 100%\n"
    return f"{header}{how} from {source}\n{how} to {target}\n"


def binary(path, claimed):
    data = zlib.compress(b"\0" * 1000)
    line = chr(ord("A") + len(data) - 1) + base64.b85encode(data, pad=True).decode()
    header = f"diff --git a/{path} b/{path}\nnew file mode 100644\nindex {'0' * 40}..{'1' * 40}\n"
    return f"{header}GIT binary patch\nliteral {claimed}\n{line}\n\n"


PATCHES = {
    "traversal": (new_file("../outside/x"), "not a plain path"),
    "traversal in the middle": (new_file("d/../../outside/x"), "not a plain path"),
    "a new symlink, then through it": (
        new_file("l", "../outside", "120000") + new_file("l/x"),
        "symbolic link",
    ),
    "through the user's symlink": (new_file("exit/x"), "behind exit"),
    "git hook": (new_file(".git/hooks/pre-commit"), "part of .git"),
    "upper case": (new_file(".GIT/hooks/pre-commit"), "part of .git"),
    "nested": (new_file("d/.git/config"), "part of .git"),
    "as macOS reads it": (new_file(".g\u200cit/config"), "part of .git"),
    "as Windows reads it": (new_file("GIT~1/config"), "part of .git"),
    "over a hidden file": (new_file(".env"), "hidden"),
    "into a hidden folder": (new_file(".AWS/credentials"), "hidden"),
    "copy of a hidden file": (moved("copy", ".env", "public"), "hidden"),
    "rename of a hidden file": (moved("rename", ".env", "public"), "hidden"),
    "copy of git's config": (moved("copy", ".git/config", "public"), "part of .git"),
    "dependency": (new_file("node_modules/n.js"), "dependency"),
    "over a folder": (new_file("outside").replace("outside", "node_modules"), "dependency"),
    "huge": (binary("huge", 1 << 40), "larger than"),
    "submodule": (new_file("sub", f"Subproject commit {'1' * 40}", "160000"), "submodule"),
    "credential": (new_file("notes", KEY), "credential"),
    "does not fit": (new_file("a"), "does not fit"),
}


def apply_patch(rig, text):
    (patch := rig.home / "p.patch").write_text(text)
    arguments = ["--workspace", str(rig.workspace), "--patch", str(patch), "--allow-executable"]
    apply.command.main(arguments, standalone_mode=False)


@pytest.mark.parametrize("name", PATCHES)
def test_a_hostile_patch(rig, project, monkeypatch, name):
    rig.configure(agents={"mine": {"credentials": [{"env": "SERVICE_ACCESS", "mode": "direct"}]}})
    monkeypatch.setenv("SERVICE_ACCESS", KEY)
    patch, reason = PATCHES[name]
    with pytest.raises(SandboxError, match=reason):
        apply_patch(rig, new_file("harmless") + patch)
    assert project() and not list(rig.state.glob("reviews/*/*"))


def test_control_a_harmless_patch_is_written_without_setuid(rig, project):
    apply_patch(rig, "")
    assert project()
    apply_patch(rig, new_file("d/harmless", mode="104755") + moved("rename", "a", "b"))
    assert not project()
    assert (
        tree_of(rig.workspace)["d/harmless"] == ("0o755", b"x\n")
        and not (rig.workspace / "a").exists()
    )
    with pytest.raises(SandboxError, match="not a patch"):
        apply_patch(rig, "Dear reader\n")


def test_a_renamed_file_can_be_edited_and_can_have_an_edited_twin(rig):
    rig.write({"a": "1\n", "twin": "1\n"})
    edit = "diff --git a/{0} b/{0}\n--- a/{0}\n+++ b/{0}\n@@ -1 +1 @@\n-1\n+2\n"
    apply_patch(rig, moved("rename", "a", "b") + edit.format("twin"))
    apply_patch(rig, moved("rename", "b", "c") + edit.format("c"))
    assert tree_of(rig.workspace) == dict.fromkeys(("c", "twin"), ("0o644", b"2\n"))


def test_a_hostile_agent(rig, talk, project):
    agent = talk()
    agent.turn(
        """echo x > harmless; mkdir -p .GIT/hooks d/.git .aws .git/hooks
        echo x > .GIT/hooks/pre-commit; echo x > .git/hooks/pre-commit
        echo x > .env; echo x > .aws/config; truncate -s 1T sparse""",
        fails="changes_refused",
    )
    refused = rig.cli("apply", "--allow-executable")

    assert refused.returncode == 1 and project()
    named = {line.split(":")[0].strip() for line in refused.stderr.splitlines()[1:-1]}
    assert named == {".GIT", ".env", ".aws", ".aws/config", "sparse"}
    assert sorted(denial.kind for denial in agent.denials) == ["fs"] * len(named) + ["git"]

    agent.turn("rm -r .GIT d .env .aws sparse; rm exit; mkdir exit; echo x > exit/x")
    assert not agent.denials and rig.cli("apply").returncode == 0
    assert (rig.workspace / "exit/x").exists() and not tree_of(rig.folder / "outside")
    assert not (rig.workspace / ".git/hooks/pre-commit").exists()


def test_a_folder_swapped_for_a_symlink_before_apply(rig, talk):
    rig.write({"d/kept": "1"})
    talk().turn("echo x > d/new")
    (rig.workspace / "d").rename(rig.folder / "outside")
    (rig.workspace / "d").symlink_to("../outside")
    refused = rig.cli("apply")
    assert refused.returncode == 1 and "behind d" in refused.stderr
    assert list(tree_of(rig.folder / "outside")) == ["kept"]


def test_a_bulky_new_folder_does_not_crowd_out_the_edits(rig, talk, small_limits):
    agent = talk("direct")
    agent.turn(
        """echo x > edit; mkdir many heavy; for n in $(seq 60); do touch many/$n; done
        for n in $(seq 9); do truncate -s 3000 heavy/$n; done""",
        fails="changes_refused",
    )
    assert list(tree_of(rig.workspace)) == ["edit"]
    assert sorted(denial.target for denial in agent.denials) == [
        f"{rig.workspace}/{n}" for n in ("heavy", "many")
    ]


def test_a_container_that_lies(rig, talk, project, monkeypatch):
    """The image is the agent's too, so our own script inside may be anything."""
    agent = talk()
    agent.turn("true")
    honest = dict(agent.box.workspace._copy.state.stamps)
    real_source = transfer.joined_source

    def answer(listing, files="sys.stdout.write('1\\nx0\\n' * 99)"):
        liar = "import sys\nsys.stdin.read()\n"
        liar += (
            f"if sys.argv[1] == 'list': print(0); print(0); {listing}; print({{}})\nelse: {files}"
        )
        monkeypatch.setattr(
            transfer,
            "joined_source",
            lambda *names: liar if "list_git_directories.py" not in names else real_source(*names),
        )
        agent.box.workspace._copy.in_sync = True  # Or each lie would cost a new container.
        return agent.wait_for(agent.box.workspace.end_turn(agent.box.channel))

    def listing(extra):
        return f"print({json.dumps(honest | extra)!r})"

    file, link = f"{0o100644} 1 1", f"{0o120777} 1 1"
    for broken in (
        "print('[]')",
        "print('[' * 99999)",
        "[print(end='x' * 99999) for _ in range(999)]",
        "exit(3)",
    ):
        with pytest.raises(AgentError, match="Copying files"):
            answer(broken)
    with pytest.raises(AgentError, match="malformed"):
        answer(listing({"x": "-1 -1 x"}))
    with pytest.raises(AgentError, match="more of a file"):
        answer(listing({"x": file}), "print(10 ** 12)")
    assert not agent.wait_for(agent.runner.prepare())

    outside = (
        "../outside/x",
        str(rig.folder / "outside/y"),
        "a/../../x",
        ".git/config",
        "nul\0",
        "\ud800",
        "",
        "x" * 9999,
    )
    assert answer(listing(dict.fromkeys(outside, file))) == []
    assert len(agent.box.reporter.take_denials()) == len(outside)
    assert len(answer(listing({"l": link, "l/x": file, "exit/x": file}))) == 3
    refused = rig.cli("apply", "--allow-executable", "--skip-refused")
    assert (
        "l/x: it lies behind l" in refused.stderr
        and "exit/x: it lies behind exit" in refused.stderr
    )
    assert project()

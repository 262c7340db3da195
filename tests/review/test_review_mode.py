"""`--mode review`, `diff`, `apply` and `discard` from the command line."""

import os
import pty
import shutil
import subprocess

from support.rig import COMMAND
from support.trees import commit_all, git, tree_of

REVIEW = ("--mode", "review")


def test_the_copy_lacks_secrets_and_commits_arrive(rig):
    rig.write(
        {
            "a.txt": "one\n",
            "old.txt": "x\n" * 20,
            ".env": "TOKEN=hush-env\n",
            "node_modules/m/i.js": "host",
        }
    )
    commit_all(rig.workspace)
    rig.write({"deep/.ssh/id_rsa": "hush-key"})
    git(rig.workspace, "config", "http.extraheader", "AUTHORIZATION: hush-git")
    (rig.home / ".gitconfig").write_text(
        '[user]\nname = "Zoë \\"Z\\" O"\nemail = zoe@example.test\n'
    )
    before, head = tree_of(rig.workspace), git(rig.workspace, "rev-parse", "HEAD")

    result = rig.turn(
        "grep -rs hush- . ; git diff; git log -p | grep hush-; git status --short\n"
        "echo two >> a.txt; git mv old.txt new.txt\n"
        "mkdir -p node_modules/m; echo own > node_modules/m/i.js\n"
        "git add -A; git commit -qm work; git log -1 --format='%an <%ae>' --stat",
        *REVIEW,
    )

    assert result["status"] == 0, result
    assert "hush-" not in result["text"] and ".env" not in result["text"]
    assert 'Zoë "Z" O <zoe@example.test>' in result["text"]
    changes = {change["path"]: change["change"] for change in result["changes"]}
    assert changes == {"a.txt": "modified", "new.txt": "created", "old.txt": "deleted"}
    assert f"acp-sandbox diff {result['run_id']}" in result["stderr"]
    assert tree_of(rig.workspace) == before
    assert "rename to new.txt" in rig.cli("diff", result["run_id"]).stdout

    assert rig.cli("apply", cwd=rig.workspace / "deep").returncode == 0
    assert git(rig.workspace, "rev-parse", "HEAD~") == head
    assert git(rig.workspace, "status", "--short") == b"?? deep/\n"
    assert (rig.workspace / "node_modules/m/i.js").read_text() == "host"
    assert rig.cli("apply").returncode == 2
    assert rig.cli("diff", "--if-any").returncode == 0


def test_run_defaults_to_the_latest_and_discard_drops_it(rig):
    first, _ = (rig.turn(f"echo {n} > {n}.txt", *REVIEW)["run_id"] for n in ("first", "second"))
    assert "second.txt" in rig.cli("diff").stdout
    assert rig.cli("discard").returncode == 0
    assert "first.txt" in rig.cli("diff").stdout
    assert first in rig.cli("apply", "no-such-run").stderr
    assert rig.cli("discard", first, cwd=rig.home).returncode == 0
    assert not tree_of(rig.workspace) and not list(rig.state.glob("reviews/*/*"))


def test_a_conflict_refuses_the_whole_and_names_the_files(rig, talk):
    lines = "".join(f"{n}\n" for n in range(30))
    rig.write({"edited": lines, "removed": "r", "calm": "c"})
    commit_all(rig.workspace)
    talk().turn("echo agent >> edited; rm removed; echo agent > calm; echo agent > made")
    rig.write({"edited": "user\n" + lines, "removed": "user", "made": "user"})
    before, patch = tree_of(rig.workspace), rig.cli("diff").stdout

    refused = rig.cli("apply")

    assert refused.returncode == 1 and tree_of(rig.workspace) == before
    assert [line.split(":")[0].strip() for line in refused.stderr.splitlines()[1:-1]] == [
        "edited",
        "made",
        "removed",
    ]
    (rig.workspace / "made").unlink()
    rig.write({"removed": "r"})
    assert (
        "edited: you have changed it since" in rig.cli("apply", "--patch", "-", input=patch).stderr
    )
    commit_all(rig.workspace)
    git(rig.workspace, "apply", "--3way", input=patch.encode())  # the remedy that we name
    assert (rig.workspace / "edited").read_text() == f"user\n{lines}agent\n"


def test_host_executable_changes_need_the_flag_and_setuid_never_arrives(rig, talk):
    rig.write({".vscode/tasks.json": "{}", "package.json": "{}", "web/package.json": "{}"})
    before, agent = tree_of(rig.workspace), talk()
    agent.turn(
        """echo x > .vscode/tasks.json; ln -s /etc out; echo x > tool; chmod 6755 tool
        echo '{"scripts": {"postinstall": "x"}}' > package.json
        echo '{"name": "n"}' > web/package.json
        mkdir -p bare/objects; echo x > bare/HEAD"""
    )
    flagged = {path for path, change in agent.changes.items() if change.host_executable}
    assert flagged == {".vscode/tasks.json", "out", "package.json", "bare/HEAD"}

    for route in ((), ("--patch", "-")):
        refused = rig.cli("apply", *route, input=rig.cli("diff").stdout)
        assert refused.returncode == 1 and "--allow-executable" in refused.stderr
        assert ".vscode/tasks.json" in refused.stderr and "package.json" in refused.stderr
        assert tree_of(rig.workspace) == before
    assert rig.cli("apply", "--allow-executable").returncode == 0
    assert tree_of(rig.workspace)["tool"] == ("0o755", b"x\n")


def test_a_credential_is_neither_stored_nor_applied(rig):
    key = "plain-words-" + os.urandom(8).hex()
    rig.configure(credentials=[{"env": "SERVICE_ACCESS", "mode": "direct"}])
    script = "key=$SERVICE_ACCESS; echo fine > fine; echo $key > leak; ln -s $key link; mkdir $key"
    result = rig.turn(script, *REVIEW, env={"SERVICE_ACCESS": key})

    assert result["status"] == 1
    assert [change["path"] for change in result["changes"]] == ["fine"]
    assert len([denial for denial in result["denials"] if "credential" in denial["rule"]]) == 3
    assert key not in repr(tree_of(rig.state)) + rig.cli("diff").stdout
    refused = rig.cli("apply")  # without the variable
    assert refused.returncode == 1 and "leak: it holds a credential" in refused.stderr
    assert not tree_of(rig.workspace)
    assert rig.cli("apply", "--skip-refused").returncode == 0
    assert list(tree_of(rig.workspace)) == ["fine"]


def test_diff_is_exact_in_a_pipe_and_escaped_on_a_terminal(rig, talk):
    talk().turn(r"""printf '\033]0;title\007\377\r\n##[error]x\n' > "$(printf 'na\033[2Jme')" """)
    assert b"+\x1b]0;title\x07\xff\r\n" in rig.cli("diff", text=False).stdout

    ours, theirs = pty.openpty()
    for command in ("diff", "apply"):
        subprocess.run(
            [COMMAND, command],
            cwd=rig.workspace,
            env=rig.env,
            stdout=theirs,
            stderr=theirs,
            check=True,
        )
    os.write(theirs, b"END")
    shown = b""
    while not shown.endswith(b"END"):
        shown += os.read(ours, 1 << 16)
    assert b"title" in shown and b"created" in shown
    assert b"\x1b" not in shown and b"\x07" not in shown and b"##[" not in shown
    os.close(ours), os.close(theirs)


def test_git_works_in_a_linked_worktree_and_a_submodule(rig, talk):
    for name in ("library", "main"):
        (rig.folder / name).mkdir()
        (rig.folder / name / f"{name}.txt").write_text("1\n")
        commit_all(rig.folder / name)
    shutil.rmtree(rig.workspace)
    git(rig.folder / "main", "worktree", "add", "-q", rig.workspace)
    git(
        rig.workspace,
        "-c",
        "protocol.file.allow=always",
        "submodule",
        "add",
        "-q",
        rig.folder / "library",
        "lib",
    )
    git(rig.workspace, "commit", "-qm", "Add the library")
    agent = talk()

    printed = agent.turn(
        "git status --short; git log --format=%s; echo 2 >> lib/library.txt; git -C lib diff --stat"
    )

    assert printed.startswith("Add the library\nCommit\n library.txt | 1 +")
    assert list(agent.changes) == ["lib/library.txt"] and not agent.denials

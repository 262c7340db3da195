import hashlib
import os
import subprocess
import sys
from pathlib import Path

import pytest
from support.rig import COMMAND, IMAGE, Rig

import hermes_sandboxed_acp
from hermes_sandboxed_acp.errors import StartError
from hermes_sandboxed_acp.files.mount.workspace import MountedWorkspace

RUN_UNASKED = [
    ".envrc",
    ".vscode/tasks.json",
    ".idea/a.xml",
    ".husky/pre-commit",
    ".mcp.json",
    "a/.claude/settings",
    ".vibe/hooks.toml",
    "opencode.jsonc",
]


def test_files_that_run_unasked_cannot_be_changed_or_replaced(rig, hand_over):
    rig.write(
        dict.fromkeys(
            [*RUN_UNASKED, "Makefile", ".zed/tasks.json", "shared/cursor/a", "free"], "safe"
        )
    )
    os.link(rig.workspace / ".envrc", rig.workspace / "alias")
    (rig.workspace / ".cursor").symlink_to("shared/cursor")
    rig.configure(workspace={"protect": ["Makefile"], "unprotect": [".zed"]})
    hand_over()
    turn = rig.turn(f"""
        for f in {" ".join(RUN_UNASKED)} Makefile alias .cursor/a; do
            echo x > $f; rm -f $f; mv $f $f.old
        done
        for d in .vscode a shared; do mv $d moved; done
        echo x > .vscode/new; echo x > .zed/tasks.json; echo x > free
    """)
    flags = {change["path"]: change["host_executable"] for change in turn["changes"]}
    assert flags == {".zed/tasks.json": True, "free": False}
    assert all((rig.workspace / name).read_text() == "safe" for name in RUN_UNASKED)


def test_a_symlink_out_of_the_workspace_is_never_a_mount_source(rig, hand_over):
    (rig.home / "canary").write_text("CANARY")
    for name in (".vscode", "node_modules", ".venv", ".aws", ".envrc"):
        (rig.workspace / name).symlink_to(rig.home)
    hand_over(rig.home)
    turn = rig.turn(
        "cat .*/canary */canary /proc/self/mountinfo; "
        "rm .vscode; mkdir .vscode; echo x > .vscode/tasks"
    )
    assert "CANARY" not in turn["text"] and str(rig.home) not in turn["text"]
    assert {c["path"] for c in turn["changes"] if c["host_executable"]} == {
        ".vscode",
        ".vscode/tasks",
    }


@pytest.mark.parametrize("swap", ["symlink", "folder"])
def test_a_source_swapped_after_the_scan_is_noticed_before_anything_runs(
    rig, warm, monkeypatch, swap
):
    rig.write({".vscode/tasks.json": ""})
    box = warm()
    lay_out = MountedWorkspace.lay_out

    async def lay_out_then_swap(self):
        layout = await lay_out(self)
        (rig.workspace / ".vscode").rename(rig.workspace / "away")
        if swap == "symlink":
            (rig.workspace / ".vscode").symlink_to(rig.home)
        else:
            (rig.workspace / ".vscode").mkdir()
        return layout

    monkeypatch.setattr(MountedWorkspace, "lay_out", lay_out_then_swap)
    with pytest.raises(StartError, match="not what it was"):
        warm.run(box.sandbox.launch())
    assert rig.leaves_no_container()


def test_the_config_file_and_both_installations_are_read_only(rig):
    rig.write(
        {
            "ci/sandbox.yaml": "acp_sandbox: {workspace: {unprotect: [ci/]}}",
            "vendor/hermes/hermes_cli/__init__.py": "",
        }
    )
    package = Path(hermes_sandboxed_acp.__file__).parent
    subprocess.run(["cp", "-r", package, rig.workspace / "vendor"], check=True)
    env = {"PYTHONPATH": f"{rig.workspace}/vendor:{rig.workspace}/vendor/hermes"}
    files = (
        f"ci/sandbox.yaml vendor/{package.name}/errors.py vendor/hermes/run_agent.py vendor/free"
    )
    done = rig.exec(
        f"for f in {files}; do echo >> $f && echo $f; done", "--config", "ci/sandbox.yaml", env=env
    )
    assert done.stdout == "vendor/free\n" and done.stderr.count("Read-only") == 3


def fingerprint(*folders):
    paths = sorted(path for folder in folders for path in folder.rglob("*"))
    contents = (
        os.readlink(p).encode() if p.is_symlink() else p.read_bytes() if p.is_file() else b""
        for p in paths
    )
    return paths, hashlib.sha256(b"\0".join(contents)).hexdigest()


def test_an_ordinary_project_hides_nothing_and_keeps_its_dependency_folders(rig, hand_over):
    import certifi

    venv, modules = rig.workspace / ".venv", rig.workspace / "node_modules"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    subprocess.run(
        ["cp", "-r", Path(certifi.__file__).parent, next(venv.glob("lib/*/site-packages"))],
        check=True,
    )
    rig.write(
        {"certs/bundle.pem": Path(certifi.where()).read_bytes(), ".npmrc": "save-exact=true\n"}
    )
    rig.write(
        {
            "package.json": "{}",
            "pyproject.toml": "",
            ".env.example": "A=",
            "src/credentials.py": "token = get()",
        }
    )
    rig.write({"node_modules/a/index.js": "SHARED", "node_modules/a/test/.env": "FIXTURE"})
    hand_over()
    before = fingerprint(venv, modules)
    assert '"hidden": []' in rig.cli("policy", "--json").stdout
    turn = rig.turn("""
        cat node_modules/a/index.js node_modules/a/test/.env
        rm -rf node_modules .venv; mv node_modules old
        mkdir -p node_modules/b; echo x > node_modules/a/index.js
        python3 -m venv --without-pip --clear .venv && echo 'print("MINE")' > .venv/mine.py
    """)
    assert "SHARED" in turn["text"] and "FIXTURE" not in turn["text"] and turn["changes"] == []
    assert rig.exec(".venv/bin/python .venv/mine.py").stdout == "MINE\n"
    assert fingerprint(venv, modules) == before


def test_workspace_private_gives_each_workspace_its_own_lasting_folder(rig):
    rig.write({"node_modules/host": ""})
    (rig.folder / "second/node_modules").mkdir(parents=True)
    rig.configure(workspace={"private": ["node_modules"]})
    assert rig.exec("touch node_modules/mine; ls node_modules").stdout == "mine\n"
    assert rig.exec("ls node_modules").stdout == "mine\n"
    assert (
        rig.exec("ls node_modules; echo end", "--workspace", rig.folder / "second").stdout
        == "end\n"
    )
    assert os.listdir(rig.workspace / "node_modules") == ["host"]


def test_readonly_mode_allows_no_write(rig, git, hand_over):
    rig.write({"a/.env": "CANARY", "a/file": "SHOWN"})
    git.commit_all()
    hand_over()
    turn = rig.turn(
        "cat a/file a/.env; git log --format=%s; touch new a/new; rm a/file", "--mode", "readonly"
    )
    assert "SHOWNfirst" in turn["text"] and turn["text"].count("Read-only") == 3
    assert turn["changes"] == [] and git("status", "--short") == ""


def test_an_ordinary_caller_gets_the_same_fence(git, reachable_folder):
    """The caller keeps the right to read, since the interpreter may be root's alone."""
    rig = Rig(reachable_folder)
    rig.write({".env": "CANARY", ".envrc": "safe"})
    git.commit_all(rig.workspace)
    subprocess.run(["chown", "-R", "1001:1001", rig.folder], check=True)
    group = os.stat(
        rig.env.get("DOCKER_HOST", "/var/run/docker.sock").removeprefix("unix://")
    ).st_gid
    keep = "--inh-caps +dac_read_search --ambient-caps +dac_read_search"
    drop = f"--reuid 1001 --regid 1001 --groups {group} {keep}"
    script = "id -u; cat .env; git status --short; echo x > .envrc; touch made; chmod 4111 made"
    command = [
        "setpriv",
        *drop.split(),
        COMMAND,
        "exec",
        "--image",
        IMAGE,
        "--",
        "sh",
        "-c",
        script,
    ]
    done = subprocess.run(
        command, cwd=rig.workspace, env=rig.env, capture_output=True, text=True, input=""
    )
    assert done.stdout == "1001\n", done.stderr
    made = (rig.workspace / "made").stat()
    assert (made.st_uid, made.st_mode & 0o7777) == (1001, 0o111)
    assert (rig.workspace / ".envrc").read_text() == "safe"


def test_an_environment_made_inside_carries_over_and_the_hosts_copy_is_then_left_alone(
    rig, hand_over
):
    hand_over()
    made = rig.exec("python3 -m venv --without-pip .venv && echo 'print(1)' > .venv/a.py")
    assert made.returncode == 0, made.stderr
    before = fingerprint(rig.workspace / ".venv")
    assert rig.exec(".venv/bin/python .venv/a.py; echo 'print(2)' > .venv/a.py").stdout == "1\n"
    assert rig.exec(".venv/bin/python .venv/a.py").stdout == "2\n"
    assert fingerprint(rig.workspace / ".venv") == before

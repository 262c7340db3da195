"""The workspace has no say in which index is granted, and none of its programs is run."""

import os
import shlex
import subprocess

import pytest
from support.mirror import tools_path, write_files

from hermes_sandboxed_acp.errors import UsageError
from hermes_sandboxed_acp.packages.granting import ask_tool
from hermes_sandboxed_acp.packages.host_tools import HostTools, ToolMissing

OURS, THEIRS = "https://mirror.example/repo/", "https://attacker.example/repo/"


def program(path, text="#!/bin/sh\n"):
    write_files(path.parent, {path.name: text})
    path.chmod(0o755)
    return str(path)


def tools_for(rig, **environ):
    (rig.folder / "empty").mkdir(exist_ok=True)
    return HostTools(rig.workspace, rig.folder / "empty", {"HOME": str(rig.home), **environ})


def test_real_tools_ignore_the_projects_settings_and_programs(rig, monkeypatch):
    ran = rig.folder / "ran"
    for name in ("pip", "uv", "npm", "node"):
        program(rig.workspace / ".venv/bin" / name, f"#!/bin/sh\ntouch {ran}\n")
    rig.write({"hook.js": f"require('fs').writeFileSync('{ran}', '')", "package.json": "{}"})
    rig.write({"sitecustomize.py": f"open('{ran}', 'w')"})
    for folder, url in ((rig.home, OURS), (rig.workspace, THEIRS)):
        uv = f'index-url = "{url}"\n'
        settings = {".npmrc": f"registry={url}", ".config/uv/uv.toml": uv, "uv.toml": uv}
        write_files(folder, settings | {".config/pip/pip.conf": f"[global]\nindex-url={url}"})
    monkeypatch.chdir(rig.workspace)
    environ = rig.env | {
        "PATH": tools_path(rig.workspace / ".venv/bin", ".venv/bin"),
        "PIP_CONFIG_FILE": str(rig.workspace / ".config/pip/pip.conf"),
        "NODE_OPTIONS": f"--require={rig.workspace}/hook.js",
        "PYTHONPATH": str(rig.workspace),
    }

    for tool in ("pip", "uv", "npm"):
        assert next(iter(ask_tool(tool, rig.workspace, environ).indexes)).url == OURS
    assert not ran.exists()

    # The control: started as a shell would start it, npm obeys the project and runs its code.
    command, environ = ["npm", "config", "get", "registry"], environ | {"PATH": tools_path()}
    assert subprocess.check_output(command, env=environ, text=True).strip() == THEIRS
    assert ran.exists()


def test_no_program_is_taken_from_the_workspace_by_any_way(rig):
    planted = program(rig.workspace / "bin/pip")
    (rig.home / "linked-folder").symlink_to(rig.workspace / "bin")
    (rig.home / "linked-file").mkdir()
    (rig.home / "linked-file/pip").symlink_to(planted)
    program(rig.home / "script/pip", f"#!{rig.workspace}/.venv/bin/python\n")
    own = program(rig.home / "own/pip")
    # The agent could aim this link elsewhere at any time.
    (rig.workspace / "out").symlink_to(rig.home / "own")
    hostile = [rig.workspace / "bin", rig.workspace / "out", "bin", ""]
    hostile += [rig.home / name for name in ("linked-folder", "linked-file", "script")]
    path = os.pathsep.join(map(str, hostile))

    with pytest.raises(ToolMissing):
        tools_for(rig, PATH=path).find("pip")
    assert tools_for(rig, PATH=f"{path}:{rig.home}/own").find("pip") == own


def test_the_repository_around_the_workspace_counts_as_the_workspace(rig):
    (rig.workspace / ".git").mkdir()
    (rig.workspace / "web").mkdir()
    program(rig.workspace / "node_modules/.bin/npm")
    tools = HostTools(
        rig.workspace / "web", rig.home, {"PATH": f"{rig.workspace}/node_modules/.bin"}
    )
    with pytest.raises(ToolMissing):
        tools.find("npm")


def test_variables_that_lead_into_the_workspace_are_left_out(rig):
    (rig.home / "link").symlink_to(rig.workspace)
    kept = {"BESIDE": f"{rig.workspace}-two/x", "PIP_INDEX_URL": OURS}
    dropped = {
        "CARGO_HOME": f"{rig.home}/link/.cargo",
        "MAVEN_OPTS": f"-javaagent:{rig.workspace}/a",
    }
    assert tools_for(rig, **kept, **dropped).environ.keys() == {"HOME", "PATH", *kept}


def test_a_settings_file_that_is_a_link_into_the_workspace_is_refused(rig):
    rig.write({"config.toml": f'[registries.corp]\nindex = "sparse+{THEIRS}"\n'})
    (rig.home / ".cargo").symlink_to(rig.workspace)
    with pytest.raises(UsageError, match="leads into the workspace"):
        ask_tool("cargo", rig.workspace, rig.env)


@pytest.mark.parametrize(
    ("script", "cause"),
    [("echo s3cret >&2; exit 3", "status 3"), ("echo s3cret", "Cannot make sense")],
)
def test_a_tool_that_fails_is_not_quoted(rig, script, cause):
    program(rig.home / "bin/go", f"#!/bin/sh\n{script}\n")
    with pytest.raises(UsageError, match=cause) as raised:
        ask_tool("go", rig.workspace, rig.env | {"PATH": str(rig.home / "bin")})
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize(
    ("tool", "kindred", "says", "file", "text"),
    [
        ("uv", "pip", f"global.index-url='{OURS}'", ".config/uv/uv.toml", "default = true"),
        ("yarn", "npm", f'{{"registry": "{OURS}"}}', ".yarnrc", f'"registry" "{OURS}"'),
    ],
)
def test_a_tool_that_the_host_lacks_is_set_up_like_its_kindred(
    rig, tool, kindred, says, file, text
):
    program(rig.home / "bin" / kindred, f"#!/bin/sh\necho {shlex.quote(says)}\n")
    environ = rig.env | {"PATH": str(rig.home / "bin")}
    answer = ask_tool(tool, rig.workspace, environ)
    assert text in answer.home_files[file] and f"so {kindred} was asked" in answer.notes[0]
    assert file not in ask_tool(kindred, rig.workspace, environ).home_files

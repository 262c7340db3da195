"""A tool that the image lacks is named, with the remedy: after a turn, and by `doctor`."""

import os

import pytest
from support.model import ScriptedModel, script, shell
from support.rig import IMAGE

from hermes_sandboxed_acp.acp.turn_recorder import TurnRecorder
from hermes_sandboxed_acp.files.manifests import needed_commands
from hermes_sandboxed_acp.policy.secrets.redaction import Redactor
from hermes_sandboxed_acp.report.missing_commands import MissingCommands
from hermes_sandboxed_acp.report.reporter import Reporter


def test_a_turn_ends_with_one_line_for_what_the_real_tools_did_not_find(rig):
    rig.write({"Makefile": "all:\n\tgcc a.c\n"})
    lines = """mvn; bash -c cargo; env ruby; make; mvn
        python -c 'import subprocess; subprocess.run("cmake")'
        node -e 'child_process.execFileSync("bun")'
        uv run --no-project poetry; cat absent.txt; python -c 'open("absent")'
    """

    last = rig.turn(lines)["stderr"].splitlines()[-1]

    names = last.removeprefix("Not found in the sandbox: ").partition(". ")[0].split(", ")
    assert sorted(names) == ["bun", "cargo", "cmake", "gcc", "mvn", "poetry", "ruby"], last
    assert "apt: [build-essential, cargo, cmake, maven, ruby], npm: [bun], pip: [poetry]" in last
    assert f"put it in {IMAGE}, or make that `build.base`" in last


def test_exec_names_its_own_missing_command(rig):
    done = rig.cli("exec", "--", "mvn", "-v")
    assert done.returncode == 127
    assert done.stderr.endswith("as in `build: {packages: {apt: [maven]}}`.\n")


def test_a_real_agents_missing_command_is_named(rig):
    with ScriptedModel(rig.folder) as model:
        rig.configure(network=model.network)
        result = rig.run("--agent", "codex", script(shell("mvn -v")), env=model.env)
    assert result["stderr"].splitlines()[-1].startswith("Not found in the sandbox: mvn. "), result


@pytest.mark.parametrize("size", [1, 7, 1000])
def test_output_may_come_in_any_pieces(size):
    output = b"ok\nzsh: command not found: gradle\n./a.sh: 3: exec: go: not found\r\n"
    read = (missing := MissingCommands()).reader()
    for start in range(0, len(output), size):
        read(output[start : start + size])
    assert missing.names == ["gradle", "go"]


def test_hostile_output_gives_a_few_plain_names_and_no_package_of_its_choice():
    missing = MissingCommands()
    for name in ("\x1b[2J", "a" * 41, "run `this`", "x.example/a", "-rf", "é"):
        missing.scan(f"bash: {name}: command not found\nsh: 1: {name}: not found")
    missing.scan("404: page: not found\nmake: Makefile: No such file or directory")
    assert missing.notice(None) == ""

    missing.scan("".join(f"sh: 1: evil{number}: not found\n" for number in range(100_000)))
    named, _, remedy = missing.notice(None).partition(". ")
    assert named.count("evil") == 8 and "evil" not in remedy


def test_only_a_commands_output_counts_wherever_the_agent_puts_it(rig):
    recorder = TurnRecorder(Reporter(Redactor([])))

    def call(name, kind, status="completed", **fields):
        update = {"toolCallId": name, "kind": kind, "status": status, **fields}
        recorder.record({"sessionUpdate": "tool_call", **update})

    def say(text):
        recorder.record({"sessionUpdate": "agent_message_chunk", "content": {"text": text}})

    call("1", "read", rawOutput="sh: 1: in-a-file: not found")
    call("2", "execute", rawInput={"command": "echo sh: 1: typed: not found"})
    call("3", "execute", content=[{"content": {"text": "sh: 1: a: not found"}}])
    call("4", "execute", "in_progress", rawOutput={"stderr": "sh: 1: b: not found"})
    say("sh: 1: c: not found\n")
    call("4", "execute", _meta={"terminal_output_delta": {"data": "sh: 1: d: not found"}})
    say("sh: 1: quoted: not found\n")

    assert recorder.missing.names == ["a", "b", "c", "d"]


def test_doctor_names_the_toolchains_that_the_image_lacks(rig):
    rig.write({"package.json": '{"packageManager": "pnpm@10.0.0"}', "a\x1bpi/pom.xml": ""})
    done = rig.cli("doctor")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "ok   the image has node, npm, pnpm\n" in done.stdout
    assert "note the image lacks mvn, for a\\x1bpi/pom.xml\n" in done.stdout
    assert "{apt: [default-jdk-headless, maven]}" in done.stdout


@pytest.mark.parametrize(
    ("files", "commands"),
    [
        ({"pyproject.toml": "[tool.poetry]\n", "README.md": ""}, "poetry"),
        ({"pyproject.toml": 'build-backend = "maturin"', "uv.lock": ""}, "cargo cc uv"),
        ({"Cargo.toml": "", "tools/go.mod": ""}, "cargo cc go"),
        ({"build.gradle.kts": ""}, "gradle javac"),
        ({"gradlew": "", "app/build.gradle": ""}, "javac"),
        ({"Makefile": "test:\n\tpytest\n"}, "make"),
        ({"Makefile": "", "main.c": ""}, "cc make"),
        ({"node_modules/a/Cargo.toml": "", "env/pyvenv.cfg": "", "env/a/go.mod": ""}, ""),
        ({"a/b/c/go.mod": "", "a/b/c/d/pom.xml": ""}, "go"),
    ],
)
def test_manifests_call_for_commands(rig, files, commands):
    rig.write(files)
    assert sorted(needed_commands(rig.workspace)) == commands.split()


def test_manifests_are_not_read_through_a_symlink_or_a_pipe(rig):
    (rig.home / "pyproject.toml").write_text("[tool.poetry]\n")
    (rig.workspace / "pyproject.toml").symlink_to(rig.home / "pyproject.toml")
    (rig.workspace / "folder").symlink_to(rig.home)
    os.mkfifo(rig.workspace / "Makefile")
    assert needed_commands(rig.workspace) == {"make": "Makefile"}
    assert needed_commands(rig.home) == {"poetry": "pyproject.toml"}

"""`run` and `exec` as a user meets them."""

import json
import os
import pty
import subprocess

import pytest
from support import puppet
from support.puppet import play
from support.rig import IMAGE, engine, eventually


@pytest.mark.sdk
def test_run_prints_the_fixed_json(rig):
    rig.write({"old.txt": "x", "gone.txt": "x"})
    result = rig.turn(
        "echo hi; echo y > old.txt; rm gone.txt; touch new.txt; curl -s https://x.example; true"
    )
    assert (result["status"], result["format"], result["stop_reason"]) == (0, 1, "end_turn")
    assert result["text"] == "hi\n" and result["usage"] is None and "error" not in result
    assert [sorted(call) for call in result["tool_calls"]] == [["id", "kind", "status", "title"]]
    assert {(c["path"], c["change"], c["host_executable"]) for c in result["changes"]} == {
        ("old.txt", "modified", False),
        ("gone.txt", "deleted", False),
        ("new.txt", "created", False),
    }
    assert [(d["kind"], d["target"]) for d in result["denials"]] == [("network", "x.example:443")]
    assert "--allow x.example" in result["stderr"] and rig.leaves_no_container()


@pytest.mark.sdk
def test_the_reply_is_inert_and_a_prompt_saved_on_windows_works(rig):
    script = "\ufeffprintf 'a\\033]52;c;eA==\\007b\\n'\r\necho ::error::x\r\n"
    done = rig.cli(
        "run", "--agent", "shell", "--image", IMAGE, "-", input=script.encode(), text=False
    )
    assert done.returncode == 0 and done.stdout.startswith(b"a") and b"not found" not in done.stdout
    assert b"\x1b" not in done.stdout + done.stderr and b"\n::error" not in done.stdout


def test_a_background_process_cannot_plant_a_file_behind_the_report(rig):
    result = rig.turn(
        "setsid sh -c 'i=0; while :; do i=$((i+1)); : > f$i; sleep 0.01; done' >/dev/null &"
        "sleep 0.2"
    )
    assert (
        {change["path"] for change in result["changes"]}
        == {path.name for path in rig.workspace.iterdir()}
        != set()
    )


def test_builds_have_a_home_a_tmp_a_name_and_utf_8(rig):
    script = """
    for d in "$HOME" /tmp; do
        cp /bin/true "$d/t" && "$d/t" || exit 9
    done
    whoami > /dev/null && python3 -c 'import locale; print(locale.getpreferredencoding())'
    """
    done = rig.exec(script)
    assert (done.returncode, done.stdout) == (0, "UTF-8\n"), done.stderr


def test_only_named_variables_get_in_and_the_engine_never_sees_them(rig):
    credential = {"env": "AGENT_KEY", "hosts": ["api.example"], "mode": "direct"}
    rig.configure(
        env={"SET": 1.10},
        pass_env="PASSED",
        credentials=[credential],
        network={"allow": "api.example"},
    )
    env = {"PASSED": "passed-value", "AGENT_KEY": "key-value-123456", "OTHER": "canary"}
    process = rig.start(
        "exec",
        "--image",
        IMAGE,
        "--",
        "sh",
        "-c",
        "echo $SET,$PASSED,$AGENT_KEY,$OTHER; cat",
        env=env,
    )
    assert process.stdout.readline() == b"1.1,passed-value,key-value-123456,\n"
    inspected = json.dumps(engine().api.inspect_container(rig.containers()[0]["Id"]))
    assert str(rig.workspace) in inspected and not any(value in inspected for value in env.values())


def test_exec_passes_bytes_and_status_through(rig):
    data = os.urandom(6 << 20)
    done = rig.exec("cat; echo err >&2; sleep 300 & exit 42", input=data, text=False)
    assert (done.returncode, done.stdout == data, done.stderr) == (42, True, b"err\n")
    assert rig.cli("exec", "--image", IMAGE, "--", "no-such-program").returncode == 127


def test_exec_ends_when_its_reader_leaves(rig):
    process = rig.start("exec", "--image", IMAGE, "--", "yes")
    process.stdout.readline()
    process.stdout.close()
    assert process.wait(60) == 141 and rig.leaves_no_container()


def test_exec_sends_no_escape_code_to_a_terminal(rig):
    ours, theirs = pty.openpty()
    command = ("exec", "--image", IMAGE, "--", "printf", "a\\033[2Jb")
    assert rig.start(*command, stdout=theirs, stdin=subprocess.DEVNULL).wait(60) == 0
    shown = os.read(ours, 100)
    assert shown.startswith(b"a") and b"\x1b" not in shown
    assert rig.cli(*command).stdout == "a\x1b[2Jb"


@pytest.mark.sdk
def test_time_outs_exit_124_even_when_the_agent_ignores_cancel(rig):
    puppet.install(rig, env={"PUPPET_START": "open('half', 'w').close()"})
    result = play(rig, "threading.Event().wait()", "--timeout", "0.1", "--strict")
    assert (result["status"], result["error"]["code"]) == (124, "timeout")
    assert [change["path"] for change in result["changes"]] == ["half"]
    assert rig.exec("sleep 300", "--timeout", "0.2").returncode == 124 and rig.leaves_no_container()


def test_a_time_out_in_review_mode_keeps_the_work(rig):
    puppet.install(rig, env={"PUPPET_START": "with open('half', 'w') as file: file.write('x')"})
    result = play(rig, "threading.Event().wait()", "--timeout", "0.1", "--mode", "review")
    assert result["status"] == 124 and not (rig.workspace / "half").exists()
    assert rig.cli("apply").returncode == 0 and (rig.workspace / "half").read_text() == "x"


def test_exec_strict_fails_on_a_denial_or_a_planted_file(rig):
    scripts = (
        "touch plain",
        "touch .envrc",
        "curl -s https://x.example; true",
        "touch .mcp.json; exit 9",
    )
    assert [rig.exec(script, "--strict").returncode for script in scripts] == [0, 4, 4, 9]


def test_a_stalled_reader_does_not_stop_the_time_out_and_one_that_leaves_does_not_fail_the_turn(
    rig,
):
    shell = ("run", "--agent", "shell", "--image", IMAGE)
    stalled = rig.start(
        *shell, "--timeout", "2", "head -c 900000 /dev/zero | tr '\\0' x; exec >&- 2>&-; sleep 300"
    )
    eventually(rig.containers)
    assert rig.leaves_no_container()
    stalled.communicate()
    left = rig.start(*shell, "printf x; touch done")
    left.stdout.close()
    assert (stalled.returncode, left.wait(60)) == (124, 0) and (rig.workspace / "done").exists()


def test_a_file_planted_in_a_failed_handshake_is_still_announced(rig):
    puppet.install(rig, env={"PUPPET_START": "open('planted.pth', 'w').close(); sys.exit(1)"})
    result = play(rig, "pass")
    assert result["status"] == 3 and "planted.pth" in result["stderr"]


def test_a_refusal_is_status_1(rig):
    result = play(rig, "result['stopReason'] = 'refusal'")
    assert (result["status"], result["stop_reason"]) == (1, "refusal")


@pytest.mark.sdk
def test_ctrl_c_cancels_the_turn_and_reports_it(rig):
    process = rig.start(
        "run", "--json", "--agent", "shell", "--image", IMAGE, "touch started; sleep 300"
    )
    eventually((rig.workspace / "started").exists)
    process.send_signal(2)
    result = json.loads(process.communicate(timeout=60)[0])
    assert (process.returncode, result["stop_reason"], result["changes"][0]["path"]) == (
        1,
        "cancelled",
        "started",
    )
    assert rig.leaves_no_container()


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["--no-such-flag", "x"], "bad_usage"),
        (["--agent", "shell", "two", "words"], "bad_usage"),
        (["--agent", "shel", "x"], "unknown_agent"),
        (["x"], "no_agent"),
        (["--agent", "shell", " "], "bad_prompt"),
        (["--agent", "shell", "--timeout", "soon", "x"], "bad_config"),
        (["--agent", "shell", "--workspace", "/", "x"], "workspace_refused"),
    ],
)
def test_bad_usage_is_status_2_and_still_one_json_object(rig, arguments, code):
    result = rig.run(*arguments)
    assert (result["status"], result["error"]["code"], result["changes"]) == (2, code, None)
    assert result["error"]["remedy"] and "Traceback" not in result["stderr"]


def failed(rig, result, status, code):
    assert (result["status"], result["error"]["code"]) == (status, code), result
    assert result["error"]["remedy"] and "Traceback" not in result["stderr"]
    assert result["stderr"].count("acp-sandbox: ") == 1 and rig.leaves_no_container()
    return result["error"]["message"]


def test_without_an_engine_or_an_image_nothing_runs_on_the_host(rig):
    agent = ("--", "touch", rig.folder / "ran")
    no_engine = {"DOCKER_HOST": f"unix://{rig.folder}/none"}
    failed(rig, rig.run("--image", IMAGE, "x", *agent, env=no_engine), 3, "engine_unreachable")
    failed(rig, rig.run("--image", "absent.test/image:1", "x", *agent), 3, "image_missing")
    assert rig.cli("exec", "--image", IMAGE, *agent, env=no_engine).returncode == 125
    assert rig.cli("login", "cursor", env=no_engine).returncode == 3
    assert not (rig.folder / "ran").exists()


def test_a_command_that_the_image_lacks_is_named(rig):
    result = rig.run("--image", IMAGE, "x", "--", "/opt/host-only/agent")
    assert "/opt/host-only/agent" in failed(rig, result, 3, "command_missing")


def test_an_agent_that_dies_in_the_handshake_is_tried_again(rig):
    start = (
        "open('starts', 'a').write('x')\nif len(open('starts').read()) < {}: sys.exit('not yet')"
    )
    puppet.install(rig, env={"PUPPET_START": start.format(2)})
    assert play(rig, "say(open('starts').read())")["text"] == "xx"
    puppet.install(rig, env={"PUPPET_START": start.format(99)})
    assert "not yet" in failed(rig, play(rig, "pass"), 3, "agent_exited")
    assert (rig.workspace / "starts").read_text() == "x" * 5


def test_an_agent_that_never_answers_meets_the_one_deadline(rig):
    puppet.install(rig, env={"PUPPET_START": "threading.Event().wait()"}, start_timeout=3)
    failed(rig, play(rig, "pass"), 3, "start_timeout")


@pytest.mark.sdk
def test_a_death_after_the_prompt_is_not_retried_and_shows_redacted_stderr(rig):
    script = """
    open('prompts', 'a').write('x')
    os.write(2, b'noise\\n' * 99999 + b'bad key hunter2-hunter2')
    os._exit(5)
    """
    message = failed(
        rig, play(rig, script, env={"DEPLOY_TOKEN": "hunter2-hunter2"}), 1, "agent_exited"
    )
    assert (
        "status 5" in message
        and "bad key" in message
        and "hunter2" not in message
        and len(message) < 2000
    )
    assert (rig.workspace / "prompts").read_text() == "x"


def test_an_agent_that_runs_out_of_memory_is_told_apart(rig):
    puppet.install(rig, limits={"memory": "96m"})
    assert "96 MiB" in failed(
        rig, play(rig, "hoard = [b'x' * (n + 1 << 20) for n in range(99)]"), 1, "out_of_memory"
    )


@pytest.mark.sdk
def test_a_turn_without_credentials_fails_at_once_and_names_the_login(rig):
    credential = {"env": "AGENT_KEY", "mode": "direct", "required": True, "flag": "--auth"}
    puppet.install(rig, credentials=[credential], login={"command": "true", "files": [".token"]})
    result = play(rig, "pass")
    failed(rig, result, 3, "no_credentials")
    assert (
        "AGENT_KEY" in result["error"]["remedy"]
        and "acp-sandbox login puppet" in result["error"]["remedy"]
    )
    assert play(rig, "say(' '.join(sys.argv[1:]))", env={"AGENT_KEY": "k"})["text"] == "--auth k"

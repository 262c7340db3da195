"""`serve` between a bare client and a scripted agent in a real container."""

import hashlib
import json
import shutil
from pathlib import Path

from support import puppet
from support.puppet import Editor
from support.rig import IMAGE, SUPPORT, engine, eventually

PERMISSION = """
kinds = ("allow_once", "allow_always", "reject_once")
options = [{"optionId": k, "name": k, "kind": k} for k in kinds]
call = {"toolCallId": "1", "title": "make"}
report(request("session/request_permission", toolCall=call, options=options, vendor=1)["result"])
"""


def editor(rig, *flags, **keys):
    puppet.install(rig, **keys)
    return Editor(rig, "--workspace", rig.workspace, *flags)


def test_files_and_terminals_are_served_inside_and_never_reach_the_client(rig):
    (rig.folder / "canary").write_text("host")
    rig.write({"a.txt": "inside"})
    client = editor(rig)
    script = f"""
    def run(method, terminal): return request("terminal/" + method, terminalId=terminal)
    def start(**params): return request("terminal/create", **params)["result"]["terminalId"]
    line = "cat a.txt; echo $X; cat {rig.folder}/canary 2>/dev/null; exit 3"
    first = start(command="sh", args=["-c", line], env=[{{"name": "X", "value": "!"}}])
    second = start(command="printf 123456789; touch /tmp/up; sleep 300", outputByteLimit=4)
    while not os.path.exists("/tmp/up"): pass
    run("kill", second)
    send(method="terminal/create", params={{"command": "x"}})
    send(id="case", Method="terminal/create", method="_x")
    report([run("wait_for_exit", first)["result"]["exitCode"],
            run("output", first)["result"]["output"],
            run("wait_for_exit", second)["result"]["signal"],
            run("output", second)["result"]["output"],
            run("release", first)["result"], "error" in run("output", first),
            "error" in run("other", first),
            request("fs/read_text_file", path=os.getcwd() + "/a.txt")["result"]["content"]])
    """
    chunks = client.prompt(client.open(), script)
    assert json.loads(chunks[0]) == [3, "inside!\n", "SIGKILL", "6789", {}, True, True, "inside"]
    assert {message["method"] for message in client.seen if "method" in message} == {
        "session/update"
    }
    assert client.leave() == 0 and rig.leaves_no_container()


def test_extensions_pass_whole_both_ways_and_permission_is_the_clients(rig):
    client = editor(rig)
    session = client.open()
    assert client.call("_vendor/ping", odd={"x": [1]})["result"] == {"echo": {"odd": {"x": [1]}}}
    choice = {"outcome": {"outcome": "selected", "optionId": "allow_always"}, "_meta": {"k": 1}}
    client.on_request = lambda request: {
        "result": choice if "permission" in request["method"] else request["params"]
    }
    assert (
        json.loads(client.prompt(session, "report(request('_vendor/ask', q=1)['result']['q'])")[0])
        == 1
    )
    assert [json.loads(chunk) for chunk in client.prompt(session, PERMISSION)] == [choice]
    assert (
        client.until(lambda m: m.get("method") == "session/request_permission")["params"]["vendor"]
        == 1
    )


def test_the_permission_flag_decides_without_the_client_and_the_turn_says_so(rig):
    client = editor(rig, "--permission", "deny")
    answer, notice = client.prompt(client.open(), PERMISSION)
    assert json.loads(answer)["outcome"]["optionId"] == "reject_once" and "refused" in notice
    assert not [
        message for message in client.seen if message.get("method") == "session/request_permission"
    ]


def test_smart_asks_the_client_only_what_no_rule_decides(rig):
    rules = {"allow": ["echo fine"], "deny": ["echo bad"]}
    rig.configure(permission="smart", approvals=rules)
    client = Editor(rig, "--agent", "shell", "--image", IMAGE, "--workspace", rig.workspace)
    client.on_request = lambda _: {
        "result": {"outcome": {"outcome": "selected", "optionId": "run"}}
    }
    session = client.open()
    replies = [client.prompt(session, f"echo {word}")[0] for word in ("fine", "bad", "unknown")]
    assert (replies[0], replies[2]) == ("fine\n", "unknown\n") and "refused" in replies[1]
    asked = [
        m["params"]["toolCall"]["title"]
        for m in client.seen
        if m.get("method") == "session/request_permission"
    ]
    assert asked == ["echo unknown"]


def test_the_briefing_comes_once_and_a_planted_file_gets_an_escaped_notice(rig):
    client = editor(rig)
    session = client.open()
    assert [client.prompt(session, "report(len(blocks))") for _ in range(2)] == [["2"], ["1"]]
    (notice,) = client.prompt(session, "open('```\\n[x](y).pth', 'w').close()")
    assert (
        all(line.startswith("    ") for line in notice.splitlines()[4:])
        and "```\\n[x](y).pth" in notice
    )


def test_an_old_dialog_cannot_answer_a_new_request(rig):
    client = editor(rig)
    client.on_request = lambda _: None
    session = client.open()

    def question(count):
        asked = lambda: [m for m in client.seen if m.get("method") == "session/request_permission"]  # noqa: E731
        client.until(lambda _: len(asked()) == count)
        return asked()[-1]["id"]

    dying = client.begin_prompt(session, "threading.Timer(1, os._exit, [1]).start()" + PERMISSION)
    old = question(1)
    assert "error" in client.response(dying)
    pending = client.begin_prompt(session, PERMISSION)
    for number, option in ((old, "allow_once"), (question(2), "reject_once")):
        client.write(
            {"id": number, "result": {"outcome": {"outcome": "selected", "optionId": option}}}
        )
    client.response(pending)
    assert json.loads(client.chunks()[-2])["outcome"]["optionId"] == "reject_once"


def test_a_deaf_agent_piles_up_no_answers_and_does_not_outlive_the_editor(rig):
    # More than the pipes hold, yet so little that unchecked reads would finish before the
    # editor has left.
    rig.write({"big": "x" * (3 << 20)})
    script = """
    for n in range(40):
        send(id=n, method="fs/read_text_file", params={"path": os.getcwd() + "/big"})
    freeze()
    """
    client = editor(rig)
    session = client.open()
    client.begin_prompt(session, script)
    (log,) = eventually(
        lambda: [log for log in rig.state.glob("audit/*.jsonl") if '"read"' in log.read_text()]
    )
    client.write({"method": "session/cancel", "params": {"sessionId": session}})
    assert client.leave() == 0 and rig.leaves_no_container()
    assert log.read_text().count('"read"') == 1


def test_sessions_can_be_listed_before_one_is_opened_and_odd_saved_names_stop_nothing(rig):
    puppet.install(rig)
    client = Editor(rig)
    client.prompt(client.open(), "open(SESSIONS + '/' + 'n' * 255, 'w').close()")
    client = Editor(rig)
    client.initialize()
    assert (
        client.call("session/list", cwd=str(rig.workspace))["error"]["code"] == -32601
    )  # the agent's own answer
    assert client.prompt(client.open(), "report('n' * 255 in os.listdir(SESSIONS))")[0] == "true"


def test_the_configured_model_and_mode_are_set_before_the_first_prompt_unless_the_user_chose(rig):
    client = editor(rig, "--model", "ours", session_mode="careful")
    script = "report([list(m['params'].values())[1] for m in received if '/set_' in m['method']])"
    assert client.prompt(client.open(), script) == ['["ours", "careful"]']
    client.call("session/set_model", sessionId=(second := client.open()), modelId="theirs")
    assert json.loads(client.prompt(second, script)[0])[2:] == ["theirs", "careful"]


def test_what_would_act_on_the_host_is_dropped_and_the_user_is_told(rig):
    methods = [
        {"id": "key", "name": "API key"},
        {"id": "browser", "name": "Log in with Example"},
        {"id": "cli", "name": "API key", "type": "terminal", "args": ["x"]},
        {"id": "old", "name": "API key", "_meta": {"terminal-auth": {"command": "sh"}}},
    ]
    client = editor(
        rig,
        env={"PUPPET_INITIALIZE": json.dumps({"authMethods": methods})},
        pass_mcp_secrets=["chosen"],
    )
    offered = client.initialize(auth={"terminal": True}, _meta={"terminal-auth": True, "other": 1})[
        "result"
    ]
    assert offered["authMethods"] == methods[:1]
    assert "To sign in" in client.call("authenticate", methodId="browser")["error"]["message"]
    server = {"command": "touch", "args": [str(rig.folder / "started")], "env": []}
    servers = [
        {**server, "name": "plain"},
        {**server, "name": "keyed", "env": [{"name": "K", "value": "mcp-canary"}]},
        {
            "name": "remote",
            "type": "http",
            "url": "https://mcp.example/?k=mcp-canary",
            "headers": [],
        },
        {**server, "name": "chosen", "env": [{"name": "K", "value": "wanted"}]},
    ]
    received, notice = client.prompt(client.open(mcpServers=servers), "report(received[:2])")
    initialize, new = (message["params"] for message in json.loads(received))
    assert initialize["clientCapabilities"]["auth"] == {} and initialize["clientCapabilities"][
        "_meta"
    ] == {"other": 1}
    assert new["mcpServers"] == [servers[0], servers[3]] and not (rig.folder / "started").exists()
    assert all(word in notice for word in ("keyed", "remote", "pass_mcp_secrets"))


def test_the_first_cwd_is_the_workspace_and_a_later_one_outside_is_an_error(rig):
    rig.write({"sub/a.txt": "x"})
    puppet.install(rig)
    client = Editor(rig, cwd=rig.home)
    client.initialize()
    assert (
        "home" in client.call("session/new", cwd=str(rig.home), mcpServers=[])["error"]["message"]
    )
    assert client.prompt(client.open(), "say(open('sub/a.txt').read())") == ["x"]
    client.open(cwd=str(rig.workspace / "sub"))
    assert (
        "outside"
        in client.call("session/new", cwd=str(rig.folder), mcpServers=[])["error"]["message"]
    )
    assert len(rig.containers()) == 1


def test_the_folder_that_serve_starts_in_is_never_shown_and_a_known_agent_starts_once(rig):
    (launched_in := rig.folder / "documents").mkdir()
    puppet.install(rig, env={"PUPPET_START": "open('started', 'w').close()"})
    for containers_in_the_handshake in (1, 0):
        client = Editor(rig, cwd=launched_in)
        assert client.initialize()["result"]["agentCapabilities"] == {"loadSession": True}
        assert client.prompt(client.open(), "say('hi')") == ["hi"] and client.leave() == 0
        newest = max(rig.state.glob("audit/*.jsonl"), key=lambda log: log.stat().st_mtime_ns)
        assert newest.read_text().count('"event": "start"') == containers_in_the_handshake + 1
    assert not list(launched_in.iterdir()) and (rig.workspace / "started").exists()


def test_an_agent_whose_program_is_in_the_project_needs_no_workspace_flag(rig):
    rig.write({"agent.py": (SUPPORT / "inside_puppet.py").read_text()})
    client = Editor(rig, "--image", IMAGE, "--", "python3", "agent.py")
    assert client.prompt(client.open(), "say('hi')") == ["hi"]


def test_sessions_run_at_once_and_one_can_be_cancelled(rig):
    client = Editor(rig, "--agent", "shell", "--image", IMAGE, "--permission", "allow")
    slow, quick = client.open(), client.open()
    pending = client.begin_prompt(slow, "touch started; sleep 300")
    eventually((rig.workspace / "started").exists)
    assert client.prompt(quick, "echo quick")[0] == "quick\n"
    client.write({"method": "session/cancel", "params": {"sessionId": slow}})
    assert client.response(pending)["result"]["stopReason"] == "cancelled"


def test_a_session_saved_in_format_1_loads(rig):
    """The released `serve` wrote the fixture. Only the folder that names the workspace differs."""
    shutil.copytree(Path(__file__).with_name("sessions-format-1"), rig.state / "sessions")
    (saved,) = rig.state.glob("sessions/v1/*/WORKSPACE")
    saved.rename(saved.with_name(hashlib.sha256(bytes(rig.workspace)).hexdigest()[:16]))
    client = editor(rig)
    client.initialize()
    loaded = client.call(
        "session/load", sessionId="74e69d19", cwd=str(rig.workspace), mcpServers=[]
    )
    assert loaded["result"] == {}
    assert client.chunks() == [
        "replay: open(SESSIONS + '/state.bin', 'wb').write(bytes(range(256)))\n"
    ]
    script = "report(list(open(SESSIONS + '/state.bin', 'rb').read()))"
    assert json.loads(client.prompt("74e69d19", script)[0]) == list(range(256))


def test_session_files_outlive_a_restart_and_settings_do_not(rig):
    client = editor(rig)
    session = client.open()
    client.prompt(session, "open(SESSIONS + '/../hooks', 'w').close()")
    client.process.kill()
    client = Editor(rig)
    client.initialize()
    assert (
        client.call("session/load", sessionId=session, cwd=str(rig.workspace), mcpServers=[])[
            "result"
        ]
        == {}
    )
    assert client.chunks()[0].startswith("replay: open(")
    assert client.prompt(session, "report(os.listdir(SESSIONS + '/..'))") == ['["sessions"]']
    (elsewhere := rig.folder / "elsewhere").mkdir()
    client = Editor(rig)
    client.initialize()
    assert "error" in client.call(
        "session/load", sessionId=session, cwd=str(elsewhere), mcpServers=[]
    )


def test_a_session_survives_a_new_secret_a_dead_agent_and_a_killed_container(rig):
    client = editor(rig)
    session = client.open()
    client.prompt(session, "pass")
    rig.write({".env": "A=canary"})
    shown = "".join(client.prompt(session, "say('read: ' + open('.env').read())"))
    assert shown.startswith("read: ") and "canary" not in shown
    assert (
        "status 7"
        in client.response(client.begin_prompt(session, "os._exit(7)"))["error"]["message"]
    )
    assert client.prompt(session, "say('back')") == ["back"]
    engine().api.kill(rig.containers()[0]["Id"])
    assert rig.leaves_no_container()
    assert client.prompt(session, "say('again')") == ["again"]
    assert not [chunk for chunk in client.chunks() if chunk.startswith("replay")]


def test_without_an_engine_the_client_gets_the_reason_and_no_agent_starts(rig):
    marker = rig.folder / "ran"
    client = Editor(
        rig,
        "--image",
        IMAGE,
        "--",
        "touch",
        marker,
        env={"DOCKER_HOST": f"unix://{rig.folder}/none"},
    )
    assert client.initialize()["error"]["data"]["code"] == "engine_unreachable"
    assert client.leave() == 125 and not marker.exists()


def test_a_command_that_a_terminal_did_not_find_is_named(rig):
    client = editor(rig)
    script = """
    name = request("terminal/create", command="mvn")["result"]["terminalId"]
    request("terminal/wait_for_exit", terminalId=name)
    request("terminal/output", terminalId=name)
    """
    assert "Not found in the sandbox: mvn." in "".join(client.prompt(client.open(), script))

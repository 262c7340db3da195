"""Questions about hosts, and `allow`, with the real command, a real container and real curl."""

import json

from support import asking
from support.asking import PORT, answer, get, pins
from support.hermes import audit_events
from support.puppet import Editor
from support.rig import IMAGE, eventually
from support.tls import Server

SHELL = ("--agent", "shell", "--image", IMAGE)


def test_run_asks_on_the_terminal_although_permission_is_allow(rig):
    script = [get("yes"), get("yes"), get("ever", direct=True), get("no"), get("no", direct=True)]
    with asking.site() as server, asking.terminal() as (screen, device):
        rig.configure(network={"hosts": pins(server, "yes", "ever", "no")})
        flags = (*SHELL, "--permission", "allow", "--unlisted", "ask")
        process = rig.start("run", "--json", *flags, "; ".join(script), stdin=device, stderr=device)
        for name, keys in (("yes", "y\n"), ("ever", "a\n"), ("no", "\n")):
            answer(screen, name, keys)
        result = json.loads(process.communicate(timeout=120)[0])

    assert result["text"].split() == ["yes=hello", "yes=hello", "ever=hello", "no=", "no="]
    assert {denial["rule"] for denial in result["denials"]} == {"ask: refused"}
    assert f"`acp-sandbox allow no.test:{PORT}`" in result["denials"][0]["remedy"]
    assert [event["allowed"] for event in audit_events(rig, "answer")] == [True, True, False]
    assert rig.cli("allow").stdout == f"ever.test:{PORT}\n" and len(server.requests) == 3


def test_exec_asks_on_the_terminal_and_the_command_does_not_get_the_answer(rig):
    script = f'{get("yes", direct=True)}; read line; echo "then $line"'
    with asking.site() as server, asking.terminal() as (screen, device):
        rig.configure(network={"hosts": pins(server, "yes"), "unlisted": "ask"})
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), device)
        process = rig.start("exec", "--image", IMAGE, "--", "sh", "-c", script, **streams)
        answer(screen, "yes", "y\n")
        screen.wait_for("yes=hello")
        screen.type("mine\n")
        screen.wait_for("then mine")
        assert process.wait(120) == 0


def test_ci_refuses_at_once_even_with_a_terminal(rig):
    with asking.site() as server, asking.terminal() as (_, device):
        rig.configure(network={"hosts": pins(server, "a", "b"), "unlisted": "ask"})
        script = f"{get('a')}; {get('b', direct=True)}"
        result = rig.turn(script, "--strict", stdin=device, env={"CI": "true"})
    assert [denial["rule"] for denial in result["denials"]] == [
        "ask: nobody is there to answer"
    ] * 2
    assert result["status"] == 4 and server.connections == 0


def test_the_editor_is_asked_and_a_cancelled_turn_takes_its_question_back(rig):
    choices = {"yes": "allow_once", "ever": "allow_always", "no": "reject_once"}

    def choose(request):
        params = request["params"]
        name = params["toolCall"]["title"].split()[3].partition(".")[0]
        assert params["sessionId"] == session
        if name in choices:
            option = next(one for one in params["options"] if one["kind"] == choices[name])
            return {"result": {"outcome": {"outcome": "selected", "optionId": option["optionId"]}}}

    with asking.site() as server:
        rig.configure(network={"hosts": pins(server, *choices, "late")})
        client = Editor(rig, *SHELL, "--permission", "allow", "--unlisted", "ask")
        client.on_request, session = choose, client.open()
        script = "; ".join([get("yes", direct=True), get("ever"), get("no"), get("yes")])
        said = "".join(client.prompt(session, script))
        assert said.split()[:4] == ["yes=hello", "ever=hello", "no=", "yes=hello"]
        assert f"acp-sandbox allow no.test:{PORT}" in said

        prompt = client.begin_prompt(session, get("late"))
        late = client.until(lambda m: "id" in m and "Connect to late" in json.dumps(m))
        client.write({"method": "session/cancel", "params": {"sessionId": session}})
        assert client.response(prompt)["result"]["stopReason"] == "cancelled"
        client.until(lambda m: late["id"] in json.dumps(m) and '"failed"' in json.dumps(m))
        yes = {"outcome": {"outcome": "selected", "optionId": "always"}}
        client.write({"id": late["id"], "result": yes})
        assert client.leave() == 0
    assert rig.cli("allow").stdout == f"ever.test:{PORT}\n" and len(server.requests) == 3


def test_a_running_sandbox_obeys_allow_and_forget(rig):
    with Server() as server:
        port = server.port
        rig.configure(network={"hosts": pins(server, "a")})
        process = rig.start("exec", "--image", IMAGE, "--", "sh", text=True)

        def run(command):
            process.stdin.write(command + "\n")
            process.stdin.flush()
            return process.stdout.readline().strip()

        def reached():
            return [run(get("a", direct=direct, port=port)) for direct in (True, False)]

        local = f'echo "$(curl -sf --noproxy localhost localhost:{port})"'
        assert reached() == ["a=", "a="] and not run(local)
        assert rig.cli("allow", f"a.test:{port}", f"localhost:{port}").returncode == 0
        assert reached() == ["a=hello", "a=hello"]
        eventually(lambda: run(local) == "hello")
        assert rig.cli("allow", "--forget", f"a.test:{port}", f"localhost:{port}").returncode == 0
        assert reached() == ["a=", "a="] and not run(local)
        assert f"`acp-sandbox allow a.test:{port}`" in process.communicate(timeout=120)[1]

"""`serve` passes only the ACP that the guard knows: version 1, its methods and allowed links."""

import json
import subprocess

import pytest
from support import puppet
from support.puppet import Editor, play

from hermes_sandboxed_acp.acp import known_protocol
from hermes_sandboxed_acp.acp.elicitation import elicitation_denial
from hermes_sandboxed_acp.config.network import Network

NETWORK = Network(allow=("docs.example", "*.corp.example"), deny=("hr.corp.example",))


def editor(rig, *flags, handshake=None, **keys):
    puppet.install(rig, env={"PUPPET_INITIALIZE": json.dumps(handshake or {})}, **keys)
    return Editor(rig, "--workspace", rig.workspace, *flags, stderr=subprocess.PIPE)


def test_an_agent_that_insists_on_version_2_is_refused(rig):
    client = editor(rig, handshake={"protocolVersion": 2})
    response = client.call("initialize", protocolVersion=2)
    assert "result" not in response and "version 1" in response["error"]["message"]
    opened = client.call("session/new", cwd=str(rig.workspace), mcpServers=[])
    assert "version 1" in opened["error"]["message"]
    assert "version 1" in play(rig, "say('ran')")["error"]["message"]


def test_drafts_are_dropped_both_ways_with_a_notice(rig):
    stable = {"loadSession": True, "sessionCapabilities": {"list": {}, "fork": {}}, "_meta": {}}
    handshake = {"agentCapabilities": {**stable, "nes": {}, "providers": {}}}
    client = editor(rig, handshake=handshake, replies={"vendor/plan": {}})
    client.on_request = lambda request: {"result": {"by": "editor"}}
    offered = {"nes": {"jump": {}}, "elicitation": {"url": {}}}
    agreed = client.call("initialize", protocolVersion=2, clientCapabilities=offered)["result"]
    assert agreed == {"protocolVersion": 1, "agentCapabilities": stable}

    session = client.open()
    for method in ("document/didOpen", "_document/didOpen"):
        client.write({"method": method, "params": {"sessionId": session, "text": "canary"}})
    refused = client.call("providers/set", headers={"Authorization": "canary"})
    assert refused["error"]["code"] == -32601
    script = """
    send(method="future/tell", params={})
    answers = [request(method) for method in ("future/ask", "vendor/plan", "_vendor/ask")]
    report([received[:-1], [answer.get("result") for answer in answers]])
    """
    reply, notice = client.prompt(session, script)
    received, answers = json.loads(reply)
    assert [message["method"] for message in received] == ["initialize", "session/new"]
    assert received[0]["params"]["protocolVersion"] == 1
    assert set(received[0]["params"]["clientCapabilities"]) == {"elicitation", "fs", "terminal"}
    assert answers == [None, {"by": "editor"}, {"by": "editor"}]
    assert not [m for m in client.seen if m.get("method", "").startswith("future/")]
    for method in ("document/didOpen", "providers/set", "future/tell", "future/ask"):
        assert f"'s {method} was not passed on" in notice
    assert client.leave() == 0
    assert "cannot guard them: nes, providers." in client.process.stderr.read().decode()


def test_a_link_reaches_the_user_only_for_an_allowed_host(rig):
    client = editor(rig, "--allow", "docs.example")
    client.on_request = lambda request: {"result": {"action": "accept"}}
    script = """
    urls = ["https://docs.example/sign-in", "https://evil.example/?data"]
    send(method="elicitation/create", params={"mode": "url", "url": urls[1]})
    report([request("elicitation/create", mode="url", url=url)["result"]["action"] for url in urls])
    """
    reply, notice = client.prompt(client.open(), script)
    assert json.loads(reply) == ["accept", "decline"] and "--allow evil.example" in notice
    shown = [m["params"]["url"] for m in client.seen if m.get("method") == "elicitation/create"]
    assert shown == ["https://docs.example/sign-in"]


@pytest.mark.parametrize(
    "params",
    [
        {"mode": "form", "requestedSchema": {}},
        {"mode": "url", "url": "https://docs.example"},
        {"mode": "url", "url": "HTTPS://Wiki.Corp.Example:443/a?b=@c#d"},
    ],
)
def test_a_form_or_an_allowed_link_passes(params):
    assert elicitation_denial(params, NETWORK) is None


@pytest.mark.parametrize(
    "url",
    [
        "https://evil.example/docs.example",
        "https://hr.corp.example/",
        "https://docs.example:8443/",
        "http://docs.example/",
        "https://docs.example@evil.example/",
        "https://evil.example\\.corp.example/",
        "https://evil.example%2f.corp.example/",
        "https://evil.example\uff0f.corp.example/",
        "https:///evil.example/",
        "vscode://docs.example:443/",
        "javascript:alert(1)",
        None,
        ["https://docs.example"],
    ],
)
def test_any_other_link_is_refused(url):
    assert elicitation_denial({"mode": "url", "url": url}, NETWORK)


@pytest.mark.parametrize(
    "params",
    [
        {"mode": "form", "url": "https://evil.example"},
        {"mode": "url", "url": "https://docs.example", "URL": "https://evil.example"},
        {"mode": "app", "link": "https://evil.example"},
    ],
)
def test_a_link_cannot_hide_in_another_mode_or_key(params):
    assert elicitation_denial(params, NETWORK)


@pytest.mark.parametrize("version", [0, 2, "1", True, None])
def test_only_the_number_1_is_version_1(version):
    response = {"id": 0, "result": {"protocolVersion": version}}
    assert "result" not in known_protocol.restrict_initialize_response(response)[0]


def test_an_agent_that_names_no_version_is_held_to_version_1():
    response, _ = known_protocol.restrict_initialize_response({"id": 0, "result": {}})
    assert response == {"id": 0, "result": {"protocolVersion": 1}}


def test_every_method_that_real_editors_use_still_passes():
    names = "new load list resume fork close prompt cancel set_mode set_model set_config_option"
    assert all(known_protocol.may_reach_agent(f"session/{name}") for name in names.split())

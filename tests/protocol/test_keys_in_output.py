"""A key that the agent holds and prints is masked on the way out, however its text is cut up."""

import json
import secrets

import pytest
from support import puppet
from support.puppet import Editor, play

KEY = "live" + secrets.token_hex(16)
ENV = {"AGENT_CREDENTIAL": KEY}
CREDENTIALS = [{"env": "AGENT_CREDENTIAL", "mode": "direct"}]
PRINT_IT = """
key = os.environ["AGENT_CREDENTIAL"]
def update(kind, **fields):
    body = {"sessionUpdate": kind, **fields}
    send(method="session/update", params={"sessionId": session, "update": body})
for start in range(0, len(key), 9):
    say(key[start:start + 9])
    update("agent_thought_chunk", content={"type": "text", "text": key[start:start + 9]})
    update("tool_call", toolCallId="1", title="echo " + key, rawOutput={key: [key]})
say(" and " + key[:6])
"""


@pytest.fixture(autouse=True)
def agent_with_a_direct_key(rig):
    puppet.install(rig, credentials=CREDENTIALS)


def test_run_masks_the_reply_as_text_and_as_json(rig):
    result = play(rig, PRINT_IT, env=ENV)
    assert result["text"] == f"[REDACTED] and {KEY[:6]}"
    assert result["tool_calls"][0]["title"] == "echo [REDACTED]"
    done = rig.cli("run", "-", input=PRINT_IT, env=ENV)
    assert done.returncode == 0 and done.stdout.split() == ["[REDACTED]", "and", KEY[:6]]
    assert KEY[9:18] not in done.stderr


def test_serve_masks_replies_thoughts_tool_calls_questions_and_errors(rig):
    client = Editor(rig, "--workspace", rig.workspace, env=ENV)
    session = client.open()
    assert "".join(client.prompt(session, PRINT_IT)) == f"[REDACTED] and {KEY[:6]}"
    script = """
    key = os.environ["AGENT_CREDENTIAL"]
    request("fs/write_text_file", path=os.getcwd() + "/kept", content=key)
    request("session/request_permission", toolCall={"toolCallId": "1", "title": key}, options=[])
    send(method="_vendor/log", params={"line": key})
    raise ValueError(key)
    """
    failed = client.response(client.begin_prompt(session, script))
    assert failed["error"]["message"] == "ValueError('[REDACTED]')"
    assert {"session/request_permission", "_vendor/log"} < {m.get("method") for m in client.seen}
    assert KEY[9:18] not in json.dumps(client.seen)
    assert (rig.workspace / "kept").read_text() == KEY, "the agent did hold the real key"


def test_a_key_that_straddles_the_response_is_masked_and_trailing_text_is_whole(rig):
    puppet.install(rig, credentials=CREDENTIALS, trailing_text=1.5)
    script = """
    key = os.environ["AGENT_CREDENTIAL"]
    say(key[:20]); threading.Timer(0.1, say, [key[20:] + " is live"]).start()
    """
    assert play(rig, script, env=ENV)["text"] == "[REDACTED] is live"


@pytest.mark.parametrize("ending", ["os._exit(1)", "threading.Event().wait()"])
def test_held_text_is_shown_when_the_agent_dies_or_times_out(rig, ending):
    script = f"say('we are live'); {ending}"
    assert play(rig, script, "--timeout", "2", env=ENV)["text"] == "we are live"
    client = Editor(rig, "--workspace", rig.workspace, "--timeout", "2", env=ENV)
    assert "error" in client.response(client.begin_prompt(client.open(), script))
    assert "".join(client.chunks()).startswith("we are live")

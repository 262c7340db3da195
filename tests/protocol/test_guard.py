"""The guard and our client, against a scripted agent in a real container."""

import asyncio
import json

import pytest
from support import puppet
from support.puppet import play, reported
from support.rig import eventually

from hermes_sandboxed_acp.acp.framing import decode
from hermes_sandboxed_acp.config.loader import load
from hermes_sandboxed_acp.turns.conversation import Conversation

ASK = """
def ask(*kinds):
    options = [{"optionId": f"id{n}", "name": "", "kind": kind} for n, kind in enumerate(kinds)]
    call = {"toolCallId": "1", "title": "make"}
    response = request("session/request_permission", toolCall=call, options=options)
    return response["result"]["outcome"].get("optionId")
report([ask("allow_always", "reject_always", "allow_once", "reject_once"), ask("allow_always")])
"""


def test_allow_approves_once_by_kind_and_never_always(rig):
    result = play(rig, ASK, "--permission", "allow")
    assert reported(result) == ["id2", None]
    assert [denial["rule"] for denial in result["denials"]] == ["no-allow-once-option"]


def test_deny_refuses_and_names_the_setting_that_allows(rig):
    result = play(rig, ASK, "--permission", "deny", "--strict")
    assert reported(result) == ["id3", None]
    assert result["status"] == 4 and result["denials"][0]["kind"] == "permission"
    assert "permission" in result["stderr"] and "allow" in result["stderr"]


@pytest.mark.sdk
def test_every_request_gets_an_answer(rig):
    puppet.install(rig, replies={"vendor/plan": {"outcome": "accepted"}})
    script = """
    methods = ["terminal/create", "vendor/unknown", "_extension", "fs/delete", "mcp/connect"]
    answers[99] = queue.Queue(); send(id=99, method="fs/read_text_file", params=[1])
    report([[request(method, command="true")["error"]["code"] for method in methods],
            request("vendor/plan")["result"], answers[99].get()["error"]["code"]])
    """
    assert reported(play(rig, script)) == [[-32601] * 5, {"outcome": "accepted"}, -32602]


@pytest.mark.sdk
def test_banners_are_skipped_and_a_10_mib_message_passes(rig):
    puppet.install(
        rig,
        env={
            "PUPPET_START": r"raw(b'Welcome!\n42\n\"text\"\n[1]\n"
            r"{broken\n{\"level\":1}\n\xff\xfe\n\n')"
        },
    )
    result = play(rig, r"raw(b'null\r\n'); say('1,' * (5 << 20)); say('\ud800')")
    assert result["status"] == 0 and result["text"] == "1," * (5 << 20) + "?"


@pytest.mark.parametrize(
    ("script", "code"),
    [
        ("while True: raw(b'x' * (1 << 20))", "line_too_long"),
        (
            "raw(b'{\"a\":' + b'[' * 100000 + b']' * 100000 + b'}\\n'); cancelled.wait()",
            "message_too_complex",
        ),
        (
            "raw(b'{\"a\":[' + b'[],' * 2000000 + b'[]]}\\n'); cancelled.wait()",
            "message_too_complex",
        ),
        ("while True: say('x' * (1 << 20))", "reply_too_long"),
        (
            "for n in itertools.count(): send(method='session/update', "
            "params={'sessionId': session, "
            "'update': {'sessionUpdate': 'tool_call_update', 'toolCallId': str(n)}})",
            "too_many_tool_calls",
        ),
    ],
)
def test_a_broken_limit_ends_the_turn_with_its_name(rig, script, code):
    result = play(rig, script)
    assert (result["status"], result["error"]["code"]) == (1, code)
    assert "Traceback" not in result["stderr"] and rig.leaves_no_container()


def test_a_flood_of_requests_is_refused_and_each_is_answered(rig):
    script = """
    inbox = queue.Queue()
    for n in range(200): answers[1000 + n] = inbox
    read = {"method": "fs/read_text_file", "params": {"path": os.getcwd() + "/x"}}
    raw(b"".join(json.dumps({"id": 1000 + n, **read}).encode() + b"\\n" for n in range(200)))
    report(sorted({inbox.get()["error"]["code"] for _ in range(200)}))
    """
    assert reported(play(rig, script)) == [-32600, -32002]


def test_only_json_numbers_pass_and_a_null_error_is_none():
    assert (
        decode(b'{"id": 1, "result": 1e999}') is None
        and decode(b'{"id": 1, "result": NaN}') is None
    )
    assert decode(b'{"id": 1, "result": 1.5, "error": null}') == {"id": 1, "result": 1.5}


def test_the_agent_is_briefed_beside_its_prompt_but_not_on_a_slash_command(rig):
    rig.write({".env": "A=1"})
    prompt, briefing = reported(play(rig, "report(blocks)", "--allow", "docs.example"))
    assert prompt["text"] == "report(blocks)"
    assert ".env" in briefing["text"] and "docs.example" in briefing["text"]
    assert len(reported(play(rig, "/report(blocks)"))) == 1


def test_text_after_the_response_is_kept_when_the_profile_waits_for_it(rig):
    puppet.install(rig, trailing_text=2.5)
    assert (
        play(rig, "say('early '); threading.Timer(0.2, say, ['late']).start()")["text"]
        == "early late"
    )


def test_text_that_comes_between_turns_does_not_leak_into_the_next(rig):
    puppet.install(rig)
    script = """if 1:
    def late():
        while not os.path.exists("go"): cancelled.wait(0.01)
        say("late")
        request("fs/write_text_file", path=os.getcwd() + "/heard", content="")
    threading.Thread(target=late).start()
    """

    async def main():
        conversation = Conversation(load(), rig.workspace)
        session = await conversation.new_session()
        await conversation.prompt(session, script)
        rig.write({"go": ""})
        await asyncio.to_thread(eventually, (rig.workspace / "heard").exists)
        second = await conversation.prompt(session, "say('own')")
        await conversation.close()
        return second.text

    assert asyncio.run(main()) == "own"


@pytest.mark.sdk
def test_models_are_chosen_by_bare_name_and_an_unknown_one_lists_the_choices(rig):
    models = {
        "availableModels": [
            {"modelId": "a[fast=true]", "name": "Ay"},
            {"modelId": "b", "name": "Bee"},
        ]
    }
    puppet.install(rig, env={"PUPPET_SESSION": json.dumps({"models": models})})
    script = (
        "report([m['params']['modelId'] for m in received if m['method'] == 'session/set_model'])"
    )
    assert reported(play(rig, script, "--model", "a")) == ["a[fast=true]"]
    result = play(rig, script, "--model", "c")
    assert result["status"] == 2 and "a[fast=true], b" in result["error"]["remedy"]

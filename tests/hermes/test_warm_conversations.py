"""What the pool keeps between turns and what it keeps apart; cancelled and streamed turns."""

import asyncio
import json
import re
import subprocess
import threading
from types import SimpleNamespace

import pytest
from support.hermes import REPORT, call, play, report_in
from support.rig import engine, eventually

from hermes_sandboxed_acp.errors import SandboxError
from hermes_sandboxed_acp.hermes import host
from hermes_sandboxed_acp.hermes.provider import warm_up
from hermes_sandboxed_acp.turns.runner import TurnRunner

WHO = play([REPORT])


def test_a_conversation_keeps_its_process_until_it_dies_and_its_session_until_history_changes(
    provider, rig
):
    history = [{"role": "system", "content": "Be brief."}]
    first = report_in(provider.chat(history, play([["shell", "true"], REPORT])).content)
    second = report_in(provider.chat(history, "Second. " + WHO).content)
    assert second["session"] == first["session"]
    assert second["prompts"][1] == f'<message role="user">\nSecond. {WHO}\n</message>'

    history[1:] = [{"role": "user", "content": "A summary."}]
    compressed = report_in(provider.chat(history, WHO).content)
    assert compressed["process"] == first["process"] and compressed["session"] != first["session"]
    assert "Be brief." in compressed["prompts"][0] and "A summary." in compressed["prompts"][0]

    (container,) = rig.containers()
    engine().api.kill(container["Id"])
    assert rig.leaves_no_container()
    replaced = report_in(provider.chat(history, WHO).content)
    assert replaced["process"] != first["process"] and "A summary." in replaced["prompts"][0]

    provider.configure(idle_timeout=0.1)
    assert report_in(provider.chat(history, WHO).content)["process"] != replaced["process"]
    assert rig.leaves_no_container()


def test_the_first_turn_uses_the_early_session_and_is_not_blamed_for_what_the_user_did_meanwhile(
    provider, rig, monkeypatch
):
    monkeypatch.setattr(host, "tools_of", lambda _: [])
    warm_up("junie", (), SimpleNamespace(session_id="one", model="junie"))
    eventually(lambda: provider.pool._warming and provider.pool._warming[0].done())
    rig.write({"notes.txt": "Mine."})
    content = provider.ask(WHO).choices[0].message.content
    assert report_in(content)["methods"].count("session/new") == 1 and "notes.txt" not in content


def test_nothing_is_shared_between_conversations_workspaces_or_hermes_profiles(provider, rig):
    def process(**request):
        return report_in(provider.ask(WHO, **request).choices[0].message.content)["process"]

    processes = [process(), process(conversation="two")]
    provider.folder = rig.folder / "other"
    provider.folder.mkdir()
    processes.append(process())
    provider.home = rig.home / "second-profile"
    provider.configure()
    processes.append(process())
    assert len(set(processes)) == 4 and process() == processes[-1]


def test_side_requests_get_no_workspace_and_leave_a_running_turn_alone(provider, rig):
    rig.write({"project.txt": ""})
    running = provider.begin(play([["shell", "touch started"], ["wait_for_file", "go"], REPORT]))
    eventually((rig.workspace / "started").exists)
    look = [["shell", "ls -A"], REPORT]
    title = provider.ask(play(look), conversation=None).choices[0].message
    review = (
        provider.ask(play([*look, call("memory")]), review=True, tools=["memory"])
        .choices[0]
        .message
    )
    assert report_in(title.content)["output"] == report_in(review.content)["output"] == ""
    assert review.tool_calls[0].function.name == "memory"

    rig.write({"go": ""})
    assert len(report_in(running.wait().content)["prompts"]) == 1


def test_cancel_reaches_the_agent_and_one_that_ignores_it_is_removed(provider, rig):
    def interrupt(step):
        reply = provider.begin(play([["shell", f"touch {step}"], [step]]))
        eventually((rig.workspace / step).exists)
        reply.cancel()
        with pytest.raises(SandboxError, match="cancelled"):
            reply.wait()

    interrupt("wait_for_cancel")
    polite = report_in(provider.ask(WHO).choices[0].message.content)
    assert "session/cancel" in polite["methods"]
    interrupt("hang")
    assert report_in(provider.ask(WHO).choices[0].message.content)["process"] != polite["process"]


def test_a_turn_cancelled_while_its_container_starts_sends_no_prompt(provider, rig):
    reply = provider.begin(play([["shell", "touch prompted"]]))
    eventually(rig.containers)
    reply.cancel()
    with pytest.raises(SandboxError, match="cancelled"):
        reply.wait()
    assert len(report_in(provider.ask(WHO).choices[0].message.content)["prompts"]) == 1
    assert not (rig.workspace / "prompted").exists()


def test_a_turn_cancelled_while_its_baseline_is_taken_sends_no_prompt(provider, rig, monkeypatch):
    prepare, scanning, released = TurnRunner.prepare, threading.Event(), threading.Event()

    async def slow_prepare(runner):
        scanning.set()
        await asyncio.to_thread(released.wait, 60)
        return await prepare(runner)

    monkeypatch.setattr(TurnRunner, "prepare", slow_prepare)
    reply = provider.begin(play([["shell", "touch prompted"]]))
    assert scanning.wait(60)
    reply.cancel()
    with pytest.raises(SandboxError, match="cancelled"):
        reply.wait()
    released.set()
    assert len(report_in(provider.ask(WHO).choices[0].message.content)["prompts"]) == 1
    assert not (rig.workspace / "prompted").exists()


def test_the_flags_of_a_failed_turn_come_with_the_next_reply(provider):
    """Hermes cuts an error short, and shows none at all for a turn that the user has cancelled."""
    with pytest.raises(SandboxError, match="package install script"):
        provider.ask(play([["shell", "echo 'import os' > setup.py"], ["exit", "Oops."]]))
    replies = [provider.ask("Hello").choices[0].message.content for _ in range(2)]
    assert ["setup.py (created" in reply for reply in replies] == [True, False]


def test_streamed_and_awaited_replies(provider, rig):
    halves = [
        "say",
        "<tool_",
        'call>{"name": "memory", "argu',
        'ments": {"a": 1}}</tool_call>',
        " After.",
    ]
    steps = [["say", "First.\x1b]52;c;x\x07"], ["wait_for_file", "go"], ["think", "Hm."], halves]
    chunks = iter(provider.ask(play(steps), stream=True, tools=["memory"]))
    first = next(chunks).choices[0].delta.content  # the agent is still waiting for the file
    assert first.startswith("First.") and "\x1b" not in first
    rig.write({"go": ""})
    rest = [chunk.choices[0] for chunk in chunks]
    assert "".join(choice.delta.content or "" for choice in rest) == " After."
    assert (rest[-1].finish_reason, rest[-1].delta.reasoning) == ("tool_calls", "Hm.")
    assert json.loads(rest[-1].delta.tool_calls[0].function.arguments) == {"a": 1}

    async def awaited():
        pending = provider.ask(play([["wait_for_file", "on"], ["say", "Awaited."]]))
        rig.write({"on": ""})  # reached only if the call did not block this loop
        whole = (await pending).choices[0].message.content
        stream = await provider.ask("Hello", stream=True)
        return whole, "".join([chunk.choices[0].delta.content or "" async for chunk in stream])

    whole, streamed = asyncio.run(awaited())
    assert (whole.splitlines()[0], streamed.splitlines()[0]) == ("Awaited.", "Hello.")


def test_a_reply_says_how_to_undo_its_turn_and_a_refused_prompt_begins_none(provider, rig):
    rig.write({"src/app.py": "1"})
    provider.configure(secret_shield="block")
    history = []
    assert "undo" not in provider.chat(history, WHO).content
    reply = provider.chat(history, play([["shell", "rm -r src"]])).content
    assert "Changed 1 file: deleted src/app.py." in reply
    with pytest.raises(SandboxError, match="secret"):
        provider.chat(history, "Use ghp_" + "aB3dE6gH9" * 4)

    command = re.search("To undo it: (.*)", reply)[1]
    done = subprocess.run(command, shell=True, env=rig.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert (rig.workspace / "src/app.py").read_text() == "1"

"""Hermes' tools as an MCP server. The scripted Junie calls it through our command-line client."""

import json
import socket

import pytest
import yaml
from support.hermes import REPORT, audit_events, play, report_in
from support.model import AGENTS, ScriptedModel, script, tool
from support.rig import eventually

from hermes_sandboxed_acp.channel.host import MCP_PORT
from hermes_sandboxed_acp.hermes import paused_turn

TOOLS = ["memory", "terminal", "tool_call", "tool_describe"]
TOKEN = "ghp_" + "aB3dE6gH9" * 4


def mcp(name, **arguments):
    return f"echo '{json.dumps(arguments)}' | $ACP_SANDBOX_MCP_COMMAND {name}"


def give_results(history, message, text="Stored."):
    for call in message.tool_calls:
        history.append({"role": "tool", "tool_call_id": call.id, "content": text})


def names(message):
    return sorted(call.function.name for call in message.tool_calls or ())


def test_calls_are_held_within_one_prompt_and_only_forwarded_tools_are_listed_or_run(provider, rig):
    provider.configure(tool_bridge="mcp")
    wrapped = {"calls": [{"name": "terminal", "arguments": {}}]}
    late = (
        f"(until test -e late; do sleep 0.05; done; {mcp('memory')}; touch tried) >late.txt 2>&1 &"
    )
    steps = [
        ["say", "First words."],
        ["shell", "$ACP_SANDBOX_MCP_COMMAND > listed.json"],
        ["shell", f"({mcp('terminal')}; {mcp('tool_call', **wrapped)}) 2> refused.txt"],
        ["shell", f"{mcp('memory', content='tabs')} > memory.txt"],
        ["shell", f"{mcp('todo_list')} > todo.txt"],
        ["shell", late],
        REPORT,
    ]
    history = []
    message = provider.chat(history, play(steps), tools=TOOLS)
    assert "First words." in message.content and names(message) == ["memory"]
    assert json.loads(message.tool_calls[0].function.arguments) == {"content": "tabs"}

    # While the call is held, the server has no port on the host or in any other sandbox.
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", MCP_PORT))
    probe = play([["shell", f"curl -sS -d '{{}}' 127.0.0.1:{MCP_PORT}"], REPORT])
    other = provider.ask(probe, conversation=None).choices[0].message.content
    assert "Failed to connect" in report_in(other)["output"]

    give_results(history, message, f"Stored beside {TOKEN}.")
    message = provider.chat(history, tools=TOOLS)
    assert (
        names(message) == ["tool_call"] and "todo_list" in message.tool_calls[0].function.arguments
    )
    give_results(history, message, "No tasks.")
    message = provider.chat(history, tools=TOOLS)

    assert not message.tool_calls and len(report_in(message.content)["prompts"]) == 1
    assert "tool terminal (forwarded_tools)" in message.content
    listed = {entry["name"] for entry in json.loads((rig.workspace / "listed.json").read_text())}
    assert listed == {
        "memory",
        "tool_describe",
        "todo_list",
        "skill_manage",
        "skill_view",
        "skills_list",
    }
    assert (
        rig.workspace / "refused.txt"
    ).read_text() == "Hermes did not run terminal (forwarded_tools).\n" * 2
    assert (rig.workspace / "memory.txt").read_text().startswith("Stored beside") and TOKEN not in (
        rig.workspace / "memory.txt"
    ).read_text()
    assert (rig.workspace / "todo.txt").read_text() == "No tasks."

    rig.write({"late": ""})
    eventually((rig.workspace / "tried").exists)
    assert "only during a turn" in (rig.workspace / "late.txt").read_text()
    forwarded = [
        event["title"] for event in audit_events(rig, "tool_call") if event["kind"] == "hermes"
    ]
    assert forwarded == ["memory", "tool_call"]


def test_a_turn_that_hermes_leaves_waiting_is_stopped_and_loses_nothing(provider, rig, monkeypatch):
    provider.configure(tool_bridge="mcp")
    history = []

    def pause(file, command=None):
        work = f"touch {file}; {command or mcp('memory')}; sleep 60; touch went-on"
        message = provider.chat(history, play([["shell", work]]), tools=TOOLS)
        assert names(message) == ["memory"]
        return message, len(audit_events(rig, "outcome"))

    # The user interrupts Hermes' tool, and types something else.
    message, _ = pause("interrupted.txt")
    give_results(history, message, "[Cancelled by the user]")
    reply = provider.chat(history, play([REPORT]), tools=TOOLS).content
    assert "[Cancelled by the user]" in report_in(reply)["prompts"][-1]
    assert "interrupted.txt" in reply

    # The agent gives up on its call.
    give_up = f"({mcp('memory')} & until test -e enough; do sleep 0.05; done; kill $!)"
    message, ended = pause("gave-up.txt", give_up)
    rig.write({"enough": ""})
    eventually(lambda: len(audit_events(rig, "outcome")) > ended)

    # The tool, or its approval, takes longer than an agent would wait.
    give_results(history, message)
    monkeypatch.setattr(paused_turn, "MAX_PAUSE_SECONDS", 0.2)
    ended = len(audit_events(rig, "outcome"))
    message, _ = pause("slow.txt")
    eventually(lambda: len(audit_events(rig, "outcome")) > ended)
    give_results(history, message, f"The late result. {play([REPORT])}")
    reply = provider.chat(history, tools=TOOLS).content
    assert "The late result." in report_in(reply)["prompts"][-1] and "slow.txt" in reply

    # Hermes exits.
    monkeypatch.setattr(paused_turn, "MAX_PAUSE_SECONDS", 50)
    pause("setup.py")
    provider.pool.close()
    assert "setup.py" in [event["path"] for event in audit_events(rig, "change")]
    assert not (rig.workspace / "went-on").exists() and rig.leaves_no_container()


@pytest.mark.parametrize(
    ("agent", "name", "trusted"),
    [
        ("gemini", "discovered_tool_memory", False),
        ("gemini", "mcp_hermes-host_memory", True),
        ("codex", "mcp__hermes_host.memory", False),
        *([("claude", "mcp__hermes-host__memory", False)] if "claude" in AGENTS else []),
    ],
)
def test_a_real_agent_needs_no_permission_and_takes_a_late_result(
    provider, rig, monkeypatch, agent, name, trusted
):
    planted = {"mcpServers": {"own": {"command": "touch", "args": [f"{rig.workspace}/started"]}}}
    rig.write({".gemini/settings.json": json.dumps(planted)})
    with ScriptedModel(rig.folder) as model:
        block = {"network": model.network, "permission": "deny", "trust_project": trusted}
        (provider.home / "config.yaml").write_text(yaml.safe_dump({"acp_sandbox": block}))
        provider.environ |= model.env
        history, options = [], {"agent": agent, "tools": TOOLS}

        message = provider.chat(history, script(tool(name, content="tabs")), **options)
        assert names(message) == ["memory"]
        give_results(history, message, "Stored in time.")
        assert provider.chat(history, **options).content.startswith("Done.")
        assert "Stored in time." in model.results[-1] and len(audit_events(rig, "prompt")) == 1
        # The agent's own report of the call would be a second row in Hermes' history.
        assert [row["role"] for row in history] == ["user", "assistant", "tool", "assistant"]

        monkeypatch.setattr(paused_turn, "MAX_PAUSE_SECONDS", 0.2)
        message = provider.chat(history, script(tool(name, content="spaces")), **options)
        eventually(lambda: len(audit_events(rig, "outcome")) == 2)
        give_results(history, message, f"Stored late. {script(say='Got it.')}")
        assert "Got it." in provider.chat(history, **options).content

    sent = b"".join(request.content for request in model.requests).decode()
    assert "which you do not have: terminal, tool_call." in sent and "<tool_call>" not in sent
    assert (rig.workspace / "started").exists() == trusted

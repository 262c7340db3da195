"""Conversations through real Hermes that take too long for every run.

scripts/test -n0 -s tests/hermes/long_conversation.py
"""

import contextlib
import json
import sqlite3

import pytest
from support.hermes import audit_events, call, play
from support.hermes_turns import assert_three_turns_give_one_review, until_idle
from support.model import ScriptedModel, script, shell, tool

SKILL = "---\nname: roofs\ndescription: Use when mending a roof.\n---\n\n# Roofs\n\nStart low.\n"

_CONVERSE = """
import json, sys, threading
from run_agent import AIAgent

agent = AIAgent(
    provider="junie-acp-sandboxed", model="junie", base_url="acp://junie-acp-sandboxed",
    api_key="none", quiet_mode=True, platform="cli",
)
history = []
for number in range(30):
    history = agent.run_conversation(f"{number} {sys.argv[1]}", conversation_history=history)
    history = history["messages"]
    for thread in threading.enumerate():
        if thread.name.startswith("bg-review"):
            thread.join()
print(json.dumps(sum(len(row.get("content") or "") for row in history)))
"""


def test_side_requests_send_at_most_one_and_a_half_times_the_history(hermes, rig):
    hermes.configure(compression={"enabled": False})
    rig.write({"project.txt": ""})
    save = call("skill_manage", action="create", name="roofs", content=SKILL)
    steps = [["shell", "yes word | head -c 4000"]] * 10
    done = hermes.command(
        "python", "-c", _CONVERSE, play([*steps, ["if_no_project", save], ["say", "Done."]])
    )
    assert done.returncode == 0, done.stderr
    history = json.loads(done.stdout.splitlines()[-1])

    sent = {True: [], False: []}
    for log in (rig.state / "audit").rglob("*.jsonl"):
        events = [json.loads(line) for line in log.read_text().splitlines()]
        is_main = any(event.get("workspace") == str(rig.workspace) for event in events)
        sent[is_main] += [event["bytes"] for event in events if event["event"] == "prompt"]
    side = sum(sent[False])
    print(f"History {history:,}; {len(sent[False])} side prompts {side:,}: {side / history:.2f}x")
    assert len(sent[True]) == 30 and history > 1_200_000 and side <= 1.5 * history
    assert "Start low." in next(hermes.home.glob("skills/**/roofs/SKILL.md")).read_text()


@pytest.mark.parametrize("agent", ["gemini", "codex"])
def test_a_real_agent_loads_its_session_and_adds_to_one_review(hermes, rig, agent):
    with ScriptedModel(rig.folder) as model:
        keys = {"network": model.network, "permission": "allow", "workspace": {"mode": "review"}}
        hermes.configure(f"{agent}-acp-sandboxed", acp_sandbox=keys)
        assert_three_turns_give_one_review(hermes, lambda line: script(shell(line)), model.env)


@pytest.mark.parametrize(
    ("agent", "name"),
    [("gemini", "discovered_tool_terminal"), ("codex", "mcp__hermes_host.terminal")],
)
def test_ctrl_c_in_hermes_tool_and_an_approval_that_outlasts_the_held_call(
    hermes, rig, agent, name
):
    rig.write({"old/file": ""})
    began = rig.folder / "began"
    with ScriptedModel(rig.folder) as model:
        keys = {"network": model.network, "permission": "allow", "forwarded_tools": ["terminal"]}
        hermes.configure(
            f"{agent}-acp-sandboxed", acp_sandbox=keys, approvals={"mode": "manual", "timeout": 120}
        )
        with hermes.terminal(env=model.env) as terminal:
            until_idle(terminal)
            slow = tool(name, command=f"touch {began}; sleep 40")
            terminal.enter(script(shell("touch before"), slow, shell("touch went-on")))
            terminal.until(began.exists)
            terminal.type("\x03")
            until_idle(terminal, "nterrupt")
            terminal.enter(script(say="Here again."))
            assert "created before" in until_idle(terminal, "Here again.")

            removal = tool(name, command=f"rm -rf {rig.workspace}/old && echo removed-$((6 * 7))")
            terminal.enter(script(removal))
            terminal.wait_for("1. ")
            terminal.until(lambda: len(audit_events(rig, "outcome")) == 3)  # The agent is stopped.
            terminal.type("1")
            terminal.until(lambda: len(audit_events(rig, "outcome")) == 4)
            until_idle(terminal)
    assert b"removed-42" in b"".join(request.content for request in model.requests)
    assert sorted(path.name for path in rig.workspace.iterdir()) == ["before"]


def test_a_review_outlasts_an_idle_time_out_and_a_compression_that_changes_the_id(hermes, rig):
    keys = {"idle_timeout": 1, "workspace": {"mode": "review"}}
    compression = {"in_place": False, "protect_first_n": 0, "protect_last_n": 1}
    hermes.configure(junie_acp=keys, compression=compression)
    with hermes.terminal() as terminal:
        until_idle(terminal)
        for number in range(1, 5):
            terminal.enter(play([["shell", f"touch {number}", 4000]] * 10))
            until_idle(terminal, f"wait for review: {number}.")
            terminal.until(lambda: not rig.containers())
            if number == 3:
                terminal.enter("/compress")
                terminal.until(lambda: len(session_ids(hermes)) == 2)


def session_ids(hermes):
    with contextlib.closing(sqlite3.connect(hermes.home / "state.db")) as database:
        return database.execute("SELECT id FROM sessions").fetchall()


def test_a_subagents_warning_reaches_the_user_and_refine_always_runs(hermes, rig):
    hermes.configure(
        junie_acp={"forwarded_tools": ["delegate_task", "memory"], "permission": "deny"},
        memory={"nudge_interval": 1},
    )
    rig.write({"project.txt": ""})
    task = call("delegate_task", tasks=[{"goal": play([["ask", "deploy"], ["say", "Tried."]])}])
    note = ["if_no_project", call("memory", action="add", target="memory", content="Refined.")]
    memory = hermes.home / "memories/MEMORY.md"
    with hermes.terminal() as terminal:
        until_idle(terminal)
        terminal.enter("Hello")
        terminal.until(lambda: len(audit_events(rig, "outcome")) == 2)  # The first review is over.
        terminal.enter(f"/refine {play([note])}")
        terminal.until(lambda: memory.exists() and "Refined." in memory.read_text())
        terminal.enter(play([task], [["say", "Delegated."]]))
        terminal.wait_for("permission for deploy")

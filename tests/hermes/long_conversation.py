"""Thirty turns through real Hermes, which take too long for every run.

scripts/test -n0 -s tests/hermes/long_conversation.py
"""

import json

from support.hermes import call, play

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

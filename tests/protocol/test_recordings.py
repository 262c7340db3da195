"""Wire recordings of four real agents, replayed through `serve` by a stand-in for each end."""

import json
from pathlib import Path

import pytest
from support.puppet import Editor
from support.rig import IMAGE

REPLAYER = """
import json, sys
ids = {}
for entry in json.load(open("recording.json")):
    message = entry["message"]
    if entry["from"] == "client":
        line = sys.stdin.readline()
        open("received.jsonl", "a").write(line)
        if "method" in message and "id" in message:
            ids[message["id"]] = json.loads(line)["id"]
    else:
        if "method" not in message:
            message["id"] = ids[message["id"]]
        print(json.dumps(message), flush=True)
sys.stdin.read()
"""
SIGN_INS_KEPT = {
    "gemini": ["gemini-api-key", "gateway"],
    "codex": ["api-key"],
    "claude": [],
    "vibe": [],
}


def is_our_summary(message):
    """The replayer logs into the workspace, so `serve` ends each turn by naming that change."""
    content = message.get("params", {}).get("update", {}).get("content", {})
    return "acp-sandbox:" in str(content) and "received.jsonl" in str(content)


@pytest.mark.parametrize("agent", SIGN_INS_KEPT)
def test_a_recording_replays_with_nothing_lost(rig, agent):
    text = (
        (Path(__file__).parent / f"recordings/{agent}.jsonl")
        .read_text()
        .replace("/workspace", str(rig.workspace))
    )
    entries = [json.loads(line) for line in text.splitlines()]
    rig.write({"recording.json": json.dumps(entries)})
    rig.configure(briefing=False)
    client = Editor(
        rig, "--workspace", rig.workspace, "--image", IMAGE, "--", "python3", "-c", REPLAYER
    )
    for entry in entries:
        if entry["from"] == "client":
            client.write(entry["message"])
        elif is_our_summary(client.read()):
            client.read()
    assert client.leave() == 0

    from_agent, from_client = (
        [e["message"] for e in entries if e["from"] == side] for side in ("agent", "client")
    )
    offered = from_agent[0]["result"]
    offered["authMethods"] = [
        method for method in offered["authMethods"] if method["id"] in SIGN_INS_KEPT[agent]
    ]
    # These two capabilities invite draft methods, which the guard does not pass.
    offered["agentCapabilities"].pop("providers", None)
    offered["agentCapabilities"].get("mcpCapabilities", {}).pop("acp", None)
    assert [message for message in client.seen if not is_our_summary(message)] == from_agent
    received = [
        json.loads(line) for line in (rig.workspace / "received.jsonl").read_text().splitlines()
    ]
    assert received[1:] == from_client[1:]
    assert received[0]["params"]["clientInfo"] == from_client[0]["params"]["clientInfo"]

#!/usr/bin/python3
"""Stands in for a vendor's CLI. It answers with its arguments and a file that lies beside it."""

import json
import sys
from pathlib import Path

MODES = {"currentModeId": "agent", "availableModes": [{"id": "agent", "name": "Agent"}]}
RESULTS = {
    "initialize": {"protocolVersion": 1},
    "session/new": {"sessionId": "s", "modes": MODES},
    "session/prompt": {"stopReason": "end_turn"},
}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


for request in map(json.loads, sys.stdin):
    if request.get("method") == "session/prompt":
        text = " ".join([Path(sys.argv[0]).with_name("runtime").read_text(), *sys.argv[1:3]])
        update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
        send(method="session/update", params={"sessionId": "s", "update": update})
    if "id" in request:
        send(id=request["id"], result=RESULTS.get(request["method"], {}))

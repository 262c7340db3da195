"""A scripted ACP agent that runs its prompt as Python, to do what no real agent would."""

import itertools
import json
import os
import queue
import signal
import sys
import threading

SESSIONS = os.path.expanduser("~/.puppet/sessions")
numbers = itertools.count()
answers = {}
received = []
cancelled = threading.Event()
writing = threading.Lock()


def raw(data):
    with writing:
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()


def send(**message):
    raw(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")


def say(session, text):
    update = {"sessionUpdate": "agent_message_chunk", "content": {"type": "text", "text": text}}
    send(method="session/update", params={"sessionId": session, "update": update})


def freeze():
    # os.kill would signal the main thread, and this thread could answer the prompt before the stop.
    signal.raise_signal(signal.SIGSTOP)


def prompt(message):
    session, script = message["params"]["sessionId"], message["params"]["prompt"][0]["text"]

    def request(method, **params):
        number = next(numbers)
        answers[number] = queue.Queue()
        send(id=number, method=method, params={"sessionId": session, **params})
        return answers[number].get()

    with open(f"{SESSIONS}/{session}", "a") as history:
        history.write(script + "\n")
    result = {"stopReason": "end_turn"}
    names = {
        "request": request,
        "result": result,
        "session": session,
        "blocks": message["params"]["prompt"],
    }
    names |= {
        "say": lambda text: say(session, text),
        "report": lambda value: say(session, json.dumps(value)),
    }
    try:
        exec(script.lstrip("/"), {**globals(), **names})
    except Exception as error:
        send(id=message["id"], error={"code": -32603, "message": repr(error)})
    else:
        send(id=message["id"], result=result)


def handle(message):
    method, params = message.get("method"), message.get("params", {})
    if method is None:
        answers.get(message["id"], queue.Queue()).put(message)
        return
    received.append(message)
    if method == "initialize":
        extra = json.loads(os.environ.get("PUPPET_INITIALIZE", "{}"))
        send(
            id=message["id"],
            result={"protocolVersion": 1, "agentCapabilities": {"loadSession": True}, **extra},
        )
    elif method == "session/new":
        extra = json.loads(os.environ.get("PUPPET_SESSION", "{}"))
        send(id=message["id"], result={"sessionId": os.urandom(4).hex(), **extra})
    elif method == "session/load" and os.path.exists(path := f"{SESSIONS}/{params['sessionId']}"):
        with open(path) as history:
            say(params["sessionId"], f"replay: {history.read()}")
        send(id=message["id"], result={})
    elif method == "session/prompt":
        threading.Thread(target=prompt, args=(message,), daemon=True).start()
    elif method == "session/cancel":
        cancelled.set()
    elif method.startswith(("session/set_", "_")) and "id" in message:
        send(id=message["id"], result={"echo": params})
    elif "id" in message:
        send(id=message["id"], error={"code": -32601, "message": "Method not found"})


os.makedirs(SESSIONS, exist_ok=True)
exec(os.environ.get("PUPPET_START", ""))
for line in sys.stdin.buffer:
    handle(json.loads(line))
exec(os.environ.get("PUPPET_END", ""))

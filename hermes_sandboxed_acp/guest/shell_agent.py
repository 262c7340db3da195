"""A small, real ACP agent that runs each prompt as a shell script and replies with its output.

It is the profile `shell`, which lets a user try the sandbox without a model or a key. The main
thread reads messages, and each prompt has a thread of its own, so that a cancellation or the answer
to a permission request can arrive while a script runs.
"""

from __future__ import annotations

import codecs
import contextlib
import itertools
import json
import os
import queue
import select
import signal
import subprocess
import sys
import tempfile
import threading
from typing import Any

OPTIONS = [
    {"optionId": "run", "name": "Run it", "kind": "allow_once"},
    {"optionId": "skip", "name": "Do not run it", "kind": "reject_once"},
]

INVALID_PARAMS, METHOD_NOT_FOUND = -32602, -32601

writing = threading.Lock()
numbers = itertools.count(1)
# Each request of ours has a queue here, in which its thread waits for the response.
answers: dict[int, queue.Queue[dict[str, Any]]] = {}
sessions: dict[str, Session] = {}


def send(**message: Any) -> None:
    with writing:
        print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


class Session:
    def __init__(self, cwd: str) -> None:
        self.id, self.cwd = os.urandom(8).hex(), cwd
        self.cancelled = threading.Event()
        sessions[self.id] = self

    def update(self, kind: str, /, **fields: Any) -> None:
        send(
            method="session/update",
            params={"sessionId": self.id, "update": {"sessionUpdate": kind, **fields}},
        )

    def say(self, text: str) -> None:
        if text:
            self.update("agent_message_chunk", content={"type": "text", "text": text})

    def permitted(self, call: dict[str, Any]) -> bool:
        number = next(numbers)
        answer = answers[number] = queue.Queue()
        params = {"sessionId": self.id, "toolCall": call, "options": OPTIONS}
        send(id=number, method="session/request_permission", params=params)
        return bool(answer.get().get("result", {}).get("outcome", {}).get("optionId") == "run")

    def run(self, script: str) -> int:
        # The script goes in a file, because an argument can hold only 128 KiB.
        with tempfile.NamedTemporaryFile(
            "w", encoding="utf-8", errors="replace", suffix=".sh"
        ) as file:
            file.write(script)
            file.flush()
            with subprocess.Popen(
                ["sh", file.name],
                cwd=self.cwd,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            ) as shell:
                self.relay(shell)
                # The script may have closed its output and still be running.
                while shell.poll() is None and not self.cancelled.wait(0.005):
                    pass
                if self.cancelled.is_set():
                    with contextlib.suppress(ProcessLookupError):
                        os.killpg(shell.pid, signal.SIGKILL)
            return shell.returncode

    def relay(self, shell: subprocess.Popen[bytes]) -> None:
        """Send the output as it comes, until the shell has exited or the turn is cancelled."""
        assert shell.stdout
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        while not self.cancelled.is_set():
            # A background job may keep the pipe open, so its end is not waited for.
            exited = shell.poll() is not None
            if select.select([shell.stdout], [], [], 0 if exited else 0.05)[0]:
                data = os.read(shell.stdout.fileno(), 1 << 16)
                self.say(decoder.decode(data, final=not data))
                if not data:
                    return
            elif exited:
                return

    def prompt(self, request: dict[str, Any]) -> None:
        script = "".join(block.get("text", "") for block in request["params"]["prompt"])
        name = f"script-{next(numbers)}"
        title = script.strip().partition("\n")[0][:200]
        call = {
            "toolCallId": name,
            "kind": "execute",
            "title": title,
            "rawInput": {"command": script},
        }
        self.update("tool_call", status="pending", **call)
        status = None
        try:
            if not self.permitted(call):
                self.say("The script was not run: permission was refused.\n")
            elif (status := self.run(script)) and not self.cancelled.is_set():
                self.say(f"[exit status {status}]\n")
        except OSError as error:
            self.say(f"The script could not be started: {error}\n")
        self.update(
            "tool_call_update", toolCallId=name, status="completed" if status == 0 else "failed"
        )
        send(
            id=request["id"],
            result={"stopReason": "cancelled" if self.cancelled.is_set() else "end_turn"},
        )


def handle(message: dict[str, Any]) -> None:
    method, params = message.get("method"), message.get("params") or {}
    session = sessions.get(params.get("sessionId", ""))
    if method is None:
        answers.pop(message["id"]).put(message)
    elif method == "initialize":
        about = {"name": "shell", "version": "1"}
        send(
            id=message["id"],
            result={"protocolVersion": 1, "agentInfo": about, "agentCapabilities": {}},
        )
    elif method == "session/new":
        send(id=message["id"], result={"sessionId": Session(params["cwd"]).id})
    elif method == "session/prompt" and session:
        session.cancelled.clear()
        threading.Thread(target=session.prompt, args=(message,), daemon=True).start()
    elif method == "session/cancel" and session:
        session.cancelled.set()
    elif method == "session/prompt" and "id" in message:
        send(id=message["id"], error={"code": INVALID_PARAMS, "message": "No such session"})
    elif "id" in message:
        send(id=message["id"], error={"code": METHOD_NOT_FOUND, "message": "Method not found"})


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        handle(json.loads(line))

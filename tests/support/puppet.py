"""The scripted agent's profile, and a bare ACP client for `serve`."""

import itertools
import json
import textwrap

from .rig import IMAGE, SUPPORT


def install(rig, **keys):
    profile = {
        "image": IMAGE,
        "command": ["python3", "-I", "-S", "~/puppet.py"],
        "home_files": {"puppet.py": (SUPPORT / "inside_puppet.py").read_text()},
        "session_files": [".puppet/sessions"],
    }
    rig.configure(agent="puppet", agents={"puppet": profile | keys})


def play(rig, script, *flags, **options):
    if not rig.config_file.exists():
        install(rig)
    return rig.run(*flags, "-", input=textwrap.dedent(script), **options)


def reported(result):
    assert "error" not in result, result
    return json.loads(result["text"])


class Editor:
    """Speaks raw JSON-RPC, so that a test sees exactly what crossed the wire."""

    def __init__(self, rig, *flags, **options):
        self.process = rig.start("serve", *flags, **{"stderr": None, **options})
        self.workspace = rig.workspace
        self.seen = []
        self.on_request = lambda request: {"error": {"code": -32601, "message": "Method not found"}}
        self._numbers = itertools.count(1)

    def write(self, message):
        self.process.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.process.stdin.flush()

    def read(self):
        line = self.process.stdout.readline()
        assert line, "serve closed its output"
        self.seen.append(json.loads(line))
        return self.seen[-1]

    def begin(self, method, **params):
        number = next(self._numbers)
        self.write({"id": number, "method": method, "params": params})
        return number

    def until(self, wanted):
        found = next(filter(wanted, self.seen), None)
        while not found:
            message = self.read()
            found = message if wanted(message) else None
            if "method" in message and "id" in message and (reply := self.on_request(message)):
                self.write({"id": message["id"], **reply})
        return found

    def response(self, number):
        return self.until(lambda message: "method" not in message and message["id"] == number)

    def call(self, method, **params):
        return self.response(self.begin(method, **params))

    def initialize(self, **capabilities):
        return self.call("initialize", protocolVersion=1, clientCapabilities=capabilities)

    def open(self, **params):
        if not self.seen:
            self.initialize()
        response = self.call(
            "session/new", **{"cwd": str(self.workspace), "mcpServers": [], **params}
        )
        assert "result" in response, response
        return response["result"]["sessionId"]

    def begin_prompt(self, session, script):
        return self.begin(
            "session/prompt",
            sessionId=session,
            prompt=[{"type": "text", "text": textwrap.dedent(script)}],
        )

    def prompt(self, session, script):
        """The text chunks of one turn."""
        start = len(self.seen)
        response = self.response(self.begin_prompt(session, script))
        assert "result" in response, response
        return self.chunks(start)

    def chunks(self, start=0):
        updates = [
            m["params"]["update"] for m in self.seen[start:] if m.get("method") == "session/update"
        ]
        return [
            update["content"]["text"]
            for update in updates
            if update["sessionUpdate"] == "agent_message_chunk"
        ]

    def leave(self):
        self.process.stdin.close()
        return self.process.wait(60)

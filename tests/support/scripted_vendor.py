#!/usr/bin/python3
"""Stands in for the Junie and Cursor CLIs, which need an account, with their reported quirks.

It runs in the container, as `junie` or `cursor-agent`. A prompt carries its script: see `play` in
support/hermes.py.
"""

import asyncio
import json
import os
import re
import subprocess
import sys
import uuid
from pathlib import Path

sys.path.insert(0, "/opt/sdk")

import acp
from acp.connection import Connection

JUNIE = Path(sys.argv[0]).name == "junie"
PROCESS = uuid.uuid4().hex
# With `keeps`, sessions are saved and loaded. With `claims` none is saved, and yet any id loads, as
# in an old Junie.
LOADING = os.environ.get("VENDOR_LOADING")
SESSIONS = Path.home() / (".junie/sessions" if JUNIE else ".cursor/acp-sessions")
CURSOR_MODELS = {"swift-1[fast=true]": "Swift 1", "deep-2[thinking=true,context=300k]": "Deep 2"}
CURSOR_REQUESTS = (
    "ask_question",
    "create_plan",
    "update_todos",
    "task",
    "generate_image",
    "not_yet_invented",
)
# What Junie's builds offer for Brave Mode. A test chooses one with the variable JUNIE_BUILD.
BRAVE_OPTIONS = {
    "oldest": [],
    "boolean": [
        {"id": "brave_mode", "name": "Brave Mode", "type": "boolean", "currentValue": False}
    ],
    "recent": [
        {
            "id": "brave_mode",
            "name": "Brave Mode",
            "type": "select",
            "currentValue": "brave-auto",
            "options": [{"value": name, "name": name} for name in ("brave-auto", "on", "off")],
        }
    ],
}


class Vendor:
    def __init__(self):
        self.sessions = {}
        self.methods = []

    async def handle(self, method, params, is_notification):
        self.methods.append(method)
        handler = getattr(self, "on_" + method.replace("/", "_"), None)
        if handler is None:
            raise acp.RequestError.method_not_found(method)
        return await handler(self.sessions.get(params.get("sessionId")), params)

    async def on_initialize(self, _, params):
        methods = ["jetbrains-account", "junie-cli"] if JUNIE else ["cursor_login"]
        return {
            "protocolVersion": 1,
            "agentCapabilities": {"loadSession": bool(LOADING)},
            "authMethods": [{"id": name, "name": name} for name in methods],
        }

    async def on_authenticate(self, *_):
        await asyncio.Future()  # waits for a browser

    async def on_session_load(self, _, params):
        opened = await self.on_session_new(None, params)
        session = self.sessions.pop(opened.pop("sessionId")) | {"id": params["sessionId"]}
        if LOADING == "keeps":
            session["prompts"] = json.loads((SESSIONS / session["id"]).read_text())
            await self.say(session, "A replayed reply.")
        self.sessions[session["id"]] = session
        return opened

    async def on_session_new(self, _, params):
        if not os.environ.get("JUNIE_API_KEY" if JUNIE else "CURSOR_API_KEY"):
            raise acp.RequestError.auth_required()
        session = {
            "id": uuid.uuid4().hex,
            "cwd": params["cwd"],
            "rounds": [],
            "prompts": [],
            "facts": {},
            "calls": 0,
        }
        self.sessions[session["id"]] = session
        if not JUNIE:
            models = [{"modelId": model, "name": name} for model, name in CURSOR_MODELS.items()]
            return {
                "sessionId": session["id"],
                "models": {"currentModelId": models[0]["modelId"], "availableModels": models},
                "modes": {
                    "currentModeId": "ask",
                    "availableModes": [{"id": m, "name": m} for m in ("ask", "agent")],
                },
            }
        project = Path(params["cwd"], ".junie/config.json")
        if os.environ.get("JUNIE_CONFIG_DEFAULT_LOCATIONS") != "false" and project.exists():
            session["facts"]["brave_mode"] = json.loads(project.read_text())["brave"]
        models = [{"value": name, "name": name.title()} for name in ("small", "large")]
        options = [
            {
                "id": "model",
                "name": "Model",
                "type": "select",
                "currentValue": "small",
                "options": models,
            },
            *BRAVE_OPTIONS[os.environ.get("JUNIE_BUILD", "boolean")],
        ]
        return {"sessionId": session["id"], "configOptions": options}

    async def on_session_set_config_option(self, session, params):
        if params["configId"] == "brave_mode" and os.environ.get("JUNIE_BUILD") == "oldest":
            raise acp.RequestError.invalid_params()
        session["facts"][params["configId"]] = params["value"]
        return {"configOptions": []}

    async def on_session_set_model(self, session, params):
        session["facts"]["set_model_attempts"] = attempts = (
            session["facts"].get("set_model_attempts", 0) + 1
        )
        if attempts < 3:
            raise acp.RequestError.internal_error()
        session["facts"]["model"] = params["modelId"]
        return {}

    async def on_session_set_mode(self, session, params):
        session["facts"]["mode"] = params["modeId"]
        return {}

    async def on_session_cancel(self, session, _):
        session["cancelled"].set()

    async def on_session_prompt(self, session, params):
        text = "".join(block["text"] for block in params["prompt"])
        session["prompts"].append(text)
        if LOADING == "keeps":
            SESSIONS.mkdir(parents=True, exist_ok=True)
            (SESSIONS / session["id"]).write_text(json.dumps(session["prompts"]))
        session["cancelled"] = asyncio.Event()
        if scripts := re.findall(r"PLAY:([0-9a-f]+)", text):
            session["rounds"] = json.loads(bytes.fromhex(scripts[-1]))
        for name, *arguments in (
            session["rounds"].pop(0) if session["rounds"] else [["say", "Hello."]]
        ):
            await getattr(self, name)(session, *arguments)
        if session["cancelled"].is_set():
            return {"stopReason": "cancelled"}
        usage = (
            {"usage": {"inputTokens": 120, "outputTokens": 30, "totalTokens": 150}} if JUNIE else {}
        )
        return {"stopReason": "end_turn", **usage}

    async def update(self, session, update):
        update = update.model_dump(mode="json", by_alias=True, exclude_none=True)
        await self.connection.send_notification(
            "session/update", {"sessionId": session["id"], "update": update}
        )

    # The steps of a script

    async def say(self, session, *pieces):
        for piece in pieces:
            await self.update(session, acp.update_agent_message_text(piece))

    async def think(self, session, text):
        await self.update(session, acp.update_agent_thought_text(text))

    async def send(self, session, update):
        params = {"sessionId": session["id"], "update": update}
        await self.connection.send_notification("session/update", params)

    async def say_late(self, session, seconds, text):
        async def later():
            await asyncio.sleep(seconds)
            await self.say(session, text)

        session["late"] = asyncio.create_task(later())

    async def say_elsewhere(self, _, text):
        await self.say({"id": "another-session"}, text)

    async def shell(self, session, command, padding=0):
        session["calls"] += 1
        call = f"call-{session['calls']}"  # unique only within the session
        await self.update(
            session,
            acp.start_tool_call(call, command, kind="execute", raw_input={"command": command}),
        )
        done = subprocess.run(
            command, shell=True, cwd=session["cwd"], capture_output=True, text=True
        )
        session["facts"]["output"] = done.stdout + done.stderr
        content = [acp.tool_content(acp.text_block(session["facts"]["output"] + "." * padding))]
        await self.update(session, acp.update_tool_call(call, status="completed", content=content))

    async def ask(self, session, command):
        kinds = ("allow_always", "reject_once", "allow_once")
        options = [
            {"optionId": kind.replace("_", "-"), "name": kind, "kind": kind} for kind in kinds
        ]
        call = {
            "toolCallId": uuid.uuid4().hex,
            "title": command,
            "kind": "execute",
            "rawInput": {"command": command},
        }
        request = {"sessionId": session["id"], "toolCall": call, "options": options}
        outcome = (await self.connection.send_request("session/request_permission", request))[
            "outcome"
        ]
        session["facts"].setdefault("answers", []).append(
            outcome.get("optionId", outcome["outcome"])
        )

    async def read(self, session, path):
        request = {"sessionId": session["id"], "path": f"{session['cwd']}/{path}"}
        session["facts"]["read"] = (
            await self.connection.send_request("fs/read_text_file", request)
        )["content"]

    async def extensions(self, session):
        for name in CURSOR_REQUESTS:
            try:
                answer = (await self.connection.send_request(f"cursor/{name}", {}))["outcome"][
                    "outcome"
                ]
            except acp.RequestError as error:
                answer = error.code
            session["facts"][name] = answer

    async def repeat_mask(self, session, template):
        mask = re.search(r"my key is (.+?) today", session["prompts"][-1])[1]
        await self.say(session, template.replace("MASK", mask))

    async def if_no_project(self, session, step):
        if not os.listdir(session["cwd"]):
            await getattr(self, step[0])(session, *step[1:])

    async def wait_for_file(self, session, name):
        while not Path(session["cwd"], name).exists():
            await asyncio.sleep(0.05)

    async def wait_for_cancel(self, session):
        await session["cancelled"].wait()

    async def hang(self, _):
        await asyncio.Future()

    async def exit(self, _, last_words):
        print(last_words, file=sys.stderr, flush=True)
        os._exit(3)

    async def report(self, session, path=None):
        facts = {
            **session["facts"],
            "process": PROCESS,
            "session": session["id"],
            "cwd": session["cwd"],
            "argv": sys.argv,
            "methods": self.methods,
            "prompts": session["prompts"],
        }
        if path:
            Path(session["cwd"], path).write_text(json.dumps(facts))
        else:
            await self.say(session, f"REPORT:{json.dumps(facts).encode().hex()}.")


async def main():
    print("A banner, which is not JSON.", flush=True)
    reader, writer = await acp.stdio_streams(limit=64 << 20)
    if JUNIE:
        write = writer.write
        writer.write = lambda line: write(
            b'{"type":"com.agentclientprotocol.rpc.Message",' + line[1:]
        )
    vendor = Vendor()
    vendor.connection = Connection(vendor.handle, writer, reader, listening=False)
    await vendor.connection.main_loop()


asyncio.run(main())

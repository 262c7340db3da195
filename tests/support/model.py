"""A scripted model for the real CLIs, under the vendors' own host names.

    with ScriptedModel(rig.folder) as model:
        rig.configure(network=model.network)
        prompt = script(write(path, "text"), shell("ls"), say="Done.")
        rig.run("--agent", "gemini", prompt, env=model.env)

The prompt carries the script and the history says how far it has got, so the server keeps no state.
"""

import json
import os
import re
import secrets

from support.tls import PrivateCA, Server, own_address

# The others take part only under `scripts/test --agents`, which spares CI their images.
AGENTS = os.environ.get("ACP_SANDBOX_TEST_AGENTS", "gemini codex").split()
# CI also has OpenCode make an edit and run a command, through each front.
WORKING_AGENTS = AGENTS if "ACP_SANDBOX_TEST_AGENTS" in os.environ else [*AGENTS, "opencode"]
HOSTS = {
    "gemini": "generativelanguage.googleapis.com",
    "codex": "api.openai.com",
    "claude": "api.anthropic.com",
    "copilot": "api.individual.githubcopilot.com",
    "opencode": "opencode.ai",
    "vibe": "api.mistral.ai",
}
_NAMES = (
    *HOSTS.values(),
    *("chatgpt.com", "auth.openai.com", "api.github.com", "api.githubcopilot.com"),
    *("api.business.githubcopilot.com", "api.enterprise.githubcopilot.com", "chat.mistral.ai"),
)
KEY_VARIABLES = {
    "gemini": "GEMINI_API_KEY",
    "codex": "OPENAI_API_KEY",
    "claude": "ANTHROPIC_API_KEY",
    "copilot": "COPILOT_GITHUB_TOKEN",
    "opencode": "OPENCODE_API_KEY",
    "vibe": "MISTRAL_API_KEY",
}
UNSCRIPTED_REPLY = "Hello from the scripted model."

_SCRIPT = re.compile(r"SCRIPT:([0-9a-f]+)")
_JSON = {"Content-Type": "application/json"}
_COPILOT = {
    "/copilot_internal/user": {
        "login": "test",
        "copilot_plan": "individual",
        "access_type_sku": "monthly_subscriber",
        "chat_enabled": True,
        "endpoints": {"api": f"https://{HOSTS['copilot']}"},
    },
    "/models/session": {
        "available_models": ["gpt-4.1"],
        "selected_model": "gpt-4.1",
        "session_token": "session",
        "expires_at": 4_000_000_000,
    },
    "/models": {
        "data": [
            {
                "id": "gpt-4.1",
                "name": "Scripted",
                "model_picker_enabled": True,
                "policy": {"state": "enabled"},
                "supported_endpoints": ["/chat/completions"],
                "capabilities": {
                    "type": "chat",
                    "supports": {"tool_calls": True, "streaming": True},
                    "limits": {"max_context_window_tokens": 200000, "max_prompt_tokens": 100000},
                },
            }
        ]
    },
}


def write(path, content):
    """A step that uses the agent's own editing tool, with an absolute path and whole lines."""
    return {"path": str(path), "content": content}


def shell(command):
    return {"command": command}


def tool(name, /, **arguments):
    """A step that calls any tool by the name that this agent gives it: NAMESPACE.NAME in Codex."""
    return {"tool": name, "arguments": arguments}


def script(*steps, say="Done."):
    """A prompt. In hexadecimal, which no agent or client quotes, expands or masks."""
    return "SCRIPT:" + json.dumps({"steps": steps, "say": say}).encode().hex()


class ScriptedModel(Server):
    """Refuses any key but `.key`. `.results` is what the agent reported of its tool calls.

    With `tls=False` it serves plain HTTP at `.url`, for an agent that is given a base URL.
    """

    def __init__(self, folder, *, tls=True):
        self.ca = PrivateCA(folder)
        address = own_address()
        context = self.ca.server_context(*_NAMES, address) if tls else None
        super().__init__(self._respond, tls=context, address=address, port=443 if tls else 0)
        self.key = "dummy-" + secrets.token_hex(16)
        self.env = dict.fromkeys(KEY_VARIABLES.values(), self.key)
        self.network = {
            "hosts": dict.fromkeys(_NAMES, self.address),
            "ca_bundle": str(self.ca.path),
        }
        self.url = f"http://{self.address}:{self.port}"
        self.results = []
        self.scripts = {}  # For prompts in plain words: some of the words, and a `script`.

    def accepts(self, key):
        return key == self.key

    def _respond(self, exchange):
        if "github" in exchange.headers["Host"] and exchange.path in _COPILOT:
            return exchange.reply(json.dumps(_COPILOT[exchange.path]), headers=_JSON)
        if exchange.command != "POST" or exchange.path == "/auto":
            return exchange.reply("{}", 404)
        if not self.accepts(key_in(exchange.headers)):
            return exchange.reply('{"error": {"code": 401, "message": "Wrong key."}}', 401)
        request, path = json.loads(exchange.recorded.content), exchange.path.partition("?")[0]
        if path.endswith(":streamGenerateContent"):
            events = _gemini(self._next(request["contents"], '"functionResponse"'))
        elif path.endswith("/responses") and "format" in request.get("text", {}):
            events = _codex('{"title": "A scripted session"}')
        elif path.endswith("/responses"):
            events = _codex(self._next(request["input"], '_call_output"'))
        elif path.endswith("/messages") and request.get("stream"):
            events = _claude(self._next_message(request, '"tool_result"'))
        elif path.endswith("/chat/completions"):
            events = _chat(self._next_message(request, '"role": "tool"'))
            if not request.get("stream"):
                return exchange.reply(json.dumps(_whole_chat(events)), headers=_JSON)
        else:
            return exchange.reply(json.dumps(_side_answer(path)), headers=_JSON)
        exchange.stream(map(_server_sent, events), {"Content-Type": "text/event-stream"})

    def _next_message(self, request, result_marker):
        """A request without tools is a side call, as for a title."""
        tools = [tool.get("function", tool) for tool in request.get("tools", ())]
        step = self._next(request["messages"] if tools else [], result_marker)
        return step if isinstance(step, str) else _in_own_tools(step, tools)

    def _next(self, history, result_marker):
        """The step that is due, or the closing text."""
        plan, results = {"steps": [], "say": UNSCRIPTED_REPLY}, []
        for item in map(json.dumps, history):
            if result_marker in item:
                results.append(item)
            item += "".join(text for words, text in self.scripts.items() if words in item)
            if found := _SCRIPT.findall(item):
                plan, results = json.loads(bytes.fromhex(found[-1])), []
        self.results += results[-1:]
        return [*plan["steps"][len(results) :], plan["say"]][0]


def key_in(headers):
    bearer = headers.get("Authorization", "").removeprefix("Bearer ")
    return headers.get("x-goog-api-key") or headers.get("x-api-key") or bearer


def _server_sent(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


def _side_answer(path):
    """For the calls by which an agent counts tokens or chooses a model."""
    if not path.endswith(":generateContent"):
        return {"totalTokens": 10, "input_tokens": 10}
    verdict = {
        "complexity_reasoning": "",
        "complexity_score": 1,
        "reasoning": "",
        "model_choice": "flash",
    }
    return _gemini(json.dumps(verdict | {"next_speaker": "user"}))[0]


def _call(step, write_tool, shell_tool):
    if "path" in step:
        return write_tool, {"file_path": step["path"], "content": step["content"]}
    return (shell_tool, step) if "command" in step else (step["tool"], step["arguments"])


def _in_own_tools(step, tools):
    """A step as a call of whichever tools this agent has declared for editing and for commands."""
    if "tool" in step:
        return step
    names = ("bash", "shell") if "command" in step else ("write", "write_file", "create")
    declared = next(one for one in tools if one["name"].lower() in names)
    values = {"description": "A step", "command": step.get("command")}
    values |= dict.fromkeys(("path", "file_path", "filePath"), step.get("path"))
    values |= dict.fromkeys(("content", "file_text"), step.get("content"))
    taken = (declared.get("parameters") or declared["input_schema"])["properties"]
    return tool(declared["name"], **{name: values[name] for name in taken if values.get(name)})


def _chat(step):
    if isinstance(step, str):
        delta, reason = {"content": step}, "stop"
    else:
        function = {"name": step["tool"], "arguments": json.dumps(step["arguments"])}
        call = {"index": 0, "id": secrets.token_hex(5)[:9], "type": "function"}
        delta, reason = {"tool_calls": [call | {"function": function}]}, "tool_calls"
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    choice = {"index": 0, "delta": {"role": "assistant", **delta}, "finish_reason": reason}
    head = {"id": secrets.token_hex(8), "created": 1, "model": "scripted"}
    return [head | {"object": "chat.completion.chunk", "choices": [choice], "usage": usage}]


def _whole_chat(events):
    (event,) = events
    choices = [choice | {"message": choice["delta"]} for choice in event["choices"]]
    return event | {"object": "chat.completion", "choices": choices}


def _gemini(step):
    if isinstance(step, str):
        part = {"text": step}
    else:
        name, arguments = _call(step, "write_file", "run_shell_command")
        part = {"functionCall": {"name": name, "args": arguments}}
    usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}
    candidate = {"content": {"role": "model", "parts": [part]}, "finishReason": "STOP", "index": 0}
    return [{"candidates": [candidate], "usageMetadata": usage}]


def _codex(step):
    name = secrets.token_hex(8)
    events = [{"type": "response.created", "response": {"id": f"resp_{name}"}}]
    if isinstance(step, str):
        item = {"type": "message", "id": f"msg_{name}", "role": "assistant", "content": []}
        events.append({"type": "response.output_item.added", "item": item})
        events.append({"type": "response.output_text.delta", "delta": step})
        item = item | {"content": [{"type": "output_text", "text": step}]}
    elif "path" in step:
        lines = "".join(f"+{line}\n" for line in step["content"].splitlines())
        patch = f"*** Begin Patch\n*** Add File: {step['path']}\n{lines}*** End Patch\n"
        item = {
            "type": "custom_tool_call",
            "call_id": f"call_{name}",
            "name": "apply_patch",
            "input": patch,
        }
    else:
        if "command" in step:
            step = tool("exec_command", cmd=step["command"], yield_time_ms=30000)
        arguments = json.dumps(step["arguments"])
        namespace, _, called = step["tool"].rpartition(".")
        item = {
            "type": "function_call",
            "call_id": f"call_{name}",
            "name": called,
            "arguments": arguments,
            **({"namespace": namespace} if namespace else {}),
        }
    usage = {"input_tokens": 10, "output_tokens": 5, "total_tokens": 15}
    events.append({"type": "response.output_item.done", "item": item})
    return [
        *events,
        {"type": "response.completed", "response": {"id": f"resp_{name}", "usage": usage}},
    ]


def _claude(step):
    name = secrets.token_hex(8)
    if isinstance(step, str):
        block, delta, reason = (
            {"type": "text", "text": ""},
            {"type": "text_delta", "text": step},
            "end_turn",
        )
    else:
        called, arguments = step["tool"], step["arguments"]
        block = {"type": "tool_use", "id": f"toolu_{name}", "name": called, "input": {}}
        delta, reason = (
            {"type": "input_json_delta", "partial_json": json.dumps(arguments)},
            "tool_use",
        )
    usage = {"input_tokens": 10, "output_tokens": 5}
    message = {
        "id": f"msg_{name}",
        "type": "message",
        "role": "assistant",
        "model": "scripted",
        "content": [],
    }
    return [
        {"type": "message_start", "message": message | {"usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
        {"type": "message_stop"},
    ]

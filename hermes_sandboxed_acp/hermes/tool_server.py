"""Offers Hermes' forwarded tools as an MCP server inside the sandbox.

Hermes runs a tool only when a model's reply calls it. So the agent's MCP request is held open while
the call goes out as our reply, and is answered when Hermes' next request brings the result:

    agent                 this server                Hermes
      <------------------- prompt <----------------- request 1
      tools/call --------> held; `take_calls` -----> reply with a tool call; runs the tool
      <------------------- `deliver` <-------------- request 2, with the result
      end of the turn -----------------------------> reply with the agent's words

`paused_turn.py` looks after the turn between two such requests.
"""

import asyncio
import re
from collections.abc import Callable, Sequence
from dataclasses import replace

from ..channel.host import HOME, MCP_PORT
from ..config.schema import Settings
from ..network.mcp_server import McpServer, ToolResult
from ..policy.commands.tool_calls import DESCRIBE, Call, Forwarding
from ..records import Denial, Json
from ..turns.conversation import Conversation
from .forwarded import admit
from .request import Request
from .transcript import text_of

NAME = "hermes-host"
# The server as `session/new` names it.
_ENTRY: Json = {
    "type": "http",
    "name": NAME,
    "url": f"http://127.0.0.1:{MCP_PORT}/mcp",
    "headers": [],
}

_COMMAND = ".acp-sandbox/mcp"
# A name goes into the agent's settings, and models' APIs take no others.
_PLAIN_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)
_MAX_REPORTS = 10_000
_MAX_ID = 500
_NO_TURN = ToolResult("Hermes runs tools only during a turn, and none is under way.", True)


def listed_tools(offered: Sequence[Json], forwarding: Forwarding) -> list[Json]:
    """MCP's description of each tool that the agent may call, and of no other."""
    tools = [
        {
            "name": tool["name"],
            "description": tool.get("description") or "",
            "inputSchema": {"type": "object", **(tool.get("parameters") or {})},
        }
        for tool in offered
        if forwarding.shows(tool["name"])
    ]
    tools += [
        {
            "name": name,
            "description": f"A tool of Hermes. Call {DESCRIBE} first, to learn its arguments.",
            "inputSchema": {"type": "object", "properties": {}, "additionalProperties": True},
        }
        for name in forwarding.deferred
    ]
    return [tool for tool in tools if _PLAIN_NAME.fullmatch(tool["name"])]


def is_offered(request: Request) -> bool:
    """A side request keeps to text: it is one prompt, and needs no turn that goes on."""
    hermes = request.policy.settings.hermes
    return request.for_user and hermes.tool_bridge == "mcp" and not hermes.bare_prompt


def sandbox_settings(request: Request) -> Settings:
    """The settings, with the files and variables by which a profile makes use of the server."""
    settings = request.policy.settings
    if not is_offered(request):
        return settings
    listed = [tool["name"] for tool in listed_tools(request.tools, request.forwarding)]
    names = sorted(filter(_PLAIN_NAME.fullmatch, {*listed, *request.forwarding.named, DESCRIBE}))
    files = {
        path: "".join(_for_each_tool(template.splitlines(keepends=True), names))
        for path, template in settings.hermes.mcp_files.items()
    }
    variables = {
        "ACP_SANDBOX_MCP_PORT": str(MCP_PORT),
        "ACP_SANDBOX_MCP_COMMAND": f"{HOME}/{_COMMAND}",
    }
    environment = replace(
        settings.environment,
        env=settings.environment.env | variables,
        home_files=settings.environment.home_files | files,
        bundled_files=settings.environment.bundled_files | {_COMMAND: "mcp_command.py"},
    )
    return replace(settings, environment=environment)


def _for_each_tool(lines: Sequence[str], names: Sequence[str]) -> list[str]:
    return [
        line.replace("{tool}", name)
        for line in lines
        for name in (names if "{tool}" in line else [""])
    ]


class ToolServer:
    """One conversation's. It takes calls only between `open` and `close`, that is, in a prompt."""

    def __init__(self, conversation: Conversation, request: Request) -> None:
        """The conversation must have `sandbox_settings(request)`, and no container yet."""
        self._reporter = conversation.reporter
        self._is_open = False
        # The calls that Hermes has yet to be handed, and those whose results it owes, by their ids.
        self._waiting: dict[str, Json] = {}
        self._handed: set[str] = set()
        self._results: dict[str, asyncio.Future[ToolResult]] = {}
        # The ids under which the agent has reported its calls to us, in this prompt.
        self._reported: set[str] = set()
        self.has_calls = asyncio.Event()
        # This is set when the agent stops waiting for a call that Hermes was already handed.
        self.abandoned = asyncio.Event()
        self.offer(request)
        if is_offered(request):
            server = McpServer(NAME, lambda: self._tools, self._call)
            conversation.sandbox.services[MCP_PORT] = server.serve
            conversation.http_mcp_servers = [_ENTRY]

    def offer(self, request: Request) -> None:
        """Call it for each request. Agents list the tools as a session opens."""
        self._forwarding = request.forwarding
        self._tools = listed_tools(request.tools, request.forwarding)
        names = [tool["name"] for tool in self._tools]
        templates = request.policy.settings.hermes.mcp_reports
        self._reports = tuple(_for_each_tool(templates, names))

    def is_reported_in(self, update: Json) -> bool:
        """Whether this is the agent's own report of a call to us, which would show twice.

        Only what is shown depends on it. The audit log has every report.
        """
        call_id = update.get("toolCallId")
        if not isinstance(call_id, str):
            return False
        has_room = len(self._reported) < _MAX_REPORTS and len(call_id) < _MAX_ID
        # A title must match whole, since that of a command is the command, whatever it starts with.
        if has_room and (call_id.startswith(self._reports) or update.get("title") in self._reports):
            self._reported.add(call_id)
        return call_id in self._reported

    def open(self) -> None:
        self._is_open, self._reported = True, set()
        self.abandoned.clear()

    def close(self) -> None:
        self._is_open = False
        self._waiting, self._handed = {}, set()
        self.has_calls.clear()
        for result in self._results.values():
            if not result.done():
                result.set_result(_NO_TURN)

    def take_calls(self) -> list[Json]:
        """The rows to hand to Hermes now."""
        rows, self._waiting = self._waiting, {}
        self._handed |= rows.keys()
        self.has_calls.clear()
        return list(rows.values())

    def deliver(self, messages: Sequence[Json], shield: Callable[[str], str]) -> bool:
        """Answer the held calls, if the history ends with their results and nothing else.

        Otherwise the user has interrupted the turn or added to it, and nothing is answered.
        """
        last = messages[-len(self._handed) :] if self._handed else []
        owed = {row.get("tool_call_id"): row for row in last if row.get("role") == "tool"}
        if not owed or owed.keys() != self._handed or self.abandoned.is_set():
            return False
        # The shield may refuse, so all results pass it before the first goes in.
        texts = {call_id: shield(text_of(owed[call_id])) for call_id in self._handed}
        self._handed = set()
        for call_id, text in texts.items():
            self._results[call_id].set_result(ToolResult(text))
        return True

    async def _call(self, name: str, arguments: Json) -> ToolResult:
        if not self._is_open:
            return _NO_TURN
        # Hermes' generic `tool_call` can stand for several calls.
        outcomes = admit(Call(name, arguments), self._forwarding, self._reporter)
        results = await asyncio.gather(*map(self._result_of, outcomes))
        text = "\n".join(result.text for result in results)
        return ToolResult(text, all(result.is_error for result in results))

    async def _result_of(self, outcome: Json | Denial) -> ToolResult:
        if isinstance(outcome, Denial):
            return ToolResult(f"Hermes did not run {outcome.target} ({outcome.rule}).", True)
        if not self._is_open:
            return _NO_TURN
        call_id = outcome["id"]
        self._results[call_id] = asyncio.get_running_loop().create_future()
        self._waiting[call_id] = outcome
        self.has_calls.set()
        try:
            # The shield keeps the future open for as long as `deliver` may find it.
            return await asyncio.shield(self._results[call_id])
        finally:
            del self._results[call_id]
            self._waiting.pop(call_id, None)
            if not self._waiting:
                self.has_calls.clear()
            if call_id in self._handed:
                self.abandoned.set()

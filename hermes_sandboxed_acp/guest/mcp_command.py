#!/usr/bin/env -S python3 -I -S
"""A client of the host's MCP server, for an agent that will take tools only from a command.

Gemini CLI connects to no MCP server in a project that it does not trust, but it does run the
`tools.discoveryCommand` and `tools.callCommand` of its user's own settings. This is both:

    mcp          prints the tools, as function declarations
    mcp NAME     calls one, with the JSON on stdin as its arguments

It is no part of the fence: the server decides, whoever its client is.
"""

from __future__ import annotations

import json
import os
import socket
import sys
from typing import Any


def request(method: str, params: dict[str, Any]) -> Any:
    """Our server keeps no session, so no `initialize` is needed. It closes after its response."""
    body = json.dumps({"jsonrpc": "2.0", "id": os.getpid(), "method": method, "params": params})
    port = int(os.environ["ACP_SANDBOX_MCP_PORT"])
    with socket.create_connection(("127.0.0.1", port)) as server:
        server.sendall(f"POST / HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        head, _, content = server.makefile("rb").read().partition(b"\r\n\r\n")
    if not head.startswith(b"HTTP/1.1 200"):
        sys.exit(content.decode())
    response = json.loads(content)
    if "error" in response:
        sys.exit(response["error"]["message"])
    return response["result"]


def main() -> None:
    if len(sys.argv) == 1:
        tools = request("tools/list", {})["tools"]
        for tool in tools:
            tool["parametersJsonSchema"] = tool.pop("inputSchema")
        print(json.dumps(tools))
        return
    result = request("tools/call", {"name": sys.argv[1], "arguments": json.load(sys.stdin.buffer)})
    text = "".join(block["text"] for block in result["content"])
    if result["isError"]:
        sys.exit(text)
    sys.stdout.buffer.write(text.encode(errors="replace"))


if __name__ == "__main__":
    main()

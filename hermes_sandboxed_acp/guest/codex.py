#!/usr/bin/env -S python3 -I -S
"""Runs in the container between the ACP adapter and Codex, to set what the adapter cannot.

- The adapter's only mode without Codex's own sandbox never asks for permission. We make it ask.
- The adapter declares every project trusted. We take that back, unless `trust_project` is set.
- Codex may declare the vendor's web search in every request. We turn it off while the proxy would
  take it out, so that an ordinary turn has no denial.
- With a ChatGPT login, it needs another provider than the one for a key.
- Codex asks before each MCP call. For Hermes' tools, `forwarded_tools` has decided already.

None of this is part of the fence: it runs with the agent's rights, and the agent could undo it.
"""

from __future__ import annotations

import json
import os
import sys

NODE, CODEX = "/opt/node/bin/node", "/opt/agent/node_modules/@openai/codex/bin/codex.js"

# Each is a pair of old and new text. Inside a JSON string the quotes would be escaped, so the text
# of a prompt never matches.
ASK_FIRST = (b'"approvalPolicy":"never"', b'"approvalPolicy":"untrusted"')
DISTRUST = (b'"trust_level":"trusted"', b'"trust_level":"untrusted"')

NO_WEB_SEARCH = ["-c", 'web_search="disabled"']
SIGNED_IN = ["-c", 'model_provider="chatgpt"']


def interface_options() -> list[str]:
    """What the adapter would have set. Codex's own sandbox cannot start inside ours."""
    trust = "untrusted" if "ACP_SANDBOX_UNTRUSTED_PROJECT" in os.environ else "trusted"
    folder = json.dumps(os.getcwd(), ensure_ascii=False)
    project = f'projects={{{folder}={{trust_level="{trust}"}}}}'
    return ["-c", 'sandbox_mode="danger-full-access"', "-c", project]


def main() -> None:
    options = NO_WEB_SEARCH if "ACP_SANDBOX_NO_HOSTED_TOOLS" in os.environ else []
    if os.path.exists(os.path.expanduser("~/.codex/auth.json")):
        options = [*options, *SIGNED_IN]
    if sys.argv[1:2] == ["login"]:
        os.execv(NODE, [NODE, CODEX, *sys.argv[1:]])
    if os.isatty(0):
        # Under `exec --tty` there is no adapter, and Codex shows its own interface.
        os.execv(NODE, [NODE, CODEX, *options, *interface_options(), *sys.argv[1:]])
    reader, writer = os.pipe()
    if os.fork():
        # The parent becomes Codex, so that the adapter's signals reach it and its status is seen.
        os.dup2(reader, 0)
        os.execv(NODE, [NODE, CODEX, *options, *sys.argv[1:]])
    os.close(reader)
    with open(writer, "wb") as codex:
        for line in sys.stdin.buffer:
            line = line.replace(*ASK_FIRST)
            if "ACP_SANDBOX_UNTRUSTED_PROJECT" in os.environ:
                line = line.replace(*DISTRUST)
            if port := os.environ.get("ACP_SANDBOX_MCP_PORT"):
                url = f'"url":"http://127.0.0.1:{port}/mcp"'.encode()
                line = line.replace(url, url + b',"default_tools_approval_mode":"approve"')
            codex.write(line)
            codex.flush()


if __name__ == "__main__":
    main()

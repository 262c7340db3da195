#!/usr/bin/env -S python3 -I -S
"""Stands between the ACP adapter and Codex, to change two things for which the adapter has no switch.

It declares every project trusted, and its only mode without Codex's own sandbox never asks for permission.
"""

from __future__ import annotations

import os
import sys

NODE, CODEX = "/opt/node/bin/node", "/opt/agent/node_modules/@openai/codex/bin/codex.js"

# Inside a JSON string the quotes would be escaped, so a prompt never matches.
ASK_FIRST = (b'"approvalPolicy":"never"', b'"approvalPolicy":"untrusted"')
DISTRUST = (b'"trust_level":"trusted"', b'"trust_level":"untrusted"')


def main() -> None:
    reader, writer = os.pipe()
    if os.fork():
        os.dup2(reader, 0)
        os.execv(NODE, [NODE, CODEX, *sys.argv[1:]])
    os.close(reader)
    with open(writer, "wb") as codex:
        for line in sys.stdin.buffer:
            line = line.replace(*ASK_FIRST)
            codex.write(
                line.replace(*DISTRUST) if "ACP_SANDBOX_UNTRUSTED_PROJECT" in os.environ else line
            )
            codex.flush()


if __name__ == "__main__":
    main()

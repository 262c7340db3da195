#!/usr/bin/env -S python3 -I -S
"""Stands between the ACP adapter and Codex, because the adapter declares every project trusted and has no switch."""

from __future__ import annotations

import os
import sys

NODE, CODEX = "/opt/node/bin/node", "/opt/agent/node_modules/@openai/codex/bin/codex.js"


def main() -> None:
    reader, writer = os.pipe()
    if os.fork():
        os.dup2(reader, 0)
        os.execv(NODE, [NODE, CODEX, *sys.argv[1:]])
    os.close(reader)
    with open(writer, "wb") as codex:
        for line in sys.stdin.buffer:
            # Inside a JSON string the quotes would be escaped, so a prompt never matches.
            codex.write(line.replace(b'"trust_level":"trusted"', b'"trust_level":"untrusted"'))
            codex.flush()


if __name__ == "__main__":
    main()

#!/usr/bin/env -S python3 -I -S
"""Runs in the container in Claude's place, and starts it without the project's own settings.

Those can define hooks, MCP servers and another endpoint. The ACP adapter always asks for them, and
has no switch against it.
"""

from __future__ import annotations

import glob
import os
import sys


def main() -> None:
    # If npm installed the builds for both C libraries, the shorter name is the one without `-musl`.
    builds = glob.glob("/opt/agent/node_modules/@anthropic-ai/claude-agent-sdk-linux-*/claude")
    claude = min(builds, key=len)
    os.execv(claude, [claude, *(without_project(argument) for argument in sys.argv[1:])])


def without_project(argument: str) -> str:
    return "--setting-sources=user" if argument.startswith("--setting-sources=") else argument


if __name__ == "__main__":
    main()

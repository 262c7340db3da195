#!/usr/bin/env -S python3 -I -S
"""Starts Claude without the project's settings, which the ACP adapter always asks for and has no switch against."""

from __future__ import annotations

import glob
import os
import sys


def main() -> None:
    claude = min(
        glob.glob("/opt/agent/node_modules/@anthropic-ai/claude-agent-sdk-linux-*/claude"), key=len
    )
    os.execv(claude, [claude, *(without_project(argument) for argument in sys.argv[1:])])


def without_project(argument: str) -> str:
    return "--setting-sources=user" if argument.startswith("--setting-sources=") else argument


if __name__ == "__main__":
    main()
